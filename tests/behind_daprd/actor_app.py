"""An actor on Dapr's Python SDK that counts its calls. With an argument, it is the client instead."""

import asyncio
import os
import sys

import uvicorn
from dapr.actor import Actor, ActorId, ActorInterface, ActorProxy, actormethod
from dapr.ext.fastapi import DaprActor
from fastapi import FastAPI


class Counting(ActorInterface):
    @actormethod(name="Add")
    async def add(self) -> int: ...


class Counter(Actor, Counting):
    async def add(self) -> int:
        count = await self._state_manager.get_or_add_state("count", 0) + 1
        await self._state_manager.set_state("count", count)
        return count


async def call(actor_id):
    print(await ActorProxy.create("Counter", ActorId(actor_id), Counting).Add())


async def serve():
    app = FastAPI()
    await DaprActor(app).register_actor(Counter)
    await uvicorn.Server(uvicorn.Config(app, host="127.0.0.1", port=int(os.environ["APP_PORT"]))).serve()


asyncio.run(call(sys.argv[1]) if sys.argv[1:] else serve())
