"""What the test databases are reached with: a password, and certificates from an authority of their own."""

import trustme

PASSWORD = "s3cret p@ss/'w:rd%"


class Identity:
    """Writes ca.pem, and server and client .pem and .key, to the folder."""

    def __init__(self, folder, client_name="app"):
        self.folder = folder
        authority = trustme.CA()
        authority.cert_pem.write_to_path(folder / "ca.pem")
        for role, common_name in (("server", "server"), ("client", client_name)):
            issued = authority.issue_cert("127.0.0.1", common_name=common_name)
            issued.cert_chain_pems[0].write_to_path(folder / f"{role}.pem")
            issued.private_key_and_cert_chain_pem.write_to_path(folder / f"{role}.key")
            (folder / f"{role}.key").chmod(0o600)
        trustme.CA().cert_pem.write_to_path(folder / "stranger.pem")

    def path(self, name):
        return str(self.folder / name)

    def text(self, name):
        return (self.folder / name).read_text()
