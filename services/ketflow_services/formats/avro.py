"""Avro, read by fastavro under a rewritten schema that has the same encoding.

fastavro follows a recursive type until the stack overflows, and reads any number of items that
take no bytes. The rewritten schema allows neither, and carries our logical types.
"""

from collections.abc import Container, Iterable
from io import BytesIO
from typing import Any, NoReturn

import fastavro
from fastavro.read import LOGICAL_READERS

from ketflow.data.nesting import MAX_DEPTH
from ketflow_services.formats import limits
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.logical import MISFITS, Convert, bytes_as_text, converter

_PRIMITIVES = ("null", "boolean", "int", "long", "float", "double", "bytes", "string")
_NAMED = ("record", "error", "enum", "fixed")


def _convert(value: Any, schema: Any, _: object) -> Any:
    return schema["convert"](value)


LOGICAL_READERS.update({f"{kind}-ketflow": _convert for kind in (*_PRIMITIVES, *_NAMED)})


class AvroReader:
    def __init__(self, schema: Any, references: Iterable[Any] = (), named: Container[str] = ()):
        """A renamed field takes its former name if that is among `named`, the user's own."""
        rewriter = _Rewriter(named)
        try:
            for each in (*references, schema):
                rewriter.define(each, "")
            self._schema = fastavro.parse_schema(rewriter.rewrite(schema, "", 0)[0])
        except Rejected:
            raise
        except MISFITS as error:
            raise Rejected("bad_schema", f"it is not valid Avro ({error!r})") from None
        self._max_bytes = limits.MAX_VALUES // (1 + rewriter.longest_chain)

    def read(self, data: bytes) -> Any:
        if len(data) > self._max_bytes:
            raise limits.too_many_values()
        stream = BytesIO(data)
        value = self._read(stream)
        if left := len(data) - stream.tell():
            raise Rejected("schema_mismatch", f"{left:,} bytes are left after its last field")
        return value

    def read_from(self, block: BytesIO) -> Any:
        """The next of many records. It is read from a short copy, or else from a longer one."""
        start = block.tell()
        for size in (1 << 12, 1 << 16, self._max_bytes):
            block.seek(start)
            part = BytesIO(data := block.read(size))
            try:
                value = self._read(part)
            except Rejected:
                if len(data) < size:
                    raise
            else:
                block.seek(start + part.tell())
                return value
        raise limits.too_many_values()

    def _read(self, stream: BytesIO) -> Any:
        try:
            return fastavro.schemaless_reader(stream, self._schema, None)
        except Rejected:
            raise
        except EOFError:
            raise Rejected("schema_mismatch", "it ends before its last field") from None
        except Exception as error:  # The library raises whatever its code runs into.
            raise Rejected("schema_mismatch", f"{type(error).__name__}: {error}") from None


class _Rewriter:
    """A named type is defined anew for each depth, so no type refers to itself."""

    def __init__(self, named: Container[str]) -> None:
        self.longest_chain = 0
        """Of records directly within records, which one byte can all fill."""
        self._named, self._n_parts = named, 0
        self._definitions: dict[str, dict[str, Any]] = {}
        self._made: dict[tuple[str, int], tuple[Any, int]] = {}

    def define(self, schema: Any, namespace: str) -> None:
        if isinstance(schema, list):
            parts = schema
        elif isinstance(schema, str):
            parts = []
        else:
            if schema["type"] in _NAMED:
                name = _full_name(schema["name"], schema.get("namespace", namespace))
                self._definitions[name], namespace = schema, name.rpartition(".")[0]
            parts = [schema[key] for key in ("type", "items", "values") if key in schema]
            parts += [field["type"] for field in schema.get("fields", ())]
        for each in parts:
            self.define(each, namespace)

    def rewrite(self, schema: Any, namespace: str, depth: int) -> tuple[Any, int]:
        """The type, which is "null" for any that takes no bytes, and its chain of records."""
        self._n_parts += 1
        if self._n_parts > limits.MAX_SCHEMA_PARTS:
            raise limits.too_many_parts()
        if isinstance(schema, list):
            return [self.rewrite(each, namespace, depth)[0] for each in schema], 0
        schema = {"type": schema} if isinstance(schema, str) else schema
        kind = schema["type"]
        if kind in _PRIMITIVES:
            return _with_logical_type(kind, schema), 0
        if not isinstance(kind, str):
            return self.rewrite(kind, namespace, depth)
        if depth > MAX_DEPTH:
            return _converted("null", _refuse_depth), 0
        if kind in ("array", "map"):
            key = "items" if kind == "array" else "values"
            inner = self.rewrite(schema[key], namespace, depth + 1)[0]
            if kind == "array" and inner == "null":
                inner = _converted("null", _refuse_empty_items)
            return {"type": kind, key: inner}, 0
        if kind in _NAMED:
            name = _full_name(schema["name"], schema.get("namespace", namespace))
        elif (name := _full_name(kind, namespace)) not in self._definitions:
            name = kind
        if name not in self._definitions:
            raise Rejected(
                "bad_schema", f"it uses the type {name[:80]!r}, which it does not define"
            )
        return self._made.get((name, depth)) or self._named_type(name, depth)

    def _named_type(self, name: str, depth: int) -> tuple[Any, int]:
        schema, chain = self._definitions[name], 0
        made: dict[str, Any] = {"type": schema["type"], "name": f"t{self._n_parts}"}
        if schema["type"] == "enum":
            # fastavro checks symbols more strictly than some producers do.
            symbols = {f"s{at}": str(each) for at, each in enumerate(schema["symbols"])}
            self._n_parts += len(symbols)
            made = _converted(made | {"symbols": list(symbols)}, symbols.get)
        elif schema["type"] == "fixed":
            made["size"] = max(0, int(schema["size"]))
        else:
            made["type"], made["fields"] = "record", []
            for field in schema["fields"]:
                kind, inner = self.rewrite(field["type"], name.rpartition(".")[0], depth + 1)
                if kind != "null":
                    made["fields"].append({"name": self._field_name(field), "type": kind})
                    chain = max(chain, inner + 1)
        self.longest_chain = max(self.longest_chain, chain)
        if made.get("size") == 0 or made.get("fields") == []:
            return self._made.setdefault((name, depth), ("null", 0))
        self._made[name, depth] = made["name"], chain
        return _with_logical_type(made, schema), chain

    def _field_name(self, field: dict[str, Any]) -> str:
        names = [str(field["name"]), *field.get("aliases", ())]
        return next((each for each in names if each in self._named), names[0])


def _full_name(name: str, namespace: str | None) -> str:
    return name if "." in name or not namespace else f"{namespace}.{name}"


def _with_logical_type(made: Any, schema: dict[str, Any]) -> Any:
    """Avro has a reader ignore a logical type on a type that it does not fit."""
    kind, name = schema["type"], schema.get("logicalType")
    is_binary = kind in ("bytes", "fixed")
    fits = is_binary if name in ("decimal", "uuid") else kind in ("int", "long")
    convert = converter(name, schema) if fits else None
    convert = convert or converter(schema.get("connect.name"), schema.get("connect.parameters"))
    convert = convert or (bytes_as_text if is_binary else None)
    return _converted(made, convert) if convert and kind != "null" else made


def _converted(made: Any, convert: Convert) -> dict[str, Any]:
    schema = {"type": made} if isinstance(made, str) else made
    return schema | {"logicalType": "ketflow", "convert": convert}


def _refuse_depth(_: None) -> NoReturn:
    raise limits.too_deep()


def _refuse_empty_items(_: None) -> NoReturn:
    raise Rejected("schema_mismatch", "it has a list of items that hold nothing")
