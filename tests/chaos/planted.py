"""`planted.py BUG run ...` is Statecar with one bug, for the checker to catch."""

import runpy
import sys
import time

from statecar.errors import Conflict, Unavailable
from statecar.moving import sides
from statecar.moving.cutover import Cutover
from statecar.service.updates import locks
from statecar.state.keys import PLAIN
from statecar.state.move_gate import Gate
from statecar.state.store import Store
from statecar.stores.base import Read, Record
from statecar.stores.drivers.redis import pipe
from statecar.stores.drivers.redis.driver import RedisDriver
from statecar.stores.drivers.redis.indexes.follower import Follower
from statecar.stores.locks import LOCK_NAME, OWN_PATH


def resend():
    """Takes a lost reply for a write that never arrived. Only a fault can show this one."""
    pipe.OutcomeUnknown = Unavailable


def check_then_write():
    save = RedisDriver.save

    async def in_two_steps(self, write, value):
        if write.etag:
            record = await self.get(write.key, Read())
            if not record or record.etag != write.etag:
                raise Conflict(write.key)
            write.etag = None
        return await save(self, write, value)

    RedisDriver.save = in_two_steps


def split_transactions():
    async def one_by_one(self, writes):
        for write in writes:
            await self.save(write, write.value)

    RedisDriver.transact = one_by_one


def ignore_notices():
    """Indexes miss what other programs write. It needs --indexes."""
    Follower._hear = lambda self, key: None


async def _nothing(*_):
    pass


def skip_last_writes():
    """The cutover switches without the writes that came just before its hold."""
    Cutover._converge = _nothing


def trust_late_reads():
    """A sidecar that has missed a cutover answers from the old place. It needs a fault that lasts."""
    Gate.confirm_read = _nothing


def leave_actors():
    """A move takes only the plain keys. It needs --actors."""
    sides.spaces_of = lambda move: (PLAIN,)


def forget_expiries():
    """A move drops the distant ones, which its own comparison cannot notice. It needs --expiry."""
    read = sides.Side.read_some

    async def without_expiry(*arguments, **options):
        results = await read(*arguments, **options)
        for each in results:
            if isinstance(each, Record) and (each.expires_at or 0) > time.time() + 600:
                each.expires_at = None
        return results

    sides.Side.read_some = without_expiry


def stop_token_clock():
    """No bug. A token is never below the clock, which on one machine would hide any fault of the counters."""
    locks.time_ns = lambda: 0


def _write_apart(name, *, first):
    transact = Store.transact_prepared

    async def in_two_steps(self, writes):
        own = [write for write in writes if OWN_PATH + name in write.key]
        rest = [write for write in writes if OWN_PATH + name not in write.key]
        for some in filter(None, (own, rest) if first else (rest, own)):
            await transact(self, some)

    Store.transact_prepared = in_two_steps


def forget_tokens():
    """A grant leaves the counter as it was."""
    read = locks.OwnKey.value
    locks.OwnKey.value = lambda self: None if self.kind is int else read(self)


BUGS = {
    "resend": resend,
    "check-then-write": check_then_write,
    "split-transactions": split_transactions,
    "ignore-notices": ignore_notices,
    "skip-last-writes": skip_last_writes,
    "trust-late-reads": trust_late_reads,
    "leave-actors": leave_actors,
    "forget-expiries": forget_expiries,
    "check-lock-first": lambda: _write_apart(LOCK_NAME, first=True),
    "write-receipt-last": lambda: _write_apart("receipt-", first=False),
    "forget-tokens": forget_tokens,
}

if __name__ == "__main__":
    for name in sys.argv.pop(1).split(","):
        (BUGS | {"stop-token-clock": stop_token_clock})[name]()
    runpy.run_module("statecar", run_name="__main__")
