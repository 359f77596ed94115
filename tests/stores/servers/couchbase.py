"""gocaves, Couchbase's own mock. It keeps nothing on disk."""

import json
import os
import shutil
import zlib
from pathlib import Path

from tests.support import install
from tests.support.processes import Server, free_port, program

VERSION = "v0.0.1-75"
LOGIN = {"username": "ann", "password": "s3cret"}

_MODULE = "github.com/couchbaselabs/gocaves"
_MAIN = Path(__file__).with_name("couchbase_mock.go")
# Its own listeners take any port on every interface.
_ANY_ADDRESS = 'fmt.Sprintf(":%d", s.listenPort)'
_ADDRESSES = {"memdserver.go": 'os.Getenv("KV_ADDRESS")', "httpserver.go": '"127.0.0.1:0"'}
# It is published without this generated file.
_ASSETS = """package data
import "embed"
//go:embed *.json
var files embed.FS
var Asset = files.ReadFile
"""


def _build(folder):
    go = program("go", "install Go, which builds the Couchbase mock")
    download = install.run(go, "mod", "download", "-json", f"{_MODULE}@{VERSION}", cwd=folder)
    source = folder / "source"
    install.run("cp", "-R", json.loads(download)["Dir"], source)
    install.run("chmod", "-R", "u+w", source)
    shutil.copy(_MAIN, source / "main.go")
    (source / "mock/data/assets.go").write_text(_ASSETS)
    for name, address in _ADDRESSES.items():
        path = source / "mock/mockimpl/servers" / name
        text = path.read_text()
        assert _ANY_ADDRESS in text
        text = text.replace(_ANY_ADDRESS, f"fmt.Sprint({address})")
        path.write_text(text.replace('"fmt"', '"fmt"\n"os"') if "os." in address else text)
    install.run(go, "mod", "edit", "-go=1.16", f"-droprequire={_MODULE}/client", cwd=source)
    install.run(go, "build", "-mod=mod", "-o", folder / "mock", ".", cwd=source)


class CouchbaseMock(Server):
    def __init__(self, folder):
        built = install.once(f"gocaves-{VERSION}-{zlib.crc32(_MAIN.read_bytes()):x}", _build)
        port = free_port()
        # It offers compression, and then hands back the compressed bytes.
        self.url = f"couchbase://127.0.0.1:{port}?enable_compression=false"
        super().__init__(
            [built / "mock", *LOGIN.values()],
            port,
            folder,
            env=os.environ | {"KV_ADDRESS": f"127.0.0.1:{port}"},
            ready=lambda: f"ready {self.process.pid}\n" in self.log,
        )
