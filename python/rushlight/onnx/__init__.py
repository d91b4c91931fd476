"""Exporting a model to ONNX. It needs the `onnx` package: `pip install rushlight[onnx]`."""

from __future__ import annotations

import os
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from enum import Enum, IntEnum
from typing import IO, Any

from rushlight import jit
from rushlight._support import frames as _frames
from rushlight._support import missing as _missing
from rushlight._support.atomic import replacing
from rushlight.autograd import no_grad
from rushlight.nn import Module

__all__ = ["OperatorExportTypes", "TensorProtoDataType", "TrainingMode", "export", "is_in_onnx_export"]

_OLDEST_OPSET, _USUAL_OPSET = 14, 18
# Protocol buffers end at 2 GiB.
_LARGEST_WEIGHTS = (2 << 30) - (64 << 20)
# PyTorch's options that choose among its own exporters and passes.
_WITHOUT_EFFECT = frozenset(
    """do_constant_folding dynamo optimize report profile fallback operator_export_type custom_opsets
    export_modules_as_functions autograd_inlining external_data dump_exported_program artifacts_dir""".split()
)
_thread = threading.local()


class TrainingMode(Enum):
    """The mode that a module is exported in."""

    EVAL = 0
    PRESERVE = 1
    TRAINING = 2


class OperatorExportTypes(Enum):
    """PyTorch's choices for operations that ONNX lacks. `export` takes each, and writes only ONNX's own operators."""

    ONNX = 0
    ONNX_ATEN = 1
    ONNX_ATEN_FALLBACK = 2
    ONNX_FALLTHROUGH = 3


class TensorProtoDataType(IntEnum):
    """ONNX's numbers for dtypes."""

    UNDEFINED, FLOAT, UINT8, INT8, UINT16, INT16, INT32, INT64, STRING, BOOL, FLOAT16, DOUBLE = range(12)
    UINT32, UINT64, COMPLEX64, COMPLEX128, BFLOAT16 = range(12, 17)
    FLOAT8E4M3FN, FLOAT8E4M3FNUZ, FLOAT8E5M2, FLOAT8E5M2FNUZ = range(17, 21)


def is_in_onnx_export() -> bool:
    """Whether `export` is tracing a model on this thread."""
    return getattr(_thread, "exporting", False)


@contextmanager
def _exporting(model: object, mode: TrainingMode) -> Iterator[None]:
    modes = [(module, module.training) for module in model.modules()] if isinstance(model, Module) else []
    before, _thread.exporting = is_in_onnx_export(), True
    try:
        if isinstance(model, Module) and mode != TrainingMode.PRESERVE:
            model.train(mode == TrainingMode.TRAINING)
        with no_grad():
            yield
    finally:
        _thread.exporting = before
        for module, training in modes:
            module.training = training


def _names(given: Sequence[str] | None, own: list[str], what: str, spare: int = 0) -> list[str]:
    if isinstance(given, str) or len(given or ()) > len(own) + spare:
        raise ValueError(f"onnx.export: {what} must be a list of at most {len(own) + spare} names, not {given!r}")
    return [*(given or ()), *own[len(given or ()) :]]


def _labels(name: str, axes: Any) -> dict[int, str]:
    """One tensor's dynamic axes, from a dictionary of their names or a list of their numbers."""
    pairs = axes.items() if isinstance(axes, Mapping) else ((axis, f"{name}_{axis}") for axis in axes)
    return {
        axis: label if isinstance(label, str) else getattr(label, "__name__", f"{name}_{axis}") for axis, label in pairs
    }


def _axes_of_shapes(shapes: Any, own_names: list[str], names: list[str]) -> dict[str, Any]:
    """`dynamic_shapes`, which goes by the model's arguments and has None for a static axis, as `dynamic_axes`."""
    renamed = dict(zip(own_names, names, strict=False))
    pairs = shapes.items() if isinstance(shapes, Mapping) else zip(names, shapes, strict=False)
    axes = {}
    for name, dims in pairs:
        entries = dims.items() if isinstance(dims, Mapping) else enumerate(dims or ())
        axes[renamed.get(name, name)] = {
            axis: dim for axis, dim in entries if dim is not None and not isinstance(dim, int)
        }
    return axes


