"""examples/orders, as three replicas with a sidecar each."""

import asyncio
import contextlib
import random
from collections import Counter

import httpx
import yaml

from tests.packaging.installation import ROOT, Installation
from tests.support.processes import Server, free_port, wait_until
from tests.support.sidecar import Sidecar, clean_environment, component

EXAMPLE = ROOT / "examples/orders"
STOCK, ORDERS, CUSTOMERS = 100, 130, ("ada", "bo", "cy & dee")


def start_replicas(stack, folder, python, redis_server):
    shipped = yaml.safe_load((EXAMPLE / "store.yaml").read_text())
    indexes = next(item["value"] for item in shipped["spec"]["metadata"] if item["name"] == "indexes")
    # With so low a limit, a query that missed the index would be refused.
    settings = {"redisHost": redis_server.address, "indexes": indexes, "maxScanKeys": "70"}
    store = component(shipped["metadata"]["name"], shipped["spec"]["type"], **settings)
    replicas = []
    for _ in range(next(yaml.safe_load_all((EXAMPLE / "orders.yaml").read_text()))["spec"]["replicas"]):
        sidecar, port = stack.enter_context(Sidecar(folder, store, app_id="orders")), free_port()
        env = clean_environment(PORT=str(port), DAPR_HTTP_PORT=str(sidecar.port), PYTHONPATH="")
        stack.enter_context(Server([python, EXAMPLE / "orders.py"], port, folder, env=env))
        replicas.append((f"http://127.0.0.1:{port}", sidecar))
    for _, sidecar in replicas:
        wait_until(lambda s=sidecar: [i["phase"] for i in s.health("orders").get("indexes", ())] == ["Ready"])
    return replicas


async def test_every_request_is_sent_twice_and_exactly_the_stock_is_sold(tmp_path, wheel, redis_server):
    app = Installation(tmp_path / "venv", wheel, "-r", EXAMPLE / "requirements.txt")
    chance, turns = random.Random(1), asyncio.Semaphore(12)
    async with contextlib.AsyncExitStack() as stack:
        urls, sidecars = zip(*start_replicas(stack, tmp_path, app.python, redis_server), strict=True)
        http = await stack.enter_async_context(httpx.AsyncClient(timeout=120, trust_env=False))

        async def twice(path, key, **request):
            headers = {"Idempotency-Key": key}
            async with turns:
                one, other = await asyncio.gather(
                    *(http.post(url + path, headers=headers, **request) for url in chance.sample(urls, 2))
                )
            assert (one.status_code, one.json()) == (other.status_code, other.json())
            return one

        def order(number):
            body = {"item": "tea", "quantity": 1, "customer": CUSTOMERS[number % 3]}
            return twice("/orders", f"o{number}", json=body)

        async def found(status):
            queries = [{"customer": customer, "status": status} for customer in CUSTOMERS]
            replies = [await http.get(f"{urls[0]}/orders", params=query) for query in queries]
            return sorted(key for reply in replies for key in reply.raise_for_status().json())

        delivery = await twice("/deliveries", "d1", json={"item": "tea", "quantity": STOCK})
        assert delivery.json() == {"stock": STOCK}

        replies = await asyncio.gather(*map(order, range(ORDERS)))
        assert Counter(reply.status_code for reply in replies) == {200: STOCK, 409: ORDERS - STOCK}
        sold = [reply.json() for reply in replies if reply.is_success]
        assert sorted(each["stock"] for each in sold) == list(range(STOCK))
        assert sidecars[0].http.get("/v1.0/state/orders/stock%2Ftea").json() == 0
        placed = sorted(each["order"] for each in sold)
        assert await found("open") == placed

        invoices = await asyncio.gather(
            *(twice("/invoices", f"i{n}", params={"customer": name}) for name in CUSTOMERS for n in range(3))
        )
        assert sorted(key for invoice in invoices for key in invoice.json()["orders"]) == placed
        assert (await found("open"), await found("billed")) == ([], placed)

        other = {"item": "tea", "quantity": 2, "customer": "ada"}
        assert (await twice("/orders", "o0", json=other)).status_code == 422
