import contextlib
import getpass
import shutil

import pymysql

from tests.stores.servers.identity import PASSWORD, Identity
from tests.support import install
from tests.support.processes import Server, free_port


class MariaDbServer(Server):
    """With a password, and unless told otherwise with TLS on offer."""

    password = PASSWORD + "é"

    def __init__(self, folder, *options, tls=True):
        if not shutil.which("mariadb-install-db"):
            install.apt("mariadb-server-core", "mariadb-client-core")
        port = free_port()
        folder = folder / f"mariadb-{port}"
        folder.mkdir()
        self.identity = Identity(folder)
        common = ["--no-defaults", f"--user={getpass.getuser()}", f"--datadir={folder / 'data'}"]
        common += ["--innodb-log-file-size=32M", "--skip-name-resolve"]
        common += [f"--tmpdir={folder}"]  # a server that starts deletes the temporary tables that it finds
        install.run("mariadb-install-db", *common, "--skip-test-db", "--innodb-flush-method=nosync")
        secret = self.password.replace("'", "''")
        (folder / "init.sql").write_text(
            f"CREATE USER IF NOT EXISTS admin IDENTIFIED BY '{secret}';\n"
            "GRANT ALL ON *.* TO admin WITH GRANT OPTION;\n"
        )
        command = ["/usr/sbin/mariadbd", *common, f"--port={port}", "--bind-address=127.0.0.1"]
        command += ["--socket=socket", f"--init-file={folder / 'init.sql'}", "--character-set-server=utf8mb4"]
        if tls:
            command += [f"--ssl-{part}={self.identity.server_path}" for part in ("cert", "key")]
        super().__init__([*command, *options], port, folder, ready=self._answers)

    def dsn(self, port=None, user="admin", password=password, options=""):
        return f"{user}:{password}@tcp(127.0.0.1:{port or self.port})/?{options}"

    def metadata(self, port=None):
        """For a Component; `port` is that of a proxy in between."""
        return {"connectionString": self.dsn(port)}

    def connect(self):
        login = {"user": "admin", "password": self.password.encode(), "ssl_disabled": True}
        return pymysql.connect(host="127.0.0.1", port=self.port, autocommit=True, **login)

    def sql(self, statement):
        with self.connect() as connection, connection.cursor() as cursor:
            cursor.execute(statement)
            return list(cursor.fetchall())

    def follow(self, primary):
        """Replicates, from now on, a primary that has `--log-bin` and another `--server-id`."""
        primary.sql("GRANT REPLICATION SLAVE ON *.* TO copier IDENTIFIED BY 'secret'")
        log, position, *_ = primary.sql("SHOW MASTER STATUS")[0]
        self.sql(
            f"CHANGE MASTER TO MASTER_HOST = '127.0.0.1', MASTER_PORT = {primary.port}, "
            "MASTER_USER = 'copier', MASTER_PASSWORD = 'secret', "
            f"MASTER_LOG_FILE = '{log}', MASTER_LOG_POS = {position}"
        )
        self.sql("START SLAVE")

    def status(self, name):
        return self.sql(f"SHOW GLOBAL STATUS LIKE '{name}'")[0][1]

    def _answers(self):
        with contextlib.suppress(pymysql.OperationalError):
            return self.sql("SELECT 1")