def export(
    model: Callable[..., Any],
    args: Any = (),
    f: str | os.PathLike[str] | IO[bytes] | None = None,
    *,
    kwargs: Mapping[str, Any] | None = None,
    export_params: bool = True,
    verbose: bool | None = None,
    input_names: Sequence[str] | None = None,
    output_names: Sequence[str] | None = None,
    opset_version: int | None = None,
    dynamic_axes: Mapping[str, Mapping[int, str] | Sequence[int]] | None = None,
    dynamic_shapes: Mapping[str, Any] | Sequence[Any] | None = None,
    training: TrainingMode | bool | None = TrainingMode.EVAL,
    keep_initializers_as_inputs: bool | None = None,
    **options: Any,
) -> Any:
    """Traces `model` on `args`, in eval mode, writes it to the path or file `f`, and returns the `onnx.ModelProto`.

    Sizes are those of the example, except for `dynamic_axes`, such as `{"x": {0: "batch"}}`. Inputs are named after
    the model's arguments and outputs `output`, unless `input_names` and `output_names` say otherwise. Further
    `input_names` go to the weights.
    """
    try:
        import onnx
    except ImportError:
        raise ImportError("onnx.export needs the onnx package: run pip install onnx") from None
    from rushlight.onnx._convert import convert

    if unknown := options.keys() - _WITHOUT_EFFECT:
        raise TypeError(f"onnx.export: there is no option {min(unknown)!r}")
    opset = _USUAL_OPSET if opset_version is None else opset_version
    if opset > onnx.defs.onnx_opset_version():
        raise ValueError(
            f"onnx.export: this onnx package supports opsets up to {onnx.defs.onnx_opset_version()}, not {opset}"
        )
    if opset < _OLDEST_OPSET:
        _frames.warn(
            f"onnx.export writes opset {_OLDEST_OPSET}, the oldest that it supports, instead of {opset}", UserWarning
        )
        opset = _OLDEST_OPSET
    args = args if isinstance(args, tuple) else (args,)
    if kwargs is None and len(args) > 1 and isinstance(args[-1], dict):
        args, kwargs = args[:-1], args[-1]
    if not isinstance(training, TrainingMode):
        training = TrainingMode.TRAINING if training else TrainingMode.EVAL
    with _exporting(model, training):
        traced = jit.trace(model, args, example_kwarg_inputs=kwargs)

    own_inputs, own_outputs = traced._trace.port_names
    inputs = _names(input_names, own_inputs, "input_names", spare=len(traced.state_dict()))
    outputs = _names(output_names, own_outputs, "output_names")
    if len({*inputs, *outputs}) < len(inputs + outputs):
        raise ValueError(f"onnx.export: the inputs {inputs} and the outputs {outputs} must have different names")
    wanted = {**_axes_of_shapes(dynamic_shapes or (), own_inputs, inputs), **(dynamic_axes or {})}
    if unknown := wanted.keys() - {*inputs, *outputs}:
        raise ValueError(f"onnx.export: {min(unknown)!r} is given dynamic axes, but is not among {inputs + outputs}")
    axes = {name: _labels(name, own) for name, own in wanted.items()}
    result = convert(traced, inputs, outputs, axes, opset, export_params, bool(keep_initializers_as_inputs))
    if verbose:
        print(traced.graph)
    if f is not None:
        _write(result, f)
    return result


def _write(model: Any, f: str | os.PathLike[str] | IO[bytes]) -> None:
    is_large = sum(len(tensor.raw_data) for tensor in model.graph.initializer) > _LARGEST_WEIGHTS
    if not isinstance(f, str | os.PathLike):
        if is_large:
            raise ValueError("onnx.export: weights beyond 2 GiB go into a second file, so pass a path")
        f.write(model.SerializeToString())
        return
    with replacing(f) as draft, open(draft, "wb") as file:
        if is_large:
            _move_weights_out(model, os.fspath(f) + ".data")
        file.write(model.SerializeToString())


def _move_weights_out(model: Any, path: str) -> None:
    from onnx.external_data_helper import set_external_data

    with replacing(path) as draft, open(draft, "wb") as file:
        for tensor in model.graph.initializer:
            if len(contents := tensor.raw_data) > 1024:
                set_external_data(tensor, os.path.basename(path), file.tell(), len(contents))
                file.write(contents)
                tensor.ClearField("raw_data")


_missing.explain_missing_names(__name__)
