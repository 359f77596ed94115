import getpass
import shutil
import socket

from tests.support import install
from tests.support.processes import Server, free_port


class Memcached(Server):
    def __init__(self, folder, *options):
        if not shutil.which("memcached"):
            install.apt("memcached")
        port = free_port()
        self.address = f"127.0.0.1:{port}"
        command = ["memcached", "-u", getpass.getuser(), "-l", "127.0.0.1", "-p", port, "-t", 1]
        super().__init__([*command, *options], port, folder)

    def say(self, request):
        """The reply to commands in the classic text protocol, which Dapr speaks."""
        with socket.create_connection(("127.0.0.1", self.port)) as connection:
            connection.sendall(request + b"\r\nquit\r\n")
            return connection.makefile("rb").read()
