"""The hashes that stand for names and text. Saved models hold them, so they never change."""

import hashlib
import zlib
from functools import lru_cache

KIND_BITS = 4
KIND_MASK = (1 << KIND_BITS) - 1


@lru_cache(maxsize=1 << 16)
def field_key(name: str) -> int:
    """64 bits, of which the lowest `KIND_BITS` are left 0 for the kind of a cell."""
    digest = hashlib.blake2b(name.encode(), digest_size=8).digest()
    return int.from_bytes(digest, "little", signed=True) & ~KIND_MASK


def text_hash(text: str) -> int:
    return zlib.crc32(text.encode(errors="surrogatepass"))
