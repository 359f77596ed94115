"""The stores that fail over. Each server has a gate, which its clients and its replicas pass."""

import contextlib
import signal
import time

import redis

from tests.chaos.network import Gate
from tests.chaos.stores import NETWORK_FAULTS, Postgresql, Redis, redis_user
from tests.stores.servers import postgresql_pair
from tests.stores.servers.postgresql import PostgresServer
from tests.support.processes import wait_until
from tests.support.redis_topologies import (
    Cluster,
    Sentinels,
    command,
    replication,
    wait_for_redis,
    wait_for_replicas,
)

# Long, so that a busy machine causes no failover of its own.
_DOWN_AFTER_MILLISECONDS = 4000


class Replicated:
    faults = (*NETWORK_FAULTS, "reload", "rotate-password", "crash-primary", "fail-over")
    fails_over = True

    def primaries(self):
        """Once every server has its role, and every replica follows."""
        raise NotImplementedError

    def crash_primary(self, primary):
        primary.kill()

    def replace(self, old):
        """Returns once another server has taken its place."""
        raise NotImplementedError

    def bring_back(self, old):
        """As a replica."""
        raise NotImplementedError

    def fail_over(self, primary):
        """As an administrator does."""
        raise NotImplementedError


class Sentinel(Replicated, Redis):
    """No persistence: only replicas keep a write."""

    faults = (*Replicated.faults, "isolate-primary")

    def __init__(self, folder, for_dapr):
        self.gate_of = {}
        user = ("--user", *redis_user(self.password))
        self.server = Sentinels(
            folder, *user, down_after=_DOWN_AFTER_MILLISECONDS, public_port=self._add_gate
        )
        self._servers, self.gates = self.server.servers, list(self.gate_of.values())

    def _add_gate(self, server):
        self.gate_of[server] = Gate(server.port)
        return self.gate_of[server].port

    def _address(self, sidecar):
        return self.server.metadata

    def primaries(self):
        self.server.settle()
        return [self.server.primary]

    def replace(self, old):
        wait_for_redis(lambda: self.server.sentinels[0].view()["port"] != self.gate_of[old].port)

    def bring_back(self, old):
        self.server.settle(other_than=old)
        self.server.bring_back(old)

    def fail_over(self, primary):
        self.server.fail_over()


class RedisCluster(Replicated, Redis):
    """Three primaries with a replica each, and no persistence. The cluster bus passes no gate."""

    faults = (*Replicated.faults, "freeze-primary", "move-slots")
    keeps_etags = False

    def __init__(self, folder, for_dapr):
        options = ("--user", *redis_user(self.password), "--cluster-node-timeout", _DOWN_AFTER_MILLISECONDS)
        self.server = Cluster(folder, *options, "--cluster-allow-replica-migration", "no", replicas=1)
        self._servers = self.server.servers
        self.gate_of = {server: Gate(server.port) for server in self._servers}
        self.gates = list(self.gate_of.values())
        for server, gate in self.gate_of.items():
            server.command += ["--cluster-announce-port", str(gate.port)]

    def _address(self, sidecar):
        return {
            "redisHost": ",".join(f"127.0.0.1:{gate.port}" for gate in self.gates),
            "redisType": "cluster",
        }

    def primaries(self):
        def agreed():
            views = {frozenset(self._followers(server).items()) for server in self._servers}
            return len(views) == 1 and len(pairs := dict(*views)) == 3 and pairs

        self._replica_of = wait_for_redis(agreed, what="the cluster's agreement")
        self.server.settle()
        for primary in self._replica_of:
            wait_for_replicas(primary, 1)
        return [server for server in self._servers if server in self._replica_of]

    def _followers(self, witness):
        """Each primary's replica, as `witness` knows them, leaving out any that it suspects."""
        named = {name: server for server, name in self.server.ids.items()}
        lines = map(bytes.split, command(witness, "CLUSTER", "NODES").splitlines())
        sound = {name: primary for name, _, flags, primary, *_ in lines if b"fail" not in flags}
        return {named[primary]: named[name] for name, primary in sound.items() if primary in sound}

    def replace(self, old):
        wait_for_redis(lambda: replication(self._replica_of[old])["role"] == "master", what="a promotion")

    def bring_back(self, old):
        old.start()
        self.primaries()

    def fail_over(self, primary):
        replica = self._replica_of[primary]

        def promoted():
            with contextlib.suppress(redis.ResponseError):  # it is the primary by now, or has lost its link
                command(replica, "CLUSTER", "FAILOVER")
            with contextlib.suppress(AssertionError):  # an attempt is given up after five seconds
                return wait_until(lambda: replication(replica)["role"] == "master", 6)

        wait_for_redis(promoted, what="a planned failover")
        self.primaries()

    def move_slots(self, keys, chance):
        """Some that are in use. The accounts' slot is one, and moves a few keys at a time."""
        primaries = self.primaries()
        for key in {keys[-1], *chance.sample(keys, min(len(keys), 3))}:
            slot = self.server.slot(f"app||{key}")
            source = wait_until(lambda slot=slot: self._agreed_owner(slot))
            target = chance.choice([primary for primary in primaries if primary is not source])
            with self.server.moving(slot, source, target) as migrate:
                while migrate(5):
                    time.sleep(0.05)

    def _agreed_owner(self, slot):
        ports = {
            primary[1]
            for server in self._servers
            for first, last, primary, *_ in command(server, "CLUSTER", "SLOTS")
            if first <= slot <= last
        }
        return next((server for server, gate in self.gate_of.items() if {gate.port} == ports), None)


class Standby(Replicated, Postgresql):
    """A primary, and a standby that it does not wait for. One that was replaced is rebuilt from the other."""

    options = ("fsync=off",)

    def __init__(self, folder, for_dapr):
        self._folder, self.server = folder, contextlib.ExitStack()
        self.primary = PostgresServer(folder, *self.options)
        self.gates = [Gate(self.primary.port), Gate(self.primary.port)]
        self.gate_of = {self.primary: self.gates[0]}

    def prepare(self):
        self.server.enter_context(self.primary)
        self._add_standby(self.gates[1])
        super().prepare()

    def _gates_for(self, sidecar):
        return self.gates

    def _add_standby(self, gate):
        source = (
            f"primary_conninfo={self.primary.url(self.gate_of[self.primary].port)}&application_name=standby"
        )
        self._standby = postgresql_pair.Standby(self._folder, self.primary, *self.options, source, slot=True)
        self.gate_of[self._standby], gate.target_port = gate, self._standby.port
        self.server.enter_context(self._standby).catch_up()

    def primaries(self):
        self._standby.catch_up()
        return [self.primary]

    def crash_primary(self, primary):
        primary.stop(signal.SIGQUIT)

    def replace(self, old):
        self._standby.promote()
        self.primary = self._standby

    def bring_back(self, old):
        self._add_standby(self.gate_of.pop(old))

    def fail_over(self, primary):
        primary.stop()
        self.replace(primary)
        self.bring_back(primary)


class SynchronousStandby(Standby):
    options = (*Standby.options, "synchronous_standby_names=standby")
