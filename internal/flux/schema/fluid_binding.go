package schema

import "strings"

func (f *fluid) binding() rule {
	encoding := oneOf("json avro protobuf xml avro-confluent json-confluent")
	return f.tagged(members{
		"platform!": oneOf("gcp aws azure snowflake databricks kafka local kubernetes other" +
			f.also(4, "postgres") + f.also(5, "confluent pgvector")),
		"format!": oneOf(`csv json parquet iceberg delta_table gcs_file s3_file http_api grpc_api pubsub_topic kafka_topic
			bigquery_table snowflake_table snowflake_view redshift_table redshift_serverless redshift_external_schema other` +
			f.also(4, "postgres_table athena_table glue_table") + f.also(5, "pgvector_table")),
		"location!":     f.location(),
		"properties":    anyMapping,
		"icebergConfig": onDemand(icebergConfig),
		"governance":    onDemand(f.bindingGovernance),
		"vectorConfig":  f.since(5, onDemand(vectorConfig)),
		"packaging":     f.since(6, onDemand(packaging)),
		"serialization": f.since(6, closed(members{"key": encoding, "value": encoding})),
		"principals":    f.since(6, keyed(ifText(filled), textOr(filled, setOf(filled)))),
		"encryption": f.since(6, closed(members{"kms": oneOfOr("product none", "the alias, ARN or resource name of a key", matches(
			`(alias|arn:aws[a-z-]*:kms:[a-z0-9-]+:\d{12}:(key|alias))/[\w/-]{1,250}`+
				`|projects/[a-z0-9.:-]{1,100}/locations/[a-z0-9-]{1,63}/keyRings/[\w-]{1,63}/cryptoKeys/[\w-]{1,63}`))})),
	},
		f.onCloud("gcp", like("user:, group:, serviceAccount: or domain: and a name", `(user|group|serviceAccount|domain):.+`), "alias/", "arn:"),
		f.onCloud("aws", f.iamARN, "projects/"),
	)
}

// onCloud holds a binding to its own cloud's principals, and away from the other cloud's keys.
func (f *fluid) onCloud(platform string, principal rule, foreignKeys ...string) rule {
	ownKey := form("a key of the same cloud", func(s string) bool {
		for _, prefix := range foreignKeys {
			if strings.HasPrefix(s, prefix) {
				return false
			}
		}
		return true
	})
	return f.since(6, when(is("platform", platform),
		member("encryption", member("kms", ifText(ownKey))),
		member("principals", mapOf(textOr(principal, listOf(principal))))))
}

func (f *fluid) location() rule {
	known := members{"partitionBy": f.since(5, f.texts), "host": f.since(6, text)}
	for name := range strings.FieldsSeq("account project dataset database schema table bucket path gateway baseUrl topic subscription region zone") {
		known[name] = text
	}
	for name := range strings.FieldsSeq(`stream namespace workgroup catalog warehouse uri external_schema glue_database
		iam_role_arn confluent_role_arn environment_id kafka_cluster_id`) {
		known[name] = f.since(5, text)
	}
	return closed(known)
}

func icebergConfig() rule {
	return closed(members{
		"writeVersion": integerIn(1, 2), "fileFormat": oneOf(tableFormats), "properties": mapOf(text),
		"sortOrder": listOf(open(members{"column!": text, "direction": oneOf("asc desc"), "nullOrder": oneOf("nulls-first nulls-last")})),
		"partitionSpec": listOf(open(members{
			"sourceColumn!": text, "transform!": oneOf("identity year month day hour bucket truncate"),
			"name": text, "numBuckets": integer, "width": integer,
		})),
	})
}

func vectorConfig() rule {
	return closed(members{
		"dimensions!":    integerIn(1, 16000),
		"embeddingModel": text, "table": text, "sourceKeyColumn": text,
		"vectorType":     oneOf("vector halfvec"),
		"indexType":      oneOf("hnsw ivfflat none"),
		"distanceMetric": oneOf("cosine l1 l2 inner_product"),
		"hnsw":           closed(members{"m": integerFrom(1), "efConstruction": integerFrom(1)}),
		"ivfflat":        closed(members{"lists": integerFrom(1)}),
	})
}

func (f *fluid) bindingGovernance() rule {
	return closed(members{"lakeFormation": closed(members{
		"registerLocation": boolean,
		"tags":             mapOf(text),
		"bucketPolicy":     f.since(6, oneOf("cross-account none all-grantees")),
		"maskedViews":      f.since(6, closed(members{"definer!": text, "validationConnection!": text})),
		"grants": listOf(closed(members{
			"principal!":   f.iamARN,
			"permissions!": some(setOf(oneOf("ALL SELECT INSERT DELETE ALTER DROP DESCRIBE CREATE_TABLE CREATE_DATABASE DATA_LOCATION_ACCESS"))),
			"columns":      f.textSet, "excludedColumns": f.textSet, "permissionsWithGrantOption": f.textSet,
		})),
		"rowFilter": closed(members{
			"name!": text, "rowExpression!": text, "columnNames": f.textSet, "excludedColumnNames": f.textSet, "allColumns": boolean,
		}),
	})})
}
