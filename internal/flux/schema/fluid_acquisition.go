package schema

import (
	"slices"
	"strings"
	"unicode"
)

// acquisition is the properties of a build that brings data in.
func (f *fluid) acquisition() rule {
	strictness := oneOf("required optional disabled")
	signature := closed(members{"verifier": oneOf("cosign"), "publicKey": text, "slsaProvenance": strictness})
	deployment := f.deployment()
	return closed(members{
		"source!": f.source(),
		"quality": f.qualityGates(),
		"preLand": listOf(oneOf("dlp_scan tokenize_pii quality_gate emit_lineage_input")),
		"lineage": closed(members{"emit": boolean}),
		"sink": closed(members{
			"format":      oneOf("iceberg delta parquet csv json snowflake_table bigquery_table redshift_table duckdb_table"),
			"catalog":     oneOf("rest glue nessie unity snowflake-managed hive" + f.also(6, "lakekeeper polaris")),
			"catalogAuth": f.since(6, catalogAuth()),
			"partitionBy": f.texts,
		}),
		"delivery": closed(members{
			"guarantee": oneOf(guarantees), "idempotencyKey": text,
			"dlq": closed(members{
				"enabled": boolean, "maxRecordsBeforeAbort": integerFrom(0),
				"sink":    closed(members{"format": oneOf("parquet json ndjson"), "location": text}),
				"alertOn": listOf(oneOf("pii_classification_failed schema_violation destination_write_failed quality_gate_failed")),
			}),
		}),
		"schemaEvolution": closed(members{
			"policy": oneOf(schemaPolicies), "sourceFingerprint": strictness,
			"onAddedColumn": oneOf("include warn fail"), "onRemovedColumn": oneOf("drop warn fail"), "onTypeChange": oneOf("cast warn fail"),
		}),
		"cost": closed(members{
			"chargeback": open(members{"team": text, "project": text, "costCenter": text}),
			"budget": closed(members{
				"monthly":  closed(members{"rows": integerFrom(0), "bytes": text, "computeMinutes": integerFrom(0)}),
				"onExceed": oneOf("warn abort"),
			}),
		}),
		"catalog": closed(members{
			"register":      listOf(oneOf("datahub openmetadata datamesh_manager" + f.also(4, "unity glue snowflake_horizon"))),
			"documentation": oneOf("auto manual none"),
		}),
		"concurrency": closed(members{
			"lock": closed(members{"scope": oneOf("product build"), "timeout": f.duration, "onContended": oneOf("abort queue replace")}),
		}),

		// The settings of each engine.
		"duckdb":  open(members{"extensions": f.texts}),
		"dlt":     open(members{"source_module": text, "pipeline_name": text}),
		"meltano": open(members{"tap": text, "project_dir": text, "deployment": deployment}),
		"airbyte": open(members{
			"connector_image": text, "version": text, "normalization": boolean, "image_signature": signature, "deployment": deployment,
		}),
		"debezium": open(members{
			"connector_class": text, "snapshot_mode": oneOf("initial schema_only never when_needed always"), "deployment": deployment,
		}),
		"kafka-connect": open(members{
			"connector_class": text, "connector_name": text, "tasks_max": integerFrom(1),
			"sink_connector_name": text, "sink_connector_config": anyMapping,
			"image_signature": signature, "deployment": deployment,
			"schema_registry":           closed(members{"url": text, "auth": closed(members{"secretRef": text})}),
			"sink_topics":               f.since(5, f.texts),
			"iceberg_sink_enabled":      f.since(5, boolean),
			"iceberg_catalog_overrides": f.since(5, mapOf(text)),
			"streamingSink": f.since(5, closed(members{
				"commitIntervalMs": integerFrom(1), "routeField": text, "controlTopic": text,
				"dynamicEnabled": boolean, "autoCreate": boolean, "evolveSchema": boolean, "upsertMode": boolean,
			})),
		}),
	})
}

