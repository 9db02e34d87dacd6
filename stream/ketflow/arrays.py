"""Array types. `saved.container` reads the element type from these when it loads a field."""

from typing import Any, TypeAlias

import numpy as np

Floats: TypeAlias = np.ndarray[Any, np.dtype[np.float32]]
Doubles: TypeAlias = np.ndarray[Any, np.dtype[np.float64]]
Ints: TypeAlias = np.ndarray[Any, np.dtype[np.int64]]
ShortInts: TypeAlias = np.ndarray[Any, np.dtype[np.int32]]
Bools: TypeAlias = np.ndarray[Any, np.dtype[np.bool_]]
