"""What only HTTP has: bodies as people write them, limits and the guard against web pages."""

import contextlib
import functools
import http.client
import socket

import pytest

from tests.support.sidecar import Sidecar, component, on_both_servers

pytestmark = on_both_servers
STATE = "/v1.0/state/memory"
PAGE = "https://shop.example"


@pytest.fixture
def web(shared_sidecar):
    return shared_sidecar.http


@pytest.fixture(scope="module")
def tuned_sidecars(tmp_path_factory):
    flags = ["--allowed-origins", f"{PAGE}/", "--max-body-size", "1Ki", "--read-buffer-size", "128Ki"]
    new = functools.partial(
        Sidecar,
        tmp_path_factory.mktemp("http"),
        component("memory", "state.in-memory"),
        flags=flags,
        env={"DAPR_API_TOKEN": "t\n"},
    )
    with contextlib.ExitStack() as stack:
        yield functools.cache(lambda server: stack.enter_context(new(http_server=server)))


@pytest.fixture
def tuned(tuned_sidecars, http_server):
    return tuned_sidecars(http_server)


@pytest.fixture
def link(shared_sidecar):
    with socket.create_connection(("127.0.0.1", shared_sidecar.port), timeout=30) as link:
        yield link


def reply_on(link):
    reply = http.client.HTTPResponse(link)
    reply.begin()
    return reply.status, reply.read()


@pytest.mark.parametrize(
    "body",
    [
        '[{"Key": "KEY", "VALUE": {"Key": 1.10}, "Metadata": {"ttlInSeconds": "90"}}]',
        '[{"key": "KEY", "value": {"Key": 1.10}, "metadata": {"ttlInSeconds": 90}, "unknown": [1]}]',
        '\ufeff[{"key": "KEY", "value": {"Key": 1.10}, "metadata": {"ttlInSeconds": "90"}}]',
        '[\r\n\t{"key": "KEY", "etag": null, "options": null, "metadata": {"ttlInSeconds": " 90 "},\r\n'
        '"value": {"Key": 1.10}\r\n}]\r\n',
    ],
    ids=["case", "unknown-field", "bom", "spacing"],
)
def test_bodies_as_people_write_them(web, key, body):
    form = {"content-type": "application/x-www-form-urlencoded"}  # what curl -d sends
    assert web.post(STATE, content=body.replace("KEY", key), headers=form).status_code == 204
    reply = web.get(f"{STATE}/{key}?")
    assert (reply.content, "metadata.ttlExpireTime" in reply.headers) == (b'{"Key": 1.10}', True)


def test_a_condition_in_another_case_is_still_checked(web, key):
    web.post(STATE, json=[{"key": key, "value": 1}])
    for condition in ({"ETag": "stale"}, {"Options": {"Concurrency": "First-Write"}}):
        item = {"key": key, "value": 2, **condition}
        assert web.post(STATE, json=[item]).status_code == 409
        operations = [{"Operation": "Upsert", "Request": item}]
        assert web.post(f"{STATE}/transaction", json={"Operations": operations}).status_code == 409


