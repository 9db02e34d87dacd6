"""What the sidecar stores for each finished chunk of images, so that a job can resume."""

from msgspec import Struct

from ketflow.arrays import Floats
from ketflow.saved.container import Format


class SavedReceipt(Struct):
    """The images whose events are on a topic, and the bank and preparation that made them."""

    identity: str
    digests: list[bytes]


class SavedPart(Struct):
    """Features that wait on disk until the output file can be written whole."""

    ids: list[str]
    labels: list[bool | int | float | str | None]
    digests: list[bytes]
    features: Floats


RECEIPT = Format("sidecar receipt", 1, SavedReceipt)
PART = Format("feature part", 1, SavedPart)
