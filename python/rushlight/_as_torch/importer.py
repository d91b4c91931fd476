"""Makes `import torch` and `import torchvision` give rushlight's own modules."""

import os
import sys
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import rushlight
from rushlight._as_torch._version import TORCH_VERSION, TORCHVISION_VERSION
from rushlight._support.aliases import AliasImporter

PACKAGES = {"torch": "rushlight", "torchvision": "rushlight.vision"}
# Its `torch.py` and `torchvision.py` call `install_as_torch`. So a child process pays nothing until it imports one.
_SHIMS = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")
# Modules of PyTorch's that scripts import from, whose names rushlight has only in the module above.
_FLATTENED = {
    "torch": "_tensor functional",
    "torch.autograd": "variable",
    "torch.cuda.amp": "autocast_mode grad_scaler",
    "torch.nn.parallel": "data_parallel parallel_apply replicate scatter_gather",
    "torchvision.datasets": "cifar fakedata lsun mnist vision",
    "torchvision.transforms": "transforms",
}


def our_name(module: str) -> str:
    """The module of ours that has what one of PyTorch's or torchvision's has. Any other stays as it is."""
    package, dot, rest = module.partition(".")
    return PACKAGES.get(package, package) + dot + rest


def our_module(name: str) -> ModuleType | None:
    """Import the module that stands for one of PyTorch's or torchvision's, if there is one."""
    parent_name, _, child = name.rpartition(".")
    if not parent_name:
        return import_module(our_name(name))
    if (parent := our_module(parent_name)) is None:
        return None
    if child in _FLATTENED.get(parent_name, "").split():
        return parent
    full_name = f"{parent.__name__}.{child}"
    if full_name in sys.modules or (hasattr(parent, "__path__") and find_spec(full_name)):
        return import_module(full_name)
    # Such as `multiprocessing.pool`, which is the standard library's.
    offered = getattr(parent, child, None)
    return offered if isinstance(offered, ModuleType) else None


def _alias_loaded_modules(package: str) -> None:
    """Importing `a.b` sets the attribute `b` of `a`, which must not befall a function such as `autograd.gradcheck`.

    Modules that share a function's name are loaded with their parent, and Python leaves alone those that it finds here.
    """
    ours = our_name(package)
    for name, module in sys.modules.copy().items():
        if f"{name}.".startswith(f"{ours}."):
            alias = package + name.removeprefix(ours)
            sys.modules[alias] = module
            for child in _FLATTENED.get(alias, "").split():
                sys.modules[f"{alias}.{child}"] = module
                vars(module).setdefault(child, module)


class _Importer(AliasImporter):
    def module_for(self, name: str) -> ModuleType | None:
        if name.partition(".")[0] not in PACKAGES:
            return None
        if (module := our_module(name)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}: it is not implemented in rushlight", name=name)
        return module

    def exec_module(self, stand_in: ModuleType) -> None:
        super().exec_module(stand_in)
        _alias_loaded_modules(stand_in.__name__)


_IMPORTER = _Importer()


def alias_in_children() -> None:
    """Have the Python processes that this one starts from now on take rushlight for PyTorch."""
    inherited = os.environ.get("PYTHONPATH")
    if not inherited or inherited.split(os.pathsep)[0] != _SHIMS:
        os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, [_SHIMS, inherited]))
    if _SHIMS not in sys.path:  # multiprocessing gives its children this list instead
        sys.path.insert(0, _SHIMS)


def install_as_torch() -> None:
    """From now on `import torch` and `import torchvision` give rushlight, here and in child processes.

    Call it before anything has imported PyTorch.
    """
    if _IMPORTER in sys.meta_path:
        return
    for package in PACKAGES:
        loaded = sys.modules.get(package)
        is_shim = os.path.dirname(getattr(loaded, "__file__", None) or "") == _SHIMS
        if loaded is not None and not is_shim and loaded is not sys.modules.get(our_name(package)):
            raise RuntimeError(
                f"install_as_torch: {package} is already imported, and the two cannot be mixed. "
                "Restart Python or the notebook's kernel, and call it first"
            )
    # Scripts choose their code by these numbers.
    vars(rushlight)["__version__"] = TORCH_VERSION
    vars(rushlight.vision)["__version__"] = TORCHVISION_VERSION
    sys.meta_path.insert(0, _IMPORTER)
    for package in PACKAGES:
        _alias_loaded_modules(package)
    alias_in_children()
