"""The fate of each name that Dapr 1.18 defines for a store, in a Component and in a request."""

from dataclasses import dataclass, field

import pytest

from statecar.components.definitions.identity import Identity
from statecar.components.plan import make_plan, unknown_names
from statecar.errors import Misconfigured, NotSupported
from statecar.state.changes import Change, to_write
from statecar.stores import catalog
from statecar.stores.base import Write
from statecar.stores.drivers.blobstorage import driver as blobstorage
from statecar.stores.settings import declared_settings
from statecar.testing.harness import Harness
from tests.stores.cloud.certificate import self_signed
from tests.stores.servers.pki import Pki

LISTED_ELSEWHERE = {
    "state.redis": "test_redis_fields.py",
    **dict.fromkeys(("state.postgresql", "state.mysql", "state.sqlite"), "test_sql_fields.py"),
    "state.in-memory": "it has no fields",
}


@dataclass
class Fields:
    """Each entry has names, and a value to try in each. A value in braces is one of `pems`."""

    base: dict
    moves: dict
    """Applied, and says where the data is."""
    applied: dict
    refused: dict = field(default_factory=dict)
    inert: str = ""


def spellings(entries):
    return [(name, value) for names, value in entries.items() for name in names.split()]


AWS_BASE = {"accessKey": "a", "secretKey": "b"}
AWS_MOVES = {"region awsRegion": "eu-west-1", "endpoint": "http://127.0.0.1:1"}
AWS = {"accessKey secretKey sessionToken": "other"}
AWS_REFUSED = {"assumeRoleArn trustAnchorArn trustProfileArn": "arn:aws:iam::123456789012:role/state"}
AWS_INERT = "sessionName assumeRoleSessionName"
ENTRA = {
    "azureTenantId spnTenantId tenantId azureClientId spnClientId clientId": "id",
    "azureClientSecret spnClientSecret clientSecret azureCertificatePassword spnCertificatePassword": "other",
    "azureCertificate spnCertificate": "{rsa_pair}",
    "azureCertificateFile spnCertificateFile": "client.pem",
    "azureAuthMethods azureADAuthMethods entraIDAuthMethods microsoftEntraIDAuthMethods": "mi",
}
AZURE_CLOUD = {"azureEnvironment azureCloud": "AzureChinaCloud"}
GOOGLE_BASE = {"project_id": "p", "private_key": "{rsa_key}", "client_email": "a@example.test"}
GOOGLE_MOVES = {"project_id projectID": "other", "endpoint connectionEndpoint": "https://127.0.0.1:1"}
GOOGLE = {
    "private_key privateKey": "{key}",
    "private_key_id privateKeyID client_email clientEmail": "other",
    "token_uri tokenURI": "http://127.0.0.1:1",
}
GOOGLE_INERT = (
    "type client_id clientID auth_uri authURI auth_provider_x509_cert_url authProviderX509CertURL "
    "client_x509_cert_url clientX509CertURL"
)
LOGIN = {"username": "ann", "password": "s3cret"}

