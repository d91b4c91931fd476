"""TensorBoard's protobuf classes and its checksum, which the package tensorboardX supplies."""

import sys
from importlib import import_module
from typing import Any


def require(module: str) -> Any:
    """A module that the `tensorboard` extra installs, or an error that says so."""
    try:
        return import_module(module)
    except ImportError as error:
        advice = "run pip install tensorboardX pillow"
        raise ImportError(f"utils.tensorboard needs {module}: {advice}") from error


def _import_library() -> None:
    """tensorboardX would import an installed PyTorch for the sake of one annotation, which takes seconds."""
    hides_torch = "torch" not in sys.modules
    if hides_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        require("tensorboardX")
    finally:
        if hides_torch:
            del sys.modules["torch"]


def _message(file: str, name: str) -> Any:
    return getattr(import_module(f"tensorboardX.proto.{file}_pb2"), name)


_import_library()
masked_crc32c = import_module("tensorboardX.record_writer").masked_crc32c
Event = _message("event", "Event")
GraphDef = _message("graph", "GraphDef")
HParamsPluginData = _message("plugin_hparams", "HParamsPluginData")
Layout = _message("layout", "Layout")
MeshPluginData = _message("plugin_mesh", "MeshPluginData")
PrCurvePluginData = _message("plugin_pr_curve", "PrCurvePluginData")
Summary = _message("summary", "Summary")
