"""A client of /predict."""

import json
from contextlib import closing
from http.client import HTTPConnection
from typing import NamedTuple
from urllib.parse import urlsplit


class Reply(NamedTuple):
    status: int
    body: object
    headers: object

    @property
    def refusal(self):
        return self.status, self.body["error"]


def post(url, body, method="POST", **headers):
    """Bytes go as they are, an iterator in chunks, and anything else as JSON."""
    body = json.dumps(body).encode() if isinstance(body, dict | list) else body
    headers = {"Content_Type": "application/json"} | headers
    with closing(HTTPConnection(urlsplit(url).netloc, timeout=30)) as connection:
        sent = {name.replace("_", "-"): value for name, value in headers.items()}
        connection.request(method, "/predict", body, sent)
        reply = connection.getresponse()
        return Reply(reply.status, json.loads(reply.read()), reply.headers)
