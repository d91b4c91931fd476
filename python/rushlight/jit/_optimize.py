"""Faster forms of a traced model. The passes are in `rust/graph/src/optimize`."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TypeVar, cast

from rushlight import _C
from rushlight._support import frames
from rushlight.jit._module import ScriptModule
from rushlight.jit._values import TracerWarning, paused

_T = TypeVar("_T")


def optimized(mod: ScriptModule, packed: bool, without: Sequence[str] = ()) -> ScriptModule:
    """The model after the passes, but for those named in `without`. It raises an error if its self-check fails."""
    trace = mod._trace
    examples = None if trace.notes["random"] else trace.examples
    with paused():
        native, weights, _ = trace.native.optimized(list(mod._weights()), packed, examples, list(without))
        # A frozen model is an ordinary graph, whose self-check is made when it is saved.
        return ScriptModule._of(native if native.is_optimized else _C.Model(native.source), weights, trace.examples)


def _improved(mod: _T, packed: bool, kept: Sequence[str] | None) -> _T:
    if not (isinstance(mod, ScriptModule) and "_trace" in vars(mod)):
        return mod
    try:
        result = optimized(mod, packed)
    except RuntimeError as error:
        if "self-check failed" not in str(error):
            raise
        frames.warn(f"the model is left unoptimised, since {error}", TracerWarning)
        return mod
    for name in kept or ():
        if name != "forward" and not hasattr(result, name):
            setattr(result, name, getattr(mod, name))
    return cast(_T, result)


def freeze(mod: _T, preserved_attrs: Sequence[str] | None = None, optimize_numerics: bool = True) -> _T:
    """A copy of a traced model with constant weights, folded batch norms, and fused norms and attention.

    It runs on any device, and has gradients with respect to its inputs. Its results differ by rounding, so with
    `optimize_numerics=False` the model is returned unchanged. A model that is not traced is returned unchanged too.
    """
    return _improved(mod, False, preserved_attrs) if optimize_numerics else mod


def optimize_for_inference(mod: _T, other_methods: Sequence[str] | None = None) -> _T:
    """Applies `freeze`, and on the CPU also fuses layers, prepacks weights and plans memory for each input shape.

    The result has no gradients. It is checked against `mod` on the example input of the trace.
    """
    return _improved(mod, True, other_methods)