STORES = {
    "state.aws.dynamodb": Fields(
        AWS_BASE | {"table": "state"},
        AWS_MOVES | {"table partitionKey": "other"},
        AWS | {"ttlAttributeName": "ttl"},
        AWS_REFUSED,
        AWS_INERT,
    ),
    "state.aws.s3": Fields(
        AWS_BASE | {"bucket": "state"},
        AWS_MOVES | {"bucket": "other"},
        AWS | {"forcePathStyle": "true"},
        AWS_REFUSED,
        AWS_INERT,
    ),
    "state.azure.blobstorage": Fields(
        {"accountName": "shop", "accountKey": "a2V5", "containerName": "state", "keyPrefix": "none"},
        AZURE_CLOUD
        | {
            "accountName storageAccount storageAccountName": "other",
            "containerName container storageAccountContainer": "other",
            "endpoint storageEndpoint storageAccountEndpoint queueEndpointUrl": "http://127.0.0.1:1",
            "connectionString": "AccountName=other;AccountKey=a2V5",
        },
        ENTRA
        | {
            "accountKey accessKey storageAccessKey storageAccountKey": "b3RoZXI=",
            "publicAccessLevel": "blob",
            "disableEntityManagement": "true",
        },
        inert="retryCount getBlobRetryCount decodeBase64",  # only Dapr's binding reads the last
    ),
    "state.azure.cosmosdb": Fields(
        {"url": "https://shop.test", "database": "app", "collection": "state", "masterKey": "a2V5"},
        {"url": "https://other.test", "database collection": "other"},
        ENTRA | AZURE_CLOUD | {"masterKey": "b3RoZXI="},
        {"contentType": "text/plain"},
    ),
    "state.azure.tablestorage": Fields(
        {"accountName": "shop", "accountKey": "a2V5", "tableName": "state"},
        AZURE_CLOUD
        | {
            "accountName storageAccount storageAccountName tableName table storageAccountTable": "other",
            "serviceURL": "http://127.0.0.1:1",
            "cosmosDbMode": "true",
        },
        ENTRA
        | {"accountKey accessKey storageAccessKey storageAccountKey": "b3RoZXI=", "skipCreateTable": "true"},
    ),
    "state.cassandra": Fields(
        LOGIN | {"hosts": "db"},
        {"hosts keyspace table": "other", "port": "1"},
        {
            "username password": "other",
            "replicationFactor protoVersion": "3",
            "consistency": "Quorum",
            "enableHostVerification": "true",
        },
    ),
    "state.couchbase": Fields(
        LOGIN | {"couchbaseURL": "db", "bucketName": "state"},
        {"couchbaseURL bucketName": "other"},
        {"username password": "other", "numReplicasDurableReplication numReplicasDurablePersistence": "1"},
    ),
    "state.etcd": Fields(
        {"endpoints": "db", "cert": "{cert}", "key": "{key}"},
        {"endpoints keyPrefixPath": "other"},
        {"tlsEnable": "false", "ca": "{ca}", "cert": "{cert}{ca}", "key": "{ca}{key}", "maxTxnOps": "9"},
    ),
    "state.gcp.firestore": Fields(
        GOOGLE_BASE,
        GOOGLE_MOVES | {"entity_kind database_id": "other"},
        GOOGLE | {"noIndex": "true"},
        inert=GOOGLE_INERT,
    ),
    "state.gcp.spanner": Fields(
        GOOGLE_BASE | {"instance": "main", "database": "app"},
        GOOGLE_MOVES | {"instance instance_id database database_id tableName": "other"},
        GOOGLE,
        inert=GOOGLE_INERT,
    ),
    "state.hashicorp.consul": Fields(
        {}, {"httpAddr datacenter keyPrefixPath": "other"}, {"aclToken": "other", "scheme": "https"}
    ),
    "state.memcached": Fields(
        {"hosts": "db"}, {"hosts": "other"}, {"timeout": "9"}, inert="maxIdleConnections"
    ),
    "state.mongodb": Fields(
        LOGIN | {"host": "db"},
        {"host databaseName collectionName": "other", "connectionString": "mongodb://other"},
        {
            "username password": "other",
            "params": "tls=true",
            "writeconcern readconcern": "majority",
            "operationTimeout": "9s",
        },
        {"server": "other"},  # beside host; alone it is among the places below
    ),
    "state.zookeeper": Fields(
        {"servers": "db"},
        {"servers keyPrefixPath": "other"},
        {"sessionTimeout": "9s", "maxBufferSize": "65536"},
        inert="maxConnBufferSize",
    ),
}
SPECS = [spec for spec in catalog.built_in() if spec.types[0] not in LISTED_ELSEWHERE]
each_store = pytest.mark.parametrize("spec", SPECS, ids=lambda spec: f"{spec.types[0]}-{spec.version}")


@pytest.fixture(scope="module")
def pems(tmp_path_factory):
    certificate, key = (path.read_text() for path in self_signed(tmp_path_factory.mktemp("rsa")))
    pki = dict(zip(("ca", "cert", "key"), Pki(tmp_path_factory.mktemp("pki")).metadata.values(), strict=True))
    return pki | {"rsa_key": key, "rsa_pair": certificate + key}


@pytest.fixture
def plan(pems):
    def plan(store, version="v1", /, **changes):
        metadata = {name: value.format(**pems) for name, value in (STORES[store].base | changes).items()}
        return make_plan(
            Harness(type=store, version=version, metadata=metadata).definition(), Identity("app")
        )

    return plan


@each_store
def test_each_of_daprs_fields_has_its_fate(spec, plan):
    assert spec.types[0] in STORES, "list the store's fields here"
    store, fields = (spec.types[0], spec.version), STORES[spec.types[0]]
    before = plan(*store)
    for entries in (fields.moves, fields.applied):
        for name, value in spellings(entries):
            after = plan(*store, **{main_name(spec, name): ""} | {name: value})
            assert after.settings != before.settings, name
            assert (after.place != before.place) == (entries is fields.moves), name
    for name, value in spellings(fields.refused):
        with pytest.raises(Misconfigured, match=name):
            plan(*store, **{name: value})
    assert sorted(spec.inert_fields) == sorted(fields.inert.split())
    assert unknown_names(spec, fields.inert.split()) == {}