@pytest.mark.parametrize(
    ("body", "cause"),
    [
        (b"", "no body"),
        (b'[{"key": "k", "value": 1},]', "trailing comma"),
        (b'{"key": "k", "value": 1}', "array"),
        (b'[{"key": 1}]', "$[0].key"),
        (b'[{"key": "k", "value": NaN}]', "malformed"),
        (b'[{"key": "k", "value": "\xe9"}]', "not UTF-8"),
        ('[{"key": "k"}]'.encode("utf-16"), "not UTF-8"),
        (b'[{"key": "k", "options": {"concurrency": "first"}}]', "first-write"),
        (b'[{"key": "k", "value": %s}]' % (b"[" * 127 + b"]" * 127), "nesting limit of 128"),
        (b"[" * 1_000_000, "nesting limit of 128"),
        (b"[%s]" % b",".join([b'{"key": "k"}'] * 10_001), "limit of 10000 items"),
        (b'[{"key": "%s"}]' % (b"k" * 4097), "key length limit of 4096"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_bad_body_is_refused_with_its_cause(web, body, cause):
    reply = web.post(STATE, content=body)
    assert (reply.status_code, reply.json()["errorCode"]) == (400, "ERR_MALFORMED_REQUEST")
    assert cause in reply.json()["message"]


@pytest.mark.parametrize("route", ["GET keys", "DELETE keys", "GET watch", "POST aggregate"])
def test_a_mistyped_filter_is_refused(web, route):
    method, name = route.split()
    with web.stream(method, f"/statecar/v1/memory/{name}?prefx=a", content=b"{}") as reply:
        assert reply.status_code == 400
        assert b"prefx" in reply.read()


@pytest.mark.parametrize("path", ["/statecar/v1/memory/aggregate", "/v1.0-alpha1/state/memory/query"])
def test_an_empty_query_is_called_so(web, path):
    assert web.post(path, content=b"\n").json()["message"].endswith("is empty")


@pytest.mark.parametrize(("threshold", "status"), [(5.0, 204), (5.5, 400)])
def test_a_retry_threshold_as_a_float(web, key, threshold, status):
    reply = web.post(STATE, json=[{"key": key, "options": {"retryPolicy": {"threshold": threshold}}}])
    assert (reply.status_code, "whole number" in reply.text) == (status, status == 400)


def test_input_at_each_limit_is_served(web, key):
    longest, deepest = key.ljust(4096, "k"), b"[" * 126 + b"]" * 126
    body = b'[{"key": "%s", "value": %s}]' % (longest.encode(), deepest)
    assert web.post(STATE, content=body.ljust(4 * 2**20)).status_code == 204
    assert web.get(f"{STATE}/{longest}", headers={"padding": "x" * 60_000}).content == deepest
    assert len(web.post(f"{STATE}/bulk", json={"keys": [key] * 10_000}).json()) == 10_000


def test_a_large_body_is_refused_before_it_is_sent(link):
    link.sendall(b"POST %s HTTP/1.1\r\nHost: localhost\r\nContent-Length: 4194305\r\n\r\n" % STATE.encode())
    status, body = reply_on(link)
    assert (status, b"limit of 4194304 bytes" in body) == (413, True)


def test_the_limits_follow_their_flags(tuned):
    token = {"dapr-api-token": "t"}
    assert tuned.http.post(STATE, content=b"[]".ljust(1024), headers=token).status_code == 204
    assert tuned.http.post(STATE, content=iter([b"[]", b" " * 1023]), headers=token).status_code == 413
    assert tuned.http.get(f"{STATE}/k", headers=token | {"padding": "x" * 100_000}).status_code == 204


def test_headers_over_the_limit_are_refused(web):
    assert web.get(f"{STATE}/k", headers={"padding": "x" * 65_536}).status_code == 431


def test_repeated_headers_count_toward_the_limit(web):
    assert web.get(f"{STATE}/k", headers=[("baggage", "x" * 40_000)] * 2).status_code == 431


@pytest.mark.parametrize("body_comes_later", [False, True])
def test_an_offer_of_http_2_is_declined_and_the_body_is_kept(link, key, body_comes_later):
    body = b'[{"key": "%s", "value": 7}]' % key.encode()
    offer = (
        b"Host: localhost\r\nConnection: Upgrade, HTTP2-Settings\r\nUpgrade: h2c\r\nHTTP2-Settings: AA\r\n"
    )
    head = b"POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n" % (STATE.encode(), offer, len(body))
    if body_comes_later:
        link.sendall(head + b"Expect: 100-continue\r\n\r\n")
        assert link.recv(100).startswith(b"HTTP/1.1 100")
        link.sendall(body)
    else:
        link.sendall(head + b"\r\n" + body)
    assert reply_on(link) == (204, b"")
    link.sendall(b"GET %s/%s HTTP/1.1\r\n%s\r\n" % (STATE.encode(), key.encode(), offer))
    assert reply_on(link) == (200, b"7")


def test_etags_in_headers(web, key):
    first = web.post(STATE, json=[{"key": key, "value": 1}]).headers["etag"]
    preferring = {"If-Match": f'"{first}"', "Prefer": "return=representation"}
    reply = web.post(STATE, json=[{"key": key, "value": 2}], headers=preferring)
    assert reply.json() == [{"key": key, "etag": web.get(f"{STATE}/{key}").headers["etag"]}]
    assert web.post(STATE, json=[{"key": key}], headers={"If-Match": first}).status_code == 409
    assert web.post(STATE, json=[{"key": key}, {"key": "b"}], headers={"If-Match": first}).status_code == 400
    assert web.get(f"{STATE}/{key}").content == b"2"


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"origin": PAGE}, 403),
        ({"origin": "null"}, 403),
        ({"origin": "http://localhost:8080"}, 403),
        ({"sec-fetch-site": "cross-site"}, 403),
        ({"host": "rebound.example:3500"}, 403),
        ({"host": "rebound.example:3500", "origin": "http://rebound.example:3500"}, 403),
        ({"host": "localhost:3500", "origin": "http://localhost:3500"}, 204),
        ({"sec-fetch-site": "none"}, 204),
        ({"host": "[::1]:3500"}, 204),
        ({"host": "host.docker.internal:3500"}, 204),
    ],
    ids=str,
)
def test_web_pages_of_another_origin_are_refused(web, key, headers, status):
    assert web.post(STATE, json=[{"key": key, "value": 1}], headers=headers).status_code == status
    assert web.get(f"{STATE}/{key}").status_code == (204 if status == 403 else 200)


