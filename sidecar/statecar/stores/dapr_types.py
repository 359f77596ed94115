"""The state stores of Dapr 1.18 that Statecar has no driver for."""

LACKING = {
    "state.aerospike": "Aerospike",
    "state.alicloud.tablestore": "Alibaba Cloud Tablestore",
    "state.cloudflare.workerskv": "Cloudflare Workers KV",
    "state.cockroachdb": "CockroachDB",
    "state.coherence": "Oracle Coherence",
    "state.hazelcast": "Hazelcast",
    "state.jetstream": "NATS JetStream",
    "state.oci.objectstorage": "OCI Object Storage",
    "state.oracledatabase": "Oracle Database",
    "state.ravendb": "RavenDB",
    "state.rethinkdb": "RethinkDB",
    "state.sqlserver": "SQL Server",
    "state.yugabyte": "YugabyteDB",
    "state.yugabytedb": "YugabyteDB",
}
