"""JSON, with the bare NaN and Infinity that many producers write."""

import json
from typing import Any

import msgspec

from ketflow_services.formats.errors import Rejected
from ketflow_services.formats.limits import too_deep

_decode = msgspec.json.Decoder().decode


def read_json(data: bytes) -> Any:
    try:
        return _decode(data)
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        pass
    try:
        parsed = json.loads(data.decode().removeprefix("\ufeff"))
        # Encoding turns NaN and Infinity into null, and refuses an unpaired surrogate.
        return _decode(msgspec.json.encode(parsed))
    except UnicodeError as error:
        raise Rejected("invalid_utf8", str(error)) from None
    except (ValueError, msgspec.DecodeError) as error:
        raise Rejected("invalid_json", str(error)) from None
    except RecursionError:
        raise too_deep() from None
