"""The TLS context for a Component's certificates."""

import os
import ssl
from collections.abc import Iterator
from contextlib import contextmanager

from statecar.errors import Misconfigured
from statecar.stores.redis.settings import RedisSettings


def make_context(settings: RedisSettings) -> ssl.SSLContext:
    # Not create_default_context: since Python 3.13 it refuses many private CAs that Dapr accepts.
    context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    context.verify_flags |= ssl.VERIFY_X509_PARTIAL_CHAIN
    if settings.skip_verification:
        context.check_hostname = False
        context.verify_mode = ssl.CERT_NONE
    elif settings.ca_cert:
        try:
            # A bundle's comments may be in any language, and cadata must be ASCII.
            context.load_verify_locations(cadata=settings.ca_cert.encode("ascii", "ignore").decode())
        except ssl.SSLError:
            raise Misconfigured("metadata caCert holds no readable certificate") from None
    else:
        context.load_default_certs()
    if settings.client_cert:
        try:
            with _as_path(settings.client_cert) as certificate, _as_path(settings.client_key) as key:
                context.load_cert_chain(certificate, key, password="")
        except OSError:
            raise Misconfigured(
                "metadata clientCert and clientKey must be a certificate and its own key, with no passphrase"
            ) from None
    return context


@contextmanager
def _as_path(pem: str) -> Iterator[str]:
    """`ssl` loads keys only by path. A pipe has one, and touches no disk."""
    reading, writing = os.pipe()
    with open(reading, "rb"), open(writing, "wb", buffering=0) as sink:
        os.set_blocking(writing, False)
        if (written := sink.write(content := pem.encode())) != len(content):
            raise Misconfigured(f"metadata clientCert and clientKey must each be at most {written} bytes")
        sink.close()
        yield f"/dev/fd/{reading}"
