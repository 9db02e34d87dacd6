"""An operator's requests to the active instance. They wait in the control topic until it runs."""

import hashlib
import secrets
import time
from contextlib import closing

from ketflow.errors import InputError
from ketflow_services.kafka.compacted import Blob, CompactedTopic, read_blob
from ketflow_services.kafka.port import Cluster, Message
from ketflow_services.kafka.transaction import commit

_ROLLBACK, _FROZEN, _REQUEST, _REPLY = "rollback", b"frozen", b"request", b"reply"
_FORCED, _VERSION = b"forced", b"version"


class ControlTopic(CompactedTopic):
    @property
    def request_id(self) -> bytes:
        """Changes with every request, once the rest of that request has been read."""
        return self.values.get(_REQUEST, b"")

    @property
    def frozen(self) -> bool:
        return _FROZEN in self.values

    @property
    def rollback_id(self) -> bytes:
        """Changes with every request for a rollback, even one to the same model as before."""
        manifest = self.values.get(_ROLLBACK.encode())
        return hashlib.sha256(manifest).digest() if manifest else b""

    @property
    def forced(self) -> bool:
        """Whether the rollback is wanted even if its model does not fit the stream."""
        return _FORCED in self.values

    def rollback_model(self) -> bytes:
        return read_blob(_ROLLBACK, self.values, self.topic) or b""

    def reply(self, refusal: str, model_version: int) -> list[Message]:
        if self.values.get(_REPLY, b"").startswith(self.request_id):
            return []
        version = _VERSION, b"%d" % model_version, ()
        return [version, (_REPLY, self.request_id + refusal.encode(), ())]


def request(
    cluster: Cluster,
    topic: str,
    frozen: bool | None,
    model: bytes | None,
    forced: bool,
    wait: float,
) -> int | None:
    """Freeze or unfreeze, roll back, or both.

    Returns the served model's version after that, or None if it is queued after `wait` seconds.
    """
    request_id = secrets.token_hex(16).encode()
    with (
        closing(cluster.producer(topic)) as producer,
        closing(CompactedTopic(cluster, topic)) as control,
    ):
        control.catch_up()
        messages: list[Message] = []
        if model is not None:
            messages += Blob(_ROLLBACK, control.values).replace(model)
            messages.append((_FORCED, b"yes" if forced else None, ()))
        if frozen is not None:
            messages.append((_FROZEN, b"yes" if frozen else None, ()))
        commit(producer, {topic: [*messages, (_REQUEST, request_id, ())]})
        deadline = time.monotonic() + wait
        while not (reply := control.values.get(_REPLY, b"")).startswith(request_id):
            if time.monotonic() > deadline:
                return None
            time.sleep(0.05)
            control.refresh()
    if refusal := reply.removeprefix(request_id).decode():
        raise InputError(f"the service refused: {refusal}" + ". Learning is frozen" * bool(frozen))
    return int(control.values.get(_VERSION, 0))
