"""`kubectl statecar check`: walks an install from CRDs to pods, and names the fix for each failure."""

import base64
import functools
import re
from collections.abc import Callable, Iterator
from datetime import UTC, datetime
from typing import Literal

import msgspec

from statecar.stores.catalog import LOCK_TYPE
from statecar_operator.injection.pod import injected_app_id
from statecar_operator.kube.client import ApiError, path
from statecar_operator.names import (
    DAPRD,
    OPERATOR_SELECTOR,
    RECORDS,
    SIDECAR_BEHIND_DAPR,
    STREAM_PORT,
    WEBHOOKS,
    Manifest,
    is_alive,
    is_ready,
)
from statecar_operator.plugin import status
from statecar_operator.plugin.cluster import Cluster, Install
from statecar_operator.plugin.concerns import NO_SIDECAR
from statecar_operator.status.report import ComponentReport
from statecar_operator.tls import pki

Result = Literal["ok", "warning", "failed"]
Outcome = tuple[Result, str, str]

_UPGRADE = "apply the chart again, with helm upgrade or your GitOps tool"


class Finding(msgspec.Struct):
    check: str
    result: Result
    message: str
    fix: str


def check(cluster: Cluster) -> list[Finding]:
    try:
        findings = [Finding("kubernetes", *_version(cluster))]
        install = cluster.install()
    except ApiError as error:
        fix = "use a context whose cluster is up, and whose user may list Deployments in every namespace"
        return [Finding("kubernetes", "failed", str(error), fix)]
    if not install:
        fix = "helm install statecar charts/statecar --namespace statecar-system --create-namespace"
        return [*findings, Finding("operator", "failed", "the operator is not installed", fix)]
    walk = _Walk(cluster, install)
    steps: dict[str, Callable[[], Iterator[Outcome]]] = {
        "crds": walk.crds,
        "operator": walk.operator,
        "webhooks": walk.webhooks,
        "certificates": walk.certificates,
        "injection": walk.injection,
        "components": walk.components,
        "databases": walk.databases,
        "apps": walk.apps,
        "pods": walk.pods,
    }
    for name, step in steps.items():
        try:
            for outcome in step():
                findings.append(Finding(name, *outcome))
        except ApiError as error:
            findings.append(Finding(name, "failed", str(error), "run this as a user who may read that"))
    return findings


def render(findings: list[Finding]) -> str:
    lines = []
    for finding in findings:
        lines.append(f"{finding.result:8}{finding.check:14}{finding.message}")
        if finding.fix:
            lines.append(f"{'':22}fix: {finding.fix}")
    return "\n".join(map(status.printable, lines))


def _version(cluster: Cluster) -> Outcome:
    version = cluster.call("GET", "/version")["gitVersion"]
    if tuple(map(int, re.findall(r"\d+", version)[:2])) < (1, 29):
        return "failed", f"{version} has no native sidecars", "upgrade the cluster to 1.29 or later"
    return "ok", version, ""


