"""Which fields the network can make use of, and why not the others."""

import numpy as np

from ketflow.data.columns import Column, Kind
from ketflow.data.fields import FieldUse, inferred_types
from ketflow.data.table import Table
from ketflow.hashing import field_key
from ketflow.learning.reuploading.network import Network
from ketflow.learning.reuploading.tokens import text_token

_CONSTANT = "it has one value"
_UNIQUE = "no value of it recurs"


def field_uses(sample: Table, network: Network) -> list[FieldUse]:
    """From recent rows, which the network has been trained on."""
    encoder, types = network.encoder, inferred_types(sample)
    scaled, quantities = {each.column for each in encoder.inputs}, set(encoder.quantities)
    categories = tuple(
        Column(name, Kind.CATEGORY) for name in types if types[name][0] == "category"
    )
    hashes = dict(zip(categories, sample.select(categories).T, strict=True))
    uses, others, recurs = [], set(encoder.others), network.embedding.recurs
    for name, (kind, note) in types.items():
        number, category, unused = Column(name, Kind.NUMBER), Column(name, Kind.CATEGORY), ""
        if kind == "number" and number in quantities and number not in scaled:
            unused = _CONSTANT
        elif kind == "category" and number not in scaled:
            values = hashes[category]
            present = values[~np.isnan(values)].astype(np.int64)
            if (values == values[0]).all():
                unused = _CONSTANT
            elif not (
                Column(name, Kind.WORD) in others or recurs(text_token(field_key(name), present))
            ):
                unused = _UNIQUE
        uses.append(FieldUse(name, kind, not unused, unused or note))
    return uses
