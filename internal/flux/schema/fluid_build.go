package schema

import (
	"strings"

	"github.com/fluxseal/fluxseal/internal/flux/yaml11"
)

const (
	syncModes  = "full_refresh incremental_append incremental_dedup incremental_merge cdc streaming"
	guarantees = "at_most_once at_least_once exactly_once"
)

func (f *fluid) build() rule {
	retries := open(members{
		"maxAttempts": integerFrom(1), "backoffStrategy": oneOf("fixed exponential linear"), "initialDelay": text, "maxDelay": text,
	})
	selection := textOr(text, f.texts)
	patterns := members{
		"hybrid-reference": f.tagged(members{
			"model!": text, "target": text, "select": selection, "models": selection, "vars": anyMapping,
			"materializations": mapOf(oneOf("table view incremental ephemeral")),
		}),
		"embedded-logic": f.tagged(members{"sql!": text, "language": oneOf("sql flink_sql pyspark scala python r"), "parameters": anyMapping}),
		"multi-stage": f.tagged(members{
			"orchestration": open(members{"parallelism": integerFrom(1), "retryPolicy": retries}),
			"stages": listOf(f.tagged(members{
				"name": text, "pattern": oneOf("hybrid-reference embedded-logic"), "properties": anyMapping, "dependsOn": f.texts, "outputs": f.ids,
			})),
		}),
		"acquisition": onDemand(f.acquisition),
	}
	return f.tagged(members{
		"id": identifier, "description": text, "repository": text, "outputs": f.ids,
		"pattern":    oneOf("hybrid-reference embedded-logic multi-stage acquisition"),
		"properties": anything, // Checked by pattern, below.
		"engine": oneOfOr("dbt sql python spark glue custom duckdb airbyte meltano dlt kafka-connect debezium"+f.also(6, "flink"),
			"dbt- and an adapter's name", matches(`dbt-[a-z0-9]+([_-][a-z0-9]+)*`)),
		"capabilities":    setOf(oneOf(syncModes + " schema_discovery schema_evolution dlp_scan " + guarantees)),
		"dependencies":    listOf(closed(members{"buildId": identifier, "condition": oneOf("success completion always")})),
		"transformations": listOf(f.tagged(members{"name!": text, "model": text, "outputs": f.ids})),
		"execution": closed(members{
			"trigger": f.trigger(), "runtime": runtime(), "retries": retries, "orchestration": onDemand(f.orchestration),
			"notifications": listOf(closed(members{
				"type": oneOf("email slack webhook pagerduty"), "target": text, "condition": oneOf("success failure always"),
			})),
		}),
	}, when(has("properties"), needs("pattern")), func(c *checker, n *yaml11.Node) {
		// With no pattern, FLUID asks properties to fit all four at once, which nothing does.
		if properties := patterns[n.Get("pattern").Str()]; properties != nil {
			member("properties", properties)(c, n)
		}
	})
}

func (f *fluid) trigger() rule {
	return open(members{
		"type":     oneOf("schedule event manual dependency dataset schedule_and_dataset timetable" + f.also(6, "continuous")),
		"schedule": text, "cron": text, "timezone": text, "event": text, "condition": text, "timetable": anyMapping,
		"datasets":         listOf(textOr(text, open(members{"productId!": identifier, "exposeId!": identifier, "versionConstraint": text}))),
		"datasetsOperator": oneOf("any all"),
	}, f.since(6, when(is("type", "continuous"), forbids("cron", "schedule", "datasets", "event", "timetable"))))
}

func runtime() rule {
	return open(members{
		"platform":  oneOf("gcp aws azure local kubernetes composer mwaa databricks snowflake athena glue redshift"),
		"executor":  oneOf("LocalExecutor CeleryExecutor KubernetesExecutor SequentialExecutor"),
		"resources": open(members{"cpu": text, "memory": text, "disk": text}),
		"timeout":   text, "image": text, "serviceAccount": text, "environment": mapOf(text),
	})
}

