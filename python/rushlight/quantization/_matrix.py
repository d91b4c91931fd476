"""The quantised weight of a linear layer or an embedding."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Self

from rushlight import _C
from rushlight._C import Size, Tensor
from rushlight.nn import Linear
from rushlight.quantization._rounding import PANEL, matrix_parts
from rushlight.quantization._weight import QuantizedWeight


class QuantizedMatrix(QuantizedWeight):
    """A matrix of 8 or 4 `bits`, with a scale for each 32 values of a row.

    A `transposed` one is `(inputs, outputs)`. `importance` says, for each input, how much its error counts.
    """

    __module__ = "rushlight.quantization"

    transposed: bool
    in_features: int

    def __init__(
        self, weight: Tensor, bits: int = 8, transposed: bool = False, importance: Tensor | None = None
    ) -> None:
        rows = weight.detach().t() if transposed else weight.detach()
        super().__init__(weight.shape, weight.dtype, **matrix_parts(rows, bits, importance))
        vars(self).update(transposed=transposed, in_features=rows.shape[1])

    @property
    def bits(self) -> int:
        return self.values.shape[2]

    def _call(self, operation: Any, *input: Tensor, last: Any) -> Tensor:
        parts = self._buffers
        return operation(*input, parts["values"], parts["multipliers"], parts["scales"], self.in_features, last)

    def dequantize(self) -> Tensor:
        rows = self._call(_C.dequantize_weight, last=self.dtype)
        return rows.t() if self.transposed else rows

    def t(self) -> Self:
        """The transpose, of the same integers."""
        return self._with(shape=Size(self.shape[::-1]), transposed=not self.transposed)

    T = mT = property(t)

    def chunk(self, chunks: int, dim: int = 0) -> Sequence[Any]:
        """Equal parts of the rows. They stay integers if they fall on the stored panels, as attention's do."""
        rows = self.shape[0]
        if dim or self.transposed or chunks <= 0 or rows % (chunks * PANEL):
            return self.dequantize().chunk(chunks, dim)
        parts = {name: self._buffers[name].chunk(chunks) for name in ("values", "multipliers", "scales")}  # type: ignore[union-attr]
        shape = Size((rows // chunks, self.in_features))
        return [self._with({name: part[at] for name, part in parts.items()}, shape=shape) for at in range(chunks)]

    def _integer_form(self, name: str, args: Sequence[Any], kwargs: dict[str, Any]) -> Any:
        if not self.transposed and name == "linear":
            return self._linear(*args, **kwargs)
        if not self.transposed and name == "embedding":
            return self._embedding(*args, **kwargs)
        if self.transposed and not kwargs and name in ("matmul", "__matmul__", "mm"):
            return self._linear(*args)
        if self.transposed and not kwargs and name == "addmm" and args[0].shape == self.shape[1:]:
            return self._linear(args[1], args[2], args[0])
        return None

    def _linear(self, input: Any, weight: Any, bias: Any = None, **others: Any) -> Tensor | None:
        if weight is not self or others or not isinstance(input, Tensor) or input.layout != _C.strided:
            return None
        return self._call(_C.quantized_linear, input, last=bias)

    def _embedding(
        self, input: Any, weight: Any, padding_idx: Any = None, max_norm: Any = None, *args: Any, **kwargs: Any
    ) -> Tensor | None:
        """The other arguments concern only the table's gradient."""
        if max_norm:
            self._refuse()
        return self._call(_C.quantized_embedding, input, last=self.dtype) if weight is self else None


class QuantizedLinear(Linear):
    """A `Linear` with a quantised weight. It calls the integer kernel directly, which saves a little time."""

    __module__ = "rushlight.quantization"

    def forward(self, input: Tensor) -> Tensor:
        try:
            weight, bias = self._modules["weight"], self._parameters["bias"]
        except KeyError:  # one has been replaced
            return super().forward(input)
        parts = weight._buffers
        return _C.quantized_linear(
            input, parts["values"], parts["multipliers"], parts["scales"], weight.in_features, bias
        )
