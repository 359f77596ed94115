"""One Cassandra node with passwords, that takes plain and TLS connections on the same port."""

import yaml

from tests.stores.servers.maven import jars, java
from tests.stores.servers.pki import Pki
from tests.support.processes import Server, free_port

VERSION = "5.0.9"
SUPERUSER = {"username": "cassandra", "password": "cassandra"}

_OPENED = {
    "java.base": "java.io java.lang java.lang.module java.lang.reflect java.math java.net java.nio java.util "
    "java.util.concurrent java.util.concurrent.atomic jdk.internal.loader jdk.internal.math "
    "jdk.internal.misc jdk.internal.module jdk.internal.ref jdk.internal.reflect sun.nio.ch",
    "java.management.rmi": "com.sun.jmx.remote.internal.rmi",
    "java.rmi": "sun.rmi.registry sun.rmi.server",
    "jdk.management": "com.sun.management.internal",
}
_QUICK_START = {
    "superuser_setup_delay_ms": 0,
    "skip_wait_for_gossip_to_settle": 0,
    "ring_delay_ms": 0,
    "auth_bcrypt_gensalt_log2_rounds": 4,
    "shutdown_announce_in_ms": 0,
}
_LOGGING = """<configuration><appender name="out" class="ch.qos.logback.core.ConsoleAppender">
<encoder><pattern>%d %msg%n</pattern></encoder></appender>
<root level="WARN"><appender-ref ref="out"/></root>
<logger name="org.apache.cassandra.auth" level="INFO"/></configuration>"""


class Cassandra(Server):
    def __init__(self, folder):
        port, storage_port = free_port(), free_port()
        self.pki = Pki(folder, "localhost")
        seeds = [{"seeds": f"127.0.0.1:{storage_port}"}]
        config = {
            "listen_address": "127.0.0.1",
            "rpc_address": "127.0.0.1",
            "storage_port": storage_port,
            "native_transport_port": port,
            "seed_provider": [
                {"class_name": "org.apache.cassandra.locator.SimpleSeedProvider", "parameters": seeds}
            ],
            "partitioner": "org.apache.cassandra.dht.Murmur3Partitioner",
            "endpoint_snitch": "SimpleSnitch",
            "num_tokens": 1,
            "commitlog_sync": "periodic",
            "commitlog_sync_period": "10s",
            "authenticator": "PasswordAuthenticator",
            "authorizer": "CassandraAuthorizer",
            "auto_snapshot": False,
            "client_encryption_options": {
                "enabled": True,
                "optional": True,
                "require_client_auth": True,
                "ssl_context_factory": {
                    "class_name": "org.apache.cassandra.security.PEMBasedSslContextFactory"
                },
                "keystore": str(self.pki.server_path),
                "truststore": str(self.pki.ca_path),
            },
            # A busy machine is no fault.
            **dict.fromkeys(
                ("cas_contention_timeout", "read_request_timeout", "write_request_timeout"), "10s"
            ),
        }
        (folder / "cassandra.yaml").write_text(yaml.safe_dump(config))
        (folder / "logback.xml").write_text(_LOGGING)
        lib = jars(f"cassandra-{VERSION}", f"org.apache.cassandra:cassandra-all:{VERSION}")
        command = [*java(512), f"-javaagent:{next(lib.glob('jamm-*.jar'))}", "-cp", f".:{lib}/*"]
        for module, packages in _OPENED.items():
            command += [f"--add-opens={module}/{package}=ALL-UNNAMED" for package in packages.split()]
        command += [f"-Dcassandra.{name}={value}" for name, value in _QUICK_START.items()]
        command += ["-Dcassandra-foreground=yes", f"-Dcassandra.storagedir={folder}"]
        command += ["org.apache.cassandra.service.CassandraDaemon"]
        super().__init__(command, port, folder, ready=lambda: "default superuser" in self.log, patience=280)
