"""`Quanvolution`, the scikit-learn transformer."""

import math
import warnings
from collections.abc import Iterable, Sequence
from dataclasses import fields
from typing import TYPE_CHECKING, Any, Self

import numpy as np
from numpy.typing import ArrayLike, NDArray
from sklearn.base import BaseEstimator, TransformerMixin

from ketflow.arrays import Floats
from ketflow.backends.base import Backend
from ketflow.circuits.parametric import ParametricCircuit
from ketflow.circuits.quanvolution import NamedMapping
from ketflow.errors import InputError
from ketflow.quanvolution.axes import Channels, as_stack, unflattened
from ketflow.quanvolution.bank import FilterBank, MappingFunction
from ketflow.quanvolution.bank_choice import choose_bank
from ketflow.quanvolution.extractor import Extractor, PatchCounts, output_shape
from ketflow.quanvolution.memo import DEFAULT_MEMO_MB, MemoTable, identity_of
from ketflow.quanvolution.pixels import as_pixels, dequantize, intensities, narrow_range, quantize
from ketflow.quanvolution.pooling import feature_names
from ketflow.quanvolution.spec import MAX_FILTERS, BankSpec, Decoding, Encoding, Padding
from ketflow.saved.container import PathLike

if TYPE_CHECKING:
    from qiskit import QuantumCircuit


