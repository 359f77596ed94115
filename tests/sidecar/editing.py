"""One store in a file of its own, so that tests which edit manifests can share a sidecar."""

import contextlib

import yaml

from tests.support.api import HttpApi
from tests.support.processes import wait_until
from tests.support.sidecar import component


class EditedStore:
    def __init__(self, sidecar, name):
        self.sidecar, self.name = sidecar, name
        self.path = sidecar.resources / f"{name}.yaml"
        self.api = HttpApi(sidecar)

    def health(self):
        return self.sidecar.health(self.name)

    def define(self, store_type, *others, **metadata):
        return self.apply(component(self.name, store_type, **metadata), *others)

    def apply(self, *manifests):
        return self.write(yaml.safe_dump_all(manifests, sort_keys=False))

    def write(self, text, encoding="utf-8"):
        with self.reloading() as outcome:
            self.replace(text, encoding)
        return outcome

    def replace(self, text, encoding="utf-8"):
        draft = self.path.with_name(f".{self.name}")
        draft.write_text(text, encoding)
        draft.replace(self.path)

    @contextlib.contextmanager
    def reloading(self):
        """Waits until the change made inside has loaded, or failed in a new way. Yields the health then."""
        before, outcome = self.health(), {}
        yield outcome

        def tried():
            now = self.health()
            loaded = now.get("generation") == now.get("wantedGeneration")
            failed = now.get("error") not in (None, before.get("error"))
            return (
                now.get("wantedGeneration", 0) > before.get("wantedGeneration", 0)
                and (loaded or failed)
                and now
            )

        outcome |= wait_until(tried, what=f"the edit of {self.name}")

    def wait_until_gone(self):
        wait_until(lambda: "errorCode" in self.health(), what=f"the removal of {self.name}")

    def put(self, key, value, **options):
        self.api.put(self.name, key, value, **options)

    def value(self, key):
        return self.api.value(self.name, key)

    def __enter__(self):
        return self

    def __exit__(self, *_):
        self.path.unlink(missing_ok=True)
        self.api.close()


def resiliency(name, policies, targets=None):
    """`targets` maps each store to the names of its outbound policies."""
    components = {store: {"outbound": names} for store, names in (targets or {}).items()}
    return {
        "apiVersion": "dapr.io/v1alpha1",
        "kind": "Resiliency",
        "metadata": {"name": name},
        "spec": {"policies": policies, "targets": {"components": components}},
    }


def secret(name, key=None):
    return {"secretKeyRef": {"name": name, **({"key": key} if key else {})}}


def secrets_from(store):
    return {"auth": {"secretStore": store}}
