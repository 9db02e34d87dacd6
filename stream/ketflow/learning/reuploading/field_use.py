"""Which fields the network can make use of, and why not the others."""

import numpy as np

from ketflow.data.columns import Column, Kind
from ketflow.data.fields import FieldUse, inferred_types
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.tokens import text_token

_CONSTANT = "it has one value"
_UNIQUE = "no value of it recurs"
_MAIN_KINDS = {
    "number": Kind.NUMBER,
    "category": Kind.CATEGORY,
    "text": Kind.CATEGORY,
    "set": Kind.WORD,
    "time": Kind.TIME,
}


def field_uses(sample: Table, network: Network) -> list[FieldUse]:
    """From recent rows, which the network has been trained on."""
    encoder, types = network.encoder, inferred_types(sample)
    scaled, quantities = {each.column for each in encoder.inputs}, set(encoder.quantities)
    main = tuple(Column(name, _MAIN_KINDS[kind]) for name, (kind, _) in types.items())
    uses, recurring = [], _recurring_fields(sample, network) if encoder.others else set()
    for column, values in zip(main, sample.select(main).T, strict=True):
        (kind, note), unused = types[column.name], ""
        if kind == "number":
            unused = _CONSTANT if column in quantities and column not in scaled else ""
        elif kind != "set" and (values == values[0]).all():
            unused = _CONSTANT
        elif kind != "time" and column.name not in recurring:
            unused = "" if Column(column.name, Kind.NUMBER) in scaled else _UNIQUE
        uses.append(FieldUse(column.name, kind, not unused, unused or note))
    return uses


def _recurring_fields(sample: Table, network: Network) -> set[str]:
    """Those with a category or a word that has been in two rows."""
    rows = sample.compact()
    is_text = np.isin(rows.keys & KIND_MASK, (Kind.CATEGORY, Kind.WORD))
    fields = rows.keys[is_text] & ~KIND_MASK
    recurs = network.embedding.recurs(text_token(fields, rows.values[is_text].astype(np.int64)))
    return {rows.names[key] for key in np.unique(fields[recurs]).tolist()}
