"""Reads a pipe as it fills. A thread does the waiting, since Windows cannot select on a pipe."""

import io
import os
import threading
import time
from contextlib import suppress
from queue import Empty, Queue

# A pipe holds little, so a fast writer gets this long to fill a batch that is worth its overhead.
_GATHER_SECONDS = 0.01
# On Windows, Ctrl-C does not end a wait.
_WAKE_SECONDS = 0.25
_BLOCK_BYTES, _BLOCKS_AHEAD = 2**16, 32


class Pipe:
    def __init__(self, file: io.BufferedReader) -> None:
        self._blocks: Queue[bytes | OSError] = Queue(_BLOCKS_AHEAD)
        self._is_closed = False
        self._blocks.put(first := file.read1())  # whatever a peek has left in the buffer
        if first:
            # A thread that waits inside `file` would keep it from closing, and Python from exiting.
            threading.Thread(target=self._fill, args=[os.dup(file.fileno())], daemon=True).start()

    def read(self, enough: int) -> bytes:
        """Wait for a block, and add those that follow it closely. Empty at the end."""
        blocks, deadline = bytearray(), 0.0
        while len(blocks) < enough and not self._is_closed:
            wait = deadline - time.monotonic() if blocks else _WAKE_SECONDS
            try:
                block = self._blocks.get(timeout=max(wait, 0))
            except Empty:
                if blocks:
                    break
                continue
            if isinstance(block, OSError):
                raise block
            deadline = deadline or time.monotonic() + _GATHER_SECONDS
            blocks += block
            self._is_closed = not block
        return bytes(blocks)

    def close(self) -> None:
        self._is_closed = True
        with suppress(Empty):
            self._blocks.get_nowait()  # The thread may be waiting for room.

    def _fill(self, descriptor: int) -> None:
        try:
            with open(descriptor, "rb", buffering=0) as file:
                while not self._is_closed and (block := file.read(_BLOCK_BYTES)):
                    self._blocks.put(block)
        except OSError as error:
            self._blocks.put(error)
        if not self._is_closed:
            self._blocks.put(b"")