def main_name(spec, name):
    """It would beat an alias."""
    declared = (each.names for _, each in declared_settings(spec.settings))
    return next((names[0] for names in declared if name.lower() in map(str.lower, names)), name)


@each_store
def test_a_requests_ttl_is_applied_or_refused(spec, plan):
    planned, change = plan(spec.types[0], spec.version), Change("k", b"1", metadata={"ttlInSeconds": "9"})
    if planned.capabilities.ttl:
        assert to_write(change, "k", planned, as_stored=False).ttl == 9
    else:
        with pytest.raises(NotSupported, match="ttlInSeconds"):
            to_write(change, "k", planned, as_stored=False)


def test_the_other_names_that_dapr_reads_in_a_request(plan):
    """Only these two stores have any, but for `contentType`, which the transports apply for all."""
    planned = plan("state.azure.cosmosdb")
    cosmos = planned.spec.load_driver()(planned.settings)
    assert cosmos._document(Write("k", b"1", metadata={"partitionKey": "p"}), b"1")["partitionKey"] == "p"
    headers = ("contentType", "contentEncoding", "contentLanguage", "contentDisposition", "cacheControl")
    metadata = {name: name for name in (*headers, "other")} | {"contentMD5": "A" * 22 + "=="}
    properties = blobstorage._properties(Write("k", b"1", metadata=metadata))
    kept = {name.replace("_", ""): value for name, value in vars(properties["content_settings"]).items()}
    assert kept == {name.lower(): name for name in headers} | {"contentmd5": bytes(16)}
    assert properties["metadata"] == {"other": "other"}


@pytest.mark.parametrize(
    ("store", "one", "another", "same"),
    [
        ("aws.s3", {"endpoint": "https://S3.test:443/"}, {"endpoint": "https://s3.test"}, True),
        ("aws.s3", {"endpoint": "http://s3.test:9000"}, {"endpoint": "http://s3.test:9001"}, False),
        ("azure.blobstorage", {}, {"connectionString": "AccountKey=b3RoZXI=; accountName=Shop;"}, True),
        ("azure.blobstorage", {}, {"endpoint": "https://shop.blob.core.windows.net:443/"}, True),
        (
            "azure.blobstorage",
            {},
            {"connectionString": "BlobEndpoint=https://x.test;AccountName=shop"},
            False,
        ),
        ("azure.cosmosdb", {}, {"url": "https://SHOP.test:443/"}, True),
        ("cassandra", {"hosts": "a,b", "table": "Items"}, {"hosts": "B:9042, a"}, True),
        (
            "couchbase",
            {"couchbaseURL": "http://a:8091,b"},
            {"couchbaseURL": "couchbases://B;a:11207?x=1"},
            True,
        ),
        ("couchbase", {"couchbaseURL": "a:31000"}, {"couchbaseURL": "a:32000"}, False),
        ("etcd", {"endpoints": "a,b"}, {"endpoints": "https://B:2379/, a"}, True),
        (
            "gcp.firestore",
            {},
            {"database_id": "(default)", "endpoint": "https://firestore.googleapis.com/"},
            True,
        ),
        ("gcp.spanner", {}, {"tableName": "State"}, True),
        (
            "hashicorp.consul",
            {"httpAddr": "db:8500"},
            {"httpAddr": "http://DB:8500/", "keyPrefixPath": "/dapr/"},
            True,
        ),
        ("memcached", {"hosts": "a,b"}, {"hosts": "A:11211, b"}, True),
        ("memcached", {"hosts": "a,b"}, {"hosts": "b,a"}, False),  # the order assigns the keys
        ("mongodb", {"host": "a,b"}, {"connectionString": "mongodb://u:p@B:27017,a/admin?tls=true"}, True),
        ("mongodb", {"host": "", "server": "a"}, {"connectionString": "mongodb+srv://a"}, True),
        ("mongodb", {"host": "", "server": "a"}, {"host": "a"}, False),
        ("zookeeper", {"servers": "a,b"}, {"servers": "B:2181, a", "keyPrefixPath": "dapr/"}, True),
    ],
)
def test_a_place_ignores_the_spelling_and_order_that_do_not_matter(plan, store, one, another, same):
    assert (plan(f"state.{store}", **one).place == plan(f"state.{store}", **another).place) == same


BY_ENTRA = {"masterKey": "", "azureTenantId": "tenant", "azureClientId": "client"}


