"""Azure Key Vault."""

from contextlib import AsyncExitStack

from azure.core.exceptions import ResourceNotFoundError
from azure.keyvault.secrets.aio import SecretClient

from statecar.secret_stores.reader import NoSuchSecret, Read, Secret
from statecar.secret_stores.settings import KeyVaultSettings
from statecar.stores._shared import azure


async def connect(settings: KeyVaultSettings, stack: AsyncExitStack) -> Read:
    credential = await azure.entra_credential(settings, stack)
    transport = await azure.transport(stack, send_once=False)
    client = SecretClient(settings.url, credential, transport=transport, retry_total=0)
    await stack.enter_async_context(client)

    async def read(name: str) -> Secret:
        with azure.translated("Key Vault", writes=False):
            try:
                return {name: (await client.get_secret(name)).value or ""}
            except ResourceNotFoundError:
                raise NoSuchSecret("Key Vault has no such secret") from None

    return read
