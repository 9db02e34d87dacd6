"""Bytes by key in a folder, on RocksDB."""

import secrets
import shutil
import tempfile
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import rocksdict

from ketflow.errors import KetflowError

# Three write buffers and the cache are most of the store's memory. Filters and indexes add about
# 2 bytes a key: keeping them in the cache too doubles the cost of looking for a new id.
_WRITE_BUFFER_BYTES = 32 << 20
_CACHE_BYTES = 16 << 20
_LAST_KEY = b"\xff"


class DiskError(KetflowError):
    """The folder cannot be used until a person acts: it is full, or read-only."""


class DiskInUse(DiskError):
    """Another instance has the folder open."""


class DiskDamaged(DiskError):
    """The files in the folder are not what was written."""


class Disk:
    """Each `write` takes effect whole or not at all. A crash may undo the last few."""

    def __init__(
        self, folder: Path, advice: str = "free some space, or name another folder in TMPDIR"
    ) -> None:
        """`advice` ends the message of a `DiskError`."""
        self.folder, self._advice = folder, advice
        self._db: Any = None
        self._is_loading = False
        self._delete: Callable[[], object] = lambda: None
        self._open()

    @classmethod
    def temporary(cls, parent: Path | None = None) -> "Disk":
        """Its folder is deleted when it is closed, or else with it."""
        folder = (parent or Path(tempfile.gettempdir())) / f"ketflow-{secrets.token_hex(8)}"
        disk = cls(folder) if parent is None else cls(folder, "free some space there")
        disk._delete = weakref.finalize(disk, _discard, disk._db, folder)
        return disk

    def get(self, key: bytes) -> bytes | None:
        try:
            return self._db.get(key)  # type: ignore[no-any-return]
        except Exception as error:
            raise self._explain(error) from None

    def scan(self, start: bytes, stop: bytes = _LAST_KEY) -> Iterator[tuple[bytes, bytes]]:
        """The entries from `start` to just before `stop`, in the order of their keys."""
        options = rocksdict.ReadOptions()
        options.set_iterate_upper_bound(stop)
        with self._explaining():
            cursor = self._db.iter(options)
            try:
                cursor.seek(start)
                while cursor.valid():
                    yield cursor.key(), cursor.value()
                    cursor.next()
                cursor.status()
            finally:
                del cursor  # In a traceback, it would keep the folder locked.

    def write(
        self,
        puts: Iterable[tuple[bytes, bytes]],
        deletes: Iterable[bytes],
        prefixes: Iterable[bytes] = (),
    ) -> None:
        """Delete, then put, then delete every key that starts with one of the prefixes.

        Keys that come in order are inserted sooner.
        """
        batch = rocksdict.WriteBatch(raw_mode=True)
        put = batch.put
        for key in deletes:
            batch.delete(key)
        for key, value in puts:
            put(key, value)
        for prefix in prefixes:
            batch.delete_range(prefix, prefix + _LAST_KEY)
        options = rocksdict.WriteOptions()
        options.disable_wal = True  # type: ignore[assignment, method-assign]
        with self._explaining():
            self._db.write(batch, options)

    def clear(self) -> None:
        self.close()
        shutil.rmtree(self.folder, ignore_errors=True)
        self._open()

    @contextmanager
    def loading(self) -> Iterator[None]:
        """For many writes and no reads. Another thread sorts the keys, and compaction waits."""
        self._reopen(is_loading=True)
        try:
            yield
        finally:
            self._reopen(is_loading=False)

    def close(self) -> None:
        # Closing flushes, and a failure there costs no more than a crash would.
        with suppress(Exception):
            self._db.close()
        self._delete()

    def _reopen(self, is_loading: bool) -> None:
        with self._explaining():
            self._db.close()
        self._is_loading = is_loading
        self._open()

    def _open(self) -> None:
        with self._explaining():
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            self._db = rocksdict.Rdict(str(self.folder), _options(self._is_loading))

    @contextmanager
    def _explaining(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise self._explain(error) from None

    def _explain(self, error: Exception) -> DiskError:
        """The binding has one class of exception, which carries RocksDB's status as text."""
        cause = str(error)
        if "/LOCK" in cause.replace("\\", "/") and "lock" in cause:
            return DiskInUse(f"{self.folder} is in use")
        if cause.startswith(("Corruption", "IO error: No such file")):
            return DiskDamaged(f"the store in {self.folder} is damaged ({cause})")
        return DiskError(f"cannot keep waiting events in {self.folder} ({cause}); {self._advice}")


def _options(is_loading: bool) -> rocksdict.Options:
    tables = rocksdict.BlockBasedOptions()
    tables.set_block_cache(rocksdict.Cache(_CACHE_BYTES))
    tables.set_bloom_filter(10, False)
    options = rocksdict.Options(raw_mode=True)
    options.create_if_missing(True)
    options.set_block_based_table_factory(tables)
    options.set_compression_type(rocksdict.DBCompressionType.lz4())
    options.set_write_buffer_size(_WRITE_BUFFER_BYTES)
    options.set_max_write_buffer_number(3)
    options.set_level_zero_file_num_compaction_trigger(150 if is_loading else 8)
    # Compaction that falls behind, as in a rebuild, slows lookups but does not stall writes.
    options.set_level_zero_slowdown_writes_trigger(200)
    options.set_level_zero_stop_writes_trigger(300)
    if is_loading:
        options.set_memtable_factory(rocksdict.MemtableFactory.vector())
    else:
        options.set_memtable_prefix_bloom_ratio(0.02)
        options.set_memtable_whole_key_filtering(True)
    options.set_allow_concurrent_memtable_write(False)
    options.set_keep_log_file_num(2)
    return options


def _discard(db: Any, folder: Path) -> None:
    with suppress(Exception):
        db.close()
    shutil.rmtree(folder, ignore_errors=True)
