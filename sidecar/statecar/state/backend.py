"""An open driver, which the stores of several edits may share."""

import asyncio
import logging
import time
from collections.abc import Awaitable
from dataclasses import dataclass, field
from typing import Any, TypeVar

from statecar.errors import Misconfigured, StateError, StoreFailure, Unavailable
from statecar.state.kept_indexes import KeptIndexes
from statecar.state.plan import Plan
from statecar.stores.base import Driver

log = logging.getLogger(__name__)

T = TypeVar("T")

_DRAIN_SECONDS = 30.0
_CLOSE_SECONDS = 5.0
_ANSWER_SECONDS = 10.0


@dataclass
class Backend:
    """A driver and its calls in flight. It outlives an edit that leaves its own settings alone."""

    driver: Driver[Any]
    stores: int = 0
    in_flight: int = 0
    kept: KeptIndexes = field(default_factory=KeptIndexes)

    async def wait_for_room(self, calls: int) -> None:
        deadline = time.monotonic() + _ANSWER_SECONDS
        while self.in_flight >= calls and time.monotonic() < deadline:
            await asyncio.sleep(0.02)

    async def drain_and_close(self) -> None:
        deadline = time.monotonic() + _DRAIN_SECONDS
        try:
            while self.in_flight and time.monotonic() < deadline:
                await asyncio.sleep(0.02)
        finally:
            try:
                async with asyncio.timeout(_CLOSE_SECONDS):
                    await self.driver.close()
            except Exception as error:
                log.warning("closing a store failed with %s", type(error).__name__)


async def open_backend(plan: Plan, previous: tuple[Plan, Backend] | None = None) -> Backend:
    """`previous` served before an edit, and hands on what it has learned."""
    backend = None
    try:
        driver_class = await asyncio.to_thread(plan.spec.load_driver)
        backend = Backend(driver_class(plan.settings))
        backend.driver.is_read_only = plan.common.read_only
        if previous:
            _inherit(backend.driver, plan, previous[1].driver, previous[0])
        await _open_driver(backend.driver, plan)
        plan.with_capabilities(backend.driver.learned_capabilities())  # refused here, the driver is closed
    except BaseException as error:
        if backend:
            await asyncio.shield(backend.drain_and_close())
        if isinstance(error, Exception):
            raise without_secrets(error, plan, Misconfigured) from None
        raise
    return backend


def without_secrets(error: Exception, plan: Plan, unexpected: type[StateError] = StoreFailure) -> StateError:
    """Any exception from a driver, as a `StateError` that is fit to show."""
    if not isinstance(error, StateError):
        error = unexpected(f"{type(error).__name__}: {error}")
    error.args = (plan.redact(str(error)),)
    return error


async def in_time(call: Awaitable[T], plan: Plan) -> T:
    """For the sidecar's own calls, such as health checks. Raises only `StateError`."""
    try:
        async with asyncio.timeout(_ANSWER_SECONDS):
            return await call
    except TimeoutError:
        raise Unavailable(f"{plan.spec.title} did not answer within {_ANSWER_SECONDS:g}s") from None
    except Exception as error:
        raise without_secrets(error, plan, Unavailable) from None


def _inherit(driver: Driver[Any], plan: Plan, old_driver: Driver[Any], old_plan: Plan) -> None:
    same_database = plan.database == old_plan.database
    if same_database:
        driver.inherit(old_driver)
    if same_database or (plan.spec == old_plan.spec and not plan.common.leave_data_behind):
        driver.inherit_quorum(old_driver)


async def _open_driver(driver: Driver[Any], plan: Plan) -> None:
    try:
        async with asyncio.timeout(plan.init_timeout):
            await driver.open()
    except TimeoutError:
        raise Unavailable(
            f"{plan.spec.title} did not answer within {plan.init_timeout:g}s: "
            "check its address, or raise spec.initTimeout"
        ) from None
