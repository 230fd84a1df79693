package schema

import (
	"fmt"
	"strings"
	"sync"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

// The FLUID releases that we carry are 0.7.N for these N.
const (
	oldestFluid = 3
	newestFluid = 6
)

// fluid states the FLUID schema of one release. What later releases added is marked with since and also.
type fluid struct {
	patch int
	// Rules that many places share.
	texts, textSet, ids, tags, labels, duration, semver, email, iamARN rule
}

func newFluid(patch int) *fluid {
	isDuration := matches(`P(\d+Y)?(\d+M)?(\d+W)?(\d+D)?(T(\d+H)?(\d+M)?(\d+S)?)?`)
	return &fluid{
		patch: patch,
		texts: listOf(text), textSet: setOf(text), ids: listOf(identifier), labels: mapOf(text),
		tags:     setOf(like(`lower-case letters and digits, with "-" only inside`, `[a-z0-9]([a-z0-9-]*[a-z0-9])?`)),
		duration: form("an ISO 8601 duration like P30D or PT15M", func(s string) bool { return s != "P" && isDuration(s) }),
		semver:   like("a version like 1.4.0", `(0|[1-9]\d*)(\.(0|[1-9]\d*)){2}(-[[:alnum:].-]+)?(\+[[:alnum:].-]+)?`),
		email:    form("an address with an @", isEmail),
		iamARN:   like("an IAM ARN like arn:aws:iam::123456789012:role/name", `arn:aws[a-z0-9-]*:iam::(?s:.*)`),
	}
}

func isEmail(s string) bool { return strings.Contains(s, "@") }

// since is a rule that came with release 0.7.patch. For earlier releases it is nil.
func (f *fluid) since(patch int, check rule) rule {
	if f.patch < patch {
		return nil
	}
	return check
}

// also gives the words that release 0.7.patch added to a choice.
func (f *fluid) also(patch int, words string) string {
	if f.patch < patch {
		return ""
	}
	return " " + words
}

// tagged is a closed mapping that may also carry tags and labels.
func (f *fluid) tagged(known members, further ...rule) rule {
	known["tags"], known["labels"] = f.tags, f.labels
	return closed(known, further...)
}

// onDemand builds a large rule only if a contract uses it.
func onDemand(build func() rule) rule {
	built := sync.OnceValue(build)
	return func(c *checker, n *yaml11.Node) { built()(c, n) }
}

func (f *fluid) contract() rule {
	description := rule(text)
	if f.patch >= 6 {
		description = textOr(text, closed(members{"purpose": text, "usage": text, "limitations": text}))
	}
	build := onDemand(f.build)
	return f.tagged(members{
		"fluidVersion!":   oneOf(fmt.Sprintf("0.7.%d", f.patch)),
		"kind!":           oneOf("DataProduct MLPipeline"),
		"id!":             identifier,
		"name!":           filled,
		"metadata!":       f.metadata(),
		"exposes!":        some(listOf(f.expose())),
		"description":     description,
		"domain":          text,
		"extensions":      anyMapping,
		"build":           build,
		"builds":          listOf(build),
		"orchestration":   onDemand(f.orchestration),
		"consumes":        onDemand(f.consumes),
		"consumers":       f.since(6, onDemand(f.consumers)),
		"packaging":       f.since(6, onDemand(packaging)),
		"lineage":         onDemand(f.lineage),
		"machineLearning": onDemand(f.machineLearning),
		"sovereignty":     onDemand(f.sovereignty),
		"environments":    onDemand(f.environments),
		"lifecycle":       f.lifecycle(nil),
		"docs":            f.docs(),
		"retention":       closed(members{"runState": f.duration, "runLogs": f.duration, "lineage": f.duration, "dlq": f.duration}),
		"governance": closed(members{
			"lakeFormation": closed(members{"admins": setOf(f.iamARN), "tagDefinitions": mapOf(some(f.textSet))}),
		}),
		"schemaEvolution": f.tagged(members{
			"strategy":      oneOf("semantic_versioning date_based sequential"),
			"compatibility": oneOf("backward_compatible forward_compatible full_compatible breaking"),
			"changePolicy":  f.tagged(members{"changeWindowDays": integerFrom(0), "approvalRequired": boolean, "approvers": f.texts}),
		}),
		"accessPolicy": closed(members{"grants": listOf(closed(members{
			"principal!": text, "resources": f.texts, "conditions": anyMapping,
			"permissions": setOf(oneOf("read select query write insert update delete create admin manage")),
		}))}),
	})
}

const dataClasses = "public internal confidential restricted"

func (f *fluid) metadata() rule {
	return closed(members{
		"owner!":          closed(members{"team": text, "email": f.email, "slack": text, "oncall": text}),
		"layer":           text,
		"productType":     oneOf("SDP ADP CDP"),
		"classification":  oneOf(dataClasses),
		"experimental":    f.textSet,
		"createdAt":       looseTimestamp,
		"tags":            f.tags,
		"businessContext": closed(members{"domain": text, "subdomain": text, "businessCapability": text, "valueStream": text}),
		"provenance": open(members{
			"schema_version": integer, "kind": text, "generated_at": looseTimestamp,
			"generated_by": open(members{"tool": text, "version": text, "command": text}),
		}),
		"team": f.since(6, closed(members{
			"name":    text,
			"members": listOf(closed(members{"username!": text, "name": text, "role": text, "email": f.email})),
		})),
	})
}

// lifecycle takes the rule for "expire", which only an expose may have.
func (f *fluid) lifecycle(expire rule) rule {
	known := members{
		"state":             oneOf("preview active deprecated retired"),
		"retention":         f.duration,
		"deprecationPolicy": f.tagged(members{"noticePeriod": f.duration, "contact": text, "replacement": text}),
	}
	if expire != nil {
		known["expire"] = expire
	}
	return f.tagged(known)
}

func (f *fluid) docs() rule {
	return f.tagged(members{"homepage": text, "runbook": text, "dictionary": text, "changeLog": text})
}

func (f *fluid) consumes() rule {
	return listOf(f.tagged(members{
		"productId!": identifier, "exposeId!": identifier,
		"versionConstraint": text, "requiredPolicies": f.texts, "purpose": text,
		"qosExpectations":   f.tagged(members{"freshnessMax": f.duration, "maxStaleness": f.duration, "minCompleteness": fraction}),
		"contractId":        f.since(6, text),
		"contractVersion":   f.since(6, f.semver),
		"upstreamWorkspace": f.since(6, filled),
		"upstreamDigest":    f.since(6, sha256Digest()),
	}, f.since(6, when(has("upstreamWorkspace"), needs("upstreamDigest")))))
}

func (f *fluid) consumers() rule {
	return listOf(closed(members{
		"name!": identifier, "type!": oneOf("dashboard notebook analysis ml application"),
		"label": text, "url": text, "description": text, "exposeIds": f.ids,
		"owner": closed(members{"team": text, "email": f.email}), "maturity": oneOf("high medium low"),
	}))
}

func packaging() rule {
	mode := oneOf("isolated shared")
	return closed(members{
		"mode": mode, "pool": filled, "poolManifest": filled,
		"containers": closed(members{"bucket": mode, "database": mode, "dataset": mode, "schema": mode, "warehouse": mode, "cluster": mode}),
	})
}

func (f *fluid) lineage() rule {
	return f.tagged(members{
		"granularity": oneOf("table_level field_level"),
		"downstream":  listOf(f.tagged(members{"consumer": identifier, "impact": oneOf("critical high medium low")})),
		"upstream": listOf(f.tagged(members{
			"productId!": identifier, "exposeId!": identifier,
			"relationship": oneOf("direct_consumption lookup_enrichment aggregation"),
			"fieldMappings": listOf(f.tagged(members{
				"sourceField!": text, "targetField!": text,
				"transformation": f.tagged(members{"type": oneOf("direct_mapping aggregation calculation lookup"), "expression": text}),
			})),
		})),
	})
}

func (f *fluid) machineLearning() rule {
	return f.tagged(members{
		"enabled":   boolean,
		"framework": oneOf("mlflow kubeflow sagemaker vertex_ai custom"),
		"models": listOf(f.tagged(members{
			"name!": text, "version!": f.semver, "type!": oneOf("classification regression clustering recommendation other"),
			"algorithm": text, "features": f.texts, "target": text,
			"validation": f.tagged(members{"metrics": f.texts, "thresholds": mapOf(number)}),
		})),
	})
}

func (f *fluid) sovereignty() rule {
	return f.tagged(members{
		"jurisdiction":        oneOf("EU US UK CA AU JP CN IN BR Global Multi-Region"),
		"transferMechanisms":  setOf(oneOf("SCCs BCRs Adequacy DPF Consent Derogation")),
		"regulatoryFramework": setOf(oneOf("GDPR CCPA CPRA HIPAA PIPEDA LGPD PDPA POPIA DPA APPI")),
		"enforcementMode":     oneOf("strict advisory audit"),
		"allowedRegions":      f.textSet, "deniedRegions": f.textSet,
		"dataResidency": boolean, "crossBorderTransfer": boolean, "validationRequired": boolean,
	})
}

func (f *fluid) environments() rule {
	return mapOf(f.tagged(members{
		"metadata": f.tagged(members{"owner": closed(members{"team": text, "email": text, "slack": text})}),
		"exposes":  listOf(f.tagged(members{"exposeId": identifier, "binding": f.binding(), "qos": f.qos()})),
	}))
}
