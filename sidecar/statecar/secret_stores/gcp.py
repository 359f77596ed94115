"""Google Secret Manager."""

from contextlib import AsyncExitStack

import grpc
from google.cloud.secretmanager_v1 import AccessSecretVersionRequest
from google.cloud.secretmanager_v1.services.secret_manager_service.transports import (
    SecretManagerServiceGrpcAsyncIOTransport as Transport,
)

from statecar.secret_stores.reader import NoSuchSecret, Read, Secret
from statecar.stores._shared import gcp
from statecar.stores._shared.cloud_settings import GoogleSettings


async def connect(settings: GoogleSettings, stack: AsyncExitStack) -> Read:
    channel = await gcp.channel(settings, "secretmanager.googleapis.com", settings.emulator)
    stack.push_async_callback(channel.close)
    access = Transport(channel=channel).access_secret_version

    async def read(name: str) -> Secret:
        version = f"projects/{settings.project}/secrets/{name}/versions/latest"
        with gcp.translated("Secret Manager"):
            try:
                reply = await access(AccessSecretVersionRequest(name=version))
            except grpc.aio.AioRpcError as error:
                if error.code() == grpc.StatusCode.NOT_FOUND:
                    raise NoSuchSecret("Secret Manager has no such secret in this project") from None
                raise
        return {name: reply.payload.data.decode("utf-8-sig")}

    return read
