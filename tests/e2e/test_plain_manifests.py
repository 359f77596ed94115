"""Install, re-apply, upgrade and renewal with nothing but `kubectl apply`."""

import base64

from statecar.definitions import wire
from statecar_operator import pki
from tests.e2e.apps import Shop, sidecar_of
from tests.e2e.cluster import HOME, eventually, helm, run

SHORT = {"caLifetime": "60s", "leafLifetime": "30s"}


def apply(manifests):
    return run("kubectl", "apply", "-f", "-", stdin=manifests).stdout


def test_certificates_renew_under_plain_manifests(cluster):
    cluster.namespace(HOME)
    cluster.wipe()
    manifests = helm("template").stdout
    apply(manifests)
    run("kubectl", "wait", "--for=condition=Established", "crd/components.dapr.io")
    with Shop(cluster, "renewal") as shop:
        cluster.wait_for_operator()
        eventually(shop.injects, "the Service reaching a replica")
        [app] = shop.start("early")
        variables = sidecar_of(cluster.find("pods", shop.namespace, "early"))["env"]
        born_with = next(variable["value"] for variable in variables if variable["name"] == wire.CA_VARIABLE)
        first_cas = {authority.subject for authority in pki.read_certificates(born_with.encode())}
        leaves, signers = set(), set()

        def renewed(times):
            assert shop.injects()
            content = cluster.find("secrets", HOME, "statecar-tls")["data"]
            [leaf] = pki.read_certificates(base64.b64decode(content["tls.crt"]))
            leaves.add(leaf)
            signers.add(leaf.issuer)
            return len(signers - first_cas) >= times

        generation = cluster.find("deployments", HOME, "statecar")["metadata"]["generation"]
        apply(manifests)
        assert cluster.find("deployments", HOME, "statecar")["metadata"]["generation"] == generation
        assert shop.injects()

        apply(helm("template", certificates=SHORT).stdout)
        eventually(lambda: renewed(1), "a new CA signing")
        shop.move_and_follow([app], 1)
        eventually(lambda: renewed(2), "a second new CA signing")
        cluster.wait_for_operator()
        assert len(leaves) >= 2
        assert app.load()["failures"] == []

        # The new container has only its cache to tell it of the CAs that came after the pod.
        app.restart_sidecar()
        eventually(lambda: app.save("marker", 0) == 204, "the restarted sidecar serving")
        shop.move_and_follow([app], 2)
        assert shop.injects()