func (f *fluid) orchestration() rule {
	name := like(`lower-case letters, digits and "_", with "." and "-" only inside`, `[a-z0-9_]([a-z0-9_.-]*[a-z0-9_])?`)
	task := f.airflowTask(name)
	return open(members{
		"engine!": oneOf("airflow dagster prefect kubeflow custom none"),
		"mode":    oneOf("generated manual hybrid"), "generateOnChange": boolean,
		"dagster": anyMapping, "prefect": anyMapping,
		"airflow": open(members{
			"dagId!":     name,
			"tasks":      some(listOf(task)),
			"taskGroups": listOf(open(members{"groupId!": text, "description": text, "tasks": listOf(task)})),
			"dagConfig": open(members{
				"description": text, "schedule": text, "startDate": text, "endDate": text, "tags": f.texts,
				"catchup": boolean, "maxActiveRuns": integerFrom(1), "dagRunTimeout": f.duration, "defaultArgs": anyMapping,
				"onSuccessCallback": text, "onFailureCallback": text, "slaCallback": text,
			}),
			"taskDefaults": open(members{
				"retries": integerFrom(0), "retryDelay": f.duration, "executionTimeout": f.duration,
				"pool": text, "queue": text, "priority": integer,
				"triggerRule": oneOf("all_success all_failed all_done one_success one_failed none_failed none_skipped"),
				"errorHandling": open(members{
					"strategy":        oneOf("fixed exponential_backoff linear_backoff"),
					"retryableErrors": f.texts, "nonRetryableErrors": f.texts,
					"onError": listOf(open(members{
						"action": oneOf("notify create_incident log custom"), "channel": text,
						"severity": oneOf("low medium high critical"), "when": oneOf("always maxAttemptsExceeded nonRetryableError"),
					})),
				}),
			}),
			"sensors": listOf(open(members{
				"taskId!":     text,
				"sensorType!": oneOf("FileSensor ExternalTaskSensor TimeSensor HttpSensor S3KeySensor GCSObjectSensor custom"),
				"params":      anyMapping, "mode": oneOf("poke reschedule"), "dependencies": f.texts,
				"pokInterval": integerFrom(1), "timeout": integerFrom(1),
			})),
		}),
	})
}

func (f *fluid) airflowTask(name rule) rule {
	return open(members{
		"taskId!": name,
		"type": oneOf(`provider_action fluid_validate fluid_plan fluid_apply fluid_execute fluid_verify fluid_dq_check
			bash python branch_python sensor email http snowflake_query bigquery_query bigquery_job glue_job databricks_job custom`),
		"provider": oneOf("aws gcp azure snowflake databricks kafka kubernetes local custom"),
		"action":   like("service.action, in lower case", `[a-z0-9_]+\.[a-z0-9_]+`),
		"operator": text, "buildStepRef": text, "dependencies": f.texts, "params": anyMapping, "overrides": anyMapping,
		"doc": text, "docMd": text, "uiColor": text, "uiFgcolor": text,
		"produces": listOf(open(members{"exposeId!": identifier, "dataset": text, "updateStrategy": oneOf("replace append merge upsert")})),
		"dataProductDependencies": listOf(open(members{
			"productId!": identifier, "exposeId!": identifier, "versionConstraint": text, "awaitFreshness": f.duration,
		})),
		"xcom": open(members{
			"push": listOf(open(members{"key": text, "serializer": oneOf("json pickle cloudpickle custom")})),
			"pull": listOf(open(members{"key": text, "task_id": text, "dag_id": text, "map_indexes": listOf(anything)})),
		}),
		"accessControl": open(members{"requiredRoles": f.texts, "approvalRequired": boolean, "approvers": f.texts}),
		"costEstimate": open(members{
			"total": number, "trackActual": boolean, "alertThreshold": number,
			"compute": open(members{"units": number, "pricePerUnit": number, "currency": text}),
			"storage": open(members{"units": number, "pricePerUnit": number}),
			"budget":  open(members{"monthly": number, "stopOnExceed": boolean, "alertOnExceed": boolean}),
		}),
	},
		when(is("type", "provider_action"), needs("provider", "action", "params")),
		when(mayRun("fluid_execute", "FluidExecute"), member("params", open(members{"contract_path!": text, "build_id": text}))),
		when(mayRun("bash", "Bash"), member("params", needsEither("bash_command", "command"))),
		when(mayRun("python", "Python"), member("params", needsEither("python_callable", "callable"))),
	)
}

// mayRun holds unless both the task's type and its operator are given, and both say otherwise.
func mayRun(taskType, operator string) condition {
	return condition{"the task does not state both a type and an operator that rule out " + taskType, func(n *yaml11.Node) bool {
		t, o := n.Get("type"), n.Get("operator")
		return t == nil || o == nil || t.Str() == taskType || strings.Contains(o.Str(), operator)
	}}
}
