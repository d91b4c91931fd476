"""A deep-learning library with PyTorch's Python API over a Rust core."""

# The order matters: `_ops` builds on the native operations, and `nn` on both.
# ruff: noqa: F401, F403, I001

import typing as _typing
from math import e, inf, nan, pi

from rushlight import _C
from rushlight._C import *
from rushlight._C import (
    ClosedTensorError,
    Generator,
    OutOfMemoryError,
    Size,
    Tensor,
    __version__,
    bfloat16,
    bool,
    channels_last,
    channels_last_3d,
    complex32,
    complex64,
    complex128,
    contiguous_format,
    default_generator,
    device,
    dtype,
    float8_e4m3fn,
    float8_e4m3fnuz,
    float8_e5m2,
    float8_e5m2fnuz,
    float8_e8m0fnu,
    float16,
    float32,
    float64,
    from_numpy,
    get_default_device,
    get_default_dtype,
    get_num_threads,
    int8,
    int16,
    int32,
    int64,
    is_grad_enabled,
    layout,
    memory_format,
    preserve_format,
    set_default_device,
    set_default_dtype,
    set_num_threads,
    sparse_bsc,
    sparse_bsr,
    sparse_coo,
    sparse_csc,
    sparse_csr,
    strided,
    uint8,
    uint16,
    uint32,
    uint64,
)
from rushlight._tensor.interop import from_dlpack, to_dlpack
from rushlight._tensor.storage import (
    BFloat16Storage,
    BoolStorage,
    ByteStorage,
    CharStorage,
    ComplexDoubleStorage,
    ComplexFloatStorage,
    DoubleStorage,
    FloatStorage,
    HalfStorage,
    IntStorage,
    LongStorage,
    ShortStorage,
    TypedStorage,
    UntypedStorage,
    from_file,
    is_storage,
)
from rushlight.random import get_rng_state, initial_seed, manual_seed, seed, set_rng_state
from rushlight.autograd import (
    enable_grad,
    inference_mode,
    is_anomaly_check_nan_enabled,
    is_anomaly_enabled,
    is_inference_mode_enabled,
    no_grad,
    set_grad_enabled,
)
from rushlight._ops import *
from rushlight._ops import _unsupported
from rushlight._support import aliases as _aliases, interrupts as _interrupts, missing as _missing
from rushlight.memory._scope import scope
from rushlight import autograd, memory, nn, optim, random, storage

half, float, double = float16, float32, float64
chalf, cfloat, cdouble = complex32, complex64, complex128
short, int, long = int16, int32, int64
newaxis = None
globals().update(nn.functional._top_level_functions())
Storage = FloatStorage
_interrupts.protect_entry(_C.Switch, _C.device)

# Loaded on first use, to keep the import fast.
_LAZY_MODULES = {
    "_dynamo",
    "accelerator",
    "amp",
    "ao",
    "backends",
    "compiler",
    "cpu",
    "cuda",
    "distributed",
    "distributions",
    "fft",
    "func",
    "futures",
    "hub",
    "jit",
    "library",
    "linalg",
    "masked",
    "mps",
    "onnx",
    "ops",
    "overrides",
    "multiprocessing",
    "safetensors",
    "serialization",
    "profiler",
    "quantization",
    "signal",
    "sparse",
    "special",
    "testing",
    "types",
    "utils",
    "version",
    "vision",
    "xpu",
}
_LAZY_NAMES = {
    "GradScaler": "amp",
    "Tag": "_library.operators",
    "autocast": "amp",
    "compile": "compiler",
    "cond": "_ops._control_flow",
    "get_autocast_dtype": "amp",
    "get_device_module": "_as_torch.internals",
    "get_float32_matmul_precision": "backends._switches",
    "install_as_torch": "_as_torch.importer",
    "is_autocast_enabled": "amp",
    "load": "serialization",
    "lobpcg": "_ops.eigenpairs",
    "pca_lowrank": "_ops.low_rank",
    "qint8": "quantization._dynamic",
    "quantize": "quantization",
    "quint8": "quantization._dynamic",
    "save": "serialization",
    "set_autocast_dtype": "amp",
    "set_autocast_enabled": "amp",
    "set_float32_matmul_precision": "backends._switches",
    "set_printoptions": "_tensor.printing",
    "typename": "_as_torch.internals",
    "svd_lowrank": "_ops.low_rank",
    "vmap": "func",
    **dict.fromkeys(
        """get_autocast_cpu_dtype get_autocast_gpu_dtype is_autocast_cpu_enabled set_autocast_cpu_dtype
        set_autocast_cpu_enabled set_autocast_gpu_dtype""".split(),
        "amp._older",
    ),
    **dict.fromkeys(
        ("clear_autocast_cache", "is_autocast_cache_enabled", "set_autocast_cache_enabled"), "amp.autocast_mode"
    ),
    **dict.fromkeys(
        """are_deterministic_algorithms_enabled get_deterministic_debug_mode get_num_interop_threads
        is_deterministic_algorithms_warn_only_enabled is_warn_always_enabled set_default_tensor_type
        set_deterministic_debug_mode set_flush_denormal set_num_interop_threads set_warn_always
        use_deterministic_algorithms""".split(),
        "_as_torch.settings",
    ),
}

if _typing.TYPE_CHECKING:
    from rushlight import amp, cuda, distributions, linalg, sparse, special, testing, utils, vision
    from rushlight import distributed
    from rushlight._ops.eigenpairs import lobpcg
    from rushlight._ops.low_rank import pca_lowrank, svd_lowrank
    from rushlight._tensor.printing import set_printoptions
    from rushlight.amp import GradScaler, autocast, get_autocast_dtype, is_autocast_enabled
    from rushlight import fft, signal
    from rushlight import jit, onnx
    from rushlight import compiler, func, futures, hub, library, masked, ops, types, version
    from rushlight._as_torch.importer import install_as_torch
    from rushlight._as_torch.internals import get_device_module, typename
    from rushlight._as_torch.settings import *
    from rushlight._ops._control_flow import cond
    from rushlight.compiler import compile
    from rushlight.func import vmap
    from rushlight import ao, quantization
    from rushlight.quantization import quantize
    from rushlight.quantization._dynamic import qint8, quint8
    from rushlight import safetensors, serialization
    from rushlight.serialization import load, save
else:

    def __getattr__(name: str) -> object:
        from importlib import import_module

        if name in _LAZY_MODULES:
            return import_module(f"rushlight.{name}")
        if name in _LAZY_NAMES:
            return getattr(import_module(f"rushlight.{_LAZY_NAMES[name]}"), name)
        raise _missing.missing_attribute("rushlight", name)

    def __dir__() -> list[str]:
        return sorted({*globals(), *_LAZY_MODULES, *_LAZY_NAMES})


_missing.explain_missing_names(__name__)
