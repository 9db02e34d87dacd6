"""Makes descriptors of Protobuf schemas, which a registry gives compiled or as text."""

import subprocess
import sys
import tempfile
from base64 import b64decode
from functools import cache
from importlib import import_module
from pathlib import Path
from pkgutil import iter_modules
from signal import SIGABRT, SIGSEGV
from typing import Any

from google.protobuf.descriptor_pb2 import FileDescriptorProto, FileDescriptorSet
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.message import DecodeError

from ketflow_services.formats.errors import Rejected

# A schema may import these packages' files without a reference to them.
_CONFLUENT = "confluent_kafka.schema_registry.confluent"
_BUILT_IN = (
    "google.protobuf",
    "google.type",
    _CONFLUENT,
    f"{_CONFLUENT}.type",
    f"{_CONFLUENT}.types",
)
_MAIN = "ketflow-main.proto"

Files = dict[str, Any]
"""FileDescriptorProtos by name, each after those that it imports."""


def load_schema(text: str, references: dict[str, str]) -> tuple[Any, Any]:
    """A pool with all of its types, and its own file, whose messages a record's indexes count."""
    files = dict(_built_in_files())
    for name, each in (*references.items(), (_MAIN, text)):
        if name not in files:
            files[name] = _parse(each) or _compile(each, files)
            files[name].name = name
    pool, needed = DescriptorPool(), {_MAIN}
    for name in reversed(files):
        needed.update(files[name].dependency if name in needed else ())
    try:
        for name in filter(needed.__contains__, files):
            pool.AddSerializedFile(files[name].SerializeToString())
    except TypeError as error:
        raise Rejected("bad_schema", f"it is not valid Protobuf ({error})") from None
    if not _parse(text):
        _drop_map_entries(files[_MAIN].message_type)
    return pool, files[_MAIN]


def _parse(text: str) -> Any:
    """None unless it is a compiled file in Base64."""
    try:
        return FileDescriptorProto.FromString(b64decode(text, validate=True))
    except (ValueError, DecodeError):
        return None


def _compile(text: str, imports: Files) -> Any:
    """In a process of its own, since the compiler aborts on some input. It opens no other file."""
    with tempfile.TemporaryDirectory(prefix="ketflow-") as name:
        folder = Path(name)
        (folder / "source").mkdir()
        (folder / "source" / _MAIN).write_bytes(text.encode())
        (folder / "in").write_bytes(FileDescriptorSet(file=imports.values()).SerializeToString())
        run = "import sys, grpc_tools.protoc as p; sys.exit(p.main(sys.argv))"
        flags = ["-Isource", "--descriptor_set_in=in", "--descriptor_set_out=out", _MAIN]
        done = subprocess.run([sys.executable, "-c", run, *flags], cwd=folder, capture_output=True)
        if done.returncode:
            said = done.stderr.decode(errors="replace").replace(f"{_MAIN}:", "line ")
            if done.returncode not in (1, -SIGABRT, -SIGSEGV) or "Traceback" in said:
                # Killed, or not started: the schema is not at fault.
                raise OSError(f"the Protobuf compiler ended with {done.returncode}: {said[-300:]}")
            raise Rejected("bad_schema", f"it is not valid Protobuf ({' '.join(said.split())})")
        return FileDescriptorSet.FromString((folder / "out").read_bytes()).file[0]


def _drop_map_entries(messages: Any) -> None:
    """The compiler makes a message for each map, which those who wrote the text do not count."""
    for at in reversed(range(len(messages))):
        if messages[at].options.map_entry:
            del messages[at]
        else:
            _drop_map_entries(messages[at].nested_type)


@cache
def _built_in_files() -> Files:
    files: Files = {}

    def add(file: Any) -> None:
        for each in file.dependencies:
            add(each)
        files.setdefault(file.name, FileDescriptorProto.FromString(file.serialized_pb))

    for package in _BUILT_IN:
        for module in iter_modules(import_module(package).__path__, f"{package}."):
            if module.name.endswith("_pb2"):
                add(import_module(module.name).DESCRIPTOR)
    return files
