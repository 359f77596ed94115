"""An order service. Any number of replicas never oversell, and a repeated request changes nothing."""

import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated, Any

import uvicorn
from fastapi import FastAPI, Header, HTTPException, Request
from fastapi.responses import JSONResponse
from pydantic import BaseModel, PositiveInt

from statecar_client import (
    AsyncStore,
    BadRequest,
    Conflict,
    IdempotencyKeyReused,
    Increment,
    OutOfBounds,
    Patch,
    Save,
    StatecarError,
)

IdempotencyKey = Annotated[str, Header(min_length=1, max_length=200)]
"""The caller chooses one for each request, and sends it again with each repeat."""

store = AsyncStore("orders", consistency="strong")


@asynccontextmanager
async def lifespan(_: FastAPI) -> AsyncIterator[None]:
    async with store:
        yield


app = FastAPI(lifespan=lifespan)


class Delivery(BaseModel):
    item: str
    quantity: PositiveInt


class Order(Delivery):
    customer: str


@app.post("/deliveries")
async def restock(delivery: Delivery, idempotency_key: IdempotencyKey) -> dict[str, Any]:
    once = f"delivery/{idempotency_key}"
    return {"stock": await store.increment(f"stock/{delivery.item}", delivery.quantity, idempotency_key=once)}


@app.post("/orders")
async def place_order(order: Order, idempotency_key: IdempotencyKey) -> dict[str, Any]:
    key = f"order/{idempotency_key}"
    take = Increment(f"stock/{order.item}", -order.quantity, min=0)
    record = Save(key, order.model_dump() | {"status": "open"}, if_absent=True)
    try:
        stock, _ = await store.transact([take, record], idempotency_key=key)
    except OutOfBounds:
        raise HTTPException(409, "out of stock") from None
    return {"order": key, "stock": stock}


@app.get("/orders")
async def orders_of(customer: str, status: str = "open") -> dict[str, Any]:
    wanted = {"AND": [{"EQ": {"customer": customer}}, {"EQ": {"status": status}}]}
    return {order.key: order.value async for order in store.query(wanted)}


@app.post("/invoices")
async def bill(customer: str, idempotency_key: IdempotencyKey) -> Any:
    """Bills up to 100 open orders. Without the lock, two replicas could find the same ones."""
    key = f"invoice/{customer}/{idempotency_key}"
    async with store.lock(f"billing/{customer}", ttl=10) as lock:
        if made := await store.get(key):
            return made.value
        invoice = {"orders": list(await orders_of(customer))[:100]}
        billed = [Patch(order, {"status": "billed"}) for order in invoice["orders"]]
        await store.transact([*billed, Save(key, invoice, if_absent=True)], lock=lock)
        return invoice


@app.exception_handler(StatecarError)
async def explain(_: Request, error: StatecarError) -> JSONResponse:
    """After a 503 the caller sends the same request again, which is always safe."""
    is_callers_fault = isinstance(error, BadRequest | Conflict | IdempotencyKeyReused)
    return JSONResponse({"detail": str(error)}, 422 if is_callers_fault else 503)


if __name__ == "__main__":
    uvicorn.run(app, host=os.environ.get("HOST", "127.0.0.1"), port=int(os.environ.get("PORT", "8000")))
