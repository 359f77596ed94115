"""Keeps the TLS Secret, the certificate being served, and the webhooks' CA bundles in step."""

import asyncio
import base64
import logging
import ssl
import tempfile
import time
from collections.abc import Callable
from datetime import UTC, datetime

from cryptography import x509

from statecar_operator import metrics
from statecar_operator.config import Config
from statecar_operator.kube.client import ApiError, Kube, path
from statecar_operator.names import WEBHOOKS
from statecar_operator.tls import pki

log = logging.getLogger(__name__)

POLL_SECONDS = 2.0
HANDOVER_SECONDS = 3 * POLL_SECONDS
"""How long a new CA is announced before a certificate that may need it is served."""
LINGER_SECONDS = 5 * HANDOVER_SECONDS
"""How long a CA that has left the Secret stays trusted: another replica may still depend on it."""


class Unusable(Exception):
    pass


class Certificates:
    def __init__(self, kube: Kube, config: Config) -> None:
        self._kube = kube
        self._config = config
        self._content: dict[str, bytes] = {}
        self.serving = b""
        self._began = time.monotonic()
        self._trusted: dict[x509.Certificate, tuple[float, float]] = {}
        """When each CA was first and last seen in the Secret."""
        self.trust = ""
        self.ready = asyncio.Event()
        # Both listeners hand each handshake to the newest context. One context cannot be reloaded:
        # it keeps a certificate for each kind of key, and would go on serving the old one.
        self.context = self._newest = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        self.context.sni_callback = lambda connection, *_: setattr(connection, "context", self._newest)

    async def run(self, trust_changed: Callable[[], None]) -> None:
        last_error = ""
        while True:
            before = self.trust
            try:
                await self.step()
                last_error = ""
            except (ApiError, Unusable) as error:
                if last_error != str(error):
                    last_error = str(error)
                    log.warning("certificates: %s", last_error)
            if self.trust != before:
                trust_changed()
            await asyncio.sleep(POLL_SECONDS if self.ready.is_set() else POLL_SECONDS / 4)

    async def step(self) -> None:
        content = await self._read_or_renew()
        authorities = self._check(content)
        self._content = content
        now = time.monotonic()
        for authority in authorities:
            self._trusted[authority] = self._trusted.get(authority, (now, now))[0], now
        # A CA is dropped only while it is known not to be needed for the certificate being served.
        if self.serving == content["tls.crt"]:
            self._trusted = {ca: seen for ca, seen in self._trusted.items() if now - seen[1] < LINGER_SECONDS}
        self.trust = pki.pem(list(self._trusted)).decode()
        for kind, name in WEBHOOKS.items():
            await self._publish(path(kind, name=name))
        announced = all(now - self._trusted[ca][0] >= HANDOVER_SECONDS for ca in authorities)
        if self.serving != content["tls.crt"] and (announced or not self.serving or self._expired()):
            self._newest = _context_for(content)
            self.serving = content["tls.crt"]
            certificate = pki.read_certificates(self.serving)[0]
            expiry = certificate.not_valid_after_utc
            metrics.certificate_start.set(certificate.not_valid_before_utc.timestamp())
            metrics.certificate_expiry.set(expiry.timestamp())
            log.info("serving a certificate that expires at %s", expiry.isoformat())
        self.ready.set()

    def _expired(self) -> bool:
        left = pki.read_certificates(self.serving)[0].not_valid_after_utc - datetime.now(UTC)
        return left.total_seconds() < 2 * POLL_SECONDS

    async def _read_or_renew(self) -> dict[str, bytes]:
        config = self._config
        url = path("secrets", config.namespace, config.tls_secret)
        secret = await self._kube.find(url)
        content = {
            name: base64.b64decode(value) for name, value in ((secret or {}).get("data") or {}).items()
        }
        if not config.issue_certificates:
            return content
        # A deleted Secret is written again from memory: a new CA would lock out every running sidecar.
        renewed = pki.renew(content or self._content, config.host_names, datetime.now(UTC), *config.lifetimes)
        if renewed != content:
            data = {name: base64.b64encode(value).decode() for name, value in renewed.items()}
            try:
                if secret:
                    await self._kube.call("PUT", url, secret | {"data": data})
                else:
                    metadata = {
                        "name": config.tls_secret,
                        "labels": {"app.kubernetes.io/part-of": "statecar"},
                    }
                    body = {"metadata": metadata, "type": "kubernetes.io/tls", "data": data}
                    await self._kube.call("POST", path("secrets", config.namespace), body)
            except ApiError as error:
                if error.status != 409:
                    raise
                return await self._read_or_renew()  # another replica was first
        return renewed

    def _check(self, content: dict[str, bytes]) -> list[x509.Certificate]:
        secret = f"the Secret {self._config.namespace}/{self._config.tls_secret}"
        authorities = pki.read_certificates(content.get("ca.crt", b""))
        chain = pki.read_certificates(content.get("tls.crt", b""))
        if not (authorities and chain and content.get("tls.key")):
            raise Unusable(f"{secret} needs ca.crt, tls.crt and tls.key, in PEM")
        if content != self._content:
            try:
                _context_for(content)
            except ssl.SSLError:
                raise Unusable(f"tls.key in {secret} is not the unencrypted key of tls.crt") from None
            if problem := pki.distrust(chain, authorities, self._config.host_names):
                raise Unusable(f"tls.crt in {secret} {problem}")
        return authorities

    async def _publish(self, url: str) -> None:
        if not (configuration := await self._kube.find(url)):
            return
        settled = time.monotonic() - self._began > LINGER_SECONDS
        patches = []
        for webhook in configuration["webhooks"]:
            present = pki.read_certificates(base64.b64decode(webhook["clientConfig"].get("caBundle", "")))
            missing = [ca for ca in self._trusted if ca not in present]
            # Adding and pruning are separate steps, so that replicas that differ never undo each other's CAs.
            if missing or (settled and len(present) > len(self._trusted)):
                bundle = base64.b64encode(
                    pki.pem(present + missing) if missing else self.trust.encode()
                ).decode()
                patches.append({"name": webhook["name"], "clientConfig": {"caBundle": bundle}})
        if patches:
            version = configuration["metadata"]["resourceVersion"]
            try:
                await self._kube.call(
                    "PATCH",
                    url,
                    {"metadata": {"resourceVersion": version}, "webhooks": patches},
                    content_type="application/strategic-merge-patch+json",
                )
            except ApiError as error:
                if error.status != 409:
                    raise
                await self._publish(url)


def _context_for(content: dict[str, bytes]) -> ssl.SSLContext:
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    with tempfile.NamedTemporaryFile() as file:
        file.write(content["tls.crt"] + b"\n" + content["tls.key"])
        file.flush()
        context.load_cert_chain(file.name, password="")
    return context
