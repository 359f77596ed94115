"""The baseline: get and save as one would ordinarily write them with FastAPI and redis-py."""

import json
import os
from typing import Any

from fastapi import FastAPI, Response
from pydantic import BaseModel
from redis.asyncio import Redis

app = FastAPI()
redis = Redis(host="127.0.0.1", port=int(os.environ["REDIS_PORT"]))


class Item(BaseModel):
    key: str
    value: Any


@app.get("/v1.0/state/{store}/{key}")
async def get_state(store: str, key: str) -> Response:
    value = await redis.get(f"{store}:{key}")
    return Response(value, 200 if value else 204, media_type="application/json")


@app.post("/v1.0/state/{store}", status_code=204)
async def save_state(store: str, items: list[Item]) -> None:
    for item in items:
        await redis.set(f"{store}:{item.key}", json.dumps(item.value))
