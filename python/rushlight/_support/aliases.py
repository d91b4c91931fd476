"""Modules that can be imported under another name than their file's."""

import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import CodeType, ModuleType
from typing import Any

ALIASES = {
    # PyTorch has these.
    "rushlight._dynamo": "rushlight._as_torch.dynamo",
    "rushlight.mps": "rushlight._as_torch.mps",
    "rushlight.xpu": "rushlight._as_torch.xpu",
    # Stored pickles name these.
    "rushlight._interop": "rushlight._tensor.pickling",
    "rushlight._tuples": "rushlight._support.tuples",
}
# By `id`: the module that a class or function named before it was given PyTorch's name.
FORMER_MODULES: dict[int, str] = {}


def own_module(value: object) -> str:
    """`__module__`, as it is when rushlight does not run as `torch`."""
    return FORMER_MODULES.get(id(value)) or str(value.__module__)


class AliasImporter:
    """Files the module that `module_for` gives under a second name, so that there is one copy of each class."""

    def module_for(self, name: str) -> ModuleType | None:
        return import_module(ALIASES[name]) if name in ALIASES else None

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        was_filed = name in sys.modules
        if (module := self.module_for(name)) is None:
            return None
        if not was_filed:
            # Loading may have filed it under this name. Python would then ignore our spec, and run its file again.
            sys.modules.pop(name, None)
        origin, is_package = vars(module).get("__file__"), hasattr(module, "__path__")
        return ModuleSpec(name, self, origin=origin, is_package=is_package, loader_state=module)  # type: ignore[arg-type]

    def get_code(self, name: str) -> CodeType | None:
        """For `python -m`."""
        spec: Any = getattr(self.module_for(name), "__spec__", None)
        code: CodeType | None = spec.loader.get_code(spec.name) if spec else None
        return code

    def create_module(self, spec: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        # Swapped here, since Python would overwrite the `__spec__` of what `create_module` returned.
        assert stand_in.__spec__ is not None
        sys.modules[stand_in.__name__] = stand_in.__spec__.loader_state


sys.meta_path.append(AliasImporter())
