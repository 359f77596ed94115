"""How a move's target will be served, and whether the data has reached it."""

import dataclasses

from statecar.errors import Unavailable
from statecar.moving.sides import Blocked
from statecar.state import survey
from statecar.state.keyspace_record import KeyspaceRecord
from statecar.state.move_record import place_id
from statecar.state.plan import Plan
from statecar.state.store import Store
from statecar.text import quote


def target_plan(source: Plan, described: Plan) -> Plan:
    """`described` must have been made under the source's name, as that is how it will be served."""
    if source.common.actor_store and not described.capabilities.transactions:
        raise Blocked(
            f"actor state needs transactions, which the target, a {described.spec.title} store, lacks"
        )
    common = dataclasses.replace(
        described.common,
        actor_store=source.common.actor_store,
        outbox_pubsub=source.common.outbox_pubsub,
        outbox_topic=source.common.outbox_topic,
    )
    return dataclasses.replace(described, common=common)


async def has_arrived(source: Plan, target: Store) -> bool:
    """Whether the data of `source`, which may be down or gone, has moved here."""
    arrival = (await target.record.read()).arrival
    if not (arrival and arrival.complete and place_id(source) in arrival.origins):
        return False
    return not source.common.actor_store or arrival.actors_of == source.app_id


async def refuse_if_wiped(source: Store, outage: Exception) -> None:
    """For a target that cannot be asked. What the source took would be lost if the target has the data."""
    if not source.plan.capabilities.scan or await source.record.read() != KeyspaceRecord():
        return
    if not any([await survey.has_keys(source, space) for space in source.spaces]):
        raise Unavailable(
            f"this place is empty, and {quote(source.plan.common.move_to)} cannot be asked whether the "
            f"data has moved there: {outage}; if it has not, remove moveTo"
        )
