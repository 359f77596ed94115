import shutil
import subprocess

from tests.stores.servers.identity import PASSWORD, Identity
from tests.support import install
from tests.support.processes import Server, free_port


class EtcdServer(Server):
    """One member. Dapr can send no password, so there is none unless asked for."""

    def __init__(self, folder, *options, password=False, tls=False, peer_port=None):
        if not (shutil.which("etcd") and shutil.which("etcdctl")):
            install.apt("etcd-server", "etcd-client")
        port = free_port()
        folder = folder / f"etcd-{port}"
        folder.mkdir()
        self.password = PASSWORD if password else None
        self.identity = Identity(folder) if tls else None
        self._login = []
        self._url = f"{'https' if tls else 'http'}://127.0.0.1:{port}"
        peer = f"http://127.0.0.1:{peer_port or free_port()}"
        command = ["etcd", "--data-dir", "data", "--listen-peer-urls", peer]
        command += ["--initial-advertise-peer-urls", peer, "--initial-cluster", f"default={peer}"]
        command += ["--listen-client-urls", self._url, "--advertise-client-urls", self._url]
        command += ["--heartbeat-interval", "50", "--election-timeout", "500", *options]
        if tls:
            command += ["--cert-file", "server.pem", "--key-file", "server.pem"]
            command += ["--trusted-ca-file", "ca.pem", "--client-cert-auth"]
        # etcd 3.4 starts on Arm only when told to.
        environment = None if install.IS_X86 else {"ETCD_UNSUPPORTED_ARCH": "arm64", "PATH": "/usr/bin"}
        super().__init__(command, port, folder, env=environment)

    def start(self):
        super().start()
        if self.password and not self._login:
            self.ctl("user", "add", f"root:{self.password}")
            self.ctl("user", "grant-role", "root", "root")
            self.ctl("auth", "enable")
            self._login = ["--user", "root", "--password", self.password]

    def metadata(self, port=None):
        """For a Component; `port` is that of a proxy in between."""
        metadata = {"endpoints": f"127.0.0.1:{port or self.port}"}
        if self.password:
            metadata |= {"username": "root", "password": self.password}
        if self.identity:
            ca, cert, key = (self.identity.metadata[name] for name in ("caCert", "clientCert", "clientKey"))
            metadata |= {"tlsEnable": "true", "ca": ca, "cert": cert, "key": key}
        return metadata

    def ctl(self, *words, **options):
        """What etcdctl prints, as bytes."""
        command = ["etcdctl", "--endpoints", self._url, "--dial-timeout=30s", "--command-timeout=30s"]
        command += (
            ["--cacert", "ca.pem", "--cert", "client.pem", "--key", "client.pem"] if self.identity else []
        )
        return subprocess.check_output([*command, *self._login, *words], cwd=self.folder, **options)
