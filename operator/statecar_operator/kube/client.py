"""Calls to the Kubernetes API, on plain dicts."""

import os
import ssl
from collections.abc import Sequence
from pathlib import Path
from typing import Any, Self

import aiohttp
import msgspec

from statecar.text import host_and_port
from statecar_operator.names import Manifest

ACCOUNT = Path("/var/run/secrets/kubernetes.io/serviceaccount")
METADATA_LIST = "application/json;as=PartialObjectMetadataList;g=meta.k8s.io;v=v1"
METADATA = "application/json;as=PartialObjectMetadata;g=meta.k8s.io;v=v1"
PAGE = 500

_GROUPS = {
    "components": "/apis/dapr.io/v1alpha1",
    "resiliencies": "/apis/dapr.io/v1alpha1",
    "configurations": "/apis/dapr.io/v1alpha1",
    "lastgoodspecs": "/apis/statecar.io/v1alpha1",
    "deployments": "/apis/apps/v1",
    "tokenreviews": "/apis/authentication.k8s.io/v1",
    "customresourcedefinitions": "/apis/apiextensions.k8s.io/v1",
    "mutatingwebhookconfigurations": "/apis/admissionregistration.k8s.io/v1",
    "validatingwebhookconfigurations": "/apis/admissionregistration.k8s.io/v1",
}


def path(plural: str, namespace: str = "", name: str = "") -> str:
    parts = (_GROUPS.get(plural, "/api/v1"), namespace and f"namespaces/{namespace}", plural, name)
    return "/".join(part for part in parts if part)


class ApiError(Exception):
    """`status` is 0 when no answer came."""

    def __init__(self, status: int, message: str) -> None:
        super().__init__(message)
        self.status = status


class _Response(aiohttp.ClientResponse):
    async def json(self, **options: Any) -> Any:
        """An empty list of metadata has `"items": null`, on which kopf crashes."""
        document = await super().json(**options)
        return document | {"items": []} if document and document.get("items", ()) is None else document


class Kube:
    def __init__(self, server: str, token_file: Path, tls: ssl.SSLContext | bool) -> None:
        self.server = server
        self._token_file = token_file
        self._tls = tls
        self._session = self.new_session()

    @classmethod
    def in_cluster(cls) -> Self:
        host, port = os.environ["KUBERNETES_SERVICE_HOST"], os.environ["KUBERNETES_SERVICE_PORT"]
        tls = ssl.create_default_context(cafile=ACCOUNT / "ca.crt")
        tls.verify_flags &= ~ssl.VERIFY_X509_STRICT  # the CAs of older clusters lack key identifiers
        return cls("https://" + host_and_port((host, int(port))), ACCOUNT / "token", tls)

    def new_session(self, middlewares: Sequence[aiohttp.ClientMiddlewareType] = ()) -> aiohttp.ClientSession:
        return aiohttp.ClientSession(
            connector=aiohttp.TCPConnector(ssl=self._tls, limit=0),
            timeout=aiohttp.ClientTimeout(total=30, sock_connect=5),
            headers={"User-Agent": "statecar-operator"},
            response_class=_Response,
            middlewares=(self._sign, *middlewares),
        )

    async def _sign(
        self, request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType
    ) -> aiohttp.ClientResponse:
        # Read each time: the kubelet renews the token.
        request.headers["Authorization"] = f"Bearer {self._token_file.read_text().strip()}"
        return await send(request)

    async def close(self) -> None:
        await self._session.close()

    async def call(
        self,
        method: str,
        url: str,
        body: Manifest | None = None,
        *,
        params: dict[str, str] | None = None,
        content_type: str = "application/json",
        accept: str = "application/json",
    ) -> Manifest:
        try:
            async with self._session.request(
                method,
                self.server + url,
                params=params,
                data=None if body is None else msgspec.json.encode(body),
                headers={"Content-Type": content_type, "Accept": accept},
            ) as response:
                reply = await response.read()
        except (aiohttp.ClientError, OSError) as error:
            raise ApiError(0, f"{method} {url}: {str(error) or type(error).__name__}") from None
        if not response.ok:
            raise ApiError(response.status, f"{method} {url}: {response.status} {response.reason}")
        return msgspec.json.decode(reply, type=Manifest)

    async def find(self, url: str) -> Manifest | None:
        try:
            return await self.call("GET", url)
        except ApiError as error:
            if error.status != 404:
                raise
            return None

    async def list_if_served(self, url: str) -> tuple[list[Manifest], int]:
        """Nothing, if the kind's CRD is not installed."""
        try:
            return await self.list(url)
        except ApiError as error:
            if error.status != 404:
                raise
            return [], 0

    async def list(
        self, url: str, labels: str = "", accept: str = "application/json", fields: str = ""
    ) -> tuple[list[Manifest], int]:
        """The items, and the resource version at which they were read."""
        items: list[Manifest] = []
        params = {"limit": str(PAGE), "labelSelector": labels, "fieldSelector": fields}
        while True:
            page = await self.call("GET", url, params=params, accept=accept)
            items += page["items"] or ()
            if not page["metadata"].get("continue"):
                return items, int(page["metadata"]["resourceVersion"])
            params["continue"] = page["metadata"]["continue"]
