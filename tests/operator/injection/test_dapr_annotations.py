"""Every annotation of Dapr 1.18, and its fate. None that is unread may bear on state."""

from pathlib import Path

import pytest

from statecar_operator.injection.annotations import INERT, READ_ONLY, SHARED_WITH_DAPRD
from statecar_operator.injection.pod import inject
from tests.operator.samples import BESIDE_DAPR, CONFIG, TRUST, annotated_pod

PROBES = [
    f"sidecar-{probe}-probe-{name}"
    for probe in ("liveness", "readiness")
    for name in ("delay-seconds", "timeout-seconds", "period-seconds", "threshold")
]
APPLIED = dict.fromkeys(PROBES, "77") | {
    "enabled": "false",
    "app-id": "other",
    "app-port": "8080",
    "app-channel-address": "127.0.0.2",
    "config": "locked",
    "api-token-secret": "api",
    "log-level": "debug",
    "log-as-json": "true",
    "enable-api-logging": "true",
    "enable-metrics": "false",
    "metrics-port": "9191",
    "grpc-port": "50055",
    "sidecar-listen-addresses": "127.0.0.2",
    "unix-domain-socket-path": "/sockets",
    "env": "A=1",
    "env-from-secret": "A=db:user",
    "volume-mounts": "data:/data",
    "volume-mounts-rw": "data:/data",
    "sidecar-cpu-request": "77m",
    "sidecar-cpu-limit": "77m",
    "sidecar-memory-request": "77Mi",
    "sidecar-memory-limit": "777Mi",
    "sidecar-seccomp-profile-type": "Unconfined",
    "max-body-size": "7Mi",
    "http-max-request-size": "7",
    "read-buffer-size": "77Ki",
    "http-read-buffer-size": "77",
    "graceful-shutdown-seconds": "7",
    "block-shutdown-duration": "7s",
}
APPLIED |= {"pluggable-components": "app"}
NEEDS_ANOTHER = ["pluggable-components-sockets-folder"]  # see test_pluggable.py
ALWAYS_SO = ["enable-native-sidecar"]
WARNED = [*sorted(INERT), "sidecar-image"]


def injected(annotations):
    pod, warnings = inject(annotated_pod(annotations, volumes=[{"name": "data"}]), CONFIG, TRUST)
    return pod["spec"], warnings


def test_each_of_dapr_s_annotations_has_one_fate():
    fates = [*APPLIED, *NEEDS_ANOTHER, *ALWAYS_SO, *WARNED]
    assert len(fates) == len(set(fates)) == 63


@pytest.mark.parametrize("prefix", ["dapr.io/", "statecar.io/"])
def test_those_that_are_applied_change_the_pod(prefix):
    plain, _ = injected({})
    for name, value in APPLIED.items():
        spec, warnings = injected({prefix + name: value})
        assert (spec != plain, warnings) == (True, []), name


def test_the_others_change_nothing_and_are_never_taken_for_a_typo():
    plain, _ = injected({})
    for name in ALWAYS_SO:
        assert injected({name: "false"}) == (plain, [])
    for name in WARNED:
        assert injected({name: "true"}) == (plain, [f"the annotation dapr.io/{name} has no effect"])


def test_behind_daprd_only_the_shared_ones_reach_statecar_and_none_gets_a_warning():
    def statecar(annotations):
        pod = annotated_pod({"statecar.io/enabled": "true"} | annotations, volumes=[{"name": "data"}])
        injected, warnings = inject(pod, BESIDE_DAPR, TRUST)
        assert warnings == []
        return injected["spec"]

    values = dict.fromkeys((*ALWAYS_SO, *WARNED), "true") | APPLIED
    changing = {name for name, value in values.items() if statecar({name: value}) != statecar({})}
    assert changing == SHARED_WITH_DAPRD - {*NEEDS_ANOTHER, *READ_ONLY}
    for name in values.keys() - SHARED_WITH_DAPRD:
        assert statecar({name: "not for Statecar to judge"}) == statecar({}), name


def test_the_manual_names_each_one():
    manual = (Path(__file__).parents[3] / "docs/annotations.md").read_text()
    grouped = (*PROBES, "sidecar-cpu-", "sidecar-memory-")
    names = [name for name in (*APPLIED, *NEEDS_ANOTHER, *ALWAYS_SO, *WARNED) if not name.startswith(grouped)]
    assert [name for name in names if f"{name}`" not in manual] == []
