"""The warnings that `kubectl` prints. Never a refusal."""

from collections.abc import Callable

from statecar.components.definitions.component import in_scope, is_for_statecar
from statecar.components.definitions.configuration import parse_configuration
from statecar.components.definitions.model import Problem
from statecar.components.lint.manifest import check_applied
from statecar.components.lint.move_target import move_problem
from statecar.errors import Misconfigured
from statecar_operator.components import drivers
from statecar_operator.components.directory import Directory
from statecar_operator.components.fields import field_problem, last_applied, normalized
from statecar_operator.injection.containers import daprd_in
from statecar_operator.injection.pod import configuration_name, injected_app_id, is_behind_dapr
from statecar_operator.names import Manifest
from statecar_operator.status.lost_stores import running_apps, warnings_of_loss
from statecar_operator.streams.summary import SidecarSummary


class Warnings:
    def __init__(
        self, directory: Directory, summaries: Callable[[], list[SidecarSummary]], *, beside_dapr: bool
    ) -> None:
        self._directory = directory
        self._summaries = summaries
        self._beside_dapr = beside_dapr

    def on_change(self, namespace: str, before: Manifest | None, after: Manifest | None) -> list[str]:
        before, after = before and normalized(before), after and normalized(after)
        warnings = check_applied(after, beside_dapr=self._beside_dapr) if after else []
        if after and after["kind"] == "Configuration":  # Dapr's CRD prunes a mistyped list of denied APIs
            warnings += check_applied(last_applied(after), beside_dapr=self._beside_dapr)
        if (manifest := after or before) and manifest["kind"] == "Component":
            entry = self._directory.entry((namespace, manifest["metadata"].get("name", "")))
            running = running_apps(self._summaries())[namespace]
            warnings += warnings_of_loss(before, after, running, entry)
            neighbours = map(normalized, self._directory.components.within(namespace))
            if after and (problem := move_problem(after, neighbours)):
                warnings.append(problem)
            if after and self._may_serve(after, running):
                warnings += _warnings_of_missing_driver(before, after)
            if self._beside_dapr and after and is_for_statecar(after):
                warnings += _warnings_of_missing_statecar(before, after, running)
        return warnings

    def _may_serve(self, component: Manifest, running: set[str]) -> bool:
        """Beside Dapr, many Components are only daprd's."""
        if field_problem(component):
            return False
        return (
            not self._beside_dapr
            or is_for_statecar(component)
            or any(in_scope(component, app) for app in running)
        )

    def on_pod(self, namespace: str, pod: Manifest) -> list[str]:
        name = configuration_name(pod) if injected_app_id(pod) else None
        problem = self.configuration_problem(namespace, name, enforced=True, behind_dapr=is_behind_dapr(pod))
        if not is_behind_dapr(pod):
            return [problem.message] if problem else []
        warnings = [f"Statecar's own ports will refuse calls: {problem.message}"] if problem else []
        if not daprd_in(pod["spec"]):
            warnings.append(
                "Dapr's injector has added no daprd so far: it skips a pod while it is down, "
                "and one whose creator is not in its allowedServiceAccounts"
            )
        return warnings

    def configuration_problem(
        self, namespace: str, name: str | None, *, enforced: bool, behind_dapr: bool
    ) -> Problem | None:
        if not name:
            return None
        if not enforced:
            message = f"its sidecar is too old to enforce the Configuration {name}: recreate the pod"
            return Problem("ConfigurationIgnored", message)
        if (spec := self._directory.configuration(namespace, name).spec) is None:
            message = f"the Configuration {name} is missing: apply it in namespace {namespace}"
            return Problem("MissingConfiguration", message)
        try:
            parse_configuration(spec, behind_dapr=behind_dapr)
        except Misconfigured as error:
            return Problem(error.cause, f"the Configuration {name}: {error}")
        return None


def _warnings_of_missing_driver(before: Manifest | None, after: Manifest) -> list[str]:
    """Only for the edit that brings the need, or brings it to other apps."""
    lacked = drivers.lacking_in(after)
    if not lacked or (before and drivers.lacking_in(before) and before.get("scopes") == after.get("scopes")):
        return []
    return [f"{lacked} needs the full image: {drivers.FIX}"]


def _warnings_of_missing_statecar(before: Manifest | None, after: Manifest, running: set[str]) -> list[str]:
    """Only for the apps that this edit reaches. The operator does not see pods that have just daprd."""
    reached = (before.get("scopes") or None) if before and is_for_statecar(before) else []
    if reached is None:
        return []
    fix = 'roll out statecar.io/enabled: "true" first'
    if not (scopes := after.get("scopes")):
        return [f"with no scopes, any daprd in this namespace that has no Statecar behind it exits: {fix}"]
    return [
        f"the app {app_id} has no Statecar running, and a daprd without one exits on this Component: {fix}"
        for app_id in sorted({*scopes} - {*reached, *running})
    ]
