"""The settings under which Redis loses state. INFO tells them, also where a hosted service forbids CONFIG."""

import asyncio
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence

from statecar.errors import StateError
from statecar.stores.drivers.redis.node import Node
from statecar.stores.risk import Risk

_MOST_NAMED = 3
_NO_EVICTION = "set maxmemory-policy to noeviction"
# A restart that finds appendonly newly on ignores the snapshot, and starts empty.
_APPEND_ONLY = "run CONFIG SET appendonly yes, and only then put it in Redis's configuration"


async def risks_of(primaries: Sequence[Node]) -> list[Risk]:
    """Raises if none answers: one shard that is down must not hide the settings of the others."""
    answers = await asyncio.gather(*map(_settings, primaries), return_exceptions=True)
    failures = [answer for answer in answers if isinstance(answer, BaseException)]
    for failure in failures:
        if len(failures) == len(answers) or not isinstance(failure, StateError):
            raise failure
    labels: defaultdict[Risk, list[str]] = defaultdict(list)
    for node, settings in zip(primaries, answers, strict=True):
        for risk in () if isinstance(settings, BaseException) else _risks(settings):
            labels[risk].append(node.label)
    return sorted(
        Risk(risk.reason, f"{_listed(each)}: {risk.message}", risk.fix) for risk, each in labels.items()
    )


async def _settings(node: Node) -> dict[str, str]:
    return await node.info("memory") | await node.info("persistence")


def _risks(settings: Mapping[str, str]) -> Iterator[Risk]:
    # With no limit nothing is evicted. A hosted service may have a limit, and not show it.
    policy = settings.get("maxmemory_policy", "") if settings.get("maxmemory") != "0" else ""
    if policy.startswith("allkeys-"):
        yield Risk("Eviction", f"maxmemory-policy is {policy}, so any key can be evicted", _NO_EVICTION)
    elif policy.startswith("volatile-"):
        lost = "keys with a TTL, locks and idempotency receipts can be evicted"
        yield Risk("Eviction", f"maxmemory-policy is {policy}, so {lost}", _NO_EVICTION)
    if settings.get("aof_enabled") == "0":
        lost = "a crash loses every write since the last snapshot, or all data if there is none"
        yield Risk("NoPersistence", f"appendonly is off, so {lost}", _APPEND_ONLY)


def _listed(labels: list[str]) -> str:
    more = f" and {len(labels) - _MOST_NAMED} more" if len(labels) > _MOST_NAMED else ""
    return ", ".join(sorted(labels)[:_MOST_NAMED]) + more