func (f *fluid) source() rule {
	return closed(members{
		"kind!": text, "mode!": oneOf(syncModes), "cursor_field": text, "streams": f.texts,
		"watermark": closed(members{"strategy": oneOf("high_water_mark log_position lsn"), "allowedLateness": f.duration}),
		"reader":    open(members{"format": oneOf("csv parquet json ndjson avro orc"), "options": anyMapping}),
		"connection": open(members{
			"uri": text, "host": text, "port": textOr(text, integer), "instance_url": text, "user": text,
			"database": text, "schema": text, "schemas": f.textSet,
			"secretRef": like("a reference like vault://path", `[a-z][a-z0-9_+.-]*://.(?s:.*)`),
		}),
	})
}

func (f *fluid) qualityGates() rule {
	algorithm, severity := oneOf("ewma iqr exact"), oneOf("info warn error")
	return closed(members{
		"onError": oneOf("route_to_dlq abort_run best_effort"),
		"gates": listOf(open(members{
			"rule!": oneOf("not_null unique regex range row_count_anomaly freshness"), "severity!": severity,
			"column": text, "columns": f.texts, "pattern": text, "min": number, "max": number, "algorithm": algorithm, "sensitivity": number,
		})),
		"anomalies": listOf(closed(members{
			"signal!": oneOf(`record_count_drop record_count_surge bytes_per_record_outlier latency_outlier
				dlq_rate_spike cursor_stalled schema_fingerprint_changed`),
			"severity!": severity, "algorithm": algorithm, "sensitivity": number,
		})),
	})
}

func (f *fluid) deployment() rule {
	return closed(members{
		"mode!": oneOf("embedded bring-your-own managed"), "server_url": text, "auth": open(members{"secretRef": text}),
		"managed": closed(members{
			"target!": oneOf("docker kubernetes terraform opentofu"), "profile": oneOf("small medium large"),
			"chart": open(members{"repo": text, "name": text, "version": text}), "values_overlay": anyMapping,
			"secrets": listOf(closed(members{"name": text, "ref": text})),
			"network": closed(members{"egressAllowList": f.texts}),
		}),
	})
}

func catalogAuth() rule {
	isName, isURL := matches(`[A-Za-z_]\w*`), matches(`https?://[^/?#@`+spaces+`]+([/?#][^`+spaces+`]*)?`)
	variable := form("the name of an environment variable, not the secret itself", func(s string) bool { return isName(s) && !looksLikeSecret(s) })
	literal := form("the value itself, with no ${...}, env: or control character", isLiteral)
	return closed(members{
		"type!":         oneOf("oauth2 bearer"),
		"credentialEnv": variable, "tokenEnv": variable,
		"scope": literal, "audience": literal, "resource": literal,
		"oauth2ServerUri": form("an http or https URL with no user name and no ${...}", func(s string) bool { return isURL(s) && isLiteral(s) }),
	},
		when(is("type", "oauth2"), needs("credentialEnv", "oauth2ServerUri", "scope"), forbids("tokenEnv")),
		when(is("type", "bearer"), needs("tokenEnv"), forbids("credentialEnv", "oauth2ServerUri", "scope", "audience", "resource")),
	)
}

// looksLikeSecret reports whether a variable's name has a part of 20 or more characters with a digit in it.
func looksLikeSecret(name string) bool {
	return slices.ContainsFunc(strings.Split(name, "_"), func(part string) bool {
		return len(part) >= 20 && strings.ContainsAny(part, "0123456789")
	})
}

func isLiteral(s string) bool {
	return s != "" && !strings.Contains(s, "${") && !strings.HasPrefix(strings.TrimLeftFunc(s, isSpace), "env:") &&
		!strings.ContainsFunc(s, func(r rune) bool { return r < ' ' || r == 0x7f })
}

// isSpace matches the characters of [spaces].
func isSpace(r rune) bool { return unicode.IsSpace(r) || 0x1c <= r && r <= 0x1f }
