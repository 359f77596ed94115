"""The clouds' secret stores: AWS on moto, and Azure and Google on mocks, through their makers' clients."""

import contextlib
import json
import ssl
import threading
from concurrent.futures import ThreadPoolExecutor
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, urlsplit

import grpc
import pytest
from google.cloud import secretmanager_v1 as google

from statecar.components.definitions.component import define
from statecar.components.definitions.identity import Identity
from statecar.components.definitions.local_secrets import LocalSecrets
from statecar.components.plan import plan_secret_store
from statecar.components.sources.fetched_secrets import with_fetched_secrets
from tests.sidecar.editing import secret, secrets_from
from tests.stores.servers import moto
from tests.stores.servers.pki import Pki
from tests.support.processes import free_port
from tests.support.sidecar import component

APP = Identity("app")


def defined(store_type, fields, *reference):
    stores = {
        "cloud": component("cloud", f"secretstores.{store_type}", spec={"initTimeout": "60s"}, **fields)
    }
    manifest = component("s", "state.redis", redisPassword=secret(*reference), top=secrets_from("cloud"))
    return define(manifest, LocalSecrets(stores, None), generation=1, revision=1)


async def fetch(*arguments):
    """The value, or the reason why there is none."""
    definition = await with_fetched_secrets(defined(*arguments), APP)
    print(definition.problem)
    return definition.problem.reason if definition.problem else definition.metadata["redispassword"]


@pytest.fixture(scope="module")
def aws(tmp_path_factory):
    with moto.moto(tmp_path_factory.mktemp("moto")) as server:
        yield server


async def test_secrets_manager(aws):
    admin, fields = moto.admin("secretsmanager", aws.port), moto.sign_in(f"http://127.0.0.1:{aws.port}")
    whole = '{"password": "first", "port": 6379}'
    arn = admin.create_secret(Name="shop/db", SecretString=whole)["ARN"]
    admin.create_secret(Name="plain", SecretString="text")
    admin.create_secret(Name="binary", SecretBinary=b"\xff")
    single = "aws.secretmanager", fields
    keyed = "aws.secretmanager", fields | {"multipleKeyValuesPerSecret": "true"}
    assert await fetch(*single, arn, "shop/db") == whole
    assert await fetch(*single, "shop/db", "password") == "MissingSecretKey"
    assert await fetch(*keyed, "shop/db", "port") == "6379"
    assert await fetch(*keyed, "plain") == "text"
    assert await fetch(*single, "binary") == await fetch(*single, "absent") == "MissingSecret"


async def test_parameter_store_with_the_pods_own_identity(aws, monkeypatch):
    moto.admin("ssm", aws.port).put_parameter(Name="/shop/db", Value="hidden", Type="SecureString")
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", "AKIATEST")
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", "not-a-real-secret")
    fields = {"endpoint": f"http://127.0.0.1:{aws.port}", "region": "us-east-1", "prefix": "/shop/"}
    assert await fetch("aws.parameterstore", fields, "db") == "hidden"
    assert await fetch("aws.parameterstore", fields, "absent") == "MissingSecret"
    down = fields | {"endpoint": f"http://127.0.0.1:{free_port()}"}
    assert await fetch("aws.parameterstore", down, "db") == "Unreachable"


class KeyVaultAndEntra(BaseHTTPRequestHandler):
    def do_POST(self):
        form = parse_qs(self.rfile.read(int(self.headers["Content-Length"])).decode())
        if form.get("client_assertion") == ["the-pods-token"] or form.get("client_secret") == ["right"]:
            self.reply(200, {"access_token": "issued", "expires_in": 3600, "token_type": "Bearer"})
        else:
            self.reply(401, {"error": "invalid_client", "error_description": f"bad {form['client_secret']}"})

    def do_GET(self):
        host, name = self.headers["Host"], urlsplit(self.path).path.split("/")[2]
        if self.headers["Authorization"] != "Bearer issued":
            # The client wants the resource to be a parent domain of the vault.
            challenge = f'Bearer authorization="https://{host}/tenant", resource="https://{host[4:]}"'
            self.reply(401, {}, {"WWW-Authenticate": challenge})
        elif name == "db":
            self.reply(200, {"value": "hidden", "id": f"https://{host}/secrets/db/1"})
        else:
            self.reply({"absent": 404, "denied": 403, "busy": 503}[name], {"error": {"code": name}})

    def reply(self, status, body, headers=None):
        self.send_response(status)
        for header in ({"Content-Type": "application/json"} | (headers or {})).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(json.dumps(body).encode())

    def log_message(self, *_):
        pass


