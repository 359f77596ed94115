"""Counts its own runs. Any number of copies can run together and lose no count."""

import json
import os
from urllib.error import HTTPError
from urllib.request import urlopen

STORE = f"http://127.0.0.1:{os.environ.get('DAPR_HTTP_PORT', '3500')}/v1.0/state/statestore"

while True:
    with urlopen(f"{STORE}/visits") as reply:
        visits, etag = int(reply.read() or 0) + 1, reply.headers["ETag"]
    item = {"key": "visits", "value": visits, "etag": etag, "options": {"concurrency": "first-write"}}
    try:
        urlopen(STORE, json.dumps([item]).encode()).close()
        break
    except HTTPError as error:
        if error.code != 409:  # another copy was first: read again
            raise
print("visits:", visits)
