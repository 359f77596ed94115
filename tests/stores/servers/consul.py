"""One Consul server with ACLs, that speaks plain HTTP on one port and mutual TLS on another."""

import json
import uuid

import httpx

from tests.stores.servers.pki import Pki
from tests.support import install
from tests.support.processes import Server, free_port

VERSION = "1.7.3"


class Consul(Server):
    def __init__(self, folder):
        port, self.tls_port = free_port(), free_port()
        self.address, self.token, self.pki = f"127.0.0.1:{port}", str(uuid.uuid4()), Pki(folder)
        self.http = httpx.Client(
            base_url=f"http://{self.address}/v1/",
            headers={"X-Consul-Token": self.token},
            trust_env=False,
            timeout=30,
        )
        ports = {"http": port, "https": self.tls_port, "server": free_port(), "serf_lan": free_port()}
        config = {
            "server": True,
            "bootstrap": True,
            "node_name": "test",
            "data_dir": str(folder / "data"),
            "bind_addr": "127.0.0.1",
            "ports": ports | {"dns": -1, "grpc": -1, "serf_wan": -1},
            "disable_update_check": True,
            "performance": {"raft_multiplier": 1},
            "acl": {"enabled": True, "default_policy": "deny", "tokens": {"master": self.token}},
            "ca_file": str(self.pki.ca_path),
            "cert_file": str(self.pki.server_path),
            "key_file": str(self.pki.server_path),
            "verify_incoming_https": True,
        }
        (folder / "consul.json").write_text(json.dumps(config))
        command = [*install.conda_x86("consul", VERSION, "consul"), "agent", "-config-file", "consul.json"]
        super().__init__(command, port, folder, ready=self._takes_writes)

    def _takes_writes(self):
        return self.http.put("kv/ready").is_success and self.http.get("acl/policies").is_success

    def token_for(self, rules):
        policy = self.http.put("acl/policy", json={"Name": uuid.uuid4().hex, "Rules": rules}).json()
        return self.http.put("acl/token", json={"Policies": [{"ID": policy["ID"]}]}).json()["SecretID"]
