"""JSON under a JSON Schema: it is validated, and Connect's logical types are converted."""

from collections.abc import Iterator
from functools import reduce
from typing import Any
from urllib.parse import unquote

import jsonschema_rs

from ketflow.data.nesting import MAX_DEPTH
from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.json import read_json
from ketflow_services.formats.logical import (
    CONNECT_DECIMAL,
    MISFITS,
    Convert,
    converter,
    converting,
    converting_each,
)

MAX_CHECKS = 10_000
"""For one value. Alternatives within alternatives multiply."""
MAX_RECORD_CHECKS = 100_000_000
"""For all the values of a record. They take about a second."""

# Keywords by whether their schemas check the value itself, or the values within it.
_OF_VALUE = ("allOf", "anyOf", "oneOf", "not", "if", "then", "else")
_OF_ITEMS = ("items", "prefixItems", "additionalItems", "contains", "additionalProperties")
_OF_FIELDS = ("properties", "patternProperties")

_Part = tuple[Any, Any]
"""A schema, and the document that its references start from."""


class JsonSchemaReader:
    def __init__(self, schema: Any, references: dict[str, Any]) -> None:
        self._references = references
        self._checks: dict[tuple[int, int], int] = {}
        self._converters: dict[tuple[int, int], Convert | None] = {}
        self._root = root = schema, schema
        try:
            _allow_base64([schema, references])
            depths = range(MAX_DEPTH, 0, -1)
            self._depth = next((n for n in depths if self._n_checks(root, n) <= MAX_CHECKS), 0)
            if not self._depth:
                raise ValueError(f"it checks one value over {MAX_CHECKS:,} times")
            self._convert = self._converter(root, self._depth)
            # Confluent takes a schema that names no draft for draft 7.
            has_draft = isinstance(schema, dict) and "$schema" in schema
            make: Any = jsonschema_rs.validator_for if has_draft else jsonschema_rs.Draft7Validator
            self._validator = make(schema, retriever=self._document, validate_formats=False)
        except RecursionError:
            raise Rejected("bad_schema", "it refers to itself without end") from None
        except (*MISFITS, jsonschema_rs.ReferencingError) as error:
            raise Rejected("bad_schema", str(error).partition("\n")[0]) from None

    def read(self, data: bytes) -> Any:
        value = read_json(data)
        may_be_deep = data.count(b"{") + data.count(b"[") > self._depth
        if may_be_deep or len(data) * self._n_checks(self._root, self._depth) > MAX_RECORD_CHECKS:
            self._check_size(value)
        try:
            if not self._validator.is_valid(value):
                self._validator.validate(value)
            return self._convert(value) if self._convert else value
        except jsonschema_rs.ValidationError as error:
            place = ".".join(map(str, error.instance_path))
            raise Rejected("schema_mismatch", f"at {place!r}, {error.message}") from None
        except MISFITS as error:
            raise Rejected("schema_mismatch", str(error)) from None

    def _check_size(self, value: Any) -> None:
        level, n_checks = [value], 0
        for depth in range(self._depth + 1):
            n_checks += len(level) * self._n_checks(self._root, depth)
            if n_checks > MAX_RECORD_CHECKS:
                limit = f"the limit of {MAX_RECORD_CHECKS:,} checks"
                raise Rejected("too_large", f"its values may take its schema over {limit}")
            if not (level := [each for each in level if isinstance(each, dict | list)]):
                return
            level = [it for each in level for it in (each.values() if type(each) is dict else each)]
        raise Rejected("too_deep", f"it nests deeper than its schema's limit of {self._depth}")

    def _document(self, uri: str) -> Any:
        """Only those that the registry lists. No address in a schema is ever fetched."""
        for name in sorted(self._references, key=len, reverse=True):
            if f"/{uri}".endswith(f"/{name.lstrip('./')}"):
                return self._references[name]
        raise ValueError(f"{uri!r} is not among its references in the registry")

    def _of_value(self, part: _Part) -> Iterator[_Part]:
        schema, document = part
        for each in _under(schema, _OF_VALUE):
            yield each, document
        uri, _, pointer = unquote(schema.get("$ref", "")).partition("#")
        if "$ref" in schema and pointer[:1] in ("", "/"):
            try:
                document = self._document(uri) if uri else document
                yield reduce(_step, pointer.split("/")[1:], document), document
            except (LookupError, ValueError):
                return  # The validator finds it by its $id, or says what is wrong.

    def _n_checks(self, part: _Part, depth: int) -> int:
        """The most schemas that are applied on the way to one value, down to this depth."""
        schema, document = part
        if not isinstance(schema, dict) or depth < 0:
            return 0
        if (key := (id(schema), depth)) not in self._checks:
            fields = [each for named in _under(schema, _OF_FIELDS) for each in named.values()]
            inner = [(each, document) for each in (*fields, *_under(schema, _OF_ITEMS))]
            deeper = max([self._n_checks(each, depth - 1) for each in inner], default=0)
            same = [self._n_checks(each, depth) for each in self._of_value(part)]
            self._checks[key] = 1 + deeper + sum(same)
        return self._checks[key]

    def _converter(self, part: _Part, depth: int) -> Convert | None:
        schema, document = part
        if not isinstance(schema, dict) or depth < 0:
            return None
        if (key := (id(schema), depth)) not in self._converters:
            fields = schema.get("properties", {}).items()
            # Connect writes a value that may be null as a choice of two.
            choices = [each for each in self._of_value(part) if not _is_null(each[0])]
            inner = {name: self._converter((each, document), depth - 1) for name, each in fields}
            title = schema.get("title", "")  # A plain word there is for people.
            self._converters[key] = (
                converter(title if "." in title else None, schema.get("connect.parameters"))
                or converting(inner)
                or converting_each(self._converter((schema.get("items"), document), depth - 1))
                or (self._converter(choices[0], depth) if len(choices) == 1 else None)
            )
        return self._converters[key]


def _allow_base64(part: Any) -> None:
    """Connect declares a decimal a number, and by default writes it as text."""
    if isinstance(part, dict):
        if part.get("title") == CONNECT_DECIMAL and part.get("type") == "number":
            part["type"] = ["number", "string"]
        part = list(part.values())
    for each in part if isinstance(part, list) else ():
        _allow_base64(each)


def _under(schema: dict[str, Any], keywords: tuple[str, ...]) -> Iterator[Any]:
    for found in (schema[each] for each in keywords if each in schema):
        yield from found if isinstance(found, list) else [found]


def _step(within: Any, token: str) -> Any:
    name = token.replace("~1", "/").replace("~0", "~")
    return within[int(name) if isinstance(within, list) else name]


def _is_null(schema: Any) -> bool:
    return isinstance(schema, dict) and schema.get("type") == "null"