@pytest.mark.parametrize(
    ("store", "metadata", "words"),
    [
        ("aws.dynamodb", {"secretKey": ""}, "both accessKey and secretKey"),
        ("aws.dynamodb", {"accessKey": "", "secretKey": "", "sessionToken": "t"}, "sessionToken needs"),
        ("aws.dynamodb", {"region": "EU (Ireland)"}, "region's code"),
        ("aws.s3", {"bucket": "s3://state"}, "name alone"),
        ("aws.s3", {"endpoint": "http://my_s3:9000"}, "underscore"),
        ("aws.s3", {"endpoint": "http://s3:port"}, "must be a URL"),
        ("azure.blobstorage", {"accountName": ""}, "add connectionString"),
        ("azure.blobstorage", {"connectionString": "AccountKey=a2V5"}, "malformed"),
        ("azure.blobstorage", {"connectionString": "AccountName=a;AccountKey=<key>"}, "malformed"),
        (
            "azure.blobstorage",
            {"accountKey": "", "azureAuthMethods": "spiffeWorkloadIdentity"},
            "azureAuthMethods",
        ),
        ("azure.cosmosdb", {"masterKey": "", "azureClientSecret": "s"}, "azureTenantId"),
        ("azure.cosmosdb", BY_ENTRA | {"azureCertificate": "{rsa_key}"}, "azureCertificate must"),
        ("azure.cosmosdb", BY_ENTRA | {"azureCertificate": "{cert}{key}"}, "RSA key"),
        ("azure.cosmosdb", BY_ENTRA | {"azureCertificate": "client.pfx"}, "azureCertificate must"),
        ("cassandra", {"caCert": "/etc/ca.pem"}, "caCert holds no"),
        ("cassandra", {"protoVersion": "9"}, "from 3 to 5"),
        ("couchbase", {"couchbaseURL": "couchbases://db", "caCert": "/etc/ca.pem"}, "caCert holds no"),
        ("etcd", {"key": "{rsa_key}"}, "its own key"),
        ("gcp.firestore", {"private_key": "<key>"}, "key in PEM"),
        ("gcp.firestore", {"private_key": ""}, "both private_key and client_email"),
        ("gcp.firestore", {"connectionEndpoint": "localhost:8432"}, "is an emulator"),
        ("hashicorp.consul", {"clientCert": "{cert}", "clientKey": "{rsa_key}"}, "its own key"),
        ("hashicorp.consul", {"aclToken": "AccessorID: a\nSecretID: b"}, "one line"),
        ("memcached", {"caCert": "-----BEGIN CERTIFICATE-----"}, "caCert holds no"),
        ("mongodb", {"params": "appName=shop&tls=True"}, "tls must be one of"),
        ("mongodb", {"params": "ssl=1"}, "ssl must be one of"),
        ("mongodb", {"params": "sslCertificateAuthorityFile=ca.pem"}, "only TLS options"),
        ("mongodb", {"params": "tls=false&tlsCAFile=ca.pem"}, "need tls=true"),
        ("mongodb", {"params": "tls=true&ssl=false"}, "must agree"),
        ("mongodb", {"params": "tlsInsecure=true&tlsAllowInvalidHostnames=true"}, "not both"),
        ("mongodb", {"params": "authMechanism=SCRAM"}, "authMechanism must"),
        ("mongodb", {"params": "readPreference=Secondary"}, "readPreference must"),
        ("mongodb", {"params": "w=0"}, "1 or more"),
        ("mongodb", {"params": "replicaSet"}, "name=value"),
        ("mongodb", {"host": "a,b", "params": "directConnection=true"}, "single host"),
        ("mongodb", {"host": "db:port"}, "host:port"),
        ("mongodb", {"username": ""}, "needs a username"),
        ("mongodb", {"connectionString": "mongodb+srv://db:27017"}, "no port"),
        ("mongodb", {"connectionString": "mongodb://ann:100%@db"}, "%25"),
        ("mongodb", {"databaseName": "my.shop"}, "databaseName must"),
        ("mongodb", {"collectionName": "$state"}, "collectionName must"),
        ("zookeeper", {"caCert": "/etc/ca.pem"}, "caCert holds no"),
    ],
)
def test_what_could_never_open_is_refused_without_connecting(plan, store, metadata, words):
    with pytest.raises(Misconfigured, match=words):
        plan(f"state.{store}", **metadata)


def test_the_concerns_in_a_mongodb_url_apply_unless_a_field_beats_them(plan):
    url = {"connectionString": "mongodb+srv://db.test/?retryWrites=true&w=majority&readConcernLevel=majority"}
    for metadata, concerns in (
        ({}, (1, "local")),
        (url, ("majority", "majority")),
        (url | {"writeConcern": "2", "readConcern": "local"}, (2, "local")),
    ):
        settings = plan("state.mongodb", **metadata).settings
        assert (settings.write_concern, settings.read_concern) == concerns
