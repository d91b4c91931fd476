"""A traced model's state, kept apart from its weights."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from rushlight import _C
from rushlight.jit import _trees

if TYPE_CHECKING:
    from rushlight.jit._module import ScriptModule


class Context:
    """What `ScriptModule.context` gives. It is called like the model, and records no gradients.

    It has its own copy of each buffer that the model writes to, and updates that in place. All other weights are the
    model's. So one model can hold several conversations, each with its cache.
    """

    __module__ = "rushlight.jit"

    def __init__(self, model: ScriptModule) -> None:
        self._model, self._native = model, model._trace.native.context(list(model._weights()))

    def __call__(self, /, *args: Any, **kwargs: Any) -> Any:
        if (recorder := _C.recorder()) is not None:
            raise recorder.refusal("a context: call its model")
        outputs = self._native.run(self._model._inputs(args, kwargs))
        return _trees.build(self._model._trace.notes["outputs"], iter(outputs))

    def reset(self) -> None:
        """Gives the buffers the model's values again."""
        self._native.reset()
