"""Evaluates NetworkPolicies, as far as the chart's use them, and lists the calls that Statecar makes."""

from typing import NamedTuple

from statecar.components.sources import wire
from statecar_operator.injection.containers import flag_of, statecar_in, variable_of
from statecar_operator.names import ADMISSION_PORT, PROBE_PORT, STREAM_PORT


class Peer(NamedTuple):
    namespace: str | None
    """None outside the pods' network."""
    labels: dict

    @classmethod
    def of(cls, pod):
        return cls(pod["metadata"]["namespace"], pod["metadata"]["labels"])


API_SERVER = Peer(None, {})
PROMETHEUS = Peer("monitoring", {"app.kubernetes.io/name": "prometheus"})
DNS = Peer("kube-system", {"k8s-app": "kube-dns"})


def required_calls(operator_pod, app_pod, service, api_server_port):
    """Each is a caller, a callee and the callee's own port, which is what a policy sees."""
    operator, app, sidecar = Peer.of(operator_pod), Peer.of(app_pod), statecar_in(app_pod["spec"])
    named = {each["name"]: each["containerPort"] for each in operator_pod["spec"]["containers"][0]["ports"]}
    behind = {each["port"]: named[each["targetPort"]] for each in service["spec"]["ports"]}
    dialled = int(variable_of(sidecar, wire.ADDRESS_VARIABLE)["value"].rpartition(":")[2])
    assert (behind[443], behind[dialled], named["metrics"]) == (ADMISSION_PORT, STREAM_PORT, PROBE_PORT)
    return [
        (API_SERVER, operator, ADMISSION_PORT),
        (operator, API_SERVER, api_server_port),
        (operator, DNS, 53, "UDP"),  # where KUBERNETES_SERVICE_HOST is a name
        (operator, operator, STREAM_PORT),
        (app, operator, STREAM_PORT),
        (app, DNS, 53, "UDP"),
        (PROMETHEUS, operator, PROBE_PORT),
        (PROMETHEUS, app, int(flag_of(sidecar, "metrics-port"))),
    ]


def allows(policies, caller, callee, port, protocol="TCP"):
    def passes(own, other, direction, side):
        selecting = [
            policy["spec"]
            for policy in policies
            if policy["metadata"]["namespace"] == own.namespace
            and direction in policy["spec"]["policyTypes"]
            and _selects(policy["spec"]["podSelector"], own.labels)
        ]
        return not selecting or any(
            any((each["port"], each.get("protocol", "TCP")) == (port, protocol) for each in rule["ports"])
            and (not rule.get(side) or any(_is(peer, other, own.namespace) for peer in rule[side]))
            for spec in selecting
            for rule in spec.get(direction.lower(), ())
        )

    return passes(caller, callee, "Egress", "to") and passes(callee, caller, "Ingress", "from")


def _is(peer, other, home):
    if "ipBlock" in peer or other.namespace is None:
        return "ipBlock" in peer and other.namespace is None
    name = "kubernetes.io/metadata.name"
    in_namespace = _selects(
        peer.get("namespaceSelector", {"matchLabels": {name: home}}), {name: other.namespace}
    )
    return in_namespace and _selects(peer.get("podSelector", {}), other.labels)


def _selects(selector, labels):
    expressions = selector.get("matchExpressions", ())
    assert all(each["operator"] == "In" for each in expressions)
    return selector.get("matchLabels", {}).items() <= labels.items() and all(
        labels.get(each["key"]) in each["values"] for each in expressions
    )
