import asyncio
import time
import zlib

import pytest

from statecar.errors import BadRequest, Conflict, CredentialsRefused, Misconfigured, StoreFailure, TooLarge
from statecar.testing.conformance import StoreConformance, listed
from statecar.testing.harness import Harness, eventually, open_client
from tests.stores.servers.memcached import Memcached
from tests.stores.servers.pki import Pki
from tests.stores.wire_checks import LostReplies, MutualTls, check_beside_daprd, refusal, with_metadata
from tests.support.daprd import needs_daprd


def harness_for(*servers, **options):
    metadata = {"hosts": ",".join(server.address for server in servers), "timeout": "15000"}
    return Harness(type="state.memcached", metadata=metadata, **options)


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Memcached(tmp_path_factory.mktemp("memcached")) as server:
        yield server


@pytest.fixture
def harness(server):
    return harness_for(server, stop=server.kill, start=server.start, survives_restart=False, expiry_slack=1.5)


class TestMemcached(StoreConformance):
    pass


class TestWire(LostReplies, MutualTls):
    @pytest.fixture
    def proxied(self, proxy):
        return harness_for(proxy)

    @pytest.fixture
    def secured(self, tmp_path):
        pki = Pki(tmp_path)
        options = f"ssl_chain_cert={pki.server_path},ssl_ca_cert={pki.ca_path},ssl_verify_mode=2"
        with Memcached(tmp_path, "-Z", "-o", f"{options},ssl_key={pki.server_path}") as server:
            yield with_metadata(harness_for(server), **pki.metadata)


async def test_the_layout_is_daprs_on_every_server(tmp_path):
    with Memcached(tmp_path) as first, Memcached(tmp_path) as second:
        async with open_client(harness_for(first, second), "app") as client:
            for key in "abcdefgh":
                stored = b"app||" + key.encode()
                home = (first, second)[zlib.crc32(stored) % 2]
                home.say(b'set %b 0 0 4\r\n"hi"' % stored)
                record = await client.get(key)
                assert record.value == b'"hi"'
                await client.save(key, b"[1]", etag=record.etag)
                assert home.say(b"get " + stored) == b"VALUE %b 0 3\r\n[1]\r\nEND\r\n" % stored
            assert await listed(client, "", 100) == list("abcdefgh")


@needs_daprd
async def test_beside_daprd(harness, tmp_path):
    await check_beside_daprd(harness, tmp_path)


async def test_a_cas_value_from_before_a_restart_does_not_match(tmp_path):
    with Memcached(tmp_path) as server:
        async with open_client(harness_for(server), "app") as client:
            old = await client.save("k", b"1")
            server.kill()
            await asyncio.to_thread(server.start)
            server.say(b"set app||k 0 0 1\r\n2")
            await eventually(lambda: client.get("k"))
            assert (await client.get("k")).etag.split("-")[1] == old.split("-")[1]
            with pytest.raises(Conflict):
                await client.save("k", b"3", etag=old)


async def test_a_key_cannot_add_a_command(server, harness):
    async with open_client(harness, "app") as client:
        await client.save("kept", b"1")
        await client.save("k\r\nflush_all\r\n", b"2")
        assert [await client.value(key) for key in ("kept", "k\r\nflush_all\r\n")] == [b"1", b"2"]


async def test_limits_are_client_errors(harness):
    async with open_client(harness, "app") as client:
        await client.save(" " * 181, b"1")
        with pytest.raises(BadRequest, match="limit of 186 bytes"):
            await client.save(" " * 182, b"1")
        with pytest.raises(BadRequest, match="2038"):
            await client.save("k", b"1", ttl=2**31 - int(time.time()))


async def test_the_item_size_follows_the_server(tmp_path):
    with Memcached(tmp_path, "-I", "512k") as server:
        harness = harness_for(server)
        assert "set maxItemSize to 524288" in str(await refusal(harness))
        async with open_client(harness, "app", maxItemSize="512Ki") as client:
            key, value = "k" * 245, b"x" * (524288 - 512)
            await client.save(key, value, is_json=False, ttl=100)
            with pytest.raises(TooLarge):
                await client.save(key, value + b"x", is_json=False)
            assert await client.value(key) == value


async def test_a_full_server_is_no_conflict(tmp_path):
    with Memcached(tmp_path, "-M", "-m", "2") as server:
        async with open_client(harness_for(server), "app") as client:
            etag = await client.save("k", b"1")
            for number in range(30):
                server.say(b"set %d 0 0 400000\r\n%b" % (number, b"x" * 400000))
            with pytest.raises(StoreFailure, match="out of memory"):
                await client.save("k", b"x" * 400000, is_json=False, etag=etag)


async def test_a_server_without_cas_is_refused(tmp_path):
    with Memcached(tmp_path, "-C") as server:
        assert "without -C" in str(await refusal(harness_for(server)))


async def test_login(tmp_path):
    (tmp_path / "users").write_text("ann:s3cret\n")
    with Memcached(tmp_path, "-Y", tmp_path / "users") as server:
        harness = with_metadata(harness_for(server), username="ann", password="s3cret")
        async with open_client(harness, "app") as client:
            await client.save("k", b"1")
            assert await client.value("k") == b"1"
        assert isinstance(await refusal(harness, password="wrong"), CredentialsRefused)
        assert isinstance(await refusal(harness, username="", password=""), CredentialsRefused)


async def test_a_password_is_not_sent_to_a_server_that_would_store_it(server, harness):
    assert isinstance(await refusal(harness, username="ann", password="s3cret"), Misconfigured)
    assert server.say(b"get login") == b"END\r\n"
