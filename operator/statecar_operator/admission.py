"""The webhooks. They need only the request and the settings, so every replica answers."""

import base64
import time
from collections.abc import Callable

import msgspec
from aiohttp import web

from statecar_operator import metrics
from statecar_operator.advice import component_warnings, resiliency_warnings
from statecar_operator.config import Config
from statecar_operator.injection.annotations import BadPod
from statecar_operator.injection.pod import inject
from statecar_operator.names import Manifest

MAX_REVIEW_BYTES = 7 << 20  # the API server's own limit is 3 MiB, and a review may hold two objects
MAX_WARNING_CHARACTERS = 250
_EDITED = (
    ("metadata", "labels"),
    ("spec", "initContainers"),
    ("spec", "containers"),
    ("spec", "volumes"),
    ("spec", "imagePullSecrets"),
)


class _Request(msgspec.Struct):
    uid: str
    object: Manifest


class _Review(msgspec.Struct):
    request: _Request


class Admission:
    def __init__(self, config: Config, trust: Callable[[], str]) -> None:
        self._config = config
        self._trust = trust
        self.draining = False

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REVIEW_BYTES)
        application.router.add_post("/{resource:pods|components|resiliencies}", self._answer)
        return application

    async def _answer(self, http: web.Request) -> web.Response:
        began = time.perf_counter()
        resource = http.match_info["resource"]
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
            answer = self._judge(resource, request.object)
        except (msgspec.DecodeError, RecursionError):
            raise web.HTTPBadRequest(text="the body is not an AdmissionReview") from None
        answer["warnings"] = [
            "statecar: " + "".join(filter(str.isprintable, warning))[:MAX_WARNING_CHARACTERS]
            for warning in answer.get("warnings", ())
        ]
        review = {
            "apiVersion": "admission.k8s.io/v1",
            "kind": "AdmissionReview",
            "response": {"uid": request.uid, **answer},
        }
        response = web.Response(body=msgspec.json.encode(review), content_type="application/json")
        if self.draining:
            response.force_close()  # so that the API server's next call finds a replica that stays
        outcome = "allowed" if answer["allowed"] else "refused"
        metrics.admissions.labels(resource, outcome).observe(time.perf_counter() - began)
        return response

    def _judge(self, resource: str, manifest: Manifest) -> Manifest:
        if resource == "pods":
            return self._pod(manifest)
        if resource == "components":
            warnings = component_warnings(manifest, beside_dapr=self._config.beside_dapr)
        else:
            warnings = resiliency_warnings(manifest)
        return {"allowed": True, "warnings": warnings}

    def _pod(self, pod: Manifest) -> Manifest:
        try:
            injected, warnings = inject(pod, self._config, self._trust())
        except BadPod as error:
            return {"allowed": False, "status": {"code": 400, "message": str(error)}}
        # Whole lists are replaced: a computed difference of lists is easy to get wrong, and gains nothing.
        patch = [
            {"op": "add", "path": f"/{part}/{field}", "value": injected[part][field]}
            for part, field in _EDITED
            if injected[part].get(field) != pod[part].get(field)
        ]
        answer = {"allowed": True, "warnings": warnings}
        if patch:
            answer |= {
                "patchType": "JSONPatch",
                "patch": base64.b64encode(msgspec.json.encode(patch)).decode(),
            }
        return answer
