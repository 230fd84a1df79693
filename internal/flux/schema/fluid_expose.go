package schema

import (
	"slices"
	"strings"
)

// UseCases is the closed list of uses that a FLUID expose can allow or deny, separated by spaces.
const UseCases = "inference reasoning analysis summarization classification embedding search qa code_generation fine_tuning training rag"

const (
	schemaPolicies = "strict discover_and_freeze evolve_safe evolve_all"
	tableFormats   = "parquet orc avro"
)

func (f *fluid) expose() rule {
	return f.tagged(members{
		"exposeId!": identifier,
		"kind!":     oneOf("table view api file stream topic feature_store model vector graph time_series other"),
		"contract!": f.exposeContract(),
		"binding!":  f.binding(),
		"title":     text, "description": text, "version": f.semver,
		"qos":           onDemand(f.qos),
		"policy":        onDemand(f.exposePolicy),
		"observability": onDemand(f.observability),
		"semantics":     onDemand(f.semantics),
		"lifecycle":     f.lifecycle(f.since(6, boolean)),
		"docs":          f.docs(),
		"mcp": f.since(4, closed(members{
			"sampling":       closed(members{"maxRows": integerFrom(1)}),
			"classification": closed(members{"dataClass": oneOf(dataClasses)}),
		})),
		"crawler": open(members{
			"name": text, "role": text, "schedule": text, "classifiers": f.texts,
			"schemaChangePolicy": open(members{
				"updateBehavior": oneOf("UPDATE_IN_DATABASE LOG"),
				"deleteBehavior": oneOf("LOG DELETE_FROM_DATABASE DEPRECATE_IN_DATABASE"),
			}),
		}),
		"iceberg": open(members{
			"writeFormat":       oneOf(tableFormats),
			"snapshotRetention": open(members{"maxSnapshotAgeMs": integer, "minSnapshotsToKeep": integer}),
			"compaction":        open(members{"enabled": boolean, "targetFileSizeMb": integer}),
		}),
	})
}

func (f *fluid) exposeContract() rule {
	return f.tagged(members{
		"id":              f.since(6, filled),
		"schema":          listOf(f.column()),
		"openapiRef":      text,
		"schemaSignature": like("sha256: and 64 hex digits", `sha256:[[:xdigit:]]{64}`),
		"schemaPolicy":    oneOf(schemaPolicies),
		"quality":         listOf(open(members{"rule!": text, "expression!": text, "severity!": oneOf("error warning info")})),
		"guarantees": closed(members{
			"compatibility": oneOf("none patch minor backward forward strict"),
			"evolution": listOf(oneOf(`additive_columns additive_fields additive_endpoints
				nullable_to_required_disallowed field_removal_with_notice type_widening_allowed`)),
		}),
		"dq": f.tagged(members{
			"monitoring": closed(members{"enabled": boolean, "window": f.duration, "owner": text}),
			"rules": listOf(f.tagged(members{
				"id!": text, "severity!": oneOf("info warn error critical"),
				"type!":    oneOf("freshness completeness uniqueness valid_values accuracy schema anomaly_detection drift_detection"),
				"selector": text, "threshold": number, "operator": oneOf("< <= == != >= >"), "window": f.duration, "description": text,
			})),
		}),
	}, needsEither("schema", "openapiRef"))
}

func (f *fluid) column() rule {
	return f.tagged(members{
		"name!": filled, "type!": columnType(),
		"required": boolean, "description": text, "semanticType": text, "businessName": text, "businessDefinition": text,
		"sensitivity":     oneOf("none internal confidential restricted pii phi cleartext treated anonymized pseudonymized tokenized encrypted"),
		"validationRules": listOf(closed(members{"type": oneOf("range regex enum custom"), "constraint": text, "message": text})),
		"quality": f.since(6, listOf(some(open(members{
			"id":        like(`ASCII letters, digits, "_" and "-"`, `[\w-]+`),
			"type":      oneOf("text library sql custom"),
			"metric":    oneOf("nullValues missingValues invalidValues duplicateValues rowCount"),
			"dimension": oneOf("accuracy completeness conformity consistency coverage timeliness uniqueness"),
			"arguments": anyMapping, "query": text, "engine": text, "description": text, "severity": text, "unit": text,
		})))),
	})
}

// columnType is the name of a type in any case, with optional parameters in brackets.
func columnType() rule {
	names := append(strings.Fields(`
		char character nchar varchar varchar2 nvarchar string text clob
		tinyint smallint mediumint int integer bigint long longint int2 int4 int8 int16 int32 int64 serial bigserial
		real float float4 float8 float32 float64 double dec decimal number numeric bignumeric money
		bit bool boolean
		year date time datetime datetime2 smalldatetime interval
		timestamp timestamptz timestampntz timestamp_tz timestamp_ntz timestamp_ltz
		array map struct record row object variant super json jsonb
		binary varbinary blob bytea bytes raw
		geography geometry geom point
		uuid guid uniqueidentifier enum hll`),
		"double precision", "timestamp with time zone", "timestamp without time zone")
	isParameters := matches(`(?i)[\w,'"` + spaces + `-]*\)[` + spaces + `]*`)
	return form("a column type like STRING, INT64 or DECIMAL(18,4)", func(s string) bool {
		name, parameters, found := strings.Cut(s, "(")
		name = strings.Join(strings.FieldsFunc(name, isSpace), " ")
		return slices.ContainsFunc(names, func(known string) bool { return strings.EqualFold(known, name) }) &&
			(!found || isParameters(parameters))
	})
}

