"""moto stands in for DynamoDB and S3. It has an environment of its own, so its pins stay out of ours."""

import functools
import sys

import botocore.session

from tests.support import install
from tests.support.processes import Server, free_port

VERSION = "5.2.7"

# moto checks a condition and then writes without a lock, so it is served one request at a time.
_SERVE = """
import logging, sys
from moto.moto_server.werkzeug_app import DomainDispatcherApplication, create_backend_app
from werkzeug.serving import run_simple
logging.getLogger("werkzeug").setLevel(logging.ERROR)
run_simple("127.0.0.1", int(sys.argv[1]), DomainDispatcherApplication(create_backend_app), threaded=False)
"""


def _install(folder):
    install.run(sys.executable, "-m", "venv", folder)
    install.run(folder / "bin/pip", "install", "-q", f"moto[dynamodb,s3]=={VERSION}", "flask", "flask-cors")


def moto(folder):
    python = install.once(f"moto-{VERSION}", _install) / "bin/python"
    port = free_port()
    return Server([python, "-P", "-c", _SERVE, port], port, folder)


def sign_in(url):
    """A Component's metadata for moto, which takes any key."""
    return {"endpoint": url, "region": "us-east-1", "accessKey": "AKIATEST", "secretKey": "not-a-real-secret"}


@functools.cache
def admin(service, port):
    """A plain client, to set things up and to look at what is stored."""
    return botocore.session.Session().create_client(
        service,
        "us-east-1",
        endpoint_url=f"http://127.0.0.1:{port}",
        aws_access_key_id="AKIATEST",
        aws_secret_access_key="not-a-real-secret",
    )
