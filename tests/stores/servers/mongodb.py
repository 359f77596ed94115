import contextlib
import secrets
from urllib.parse import quote

import pymongo

from tests.stores.servers.identity import PASSWORD, Identity
from tests.support import install
from tests.support.processes import Server, free_port, wait_until

JOINING = "joining"
_MEMBERS_KEY = secrets.token_hex()


class MongoServer(Server):
    """A replica set of one, or a lone server. It has a password, and TLS on offer."""

    password = PASSWORD

    def __init__(self, folder, *options, replica_set=True):
        """With `replica_set=JOINING` it waits for another server's `add_member`."""
        port = free_port()
        folder = folder / f"mongodb-{port}"
        (folder / "data").mkdir(parents=True)
        self.identity = Identity(folder)
        self._replica_set, self._is_new = replica_set, True
        command = [*install.conda_x86("mongodb", "8.3.7", "mongod"), "--dbpath", "data", "--port", port]
        command += ["--bind_ip", "127.0.0.1", "--nounixsocket", "--auth", "--wiredTigerCacheSizeGB", "1"]
        command += ["--tlsMode", "allowTLS", "--tlsCertificateKeyFile", "server.pem", "--tlsCAFile", "ca.pem"]
        command += ["--setParameter", "diagnosticDataCollectionEnabled=false"]
        command += ["--setParameter", "shutdownTimeoutMillisForSignaledShutdown=0", *options]
        if replica_set:
            (folder / "members.key").write_text(_MEMBERS_KEY)
            (folder / "members.key").chmod(0o600)
            command += ["--replSet", "rs0", "--keyFile", "members.key"]
        super().__init__(
            command, port, folder, ready=None if replica_set == JOINING else self._is_primary, patience=240
        )

    def url(self, port=None, options="", password=PASSWORD):
        """`port` is that of a proxy in between."""
        topology = "replicaSet=rs0" if self._replica_set and not port else "directConnection=true"
        return f"mongodb://root:{quote(password, safe='')}@127.0.0.1:{port or self.port}/?{topology}{options}"

    def metadata(self, port=None):
        """For a Component."""
        return {"connectionString": self.url(port)}

    def client(self):
        return pymongo.MongoClient(self.url(self.port), tz_aware=True)

    def add_member(self, other):
        with self.client() as client:
            config = client.admin.command("replSetGetConfig")["config"]
            config["members"].append({"_id": len(config["members"]), "host": f"127.0.0.1:{other.port}"})
            config["version"] += 1
            client.admin.command("replSetReconfig", config)
            votes = len(config["members"])
            wait_until(lambda: client.admin.command("replSetGetStatus")["votingMembersCount"] == votes, 120)

    def _is_primary(self):
        with pymongo.MongoClient("127.0.0.1", self.port, directConnection=True) as client:
            if self._is_new and self._replica_set:
                members = [{"_id": 0, "host": f"127.0.0.1:{self.port}"}]
                with contextlib.suppress(pymongo.errors.OperationFailure):
                    client.admin.command("replSetInitiate", {"_id": "rs0", "members": members})
            if not client.admin.command("hello")["isWritablePrimary"]:
                return False
            if self._is_new:
                client.admin.command("createUser", "root", pwd=PASSWORD, roles=["root"])
                self._is_new = False
            return True
