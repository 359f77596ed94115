"""The fate of every metadata name that Dapr's Redis state store defines."""

import pytest

from statecar.components.definitions.identity import Identity
from statecar.components.plan import make_plan, unknown_names
from statecar.errors import Misconfigured
from statecar.state.changes import Change
from statecar.testing.harness import STORE, Harness
from tests.support.redis_load import open_redis
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import Authority

SENTINEL = {"failover": "true", "sentinelMasterName": "main"}
TLS = {"enableTLS": "true"}
ENTRA = TLS | {"useEntraID": "true"}
IAM = TLS | {"useAWSIAM": "true", "redisUsername": "shop", "awsCacheName": "orders"}

# The name, a value, and the rest of the metadata before and after.
MOVE_THE_DATA = [
    ("redisHost", "other", {}),
    ("redisHost", "redis:6380", {}),
    ("redisPort", "6380", {}),
    ("redisDB", "1", {}),
    ("sentinelMasterName", "other", SENTINEL),
    ("keyPrefix", "name", {}),
]
APPLIED = [
    ("redisUsername", "shop", {}),
    ("redisPassword", "secret", {}),
    ("sentinelUsername", "shop", SENTINEL),
    ("sentinelPassword", "secret", SENTINEL),
    ("redisType", "cluster", {}),
    ("enableTLS", "true", {}),
    ("insecureSkipTLSVerify", "true", TLS),
    ("useEntraID", "true", TLS),
    ("useAzureAD", "true", TLS),
    ("azureClientId", "client", ENTRA),
    ("awsCacheName", "other", IAM),
    ("awsService", "memorydb", IAM),
    ("region", "eu-west-1", IAM),
    ("dialTimeout", "1s", {}),
    ("readTimeout", "1s", {}),
    ("poolSize", "5", {}),
    ("ttlInSeconds", "5", {}),
    ("actorStateStore", "true", {}),
    ("queryIndexes", '[{"name": "byCity", "indexes": [{"key": "city", "type": "TEXT"}]}]', {}),
]
REFUSED = [
    ("useOIDC", "true"),
    # Each without the field that it needs.
    ("useEntraID", "true"),
    ("useAzureAD", "true"),
    ("useAWSIAM", "true"),
    ("awsCacheName", "orders"),
    ("failover", "true"),
    ("sentinelMasterName", "main"),
    ("sentinelPassword", "secret"),
    ("clientCert", "-----BEGIN CERTIFICATE-----"),
    ("clientKey", "-----BEGIN PRIVATE KEY-----"),
]
TUNING = [
    *("redisMaxRetries", "maxRetries", "redisMinRetryInterval", "maxRetryBackoff", "redisMaxRetryInterval"),
    *("writeTimeout", "minIdleConns", "maxConnAge", "poolTimeout", "idleTimeout", "idleCheckFrequency"),
    *("redeliverInterval", "processingTimeout"),
]


def plan(**metadata):
    definition = Harness(type="state.redis", metadata={"redisHost": "redis"}).definition(**metadata)
    return make_plan(definition, Identity("app"))


@pytest.mark.parametrize(("name", "value", "rest"), MOVE_THE_DATA)
def test_a_field_that_says_where_the_data_is(name, value, rest):
    assert plan(**rest | {name: value}).place != plan(**rest).place


def test_sentinels_are_another_place_and_another_spelling_is_not():
    assert plan(**SENTINEL).place != plan().place
    assert plan(redisHost="Redis:6379").place == plan(redisPort="6379").place == plan().place
    assert plan(**SENTINEL, redisHost="a, b").place == plan(**SENTINEL, redisHost="b,a").place


@pytest.mark.parametrize(("name", "value", "rest"), APPLIED)
def test_a_field_that_is_applied_to_the_same_data(name, value, rest):
    before, after = plan(**rest), plan(**rest | {name: value})
    assert (before.settings, before.common) != (after.settings, after.common)
    assert before.place == after.place


@pytest.mark.parametrize(("name", "value"), REFUSED)
def test_a_field_that_is_refused(name, value):
    with pytest.raises(Misconfigured, match=f"{name}|sentinel fields"):
        plan(**{name: value})


