"""What the operator sends for a Component whose `auth.secretStore` names a secret store Component."""

import msgspec
import pytest

from statecar.components.definitions.environment import with_environment
from statecar.errors import Misconfigured
from tests.operator.samples import password_secret, redis_component, until
from tests.operator.world import World
from tests.sidecar.editing import secret, secrets_from
from tests.support.sidecar import component

KEY = "shop", "statestore"


def vault(**fields):
    usual = {"vaultAddr": "https://vault:8200", "vaultToken": secret("token", "password")}
    return component("named", "secretstores.hashicorp.vault", **usual | fields)


def kubernetes(**fields):
    return component("named", "secretstores.kubernetes", **fields)


@pytest.fixture
async def world(tmp_path):
    async with World(tmp_path) as world:
        world.api.put("secrets", password_secret("t0ken", "token"))
        world.api.put("secrets", password_secret("from-kubernetes"))
        world.api.put("components", redis_component(**secrets_from("named")))
        world.take_over(await world.new_directory())
        yield world


async def apply(world, manifest):
    world.apply(manifest)
    await world.directory.resolved("")
    return world.directory.entry(KEY)


async def test_the_sidecar_is_told_where_to_fetch_and_one_that_does_not_refuses(world):
    sidecar = await world.start("pod")
    assert 'create the secret store Component "named"' in sidecar.stores["statestore"].wanted.problem.message
    assert (await apply(world, vault())).problem is None
    await until(lambda: not sidecar.stores["statestore"].wanted.problem)
    wanted = sidecar.stores["statestore"].wanted
    assert wanted.left_to_fetch == {"redispassword": ("redis", "password")}
    assert (wanted.metadata["redispassword"], wanted.secret_source.store.metadata["vaulttoken"]) == (
        "",
        "t0ken",
    )
    # The first release drops the fields that it does not know, and then reads `env_names`.
    with pytest.raises(Misconfigured, match="too old"):
        with_environment(msgspec.structs.replace(wanted, secret_source=None))


async def test_each_change_of_the_secret_store_is_a_newer_revision(world):
    revisions = [(await apply(world, vault())).wanted.revision]
    await world.set_secret("rotated", "token")
    wanted = world.directory.entry(KEY).wanted
    assert wanted.definition.secret_source.store.metadata["vaulttoken"] == "rotated"
    revisions += [wanted.revision, (await apply(world, vault(vaultToken={"envRef": "T"}))).wanted.revision]
    assert revisions == sorted(set(revisions))
    assert (await world.new_directory()).entry(KEY).wanted.revision == revisions[-1]


async def test_after_a_bad_edit_or_deletion_a_new_pod_gets_the_secret_store_that_served(world):
    await apply(world, vault())
    await world.start("first")
    await until(world.served)
    await world.stop("first")  # the stand-in would serve any address
    entry = await apply(world, vault(vaultAddr="vault"))
    assert 'secret store "named": metadata vaultAddr must be a URL' in entry.problem.message
    world.api.remove("components", "named")
    await world.directory.resync("")
    assignment = (await world.start("second")).stores["statestore"]
    assert assignment.wanted.problem.reason == "MissingSecret"
    assert assignment.last_good.secret_source.store.metadata["vaultaddr"] == "https://vault:8200"


@pytest.mark.parametrize(("store", "hidden"), [(vault, b"t0ken"), (kubernetes, b"from-kubernetes")])
async def test_an_app_outside_the_secret_stores_scopes_gets_nothing_from_it(world, store, hidden):
    def gets_it(app_id):
        return hidden in msgspec.json.encode(world.directory.view("shop", app_id).stores)

    await apply(world, store(top={"scopes": ["orders"]}))
    await world.start("pod")
    await until(world.served)
    assert (gets_it("orders"), gets_it("bank")) == (True, False)
    problem = world.directory.view("shop", "bank").stores["statestore"].wanted.problem
    assert problem.message == 'add "bank" to the scopes of the secret store "named"'

    await apply(world, store(top={"scope": ["orders"]}))
    assert (gets_it("orders"), gets_it("bank")) == (True, False)
    await apply(world, store(top={"scopes": ["bank"]}))
    assert (gets_it("orders"), gets_it("bank")) == (False, True)
    assert world.directory.view("shop", "bank").stores["statestore"].last_good is None


async def test_a_named_kubernetes_store_reads_this_namespaces_secrets(world):
    entry = await apply(world, kubernetes(defaultNamespace="elsewhere"))
    await world.set_secret("rotated")
    wanted = entry.assignment("orders").wanted
    assert (wanted.metadata["redispassword"], wanted.env_names, wanted.secret_source) == ("rotated", {}, None)


@pytest.mark.parametrize(
    ("store", "fix"),
    [
        (kubernetes(kubeconfigPath="/other"), "remove kubeconfigPath"),
        (component("named", "secretstores.local.env"), "use one of secretstores.kubernetes"),
        (vault(vaultToken=secret("later")), 'create the Secret "later"'),
        (vault(top=secrets_from("named")), "remove its auth.secretStore"),
        (vault(vaultToken=""), "give one of vaultToken"),
    ],
)
async def test_the_status_names_the_fix(world, store, fix):
    assert fix in (await apply(world, store)).problem.message
