"""The webhooks. Every replica answers, from the request, what it already knows, and any CPU quota."""

import base64
import time
from collections.abc import Callable

import msgspec
from aiohttp import web

from statecar_operator import metrics
from statecar_operator.admission.cpu_quota import CpuQuota
from statecar_operator.admission.warnings import Warnings
from statecar_operator.components.fields import Mistyped, check_fields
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


class _Options(msgspec.Struct, rename="camel"):
    field_validation: str = "Warn"


class _Request(msgspec.Struct, rename="camel"):
    uid: str
    namespace: str = ""
    object: Manifest | None = None
    old_object: Manifest | None = None
    options: _Options | None = None


class _Review(msgspec.Struct):
    request: _Request


class Admission:
    def __init__(self, config: Config, trust: Callable[[], str], warnings: Warnings, quota: CpuQuota) -> None:
        self._config = config
        self._trust = trust
        self._warnings = warnings
        self._quota = quota
        self.draining = False

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_REVIEW_BYTES)
        application.router.add_post("/{resource:pods|components|resiliencies|configurations}", self._answer)
        return application

    async def _answer(self, http: web.Request) -> web.Response:
        began = time.perf_counter()
        resource = http.match_info["resource"]
        try:
            request = msgspec.json.decode(await http.read(), type=_Review).request
            answer = await self._pod(request) if resource == "pods" else self._manifest(request)
        except (BadPod, Mistyped) as error:
            answer = {"allowed": False, "status": {"code": 400, "message": str(error)}}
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

    def _manifest(self, request: _Request) -> Manifest:
        before, after = request.old_object, request.object
        strict = bool(request.options and request.options.field_validation == "Strict")
        warnings = check_fields(after, before, strict=strict) if after else []
        warnings += self._warnings.on_change(request.namespace, before, after)
        return {"allowed": True, "warnings": list(dict.fromkeys(warnings))}

    async def _pod(self, request: _Request) -> Manifest:
        if not (pod := request.object):
            return {"allowed": True}
        injected, warnings = inject(pod, self._config, self._trust())
        await self._quota.satisfy(request.namespace, injected["spec"])
        warnings += self._warnings.on_pod(request.namespace, injected)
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
