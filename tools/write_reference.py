"""An MkDocs hook that generates the API reference from the docstrings of the built package.

The index lists every public module once. A module has a page of its own unless it only repeats its parent's names, as
`optim.adam` repeats those of `optim`.
"""

import html
import inspect
import pkgutil
import re
from collections.abc import Iterator
from functools import cache
from importlib import import_module
from types import ModuleType
from typing import Any

from mkdocs.structure.files import File

import rushlight
from rushlight._support.aliases import ALIASES


def is_public(name: str) -> bool:
    return not any(part.startswith("_") for part in name.split("."))


def names_below(name: str) -> Iterator[str]:
    yield name
    # Imported by name, because a function can hide its module, as `autograd.gradcheck` does.
    for child in pkgutil.iter_modules(getattr(import_module(name), "__path__", ()), f"{name}."):
        if is_public(child.name):
            yield from names_below(child.name)


@cache
def public_modules() -> dict[str, ModuleType]:
    """By the name that users import. A module in a private package, such as `mps`, has only an alias."""
    names = {*names_below("rushlight"), *filter(is_public, ALIASES)}
    return {name: import_module(name) for name in sorted(names)}


def members(space: ModuleType | type) -> dict[str, Any]:
    names = sorted(filter(is_public, dir(space)), key=str.lower)
    found = {name: getattr(space, name) for name in names if hasattr(space, name)}
    return {name: value for name, value in found.items() if not inspect.ismodule(value)}


def shared_with_parent(name: str) -> list[str]:
    """The members that the parent package documents. `linalg` and its siblings also document top-level functions."""
    parent = name.rpartition(".")[0]
    if parent in ("", "rushlight"):
        return []
    modules = public_modules()
    above = members(modules[parent])
    return [member for member, value in members(modules[name]).items() if member in above and above[member] is value]


def home_of(name: str) -> str:
    """The module on whose page this module's members are documented."""
    if ALIASES.get(name) in public_modules():
        return home_of(ALIASES[name])
    shared = shared_with_parent(name)
    only_repeats = shared and len(shared) == len(members(public_modules()[name]))
    return home_of(name.rpartition(".")[0]) if only_repeats else name


def short(name: str) -> str:
    return name.removeprefix("rushlight.")


def link(name: str) -> str:
    return f"[`{short(name)}`]({short(name)}.md)"


def listed(names: list[str]) -> str:
    return ", ".join(f"`{name}`" for name in names)


def docstring(value: Any) -> str:
    # Outside code spans, angle brackets and square brackets are text.
    parts = re.split(r"(`[^`]*`)", inspect.getdoc(value) or "")
    return "".join(part if part[:1] == "`" else html.escape(part, False).replace("[", "&#91;") for part in parts)


def signature_of(value: Any) -> str:
    try:
        signature = inspect.signature(value)
    except (TypeError, ValueError):
        return ""
    # Annotations would double the length, and editors show them anyway.
    bare = [own.replace(annotation=own.empty) for own in signature.parameters.values() if own.name != "self"]
    return re.sub(r" at 0x\w+", "", str(signature.replace(parameters=bare, return_annotation=signature.empty)))


def entry(name: str, value: Any, heading: str) -> Iterator[str]:
    yield f"{heading} `{name}`"
    if signature := signature_of(value):
        yield f"```text\n{name.rpartition('.')[2]}{signature}\n```"
    yield docstring(value)


def is_ours(value: Any, space: ModuleType | type) -> bool:
    if isinstance(space, type):
        return inspect.isroutine(value) or inspect.isdatadescriptor(value)
    home = getattr(value, "__module__", None) or "rushlight"
    return (inspect.isroutine(value) or inspect.isclass(value)) and home.startswith("rushlight")


def page(title: str, space: ModuleType | type, shared: list[str]) -> Iterator[str]:
    yield f"# `{short(title)}`"
    yield docstring(space)
    if shared:
        yield f"Documented under {link(home_of(title.rpartition('.')[0]))}: {listed(shared)}."
    own = {name: value for name, value in members(space).items() if name not in shared}
    if others := [name for name, value in own.items() if not is_ours(value, space)]:
        yield f"Constants, objects and re-exported names: {listed(others)}."
    for name, value in own.items():
        if name in others:
            continue
        yield from entry(name, value, "##")
        if value is rushlight.Tensor:
            yield f"Its methods are documented under {link('Tensor')}."
        elif inspect.isclass(value):
            for member, defined in vars(value).items():
                if is_public(member) and is_ours(defined, value) and defined.__doc__:
                    yield from entry(f"{name}.{member}", getattr(value, member), "###")


def index() -> Iterator[str]:
    yield "# API reference\n"
    yield f"These are all the public modules. The methods of tensors are documented under {link('Tensor')}.\n"
    yield "| Module | What it contains |\n|---|---|"
    for name, module in public_modules().items():
        if (home := home_of(name)) == name:
            summary = " ".join(docstring(module).partition("\n\n")[0].split())
            yield f"| {link(name)} | {summary} |"
        else:
            yield f"| `{short(name)}` | Documented under {link(home)}. |"


@cache
def pages() -> dict[str, str]:
    """The Markdown of every page, by its file's stem, in the order of the navigation."""
    found = {"index": "\n".join(index())}
    for name, module in public_modules().items():
        if home_of(name) == name:
            found[short(name)] = "\n\n".join(page(name, module, shared_with_parent(name)))
        if module is rushlight:
            found["Tensor"] = "\n\n".join(page("Tensor", rushlight.Tensor, []))
    return found


def on_config(config: Any) -> None:
    entries = [{"All modules" if stem == "index" else stem: f"reference/{stem}.md"} for stem in pages()]
    config.nav.append({"API reference": entries})


def on_files(files: Any, config: Any) -> None:
    for stem, text in pages().items():
        files.append(File.generated(config, f"reference/{stem}.md", content=text))
