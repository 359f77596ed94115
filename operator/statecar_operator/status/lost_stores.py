"""Running apps that have lost a store, through `scopes` or a deletion."""

import difflib
from collections import defaultdict
from collections.abc import Iterable

from statecar.components.definitions.component import in_scope, is_state_component
from statecar.text import quote
from statecar_operator.components.directory import Directory, Entry
from statecar_operator.names import Manifest
from statecar_operator.status.report import Loss
from statecar_operator.streams.summary import SidecarSummary

_IF_MEANT = "if that was meant, restart the app's pods"


def running_apps(summaries: Iterable[SidecarSummary]) -> defaultdict[str, set[str]]:
    apps: defaultdict[str, set[str]] = defaultdict(set)
    for summary in summaries:
        for namespace, counts in summary.apps.items():
            apps[namespace].update(counts)
    return apps


def losses(directory: Directory, summaries: list[SidecarSummary]) -> list[Loss]:
    lost = {each for summary in summaries for each in summary.lost}
    found = []
    for namespace, apps in running_apps(summaries).items():
        entries = directory.entries.get(namespace, {})
        # A new pod does not know what its app had, so also look for a likely typo in scopes.
        lost |= {
            (namespace, app_id, name)
            for name, entry in entries.items()
            for app_id in apps
            if app_id in entry.last_good
            and not entry.wanted.allows(app_id)
            and _typo(app_id, entry.wanted.scopes, apps | _apps_that_served(entry))
        }
        named = {app_id for space, app_id, _ in lost if space == namespace}
        found += [
            Loss(
                namespace,
                "",
                f"the app {app_id} has no state store",
                "apply a Component, add the app to the scopes of one, or take its sidecar away",
                app_id,
            )
            for app_id in sorted(apps - named)
            if not directory.view(namespace, app_id).stores
        ]
    for namespace, app_id, name in sorted(lost):
        entry = directory.entry((namespace, name))
        if not entry:
            cause, fix = "its Component was deleted", f"apply the Component again; {_IF_MEANT}"
        elif not entry.wanted.allows(app_id):
            cause, fix = "it is out of its scopes", f"add {app_id} to scopes; {_IF_MEANT}"
            if typo := _typo(app_id, entry.wanted.scopes, _apps_that_served(entry)):
                fix = f"in scopes, write {app_id} for {quote(typo)}"
        else:
            continue  # it is on its way back
        message = f"the app {app_id} has lost the store {name}: {cause}"
        found.append(Loss(namespace, name, message, fix, app_id))
    return found


def warnings_of_loss(
    before: Manifest | None, after: Manifest | None, running: set[str], entry: Entry | None
) -> list[str]:
    """For an apply or a deletion. Apps that have served the Component count even while they have no pod."""
    known = running | (_apps_that_served(entry) if entry else set())
    name = (after or before or {})["metadata"].get("name", "")
    warnings = []
    for app_id in sorted(known):
        typo = after and is_state_component(after) and _typo(app_id, after.get("scopes") or [], known)
        hint = f": did you mean {app_id} for {quote(typo)} in scopes?" if typo else ""
        if _serves(before, app_id) and not _serves(after, app_id):
            warnings.append(f"the app {app_id} loses the store {name}{hint}")
        elif typo and not before:
            warnings.append(f"the app {app_id} does not get the store {name}{hint}")
    return warnings


def _serves(component: Manifest | None, app_id: str) -> bool:
    return bool(component and is_state_component(component) and in_scope(component, app_id))


def _apps_that_served(entry: Entry) -> set[str]:
    return {app_id for served in entry.last_good.all() for app_id in served.apps}


def _typo(app_id: str, scopes: list[str], known_apps: set[str]) -> str | None:
    """The scope that names no known app, and was probably meant for this one."""
    if app_id in scopes:
        return None
    unknown = {scope.strip().lower(): scope for scope in scopes if scope not in known_apps}
    return next((unknown[near] for near in difflib.get_close_matches(app_id, unknown, 1, 0.8)), None)
