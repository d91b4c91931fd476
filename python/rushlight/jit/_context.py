"""A traced model's state, kept apart from its weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight.jit import _trees

if TYPE_CHECKING:
    from rushlight.jit._module import ScriptModule


class Context:
    """The result of `ScriptModule.context`. It is called like the model, and records no gradients.

    It has its own copy of each buffer that the model writes to, and updates that copy in place. All other weights are
    shared with the model. One model can therefore serve several conversations, each with its own cache.
    """

    __module__ = "rushlight.jit"

    def __init__(self, model: ScriptModule) -> None:
        self._model, self._native = model, model._trace.native.context(list(model._weights()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := _C.recorder()) is not None:
            raise recorder.cannot_record("a call of a jit.Context: call its model instead")
        outputs = self._native.run(self._model._inputs(args, kwargs))
        return _trees.build(self._model._trace.notes["outputs"], iter(outputs))

    def reset(self) -> None:
        """Resets the buffers to the model's values."""
        self._native.reset()