class _Walk:
    def __init__(self, cluster: Cluster, install: Install) -> None:
        self._cluster = cluster
        self._install = install
        self._config = config = install.config
        self._reports, self._errors = status.replica_reports(cluster, install)
        self._logs = f"kubectl logs -n {config.namespace} -l {OPERATOR_SELECTOR}"
        self._bundles: list[bytes] = []

    @functools.cached_property
    def _seen(self) -> status.Status:
        return status.gather(self._cluster, self._config, list(self._reports.values()), self._errors, "")

    def crds(self) -> Iterator[Outcome]:
        beside = self._config.beside_dapr
        for name in (
            "components.dapr.io",
            "resiliencies.dapr.io",
            "configurations.dapr.io",
            f"{RECORDS}.statecar.io",
        ):
            crd = self._cluster.find(path("customresourcedefinitions", name=name))
            if not crd:
                daprs = beside and name.endswith("dapr.io")
                yield (
                    "failed",
                    f"{name} is missing",
                    "install Dapr, or set besideDapr=false" if daprs else _UPGRADE,
                )
            elif name.startswith("components") and not beside and not _has_manifest(crd):
                yield "failed", f"{name} is Dapr's, and has no status", f"set besideDapr=true, or {_UPGRADE}"
            else:
                yield "ok", f"{name} is installed", ""

    def operator(self) -> Iterator[Outcome]:
        ready, wanted = sum(map(is_ready, self._install.pods)), self._install.wanted_replicas
        message = f"{ready} of {wanted} replicas are ready"
        namespace = self._config.namespace
        look = f"see kubectl describe pods -n {namespace} -l {OPERATOR_SELECTOR}, and {self._logs}"
        if not ready:
            yield "failed", message, look if wanted else "set replicas=2"
            return
        if ready < max(wanted, 2):
            yield "warning", message, look if ready < wanted else "set replicas=2, so that one can fail"
        else:
            yield "ok", message, ""
        for pod in self._install.pods:
            if ready >= wanted and not is_ready(pod) and is_alive(pod):
                name = pod["metadata"]["name"]
                fix = f"if that lasts, see kubectl logs -n {namespace} {name}"
                yield "warning", f"an upgrade waits for {name} to be ready", fix
        for error in self._errors:
            yield "failed", error, f"run this as a user who may get pods/portforward in {namespace}"
        for name, report in self._reports.items():
            if not report.hears_every_replica:
                yield (
                    "warning",
                    f"{name} does not hear every replica",
                    f"allow port {STREAM_PORT} between them",
                )
            if report.records_failure:
                yield "failed", f"{name} cannot record last good specs: {report.records_failure}", _UPGRADE

    def webhooks(self) -> Iterator[Outcome]:
        if self._cluster.find(path("mutatingwebhookconfigurations", name=self._config.name)):
            old = f"mutatingwebhookconfigurations/{self._config.name}"
            yield "warning", f"{old} is from an older chart", f"once upgraded, kubectl delete {old}"
        for kind, name in WEBHOOKS.items():
            configuration = self._cluster.find(path(kind, name=name))
            if not configuration:
                yield "failed", f"{kind}/{name} is missing", _UPGRADE
                continue
            for webhook in configuration["webhooks"]:
                if bundle := base64.b64decode(webhook["clientConfig"].get("caBundle", "")):
                    self._bundles.append(bundle)
                    yield "ok", f"{webhook['name']} is registered", ""
                else:
                    yield (
                        "failed",
                        f"{webhook['name']} has no caBundle",
                        f"the operator sets it: see {self._logs}",
                    )

    def certificates(self) -> Iterator[Outcome]:
        config = self._config
        renew = f"renew the Secret {config.namespace}/{config.tls_secret}"
        fix = f"see why it is not renewed: {self._logs}" if config.issue_certificates else renew
        for name, report in self._reports.items():
            chain = pki.read_certificates(report.certificate.encode())
            start, end = chain[0].not_valid_before_utc + pki.CLOCK_SKEW, chain[0].not_valid_after_utc
            problems = (
                pki.distrust(chain, pki.read_certificates(ca), config.host_names) for ca in self._bundles
            )
            if problem := next(filter(None, problems), None):
                yield "failed", f"the certificate of {name} {problem}", fix
            elif end - datetime.now(UTC) < (end - start) / 10:
                yield "warning", f"the certificate of {name} expires at {end:%F %T} UTC", fix
            else:
                yield "ok", f"the certificate of {name} is valid until {end:%F %T} UTC", ""

    def injection(self) -> Iterator[Outcome]:
        security = {
            "runAsNonRoot": True,
            "allowPrivilegeEscalation": False,
            "capabilities": {"drop": ["ALL"]},
            "seccompProfile": {"type": "RuntimeDefault"},
        }
        pod = {
            "metadata": {"name": "statecar-check", "annotations": {"statecar.io/enabled": "true"}},
            "spec": {
                "containers": [
                    {
                        "name": "app",
                        "image": self._config.sidecar.image,
                        "securityContext": security,
                        "resources": {"limits": {"cpu": "100m", "memory": "128Mi"}},  # for a quota
                    }
                ]
            },
        }
        namespace = self._config.scopes[0] or self._config.namespace
        try:
            created = self._cluster.call("POST", path("pods", namespace), pod, dryRun="All")
        except ApiError as error:
            if "statecar.io" in str(error):
                fix = "mend the operator first; then let the API server reach port 9443 of its pods"
                yield "failed", f"pods that opt in are refused: {error}", fix
            else:
                yield (
                    "warning",
                    f"not tried: {error}",
                    f"run this as a user who may create pods in {namespace}",
                )
        else:
            if injected_app_id(created):
                yield "ok", "a dry run of a pod gets its sidecar", ""
            else:
                yield "failed", "a dry run of a pod gets no sidecar", _UPGRADE

    def components(self) -> Iterator[Outcome]:
        if not self._reports:
            return
        components = max(self._reports.values(), key=lambda report: report.leading).components
        for component in components:
            name = f"{component.namespace}/{component.name}"
            if component.ready == "False":
                # Beside Dapr, a Component that no app reaches through Statecar may be right for Dapr.
                daprs = self._config.beside_dapr and not self._is_used(component)
                only_locks = component.type.lower() == LOCK_TYPE  # the apps' state works all the same
                yield (
                    "warning" if daprs or only_locks else "failed",
                    f"{name} is not Ready: {component.reason}",
                    component.message,
                )
            elif component.ready != "True":
                yield "warning", f"{name} is loading", "run this again in a few seconds"
        if ready := sum(component.ready == "True" for component in components):
            yield "ok", f"{ready} of {len(components)} state Components are Ready", ""

    def _is_used(self, component: ComponentReport) -> bool:
        dapr = self._seen.dapr
        return f"{component.namespace}/{component.name}" in dapr.components or any(
            store.name == component.name
            for pod in self._seen.pods
            if pod.namespace == component.namespace and f"{pod.namespace}/{pod.name}" not in dapr.behind
            for store in pod.stores
        )

    def databases(self) -> Iterator[Outcome]:
        for concern in self._seen.concerns:
            if concern.component:
                yield "warning", concern.message, concern.fix

    def apps(self) -> Iterator[Outcome]:
        reports = self._reports.values()
        for loss in dict.fromkeys(loss for report in reports for loss in report.losses):
            yield "failed", f"in {loss.namespace}, {loss.message}", loss.fix
        for pod in (pod for report in reports for pod in report.pods):
            if problem := pod.configuration_problem:
                what = f"{pod.namespace}/{pod.name} of the app {pod.app_id}: {problem.reason}"
                is_behind = f"{pod.namespace}/{pod.name}" in self._seen.dapr.behind
                if is_behind and problem.reason == "InvalidConfiguration":
                    yield "warning", f"{what}, so Statecar serves only daprd", problem.message
                else:
                    yield "failed", what, problem.message

    def pods(self) -> Iterator[Outcome]:
        seen = self._seen
        for concern in seen.concerns:
            if not concern.component:
                yield "failed" if concern.reason == NO_SIDECAR else "warning", concern.message, concern.fix
        for fault in seen.dapr.faults:
            yield "failed", fault.message, fault.fix
        if self._errors:
            return
        for address in seen.disconnected:
            namespace, _, name = address.partition("/")
            is_behind = address in seen.dapr.behind
            logs = f"kubectl logs -n {namespace} {name} -c {SIDECAR_BEHIND_DAPR if is_behind else DAPRD}"
            effect = ", and a new pod's daprd starts only once it does" if is_behind else ""
            fix = f"unless it is just starting, see {logs}"
            yield "warning", f"{address} does not follow the operator{effect}", fix
        behind = sum(f"{pod.namespace}/{pod.name}" in seen.dapr.behind for pod in seen.pods)
        of_those = f", {behind} of them behind daprd" if behind else ""
        yield "ok", f"{len(seen.pods)} sidecars follow the operator{of_those}", ""


def _has_manifest(crd: Manifest) -> bool:
    return any("status" in version.get("subresources", {}) for version in crd["spec"]["versions"])
