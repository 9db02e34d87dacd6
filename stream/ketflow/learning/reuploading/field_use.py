"""Which fields the network can make use of, and why not the others."""

from itertools import compress

import numpy as np

from ketflow.data.columns import Column, Kind
from ketflow.data.fields import FieldUse, inferred_types
from ketflow.data.table import Table
from ketflow.hashing import KIND_MASK
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.tokens import text_token

_CONSTANT = "it has one value"
_UNIQUE = "no value of it recurs"
_MAIN_KINDS = {"category": Kind.CATEGORY, "text": Kind.CATEGORY, "time": Kind.TIME}


def field_uses(sample: Table, network: Network) -> list[FieldUse]:
    """From recent rows, which the network has been trained on."""
    encoder, types = network.encoder, inferred_types(sample)
    scaled = {each.column.name for each in encoder.inputs if each.column.kind == Kind.NUMBER}
    flat = {each.name for each in encoder.quantities} - scaled
    main = tuple(
        Column(name, _MAIN_KINDS[kind]) for name, (kind, _) in types.items() if kind in _MAIN_KINDS
    )
    constant, recurring = set(), set()
    if encoder.others:
        values, recurring = sample.select(main), _recurring_fields(sample, network)
        constant = {each.name for each in compress(main, (values == values[0]).all(axis=0))}
    uses = []
    for name, (kind, note) in types.items():
        unused = ""
        if name in (flat if kind == "number" else constant):
            unused = _CONSTANT
        elif kind not in ("number", "time") and name not in recurring and name not in scaled:
            unused = _UNIQUE
        uses.append(FieldUse(name, kind, not unused, unused or note))
    return uses


def _recurring_fields(sample: Table, network: Network) -> set[str]:
    """Those with a category or a word that has been in two rows."""
    rows = sample.compact()
    kinds = rows.keys & KIND_MASK
    is_text = (kinds == Kind.CATEGORY) | (kinds == Kind.WORD)
    fields = rows.keys[is_text] & ~KIND_MASK
    recurs = network.embedding.recurs(text_token(fields, rows.values[is_text].astype(np.int64)))
    return {rows.names[key] for key in set(fields[recurs].tolist())}
