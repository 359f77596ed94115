"""Stores for the tests of copy, export, import and reencrypt. Redis is planted and judged directly."""

import base64
import json
import resource
import subprocess
import uuid

from cryptography.hazmat.primitives.ciphers.aead import AESGCM

from tests.support.commands import run_here, start
from tests.support.sidecar import component, write_manifests

RECORD = "||statecar-keyspace"
KEYS = {"old": bytes(range(16)), "new": bytes(range(32))}
VALUES = {
    "digits": b'{"n":12345678901234567890123,"f":1.10,"e":1E+400,"z":-0}',
    "reordered": b'{"long name":true,"b":[1.50,{"y":"\\u00e9","x":null}]}',
    "null": b"null",
    "empty": b"",
    "pretty": b'{\r\n  "a": 1\n}\n',
    "protobuf": b" 1",
    "words": "not JSON \u2028 \x85 \u00e9".encode(),
    "separators": '"\u2028 \x85"'.encode(),
    "binary": bytes(range(256)),
    "bad text in JSON": b'"\xff"',
    "deep": b"[" * 2000 + b"]" * 2000,
    "compressible": b'"%s"' % (b"ab" * 500),
    '|odd/%_*\n"key" \U0001f600|': b"1",
}


class Moving:
    """One app of its own in the shared Redis."""

    def __init__(self, folder, redis, capfdbinary):
        self.folder, self.server, self.redis, self._capture = folder, redis, redis.client, capfdbinary
        self.app = f"app-{uuid.uuid4().hex[:8]}"
        self.other = f"other-{self.app}"
        secrets = folder / "secrets.json"
        secrets.write_text(json.dumps({name: key.hex() for name, key in KEYS.items()}))
        vault = component("vault", "secretstores.local.file", secretsFile=str(secrets))
        write_manifests(folder / "vault.yaml", vault)

    def manifest(self, store_type="state.redis", *, name="store", keys=(), **metadata):
        if store_type == "state.redis":
            metadata = {"redisHost": self.server.address} | metadata
        for field, secret in zip(("primaryEncryptionKey", "secondaryEncryptionKey"), keys, strict=False):
            metadata[field] = {"secretKeyRef": {"name": secret}}
        path, top = self.folder / f"{uuid.uuid4().hex[:8]}.yaml", {"auth": {"secretStore": "vault"}}
        write_manifests(path, component(name, store_type, top=top, **{"actorStateStore": "true"} | metadata))
        return path

    def sqlite(self, **metadata):
        return self.manifest("state.sqlite", connectionString=str(self.folder / "state.db"), **metadata)

    def run(self, *words, app=None, status=0):
        ended = run_here(self._capture, *words, "--app-id", app or self.app)
        assert ended.status == status, ended.err
        return ended

    def plant(self, values, prefix=None, ttl=None):
        with self.redis.pipeline(transaction=False) as pipe:
            for key, value in values.items():
                pipe.hset(f"{prefix or self.app}||{key}", "data", value)
                pipe.hincrby(f"{prefix or self.app}||{key}", "version", 1)
                if ttl:
                    pipe.expire(f"{prefix or self.app}||{key}", ttl)
            pipe.execute()

    def stored(self, prefix=None):
        """Without the reserved keys."""
        names = list(self.redis.scan_iter(f"{prefix or self.app}||*", count=5000))
        names = [name for name in names if b"||||statecar-" not in name]
        with self.redis.pipeline(transaction=False) as pipe:
            for name in names:
                pipe.hget(name, "data")
            values = pipe.execute()
        return {name.decode().split("||", 1)[1]: value for name, value in zip(names, values, strict=True)}

    def record(self, prefix=None):
        return self.redis.hget(f"{prefix or self.app}||{RECORD}", "data")

    def ttl(self, key, prefix=None):
        return self.redis.ttl(f"{prefix or self.app}||{key}")


def run_with_room(room, *words, **popen_options):
    """As in the image, on a disk that is full after `room` bytes of a file. Gives the status and stderr."""
    with start(
        *words,
        env={"PYTHONUNBUFFERED": "1", "PYTHONDONTWRITEBYTECODE": "1"},
        stderr=subprocess.PIPE,
        preexec_fn=lambda: resource.setrlimit(resource.RLIMIT_FSIZE, (room, room)),
        **popen_options,
    ) as process:
        said = process.communicate()[1].decode()
    return process.returncode, said


def sealed(value, name):
    nonce = uuid.uuid4().bytes[:12]
    return base64.b64encode(nonce + AESGCM(KEYS[name]).encrypt(nonce, value, None)) + b"||" + name.encode()


def opened(stored, name):
    text, used = stored.split(b"||")
    assert used.decode() == name
    packed = base64.b64decode(text)
    return AESGCM(KEYS[name]).decrypt(packed[:12], packed[12:], None)
