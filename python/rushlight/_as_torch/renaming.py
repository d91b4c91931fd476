"""Gives our classes and functions PyTorch's names, so that what is pickled while running as `torch` loads there."""

import sys
from contextlib import suppress
from types import ModuleType

import rushlight
from rushlight import _C
from rushlight._support.aliases import FORMER_MODULES

# PyTorch has no such modules, so their names stay ours.
_ONLY_OURS = (
    "rushlight.cli",
    "rushlight.memory",
    "rushlight.quantization",
    "rushlight.safetensors",
    "rushlight.vision",
)
_ONLY_OUR_NAMES = {"ClosedTensorError", "install_as_torch", "qint8", "quantize", "quint8", "scope"}
# Classes of private modules that no public one holds when it is loaded.
_PRIVATE = {
    "rushlight._library.operators": ("torch", "Tag"),
    "rushlight.distributions.transforms._base": ("torch.distributions.transforms", "_InverseTransform"),
    "rushlight.nn.modules._hooks": ("torch.nn.modules.module", "_WrappedHook"),
    "rushlight.nn.modules._loading": ("torch.nn.modules.module", "_IncompatibleKeys"),
}
# PyTorch keeps these modules' names in other files, all but those listed, so a package's name is used.
_ONE_LEVEL_UP = {
    "rushlight.nn.modules.lazy": ("torch.nn", ["LazyModuleMixin"]),
    "rushlight.nn.utils.clip_grad": ("torch.nn.utils", ["clip_grad_norm_", "clip_grad_value_"]),
}


def _is_public(module: str) -> bool:
    return "._" not in module


def _rename(value: object, home: str, new_home: str) -> None:
    with suppress(AttributeError, TypeError):  # some native functions cannot be changed
        value.__module__ = new_home
        FORMER_MODULES[id(value)] = home


def rename_members(module: ModuleType, alias: str) -> None:
    """Name what a module offers after `alias`, the name that the module has in PyTorch or torchvision.

    What a private module defines is named after the first public one that offers it.
    """
    own = "rushlight" if module is rushlight else module.__name__
    _rename_offered(module, own, alias)
    # The top level offers these only when they are first asked for.
    for name in (name for name, home in rushlight._LAZY_NAMES.items() if own == f"rushlight.{home}"):
        value = getattr(module, name)
        if name not in _ONLY_OUR_NAMES and value.__module__.startswith("rushlight."):
            _rename(value, value.__module__, "torch")


def _rename_offered(module: ModuleType, own: str, alias: str) -> None:
    if own in _PRIVATE:
        _rename(getattr(module, _PRIVATE[own][1]), own, _PRIVATE[own][0])
    if not _is_public(own) or (own.startswith(_ONLY_OURS) and not alias.startswith("torchvision.models")):
        return
    for name, value in list(vars(module).items()):
        if not callable(value) or name in _ONLY_OUR_NAMES:
            continue
        home = getattr(value, "__module__", None)
        if not isinstance(home, str) or getattr(value, "__qualname__", None) != name:
            continue
        is_offered = name[0] != "_" and name in vars(module).get("__all__", (name,))
        # `rushlight._ops` and `rushlight._C` are the top level's, whoever else imports from them.
        is_below = home.startswith(f"{own}.") or (own != "rushlight" and home.startswith(f"{module.__package__}._"))
        if home == "rushlight._C" and is_offered and not hasattr(sys.modules["rushlight"], name):
            _rename(value, home, alias)
        elif own in _ONE_LEVEL_UP and home == own and name not in _ONE_LEVEL_UP[own][1]:
            _rename(value, home, _ONE_LEVEL_UP[own][0])
        elif home == own or (is_offered and is_below and not _is_public(home)):
            _rename(value, home, alias)
    if own == "rushlight":
        for value in vars(_C.Tensor).values():
            if isinstance(value, _C.Composed):
                _rename(value, value.__module__, alias)
