"""A public module shows only what it promises, and all of that is documented."""

import inspect
from types import ModuleType

import rushlight as rl
from public_modules import MODULES, NAMES

# These only gather names from other files, so all that they hold is meant.
GATHERING = {f"rushlight{name}" for name in ("", ".cuda", ".nn", ".nn.functional", ".vision", ".vision.models")}


def shown(space):
    """The names that completion offers, with their values."""
    return {name: getattr(space, name) for name in dir(space) if name[0].isalpha() and hasattr(space, name)}


def is_code(value):
    return inspect.isroutine(value) or inspect.isclass(value)


def is_ours(value):
    return (getattr(value, "__module__", None) or "rushlight").startswith("rushlight")


def test_modules_show_only_their_lists():
    for module in MODULES:
        names = shown(module)
        below = {
            name
            for name, value in names.items()
            if isinstance(value, ModuleType) and f"{module.__name__}.{name}" in NAMES
        }
        if module.__name__ in GATHERING:
            strays = [name for name, value in names.items() if isinstance(value, ModuleType) or not is_ours(value)]
            assert set(strays) <= below, module.__name__
        else:
            assert set(names) - below == set(module.__all__) - below, module.__name__


def test_modules_functions_and_classes_have_docstrings():
    bare = [module.__name__ for module in MODULES if not module.__doc__]
    for space in (*MODULES, rl.Tensor):
        ours = {name: value for name, value in shown(space).items() if is_code(value) and is_ours(value)}
        bare += [f"{space.__name__}.{name}" for name, value in ours.items() if not value.__doc__]
    assert bare == []
