"""A real Vault with its data in memory. It listens with and without TLS."""

import contextlib
import json
import signal

import hvac

from tests.stores.servers.pki import Pki
from tests.support.install import conda_x86
from tests.support.processes import Server, free_port, wait_until
from tests.support.sidecar import component

VERSION = "1.21.4"
SERVER_NAME = "vault.test"


class Vault(Server):
    def __init__(self, folder):
        port, tls_port, self.pki = free_port(), free_port(), Pki(folder, SERVER_NAME)
        self.url, self.tls_url = f"http://127.0.0.1:{port}", f"https://127.0.0.1:{tls_port}"
        pair = dict.fromkeys(("tls_cert_file", "tls_key_file"), str(self.pki.server_path))
        listeners = [
            {"tcp": {"address": f"127.0.0.1:{port}", "tls_disable": True}},
            {"tcp": {"address": f"127.0.0.1:{tls_port}", **pair}},
        ]
        config = {
            "storage": {"inmem": {}},
            "listener": listeners,
            "disable_mlock": True,
            "api_addr": self.url,
        }
        (folder / "vault.json").write_text(json.dumps(config | {"disable_clustering": True}))
        super().__init__(
            [*conda_x86("vault", VERSION, "vault"), "server", "-config=vault.json"], port, folder
        )

    def start(self):
        super().start()
        self.client = hvac.Client(self.url, token="", timeout=120)
        self.client.session.trust_env = False
        keys = self.client.sys.initialize(secret_shares=1, secret_threshold=1)
        self._unseal_key, self.client.token = keys["keys"][0], keys["root_token"]
        self.client.sys.submit_unseal_key(self._unseal_key)
        for engine in ("secret", "team/kv"):
            self.client.sys.enable_secrets_engine("kv", engine, options={"version": "2"})
            wait_until(lambda engine=engine: self._takes_writes(engine), what="Vault's engine starting")
        self.client.sys.create_or_update_policy("read", 'path "secret/data/dapr/*" {capabilities=["read"]}')
        self.token = self.new_token()

    def new_token(self):
        """With the least rights that the docs ask for."""
        return self.client.auth.token.create(policies=["read"])["auth"]["client_token"]

    def put(self, name, *, engine="secret", prefix="dapr/", **values):
        self.client.secrets.kv.v2.create_or_update_secret(prefix + name, values, mount_point=engine)

    def component(self, name="vault", **metadata):
        usual = {"vaultAddr": self.url, "vaultToken": self.token, "refreshInterval": "200ms"}
        return component(
            name, "secretstores.hashicorp.vault", **{"spec": {"initTimeout": "60s"}} | usual | metadata
        )

    @contextlib.contextmanager
    def sealed(self):
        self.client.sys.seal()
        try:
            yield
        finally:
            self.client.sys.submit_unseal_key(self._unseal_key)

    @contextlib.contextmanager
    def frozen(self):
        self.process.send_signal(signal.SIGSTOP)
        try:
            yield
        finally:
            self.process.send_signal(signal.SIGCONT)

    def _takes_writes(self, engine):
        with contextlib.suppress(hvac.exceptions.InvalidRequest):
            self.put("ready", engine=engine, ready="yes")
            return True
