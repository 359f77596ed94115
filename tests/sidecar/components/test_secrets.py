"""Secret stores, `envRef` and placeholders, and that no secret is ever shown."""

import json

import pytest

from tests.sidecar.editing import EditedStore, secret, secrets_from
from tests.support.api import MISCONFIGURED, HttpApi, refused
from tests.support.redis_server import RedisServer
from tests.support.sidecar import Sidecar, component

PASSWORD = "s3cret pässword {x}"
WRONG = "wr0ng-and-private"
TOKEN = "t0ken-of-the-app"

WORKING = {
    "nested": ("file", secret("redis:password")),
    "listed": ("file", secret("list:1")),
    "multi": ("multi", secret("redis", "password")),
    "variable": ("env", secret("PASSWORD")),
    "direct": (None, {"envRef": "SHOP_PASSWORD"}),
}
FAILING = {
    "absent": ("file", secret("nothing"), 'has no secret "nothing"'),
    "key-in-a-flat-file": ("file", secret("redis", "password"), "with multiValued"),
    "key-of-a-variable": ("env", secret("PASSWORD", "password"), "remove the key"),
    "no-store": (None, secret("redis:password"), "set auth.secretStore"),
    "other-type": ("cloud", secret("x"), "is not supported"),
    "no-file": ("lost", secret("x"), "No such file"),
    "no-home": ("homeless", secret("x"), "not a valid path"),
    "bad-json": ("torn", secret("x"), "cannot read secretsFile"),
    "unset": (None, {"envRef": "UNSET"}, "is not set"),
    "own-token": (None, {"envRef": "APP_API_TOKEN"}, "not allowed"),
    "own-token-by-store": ("bare-env", secret("APP_API_TOKEN"), "has no secret"),
    "not-listed": (None, {"envRef": "PATH"}, "DAPR_ENV_KEYS"),
    "wrong": (None, {"value": WRONG}, "check redisPassword"),
}
PLACEHOLDERS = {"{appID}-x": "app-x", "{namespace}": "shop.app", "{podName}": "pod-0", "{other}": "{other}"}


@pytest.fixture(scope="module")
def redis(tmp_path_factory):
    with RedisServer(tmp_path_factory.mktemp("secrets"), password=PASSWORD) as server:
        yield server


@pytest.fixture(scope="module")
def sidecar(tmp_path_factory, redis):
    folder = tmp_path_factory.mktemp("secrets")
    content = json.dumps({"redis": {"password": PASSWORD}, "list": [1, PASSWORD]})
    (folder / "secrets.json").write_text(content, "utf-8-sig")
    (folder / "torn.json").write_text(content[:-5])

    def file(name, path, **more):
        return component(name, "secretstores.local.file", secretsFile=str(path), **more)

    def store(name, source, password, **more):
        top = source and secrets_from(source)
        return component(
            name, "state.redis", redisHost=redis.address, redisPassword=password, top=top, **more
        )

    with Sidecar(
        folder,
        *(store(name, *case[:2]) for name, case in (WORKING | FAILING).items()),
        *(store(f"prefix{n}", None, PASSWORD, keyPrefix=prefix) for n, prefix in enumerate(PLACEHOLDERS)),
        file("file", folder / "secrets.json"),
        file("multi", folder / "secrets.json", multiValued="true"),
        file("torn", folder / "torn.json"),
        file("lost", folder / "lost.json"),
        file("homeless", "~no-such-user/secrets.json"),
        component("env", "secretstores.local.env", prefix="SHOP_"),
        component("bare-env", "secretstores.local.env"),
        component("cloud", "secretstores.tencentcloud.ssm"),
        flags=["--log-level", "debug", "--enable-api-logging"],
        env={
            "SHOP_PASSWORD": f"{PASSWORD}\n",
            "APP_API_TOKEN": TOKEN,
            "DAPR_ENV_KEYS": "SHOP_PASSWORD UNSET APP_API_TOKEN",
            "NAMESPACE": "shop",
            "POD_NAME": "pod-0",
        },
    ) as sidecar:
        yield sidecar


@pytest.fixture
def api(sidecar):
    api = HttpApi(sidecar)
    yield api
    api.close()


def shows_a_secret(*texts):
    return any(part in str(text) for text in texts for part in ("s3cret", WRONG, TOKEN))


@pytest.mark.parametrize("store", WORKING)
def test_a_password_comes_from_each_source(api, redis, store, key):
    api.put(store, key, b"1")
    assert redis.client.hget(f"app||{key}", "data") == b"1"


@pytest.mark.parametrize("store", FAILING)
def test_a_secret_that_cannot_be_had_fails_its_store_alone(api, sidecar, store):
    with refused(MISCONFIGURED, "STORE_MISCONFIGURED", FAILING[store][2]) as caught:
        api.put(store, "k", b"1")
    metadata = sidecar.http.get("/v1.0/metadata").text
    assert f'store "{store}"' in sidecar.log
    assert not shows_a_secret(caught.value, sidecar.health(store), metadata, sidecar.metrics(), sidecar.log)


def test_placeholders(api, redis, key):
    for number, prefix in enumerate(PLACEHOLDERS.values()):
        api.put(f"prefix{number}", key, b"1")
        assert redis.client.exists(f"{prefix}||{key}")


def test_a_changed_secret_file_reloads_the_store(sidecar, redis, tmp_path, key):
    file = tmp_path / "secrets.json"
    file.write_text(json.dumps({"password": WRONG}))
    vault = component(f"{key}-vault", "secretstores.local.file", secretsFile=str(file))
    with EditedStore(sidecar, key) as store:
        settings = {"redisHost": redis.address, "redisPassword": secret("password")}
        health = store.define("state.redis", vault, top=secrets_from(f"{key}-vault"), **settings)
        assert health["reason"] == "CredentialsRefused"
        with store.reloading():
            file.with_name("draft").write_text(json.dumps({"password": PASSWORD}))
            file.with_name("draft").replace(file)
        store.put(key, b"1")


def test_a_slip_beside_a_password_does_not_show_it(sidecar, key):
    with EditedStore(sidecar, key) as store:
        store.define("state.in-memory")
        head = store.path.read_text().replace("metadata: []", "metadata:")
        for item in (
            f"  - name: redisPassword\n    value: *{WRONG}",
            f"  - name: redisPassword\n    value: !{WRONG}",
            f"  - name: redisPassword\n    value: {WRONG}: x",
            f"  - name: redisPassword\n    secretKeyRef: {WRONG}",
            f"  - name: ttlInSeconds\n    value: {WRONG}",
        ):
            health = store.write(head + item)
            assert health["error"]
            assert not shows_a_secret(health, sidecar.log)
