"""Which of our classes and functions stands for one that PyTorch or torchvision pickled by name."""

from __future__ import annotations

from collections.abc import Callable
from functools import partial
from importlib import import_module
from operator import attrgetter
from typing import Any

from rushlight._as_torch.importer import our_name
from rushlight._support import tuples as _tuples

from ._foreign import ImagePreset, Internal

# The modules of native functions: where ours are, and what PyTorch puts before their names.
_NATIVE = {
    "torch._C": ("rushlight", ""),
    "torch._C._nn": ("rushlight.nn.functional", ""),
    "torch._C._fft": ("rushlight.fft", "fft_"),
    "torch._C._linalg": ("rushlight.linalg", "linalg_"),
    "torch._C._special": ("rushlight.special", "special_"),
    "torch._C._sparse": ("rushlight.sparse", "_sparse_"),
    "torch._jit_internal": ("rushlight.jit", ""),
}
_RENAMED = {
    "torch._C.TensorBase": "rushlight:Tensor",
    "torch._C._TensorBase": "rushlight:Tensor",
    "torch._C._LinAlgError": "rushlight.linalg:LinAlgError",
    "torch._C._to_dlpack": "rushlight:to_dlpack",
    "torch._C._nn.log_sigmoid": "rushlight.nn.functional:logsigmoid",
    "torch.nn.functional._threshold": "rushlight.nn.functional:threshold",
    "torch.nn.modules.linear._LinearWithBias": "rushlight.nn:Linear",
    "torch.nn.modules.module._WrappedHook": "rushlight.nn.modules._hooks:_WrappedHook",
    "torch.nn.utils.clip_grad._clip_grads_with_norm_": "rushlight.nn.utils:clip_grads_with_norm_",
    "torch.nn.utils.clip_grad._get_total_norm": "rushlight.nn.utils:get_total_norm",
    "torchvision.datasets.vision.StandardTransform": "rushlight.vision.datasets._base:_Pair",
    # These differ from a `Sequential` only in how they are made.
    "torchvision.ops.misc.Conv2dNormActivation": "rushlight.nn:Sequential",
    "torchvision.ops.misc.Conv3dNormActivation": "rushlight.nn:Sequential",
    "torchvision.ops.misc.ConvNormActivation": "rushlight.nn:Sequential",
    "torchvision.models.mobilenet.ConvBNReLU": "rushlight.nn:Sequential",
    "torchvision.models.mobilenetv2.ConvBNActivation": "rushlight.nn:Sequential",
    "torchvision.models.mobilenet.InvertedResidual": "rushlight.vision.models.mobilenetv2:InvertedResidual",
}
_INTERNAL_CLASSES = """torch.distributed.algorithms.join._JoinConfig torch.nn.parallel.distributed._BucketCapacityConfig
    torch.nn.utils.spectral_norm.SpectralNormStateDictHook torch.nn.utils.spectral_norm.SpectralNormLoadStateDictPreHook
    torchvision.models._api.Weights""".split()
_INTERNAL_METHODS = """_infer_parameters _lazy_load_hook _triangular_scale_fn _triangular2_scale_fn _exp_range_scale_fn
    _cosine_anneal _linear_anneal""".split()
_RESULT_FIELDS = _tuples.PYTORCH_RESULT_FIELDS


class _Functions:
    """PyTorch pickles a function such as `tanh` as an attribute of one class."""


def _named_result(name: str, tensors: Any, _: object = None) -> Any:
    return _tuples.named_result(name, _RESULT_FIELDS[name], tensors)


_STAND_INS: dict[str, Any] = {
    "torch._C._VariableFunctionsClass": _Functions,
    "torch.amp.grad_scaler._refresh_per_optimizer_state": dict,
    "torch.cuda.amp.grad_scaler._refresh_per_optimizer_state": dict,
    "torch.nn.backends.thnn._get_thnn_function_backend": type(None),  # every module had one before PyTorch 1.3
    "torchvision.transforms._presets.ImageClassification": ImagePreset,
    **dict.fromkeys(_INTERNAL_CLASSES, Internal),
    **{f"torch.return_types.{name}": partial(_named_result, name) for name in _RESULT_FIELDS},
}


def _first_of(modules: list[str], name: str, wanted: str, find: Callable[[str], Any] = import_module) -> Any:
    for module in modules:
        try:
            return attrgetter(name)(find(module))
        except (ImportError, AttributeError):
            continue
    raise NotImplementedError(f"the checkpoint needs {wanted}, which rushlight does not have")


def attribute(owner: Any, name: str, *default: Any) -> Any:
    """A pickle's `getattr`, by which it refers to methods."""
    if owner is _Functions:
        return _first_of(["rushlight", "rushlight.nn.functional"], name, f"torch.{name}")
    if name in _INTERNAL_METHODS and not hasattr(owner if isinstance(owner, type) else type(owner), name):
        return Internal(name=name)
    return getattr(owner, name, *default)


def counterpart(module: str, name: str, find: Callable[[str], Any] = import_module) -> Any:
    """`find` gives one of our modules by its name."""
    full_name = f"{module}.{name}"
    if full_name in _STAND_INS:
        return _STAND_INS[full_name]
    if "." in name:  # from protocol 4 on, in place of `getattr`
        owner, _, name = name.rpartition(".")
        return attribute(counterpart(module, owner, find), name)
    if full_name in _RENAMED:
        home, _, name = _RENAMED[full_name].partition(":")
        return _first_of([home], name, full_name, find)
    if module in _NATIVE:
        home, prefix = _NATIVE[module]
        return _first_of([home], name.removeprefix(prefix), full_name, find)
    # Our packages have PyTorch's public names, but not always in a file of the same name. Further up, the same name is
    # another thing: `transforms.v2.Resize` is not `transforms.Resize`.
    homes = [our_name(module)]
    while "." in homes[-1] and (len(homes) == 1 or "._" in homes[-1]):
        homes.append(homes[-1].rpartition(".")[0])
    return _first_of(homes, name, full_name, find)
