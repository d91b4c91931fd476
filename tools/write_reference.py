"""An MkDocs hook that makes the API reference from the docstrings of the built package."""

import html
import inspect
import re
from collections.abc import Iterator
from functools import reduce
from typing import Any

from mkdocs.structure.files import File

import rushlight

PAGES = """rushlight Tensor nn nn.functional nn.init nn.utils nn.utils.rnn nn.parallel optim optim.lr_scheduler autograd
    optim.swa_utils autograd.functional compiler hub library masked
    amp linalg special sparse distributions memory cuda accelerator utils.data utils.checkpoint multiprocessing
    vision.transforms vision.transforms.functional vision.datasets vision.io vision.models vision.utils serialization
    safetensors jit onnx distributed profiler testing autograd.functional optim.swa_utils backends.cuda backends.cudnn
    fft signal.windows utils.flop_counter utils.tensorboard hub random""".split()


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
    # Outside code spans, a docstring's angle brackets and square brackets are text.
    parts = re.split(r"(`[^`]*`)", inspect.getdoc(value) or "")
    yield "".join(part if part[:1] == "`" else html.escape(part, False).replace("[", "&#91;") for part in parts)


def is_ours(value: Any, space: Any) -> bool:
    if isinstance(space, type):
        return inspect.isroutine(value) or inspect.isdatadescriptor(value)
    home = getattr(value, "__module__", None) or "rushlight"
    return (inspect.isroutine(value) or inspect.isclass(value)) and home.startswith("rushlight")


def page(path: str) -> Iterator[str]:
    space = rushlight if path == "rushlight" else reduce(getattr, path.split("."), rushlight)
    yield f"# `{path}`"
    yield inspect.getdoc(space) or ""
    for name in sorted(getattr(space, "__all__", None) or dir(space), key=str.lower):
        value = getattr(space, name, None)
        if name.startswith("_") or not is_ours(value, space):
            continue
        yield from entry(name, value, "##")
        for member, own in vars(value).items() if inspect.isclass(value) and value is not rushlight.Tensor else ():
            if not member.startswith("_") and is_ours(own, value) and own.__doc__:
                yield from entry(f"{name}.{member}", getattr(value, member), "###")


def on_config(config: Any) -> None:
    config.nav.append({"API reference": [{path: f"reference/{path}.md"} for path in PAGES]})


def on_files(files: Any, config: Any) -> None:
    for path in PAGES:
        files.append(File.generated(config, f"reference/{path}.md", content="\n\n".join(page(path))))
