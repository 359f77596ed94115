"""One ZooKeeper server, that speaks plainly on one port and mutual TLS on another."""

import socket

from tests.stores.servers.maven import jars, java
from tests.stores.servers.pki import Pki
from tests.support.processes import Server, free_port

VERSION = "3.9.4"
_PROVIDED = (
    "io.dropwizard.metrics:metrics-core:4.1.12.1",
    "org.xerial.snappy:snappy-java:1.1.10.5",
    "commons-cli:commons-cli:1.5.0",
)


class ZooKeeper(Server):
    def __init__(self, folder):
        port, self.tls_port = free_port(), free_port()
        self.address, self.pki = f"127.0.0.1:{port}", Pki(folder)
        config = {
            "dataDir": folder / "data",
            "clientPortAddress": "127.0.0.1",
            "clientPort": port,
            "secureClientPortAddress": "127.0.0.1",
            "secureClientPort": self.tls_port,
            "serverCnxnFactory": "org.apache.zookeeper.server.NettyServerCnxnFactory",
            "ssl.keyStore.location": self.pki.server_path,
            "ssl.trustStore.location": self.pki.ca_path,
            "ssl.hostnameVerification": "false",
            "admin.enableServer": "false",
            "forceSync": "no",
            "preAllocSize": 1024,
        }
        (folder / "zoo.cfg").write_text("".join(f"{name}={value}\n" for name, value in config.items()))
        (folder / "logback.xml").write_text('<configuration><root level="OFF"/></configuration>')
        lib = jars(f"zookeeper-{VERSION}", f"org.apache.zookeeper:zookeeper:{VERSION}", *_PROVIDED)
        command = [*java(128), "-cp", f".:{lib}/*", "org.apache.zookeeper.server.ZooKeeperServerMain"]
        super().__init__([*command, "zoo.cfg"], port, folder, ready=self._serves)

    def _serves(self):
        with socket.create_connection(("127.0.0.1", self.port), 30) as connection:
            connection.sendall(b"srvr")
            return b"Mode" in connection.makefile("rb").read()
