"""The stores that have one server. A store's methods block, and are called on a thread."""

import contextlib
import signal
from functools import partial

import redis

from tests.chaos.network import Gate
from tests.stores.servers.etcd import EtcdServer
from tests.stores.servers.postgresql import PostgresServer
from tests.support.redis_server import RedisServer
from tests.support.redis_topologies import command, wait_for_redis

SIDECARS = 3
NETWORK_FAULTS = ("cut", "stall", "drop-replies")


class Store:
    version = "v1"
    faults = (*NETWORK_FAULTS, "restart-store", "reload", "rotate-password")
    fails_over = False
    keeps_etags = False
    """When data moves here from a store of its type."""
    password = "password-0"
    gates = ()

    def prepare(self):
        """Once the server runs."""

    def metadata(self, sidecar, edition):
        """A new edition changes a setting that makes the sidecar open the store again."""
        raise NotImplementedError

    def _serve(self, server):
        """Each sidecar has a gate of its own."""
        self.server, self.gates = server, [Gate(server.port) for _ in range(SIDECARS)]

    def crash(self):
        self.server.kill()


def redis_user(password):
    return ["chaos", "on", f">{password}", "~*", "&*", "+@all"]


class Redis(Store):
    type = "state.redis"
    keeps_etags = True

    def __init__(self, folder, for_dapr):
        durable = ("--appendonly", "yes", "--appendfsync", "always")
        self._serve(RedisServer(folder, *durable, "--user", *redis_user(self.password)))
        self._servers = [self.server]

    def metadata(self, sidecar, edition):
        return {
            "redisUsername": "chaos",
            "redisPassword": self.password,
            "readTimeout": "2s",
            "dialTimeout": f"{2000 + edition}ms",
        } | self._address(sidecar)

    def _address(self, sidecar):
        return {"redisHost": f"127.0.0.1:{self.gates[sidecar].port}"}

    def change_password(self, password):
        for server in self._servers:
            server.command[server.command.index(f">{self.password}")] = f">{password}"
            wait_for_redis(partial(command, server, "ACL", "SETUSER", "chaos", "resetpass", f">{password}"))
            with contextlib.suppress(redis.ConnectionError):  # a sentinel has just closed them all
                command(server, "CLIENT", "KILL", "USER", "chaos")
        self.password = password


class Sqlite(Store):
    type = "state.sqlite"
    faults = ("lock-file", "reload")

    def __init__(self, folder, for_dapr):
        self.path = folder / "state.db"
        self.server = contextlib.nullcontext()

    def metadata(self, sidecar, edition):
        return {"connectionString": str(self.path), "timeout": f"{20000 + edition}ms"}


class Postgresql(Store):
    type = "state.postgresql"
    version = "v2"

    def __init__(self, folder, for_dapr):
        self._serve(PostgresServer(folder))
        self.primary = self.server

    def prepare(self):
        self.primary.sql(f"CREATE ROLE chaos SUPERUSER LOGIN PASSWORD '{self.password}'")

    def metadata(self, sidecar, edition):
        hosts = ",".join(f"127.0.0.1:{gate.port}" for gate in self._gates_for(sidecar))
        url = f"postgres://chaos:{self.password}@{hosts}/postgres?sslmode=disable"
        return {"connectionString": url, "timeout": f"{2500 + edition % 500}ms"}

    def _gates_for(self, sidecar):
        return [self.gates[sidecar]]

    def change_password(self, password):
        self.primary.sql(
            f"ALTER ROLE chaos PASSWORD '{password}';"
            "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = 'chaos'"
        )
        self.password = password

    def crash(self):
        """Every process quits at once, and the next start recovers from the log."""
        self.server.stop(signal.SIGQUIT)


class Etcd(Store):
    type = "state.etcd"
    version = "v2"

    def __init__(self, folder, for_dapr):
        self._serve(EtcdServer(folder, "--bcrypt-cost", "4", password=not for_dapr))
        self._login = {}
        if for_dapr:  # which can send no password
            self.faults = tuple(fault for fault in self.faults if fault != "rotate-password")

    def metadata(self, sidecar, edition):
        return (
            self.server.metadata(self.gates[sidecar].port)
            | self._login
            | {"maxTxnOps": str(64 + edition % 64)}
        )

    def change_password(self, password):
        old, self._login = self._login, {"username": f"user-{password[9:]}", "password": password}
        self.server.ctl("user", "add", f"{self._login['username']}:{password}")
        self.server.ctl("user", "grant-role", self._login["username"], "root")
        if old:
            self.server.ctl("user", "delete", old["username"])