@pytest.fixture
def azure(tmp_path, monkeypatch):
    pki, context = Pki(tmp_path), ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    context.load_cert_chain(pki.server_path)
    with ThreadingHTTPServer(("127.0.0.1", 0), KeyVaultAndEntra) as server:
        server.socket = context.wrap_socket(server.socket, server_side=True)
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        url = f"https://127.0.0.1:{server.server_port}"
        (tmp_path / "token").write_text("the-pods-token")
        for name, value in {
            "SSL_CERT_FILE": pki.ca_path,
            "no_proxy": "127.0.0.1",
            "AZURE_AUTHORITY_HOST": url,
            "AZURE_TENANT_ID": "tenant",
            "AZURE_CLIENT_ID": "client",
            "AZURE_FEDERATED_TOKEN_FILE": tmp_path / "token",
        }.items():
            monkeypatch.setenv(name, str(value))
        yield {"vaultName": "shop", "endpoint": url, "azureAuthMethods": "creds,wi"}
        server.shutdown()


async def test_key_vault(azure, capsys):
    outcomes = {
        "db": "hidden",
        "absent": "MissingSecret",
        "denied": "CredentialsRefused",
        "busy": "Unreachable",
    }
    assert {name: await fetch("azure.keyvault", azure, name) for name in outcomes} == outcomes
    client = azure | {"azureTenantId": "tenant", "azureClientId": "client"}
    assert await fetch("azure.keyvault", client | {"azureClientSecret": "right"}, "db") == "hidden"
    assert (
        await fetch("azure.keyvault", client | {"azureClientSecret": "wr0ng"}, "db") == "CredentialsRefused"
    )
    assert "wr0ng" not in capsys.readouterr().out


@pytest.mark.parametrize(
    ("fields", "url"),
    [
        ({"vaultName": "Shop"}, "https://shop.vault.azure.net"),
        ({"vaultName": "https://shop.vault.azure.cn/"}, "https://shop.vault.azure.cn"),
        (
            {"vaultName": "a", "azureEnvironment": "AzureUSGovernmentCloud"},
            "https://a.vault.usgovcloudapi.net",
        ),
    ],
)
def test_a_key_vaults_address(fields, url):
    assert (
        plan_secret_store(defined("azure.keyvault", fields, "x").secret_source.store, APP).settings.url == url
    )


async def test_google_secret_manager():
    values = {"db": "hïdden".encode(), "binary": b"\xff"}

    def access(request, context):
        name = request.name.removeprefix("projects/shop/secrets/").removesuffix("/versions/latest")
        if name not in values:
            context.abort(grpc.StatusCode[name], "no")
        return google.AccessSecretVersionResponse(payload={"data": values[name]})

    handler = grpc.unary_unary_rpc_method_handler(
        access, google.AccessSecretVersionRequest.deserialize, google.AccessSecretVersionResponse.serialize
    )
    service = "google.cloud.secretmanager.v1.SecretManagerService"
    with contextlib.ExitStack() as stack:
        threads = stack.enter_context(ThreadPoolExecutor(1))
        server = grpc.server(
            threads, [grpc.method_handlers_generic_handler(service, {"AccessSecretVersion": handler})]
        )
        fields = {"project_id": "shop", "endpoint": f"127.0.0.1:{server.add_insecure_port('127.0.0.1:0')}"}
        server.start()
        stack.callback(server.stop, None)
        outcomes = {
            "db": "hïdden",
            "binary": "InvalidSecret",
            "NOT_FOUND": "MissingSecret",
            "PERMISSION_DENIED": "CredentialsRefused",
            "UNAVAILABLE": "Unreachable",
        }
        assert {name: await fetch("gcp.secretmanager", fields, name) for name in outcomes} == outcomes
