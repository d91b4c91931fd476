"""Every public module of the package, imported."""

from importlib import import_module
from pathlib import Path

import rushlight as rl
from rushlight._support.aliases import ALIASES

PACKAGE = Path(rl.__file__).parent
PATHS = [path.relative_to(PACKAGE.parent).with_suffix("") for path in sorted(PACKAGE.rglob("*.py"))]
NAMES = [".".join(path.parts).removesuffix(".__init__") for path in PATHS] + list(ALIASES)
MODULES = [import_module(name) for name in NAMES if "._" not in name]