def test_an_allowed_origin_gets_cors_headers_and_still_needs_the_token(tuned):
    asking = {"access-control-request-method": "POST", "access-control-request-headers": "dapr-api-token"}
    assert tuned.http.options(STATE, headers={"origin": PAGE, **asking}).status_code == 200
    for origin, token, status in ((PAGE, "t", 204), (PAGE, "x", 401), (f"{PAGE}.test", "t", 403)):
        reply = tuned.http.get(f"{STATE}/k", headers={"origin": origin, "dapr-api-token": token})
        assert reply.status_code == status
        assert reply.headers.get("access-control-allow-origin") == (PAGE if origin == PAGE else None)


def test_every_route_but_the_probes_needs_the_token(tuned):
    paths = tuned.http.get("/openapi.json", headers={"dapr-api-token": "t"}).json()["paths"]
    routes = [("get", "/openapi.json"), *((method, path) for path in paths for method in paths[path])]
    open_to_all = {path for method, path in routes if tuned.http.request(method, path).status_code != 401}
    assert open_to_all == {"/v1.0/healthz", "/v1.0/healthz/outbound"}


@pytest.mark.parametrize(
    ("method", "path", "status", "code"),
    [
        ("POST", "/v1.0/publish/events/orders", 501, "ERR_API_UNIMPLEMENTED"),
        ("GET", "/v1.0/invoke/other/method/x", 501, "ERR_API_UNIMPLEMENTED"),
        ("POST", "/v1.0/actors/Cart/1/method/add", 501, "ERR_API_UNIMPLEMENTED"),
        ("POST", "/v1.0-alpha1/jobs/nightly", 501, "ERR_API_UNIMPLEMENTED"),
        ("GET", STATE, 405, "ERR_METHOD_NOT_ALLOWED"),
        ("GET", "/v1.0/shutdown", 405, "ERR_METHOD_NOT_ALLOWED"),
        ("GET", "/", 404, "ERR_NOT_FOUND"),
        ("GET", f"{STATE}/%FF", 400, "ERR_MALFORMED_REQUEST"),
        ("GET", "/v1.0/healthz?appid=other", 500, "ERR_HEALTH_APPID_NOT_MATCH"),
    ],
)
def test_what_is_not_served_says_so(web, method, path, status, code):
    reply = web.request(method, path)
    assert (reply.status_code, reply.json()["errorCode"]) == (status, code)


def test_the_openapi_document_has_each_route_and_no_loose_reference(web):
    reply = web.get("/openapi.json")
    paths, schemas = reply.json()["paths"], reply.json()["components"]["schemas"]
    assert {"get", "delete"} <= paths["/v1.0/state/{store}/{key}"].keys()
    for path in ("/v1.0/state/{store}", "/v1.0/state/{store}/bulk", "/statecar/v1/{store}/delete"):
        assert "requestBody" in paths[path]["post"]
    assert {
        part.partition('"')[0] for part in reply.text.split("#/components/schemas/")[1:]
    } <= schemas.keys()
    names = [operation["operationId"] for path in paths.values() for operation in path.values()]
    assert len(names) == len(set(names))


def test_metadata(web, key):
    assert web.put(f"/v1.0/metadata/{key}", content="é").status_code == 204
    metadata = web.get("/v1.0/metadata").json()
    stores = {each["name"]: each for each in metadata["components"]}
    assert (metadata["id"], metadata["extended"][key], stores["redis"]["type"]) == ("app", "é", "state.redis")
    assert {"ETAG", "TRANSACTIONAL", "TTL"} <= {*stores["redis"]["capabilities"]}
    assert not {"broken", "events"} & stores.keys()
