"""The API reference covers the whole package, and lists each module once."""

import inspect
import re
from importlib import import_module
from types import SimpleNamespace

import pytest

from public_modules import NAMES

pytest.importorskip("mkdocs")
reference = import_module("tools.write_reference")

MODULES = [name for name in NAMES if "._" not in name]
# The module that a row of the index is about, and the page that the row links to.
ROW = re.compile(r"^\| \[?`([\w.]+)`.*?\(([\w.]+)\.md\)", re.MULTILINE)


def test_the_index_lists_each_public_module_once():
    listed = [module for module, _ in ROW.findall(reference.pages()["index"])]
    assert sorted(listed) == sorted(name.removeprefix("rushlight.") for name in MODULES)


def test_a_module_that_repeats_its_parent_shares_its_page():
    homes = dict(ROW.findall(reference.pages()["index"]))
    assert (homes["optim.adam"], homes["nn.modules.conv"], homes["autograd.gradcheck"]) == ("optim", "nn", "autograd")
    assert (homes["func"], homes["mps"], homes["nn.functional"]) == ("func", "mps", "nn.functional")


def test_the_navigation_has_each_page_once():
    config = SimpleNamespace(nav=[])
    reference.on_config(config)
    paths = [path for entry in config.nav[0]["API reference"] for path in entry.values()]
    homes = {home for _, home in ROW.findall(reference.pages()["index"])}
    assert sorted(paths) == sorted(f"reference/{stem}.md" for stem in {"index", "Tensor", *homes})


def test_every_public_name_is_on_the_page_of_its_module():
    pages = reference.pages()
    homes = dict(ROW.findall(pages["index"]))
    for path in MODULES:
        module, text = import_module(path), pages[homes[path.removeprefix("rushlight.")]]
        names = [name for name in getattr(module, "__all__", dir(module)) if not name.startswith("_")]
        values = [name for name in names if hasattr(module, name) and not inspect.ismodule(getattr(module, name))]
        assert [name for name in values if f"`{name}`" not in text] == [], path


@pytest.mark.parametrize(("page", "name"), [("func", "jacrev"), ("Tensor", "exp"), ("nn.functional", "relu")])
def test_an_entry_has_its_signature(page, name):
    assert f"## `{name}`\n\n```text\n{name}(" in reference.pages()[page]