@pytest.mark.parametrize(
    ("metadata", "advice"),
    [
        (ENTRA | {"redisPassword": "secret"}, "remove redisPassword"),
        (ENTRA | {"redisUsername": "shop"}, "remove redisUsername"),
        (ENTRA | {"azureClientSecret": "secret"}, "azureTenantId"),
        (ENTRA | IAM, "not both"),
        (IAM | {"redisUsername": ""}, "needs redisUsername"),
        (IAM | {"awsCacheName": "orders.example.test"}, "not its host"),
        (IAM | {"awsService": "s3"}, "must be elasticache"),
        (IAM | {"accessKey": "key"}, "secretKey"),
    ],
)
def test_a_cloud_login_that_cannot_work_is_refused(metadata, advice):
    with pytest.raises(Misconfigured, match=advice):
        plan(**metadata)


@pytest.mark.parametrize(
    ("host", "service"),
    [
        ("master.serverless.a1b2c3.euw1.cache.amazonaws.com", "elasticache"),
        ("master.memorydb.a1b2c3.cnn1.cache.amazonaws.com.cn", "elasticache"),
        ("orders-a1b2c3.serverless.euw1.cache.amazonaws.com", "elasticache-serverless"),
        ("orders-a1b2c3.serverless.cnn1.cache.amazonaws.com.cn", "elasticache-serverless"),
        ("clustercfg.orders.a1b2c3.memorydb.eu-west-1.amazonaws.com", "memorydb"),
    ],
)
def test_the_aws_service_is_read_from_the_host(host, service):
    assert plan(**IAM, redisHost=host).settings.aws_service == service


def test_only_tuning_is_inert():
    spec = plan().spec
    assert sorted(spec.inert_fields) == sorted(TUNING)
    assert not unknown_names(spec, [name for name, *_ in (*MOVE_THE_DATA, *APPLIED, *REFUSED)])


@pytest.mark.parametrize(
    "host",
    [
        "rediss://redis:6380",
        "redis:6380?ssl=true",
        "redis:6380,password=top-secret,ssl=True",
        ":top-secret@redis:6379",
        "redis:6379/1",
        "redis:6379 # the cache",
        "redis 6379",
        "redis:0",
        "redis..svc",
        "x" * 64,
    ],
)
def test_a_host_that_is_more_or_less_than_an_address_is_refused(host):
    with pytest.raises(Misconfigured, match="redisHost must be host:port") as caught:
        plan(redisHost=host, redisType="cluster")
    assert "top-secret" not in str(caught.value)


def test_hosts_as_people_write_them():
    written = " redis_1.svc.:7000 ,[::1]:7001,\n10.0.0.1,"
    addresses = [("redis_1.svc.", 7000), ("::1", 7001), ("10.0.0.1", 6379)]
    assert plan(redisHost=written, redisType="cluster").settings.addresses == addresses


def test_certificates_are_judged_without_the_network(tmp_path):
    authority = Authority(tmp_path, "ours")
    certificate, key = (path.read_text() for path in authority.issue("client"))
    assert plan(**TLS, caCert=authority.certificate.read_text(), clientCert=certificate, clientKey=key)
    with pytest.raises(Misconfigured, match="metadata caCert"):
        plan(**TLS, caCert=certificate[:200])
    with pytest.raises(Misconfigured, match="its own key"):
        plan(**TLS, clientCert=authority.certificate.read_text(), clientKey=key)


async def test_request_metadata(tmp_path):
    """`contentType` and `queryIndexName` choose RedisJSON in Dapr. Here there is one layout."""
    metadata = {"ttlInSeconds": "100", "contentType": "application/json", "queryIndexName": "byCity"}
    with RedisServer(tmp_path) as server:
        async with open_redis({"redisHost": server.address}) as client:
            await client.service.write(STORE, [Change("k", b'{"n": 1}', True, metadata=metadata)])
        assert server.client.hget("app||k", "data") == b'{"n": 1}'
        assert 0 < server.client.ttl("app||k") <= 100
