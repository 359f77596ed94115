"""AWS Secrets Manager, and the Parameter Store of Systems Manager."""

import contextlib
import json
from collections.abc import Iterator
from contextlib import AsyncExitStack

from statecar.secret_stores.reader import NoSuchSecret, Read, Secret, as_texts
from statecar.secret_stores.settings import ParameterStoreSettings, SecretsManagerSettings
from statecar.stores._shared import aws


async def connect_secrets_manager(settings: SecretsManagerSettings, stack: AsyncExitStack) -> Read:
    client = await aws.connect("secretsmanager", settings, stack)

    async def read(name: str) -> Secret:
        with _translated("Secrets Manager", missing="ResourceNotFoundException"):
            reply = await client.get_secret_value(SecretId=name)
        if (value := reply.get("SecretString")) is None:
            raise NoSuchSecret("it is binary: save it as text")
        with contextlib.suppress(ValueError):
            if settings.has_keys and isinstance(members := json.loads(value), dict):
                return as_texts(members)
        return {reply["Name"]: value, name: value}  # they differ if it was named by its ARN

    return read


async def connect_parameter_store(settings: ParameterStoreSettings, stack: AsyncExitStack) -> Read:
    client = await aws.connect("ssm", settings, stack)

    async def read(name: str) -> Secret:
        with _translated("Parameter Store", missing="ParameterNotFound"):
            reply = await client.get_parameter(Name=settings.prefix + name, WithDecryption=True)
        own_name = reply["Parameter"]["Name"].removeprefix(settings.prefix)
        return dict.fromkeys((own_name, name), reply["Parameter"]["Value"])

    return read


@contextlib.contextmanager
def _translated(title: str, *, missing: str) -> Iterator[None]:
    try:
        with aws.translated(title, writes=False):
            yield
    except aws.Refusal as refusal:
        if refusal.code == missing:
            raise NoSuchSecret(f"{title} has no such secret in this account and region") from None
        raise
