"""Makes `import torch` and `import torchvision` give rushlight's own modules."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module
from importlib.machinery import ModuleSpec, PathFinder, SourceFileLoader
from importlib.util import find_spec
from types import CodeType, ModuleType

import rushlight
from rushlight._as_torch import placeholders, renaming
from rushlight._as_torch._version import TORCH_VERSION, TORCHVISION_VERSION
from rushlight._support.aliases import ALIASES, AliasImporter

PACKAGES = {"torch": "rushlight", "torchvision": "rushlight.vision"}
# Each holds a module that calls `answer_imports`, so a child process pays nothing until it imports that. The first
# also holds the package metadata of `torch`.
TORCH_PATH = os.path.join(os.path.dirname(os.path.abspath(__file__)), "path")
VISION_PATH = os.path.join(os.path.dirname(TORCH_PATH), "vision_path")
_VISION_SHIM = os.path.join("_as_torch", "vision_path", "torchvision.py")
# Modules of PyTorch's that scripts import from, whose names rushlight has only in the module above.
_FLATTENED = {
    "torch": "functional",
    "torch.autograd": "variable",
    "torch.cuda.amp": "autocast_mode grad_scaler",
    "torch.nn.parallel": "data_parallel parallel_apply replicate scatter_gather",
    "torchvision.datasets": "cifar fakedata lsun mnist vision",
    "torchvision.transforms": "transforms",
}


def our_name(module: str) -> str:
    """The module of ours that has what one of PyTorch's or torchvision's has. Any other stays as it is."""
    package, dot, rest = module.partition(".")
    if _IMPORTER.packages and not answers_for(package):  # the real torchvision runs on top
        return module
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
    full_name = f"{'rushlight' if parent is rushlight else parent.__name__}.{child}"
    if full_name in sys.modules or (getattr(parent, "__path__", None) and find_spec(full_name)):
        return import_module(full_name)
    # Such as `multiprocessing.pool`, which is the standard library's.
    offered = getattr(parent, child, None)
    if isinstance(offered, ModuleType):
        return offered
    return placeholders.empty_module(name) if name in placeholders.MODULES and _IMPORTER.packages else None


def _their_names(name: str) -> list[str]:
    """The names under which a module of ours is imported as PyTorch's or torchvision's."""
    names = [name, *(alias for alias, target in ALIASES.items() if target == name)]
    homes = [(package, PACKAGES[package]) for package in _IMPORTER.packages]
    return [new + name.removeprefix(old) for name in names for new, old in homes if f"{name}.".startswith(f"{old}.")]


def _adopt(name: str, module: ModuleType) -> None:
    """File a loaded module of ours under its other names.

    Importing `a.b` sets the attribute `b` of `a`, which must not befall a function such as `autograd.gradcheck`.
    Modules that share a function's name are loaded with their parent, and Python leaves alone those that are filed.
    """
    if module in _adopted:
        return
    _adopted.add(module)
    for alias in _their_names(name):
        sys.modules[alias] = module
        renaming.rename_members(module, alias)
        if alias in placeholders.MODULES:
            placeholders.extend(module, alias)
        for child in _FLATTENED.get(alias, "").split():
            if f"{name}.{child}" not in sys.modules:
                sys.modules[f"{alias}.{child}"] = module
                vars(module).setdefault(child, module)


class _AdoptingLoader(SourceFileLoader):
    def get_code(self, fullname: str) -> CodeType | None:
        return super().get_code(self.name)  # `python -m` asks a loaded module by PyTorch's name

    def exec_module(self, module: ModuleType) -> None:
        super().exec_module(module)
        _adopt(module.__name__, module)


class _Importer(AliasImporter):
    # Those of `PACKAGES` that it answers for.
    packages: tuple[str, ...] = ()

    def module_for(self, name: str) -> ModuleType | None:
        if name.partition(".")[0] not in self.packages:
            return None
        if (module := our_module(name)) is None:
            raise ModuleNotFoundError(f"No module named {name!r}: it is not implemented in rushlight", name=name)
        return module

    def find_spec(self, name: str, path: Sequence[str] | None = None, target: object = None) -> ModuleSpec | None:
        if not name.startswith("rushlight."):
            return super().find_spec(name, path, target)
        spec = PathFinder.find_spec(name, path)
        if spec is not None and isinstance(spec.loader, SourceFileLoader):
            spec.loader = _AdoptingLoader(name, spec.loader.path)
        return spec


_IMPORTER = _Importer()
_adopted: set[ModuleType] = set()


def answers_for(package: str) -> bool:
    """Whether `import torch`, or `import torchvision`, gives a module of ours."""
    return package in _IMPORTER.packages


def has_real_torchvision() -> bool:
    """Whether `import torchvision` would find the real one."""
    loaded = sys.modules.get("torchvision")
    if answers_for("torchvision"):
        return False
    spec = find_spec("torchvision") if loaded is None else loaded.__spec__
    # A folder of that name with no package in it has no origin.
    return spec is not None and spec.origin is not None and not spec.origin.endswith(_VISION_SHIM)


def answer_imports() -> None:
    """From now on `import torch` gives rushlight in this process."""
    if _IMPORTER.packages:
        return
    _IMPORTER.packages = ("torch",) if has_real_torchvision() else ("torch", "torchvision")
    # Scripts choose their code by these numbers.
    vars(rushlight)["__version__"] = TORCH_VERSION
    sys.meta_path.insert(0, _IMPORTER)
    # Modules come before their packages, as they do when they are loaded.
    for name, module in sorted(sys.modules.copy().items(), reverse=True):
        if name.partition(".")[0] == "rushlight" and isinstance(module, ModuleType) and name not in ALIASES:
            _adopt(name, module)
    import_module("rushlight._as_torch.pickles").install()
    # Pyro finds what it patches by this name. `__spec__.name` still tells whose module it is.
    vars(rushlight)["__name__"] = "torch"
    if answers_for("torchvision"):
        vars(rushlight.vision)["__version__"] = TORCHVISION_VERSION


def alias_in_children(own_vision: bool = False) -> None:
    """Have the Python processes that this one starts from now on take rushlight for PyTorch."""
    own_vision = own_vision or not has_real_torchvision()
    for folder in [VISION_PATH] * own_vision + [TORCH_PATH]:
        inherited = [other for other in os.environ.get("PYTHONPATH", "").split(os.pathsep) if other not in ("", folder)]
        os.environ["PYTHONPATH"] = os.pathsep.join([folder, *inherited])
        if folder not in sys.path:  # multiprocessing gives its children this list instead
            sys.path.insert(0, folder)


def install_as_torch(*, own_vision: bool = False) -> None:
    """From now on `import torch` gives rushlight, here and in child processes, and package metadata lists a `torch`.

    `import torchvision` gives `rushlight.vision` if torchvision is not installed, or with `own_vision`. Call it before
    anything has imported PyTorch.
    """
    for package in ("torch", "torchvision") if own_vision else ("torch",):
        loaded = sys.modules.get(package)
        if loaded is not None and loaded is not sys.modules.get(PACKAGES[package]):
            raise RuntimeError(
                f"install_as_torch: {package} is already imported, and the two cannot be mixed. "
                "Restart Python or the notebook's kernel, and call it first"
            )
    if own_vision and answers_for("torch") and not answers_for("torchvision"):
        raise RuntimeError("install_as_torch: own_vision=True must be passed before torch is first imported")
    alias_in_children(own_vision)
    answer_imports()