class Quanvolution(TransformerMixin, BaseEstimator):  # type: ignore[misc]
    """Slides fixed quantum circuits, random or your own, over images, as a convolution does.

    Nothing is learned, so `transform` needs no `fit`. The method is that of "Integrated Encoding
    and Quantization to Enhance Quanvolutional Neural Networks".

    >>> images = np.random.default_rng(0).integers(256, size=(5, 28, 28), dtype=np.uint8)
    >>> Quanvolution(seed=0).transform(images).shape
    (5, 8, 28, 28)
    >>> Quanvolution(pool=4, flatten=True).transform(images).shape
    (5, 128)

    Args:
        kernel_size: The side of a patch. None is 3, or follows from the parameters of `circuits`.
        n_filters: The circuits to draw.
        n_qubits: The width of an integrated circuit. Other encodings take a qubit per pixel.
        encoding: "integrated", "rotational", "threshold" or "higher_order".
        mapping: "simple", "rndmul", "rndlin", or a function from an intensity to an angle.
        levels: Quantize intensities to this many levels; None leaves them as they are.
        shots: Measurements per circuit run; None is exact.
        seed: Decides the circuits and the shot noise.
        circuits: Qiskit circuits to use as the filters. Each one's parameters, in Qiskit's order,
            are a patch's intensities from 0 to 1, row by row, or what `mapping` makes of them.
        every_pixel: Draw again the gates of a pixel that cannot change an integrated filter's
            output. False takes the filters as first drawn, as the paper does.
        n_gates: The gates of an integrated circuit; None is twice the pixels of a patch.
        coupling_map: The pairs of qubits that random gates may join; None allows all.
        connection_probability: The chance of a gate on each ordered pair, in other encodings.
        decoding: "mean" is the share of qubits measured as 1; "mode" counts the ones in the
            likeliest state; "qubits" gives each qubit's chance of 1 a map of its own.
        stride: The step between patches.
        padding: "same", "valid", or the zeros to add on every side.
        pool: Average each map over a grid of this many cells a side.
        max_value: The pixel value of white. None is 1 for floats and booleans, 65535 for
            uint16, and 255 for other integers.
        flatten: Return one row of features per image, for scikit-learn's estimators.
        channels: "first" or "last": the axis of the channels, after that of the images. None is
            "last", except for what another layer has returned.
        image_shape: (height, width[, channels]), if images come as flat rows.
        backend: A backend, or its name.
        memoize: Run each distinct patch once per filter.
        memo_mb: The bound on the memo table, in MiB.
        bank: Circuits drawn earlier. `load` sets it, so that they survive `clone`.
    """

    def __init__(
        self,
        kernel_size: int | None = None,
        n_filters: int = 8,
        n_qubits: int = 4,
        encoding: Encoding = "integrated",
        mapping: NamedMapping | MappingFunction = "rndmul",
        levels: int | None = 50,
        shots: int | None = None,
        seed: int = 0,
        *,
        circuits: "Sequence[QuantumCircuit] | None" = None,
        every_pixel: bool = True,
        n_gates: int | None = None,
        coupling_map: Iterable[Sequence[int]] | None = None,
        connection_probability: float = 0.15,
        decoding: Decoding = "mean",
        stride: int = 1,
        padding: Padding | int = "same",
        pool: int | None = None,
        max_value: float | None = None,
        flatten: bool = False,
        channels: Channels | None = None,
        image_shape: Sequence[int] | None = None,
        backend: str | Backend = "native",
        memoize: bool = True,
        memo_mb: float = DEFAULT_MEMO_MB,
        bank: FilterBank | None = None,
    ) -> None:
        self.kernel_size = kernel_size
        self.n_filters = n_filters
        self.n_qubits = n_qubits
        self.encoding = encoding
        self.mapping = mapping
        self.levels = levels
        self.shots = shots
        self.seed = seed
        self.circuits = circuits
        self.every_pixel = every_pixel
        self.n_gates = n_gates
        self.coupling_map = coupling_map
        self.connection_probability = connection_probability
        self.decoding = decoding
        self.stride = stride
        self.padding = padding
        self.pool = pool
        self.max_value = max_value
        self.flatten = flatten
        self.channels = channels
        self.image_shape = image_shape
        self.backend = backend
        self.memoize = memoize
        self.memo_mb = memo_mb
        self.bank = bank

    def fit(self, X: ArrayLike, y: object = None) -> Self:
        """Check the parameters and the pixels' range, and note the size for the features' names."""
        self.output_shape_ = self.shape_for(X)
        if problem := self._range_problem(self._stack(X)):
            raise InputError(problem)
        return self

    def shape_for(self, X: ArrayLike) -> tuple[int, int, int]:
        """The (maps, rows, columns) of each of these images' features."""
        bank = self.filter_bank
        return bank.spec.pooled_shape(output_shape(bank, *self._stack(X).shape[1:]))

    def transform(self, X: ArrayLike) -> Floats:
        """(N, height, width[, channels]) pixels to (N, maps, rows, columns) features.

        Each colour channel in turn gives one map per filter. So does each map of another layer.
        """
        stack = self._stack(X)
        features = self._extractor().transform(stack)
        # Not an error: one dark frame must not stop a stream.
        if problem := self._range_problem(stack):
            warnings.warn(problem, stacklevel=3)  # scikit-learn wraps this method
        if self.flatten:
            return features.reshape(len(features), math.prod(features.shape[1:]))
        return features

    def quantize(self, images: ArrayLike) -> Floats:
        """The intensities that the circuits see."""
        spec = self.filter_bank.spec
        values = intensities(as_pixels(images), spec.max_value)
        return dequantize(quantize(values, spec.input_levels), spec.input_levels)

    def get_feature_names_out(self, input_features: object = None) -> NDArray[np.object_]:
        if not hasattr(self, "output_shape_"):
            raise InputError("feature names depend on the size of the images: call fit first")
        return np.array(feature_names(self.fingerprint, self.output_shape_), dtype=object)

    def to_qiskit(self, index: int) -> "QuantumCircuit":
        """Filter `index`. Its parameters, in order, are a patch's quantized pixels, row by row."""
        from qiskit.circuit import ParameterVector

        from ketflow.circuits.to_qiskit import bound_to_qiskit, to_qiskit

        bank = self.filter_bank
        if not 0 <= index < len(bank.filters):
            raise InputError(f"there is no filter {index} among {len(bank.filters)}")
        pixels = list(ParameterVector("pixel", bank.spec.n_pixels))
        if bank.curve is not None:
            try:
                pixels = [self.mapping(pixel) for pixel in pixels]  # type: ignore[operator]
            except (TypeError, RuntimeError) as error:
                raise InputError(
                    "to_qiskit needs `mapping` to be the function itself, written with "
                    f"arithmetic and NumPy functions that Qiskit parameters accept: {error}"
                ) from error
        filter_ = bank.filters[index]
        if isinstance(filter_, ParametricCircuit):
            return bound_to_qiskit(filter_, pixels)
        angles = [
            angle.scale * math.prod(pixels[pixel] for pixel in angle.pixels) + angle.offset
            for angle in filter_.angles
        ]
        return to_qiskit(filter_.circuit, angles)

    @property
    def filter_bank(self) -> FilterBank:
        return self._extractor().bank

    @property
    def fingerprint(self) -> str:
        """Equal for two layers only if their features mean the same."""
        return self.filter_bank.fingerprint

    @property
    def tally(self) -> PatchCounts:
        """Patches, memo hits, circuit runs and shots since the parameters last changed."""
        return self._extractor().tally

    def save(self, path: PathLike) -> None:
        """Save the circuits and the parameters that decide the features."""
        self.filter_bank.save(path)

    @classmethod
    def load(cls, path: PathLike, **parameters: Any) -> Self:
        """Open a saved bank. `parameters` may change how it runs, but not its circuits."""
        bank = FilterBank.load(path)
        layer = cls(**{**vars(bank.spec), "bank": bank, **parameters})
        layer._extractor()
        return layer

    def save_memo(self, path: PathLike) -> None:
        self._memo().save(path)

    def load_memo(self, path: PathLike) -> None:
        """Start from a table saved with the same filters, levels, decoding, shots and backend.

        A table that this seed filled without `every_pixel` turns that off, with a warning.
        """
        if self.every_pixel and self.bank is None and self.circuits is None:
            extractor, found = self._extractor(), identity_of(path)
            bank = extractor.bank.for_resuming(lambda each: extractor.memo_identity(each) == found)
            if bank is not extractor.bank:
                message = f"{path} was filled with every_pixel=False, now set here"
                warnings.warn(message, stacklevel=2)
                self.every_pixel = False
        self._memo().load(path)

    def _memo(self) -> MemoTable:
        memo = self._extractor().memo
        if memo is None:
            raise InputError("there is no memo table, since memoize is False")
        return memo

    def _stack(self, images: ArrayLike) -> NDArray[Any]:
        pixels = as_pixels(images)
        if pixels.ndim == 2:
            pixels = unflattened(pixels)
        if self.image_shape is None or pixels.ndim != 2:
            return as_stack(pixels, self.channels)
        if pixels.shape[1] != math.prod(self.image_shape):
            raise InputError(
                f"rows of {pixels.shape[1]} pixels do not fit image_shape={self.image_shape}"
            )
        if len(self.image_shape) == 2:
            return as_stack(pixels.reshape(len(pixels), *self.image_shape, 1), "last")
        return as_stack(pixels.reshape(len(pixels), *self.image_shape), self.channels)

    def _range_problem(self, stack: NDArray[Any]) -> str | None:
        if self.max_value is not None:
            return None
        problem = narrow_range(stack, self.filter_bank.spec.levels)
        return problem and f"{problem}; rescale them, or set max_value to the value of white"

    def _extractor(self) -> Extractor:
        """Built on first use, and again whenever a parameter has changed."""
        function = self.mapping if callable(self.mapping) else None
        chosen = {field.name: getattr(self, field.name) for field in fields(BankSpec)}
        if function:
            chosen["mapping"] = "custom"
        if self.kernel_size is None:
            del chosen["kernel_size"]
        spec, memo_mb = BankSpec(**chosen), self.memo_mb if self.memoize else None
        circuits = [] if self.circuits is None else _listed(self.circuits)
        # Comparing circuits is slow. Their sizes show that one has been changed in place.
        sizes = [
            (each, len(getattr(each, "data", ())), getattr(each, "num_parameters", 0))
            for each in circuits
        ]
        choices = (sizes, self.kernel_size, self.every_pixel)
        inputs = (spec, function, choices, self.bank, self.backend, memo_mb)
        built: tuple[object, Extractor] | None = getattr(self, "_built", None)
        if built is None or built[0] != inputs:
            bank = choose_bank(
                spec,
                self.bank,
                [_converted(f"circuits[{at}]", each) for at, each in enumerate(circuits)],
                function,
                every_pixel=self.every_pixel,
                infer_kernel_size=self.kernel_size is None,
            )
            built = self._built = inputs, Extractor(bank, self.backend, memo_mb)
        return built[1]

    def __getstate__(self) -> dict[str, Any]:
        """Copies for other processes leave out the compiled programs and the memo table."""
        return {name: value for name, value in super().__getstate__().items() if name != "_built"}

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.requires_fit = False
        tags.input_tags.two_d_array = self.image_shape is not None
        tags.input_tags.three_d_array = True
        tags.transformer_tags.preserves_dtype = ["float32"]
        return tags


def _listed(circuits: object) -> Sequence[object]:
    listed = circuits if isinstance(circuits, Sequence) else [circuits]
    if isinstance(circuits, str) or not 1 <= len(listed) <= MAX_FILTERS:
        raise InputError(f"circuits must be a list of 1 to {MAX_FILTERS} Qiskit circuits")
    return listed


def _converted(name: str, circuit: object) -> tuple[str, ParametricCircuit]:
    from ketflow.circuits.from_qiskit import from_qiskit

    return name, from_qiskit(circuit, name)