func (f *fluid) qos() rule {
	return f.tagged(members{
		"availability": like("a percentage like 99.9%", `(100(\.0+)?|\d\d(\.\d+)?)%`),
		"freshnessSLO": f.duration, "latencyP95": f.duration, "dataLossSLO": text,
		"completenessTarget": fraction, "errorBudget": fraction,
	})
}

func (f *fluid) exposePolicy() rule {
	useCases := setOf(oneOf(UseCases))
	envName := f.since(6, like("the name of an environment variable, in capitals", `[A-Z_][A-Z0-9_]{0,127}`))
	kept := f.since(6, integerIn(0, 64))
	return f.tagged(members{
		"authn":          oneOf("oidc oauth2 api_key none custom iam jwt"),
		"classification": oneOf("Public Internal Confidential Restricted"),
		"authz": f.tagged(members{
			"readers": f.texts, "writers": f.texts,
			"columnRestrictions": listOf(f.tagged(members{
				"principal": text, "columns": f.texts,
				"access": oneOf("allow deny" + f.also(6, "mask")),
				"mask":   f.since(6, oneOf("last_four first_four nullify")),
			},
				f.since(6, when(is("access", "mask"), needs("mask"))),
				f.since(6, when(has("mask"), needs("access"), member("access", oneOf("mask")))),
			)),
			"rowFilters": f.since(6, listOf(closed(members{
				"principal!": text, "where!": filled, "description": text,
				"name": like("a lower-case name of at most 63 characters, like own_branch", `[a-z][a-z0-9_]{0,62}`),
			}))),
		}),
		"privacy": f.tagged(members{
			"rowLevelPolicy": f.tagged(members{"expression!": text}),
			"masking": listOf(f.tagged(members{
				"column!": text, "strategy!": oneOf("mask hash tokenize encrypt k_anonymity"),
				"params": open(members{"saltEnv": envName, "keyEnv": envName, "keepFirst": kept, "keepLast": kept}),
			})),
		}),
		"agentPolicy": f.tagged(members{
			"allowedModels":   setOf(like(`lower-case letters and digits, with "-", "_" and "." only inside`, `[a-z0-9]([a-z0-9_.-]*[a-z0-9])?`)),
			"deniedModels":    f.textSet,
			"allowedUseCases": useCases, "deniedUseCases": useCases, "purposeLimitation": text,
			"maxTokensPerRequest": integerFrom(1), "maxTokensPerDay": integerFrom(1),
			"canReason": boolean, "canStore": boolean, "auditRequired": boolean,
			"retentionPolicy": open(members{"maxRetentionDays": integerFrom(0), "requireDeletion": boolean}),
		}),
	})
}

func (f *fluid) observability() rule {
	severity := oneOf("info warning critical")
	return f.tagged(members{
		"metrics": listOf(closed(members{"name!": text, "source!": text, "sli": text})),
		"alert":   closed(members{"channels": listOf(closed(members{"kind!": oneOf("log file webhook"), "path": text, "url": text}))}),
		"onBreach": listOf(f.tagged(members{
			"type!": oneOf("slack email webhook pagerduty custom"), "channel": text, "target": text, "url": text, "severity": severity,
		})),
		"defaultSLIs": f.tagged(members{
			"enabled":      boolean,
			"freshness":    f.tagged(members{"enabled": boolean, "severity": severity, "threshold": f.duration}),
			"completeness": f.tagged(members{"enabled": boolean, "severity": severity, "threshold": fraction}),
			"latency":      f.tagged(members{"enabled": boolean, "severity": severity, "threshold": f.duration, "percentile": numberIn(0, 100)}),
		}),
	})
}

func (f *fluid) semantics() rule {
	named := func(known members) rule {
		known["name!"], known["description"], known["expr"] = text, text, text
		return listOf(closed(known))
	}
	return f.tagged(members{
		"name": text, "description": text, "defaultAggTimeDimension": text,
		"entities": named(members{"type!": oneOf("primary foreign unique natural")}),
		"dimensions": named(members{
			"type!":      oneOf("categorical time"),
			"typeParams": closed(members{"timeGranularity": oneOf("minute hour day week month quarter year")}),
		}),
		"measures": named(members{
			"agg!":             oneOf("sum avg count count_distinct min max median percentile"),
			"aggTimeDimension": text, "createMetric": boolean,
			"nonAdditiveDimension": closed(members{"name": text, "windowChoice": oneOf("min max")}),
			"aggParams":            f.since(6, closed(members{"percentile": fraction, "useDiscretePercentile": boolean})),
		}),
		"metrics": named(members{
			"type!":   oneOf("simple derived ratio"),
			"measure": text, "filter": text, "inputMetrics": f.texts, "numerator": text, "denominator": text, "owner": text,
		}),
	})
}
