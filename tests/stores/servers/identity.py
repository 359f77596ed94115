"""What the test databases are reached with: a password, and certificates as files."""

from tests.stores.servers.pki import Pki, another_ca

PASSWORD = "s3cret p@ss/'w:rd%"


class Identity(Pki):
    """Besides ca.pem and server.pem: client.pem with its key, and stranger.pem, another authority."""

    def __init__(self, folder):
        super().__init__(folder)
        self.client_path, self.stranger_path = folder / "client.pem", folder / "stranger.pem"
        self.client_path.write_text(self.metadata["clientCert"] + self.metadata["clientKey"])
        self.client_path.chmod(0o600)
        self.stranger_path.write_text(another_ca())
        self.server_path.chmod(0o600)
