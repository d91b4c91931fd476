"""Drives the simulator through its C interface, with nothing of rushlight's in between."""

import ctypes
import os
import struct
from ctypes import byref, c_char_p, c_size_t, c_void_p
from pathlib import Path

COMMON = Path(__file__).parents[2] / "rust/cuda/kernels/common.cuh"
library = ctypes.CDLL(os.path.join(os.environ["RUSHLIGHT_CUDA_LIBRARIES"], "libcuda.so"))


class Refused(Exception):
    """A call's status."""


def call(name, *arguments):
    if status := getattr(library, name)(*arguments):
        raise Refused(status)


def made(name, *arguments):
    """The handle that a call writes through its first argument."""
    handle = c_void_p()
    call(name, byref(handle), *arguments)
    return handle


def use(device):
    call("cuInit", 0)
    context = made("cuDevicePrimaryCtxRetain", device)
    call("cuCtxSetCurrent", context)
    return context


def allocate(size):
    return made("cuMemAlloc_v2", c_size_t(size))


def upload(data):
    address = allocate(len(data))
    call("cuMemcpyHtoDAsync_v2", address, data, c_size_t(len(data)), None)
    return address


def download(address, size, stream=None):
    out = ctypes.create_string_buffer(size)
    call("cuMemcpyDtoHAsync_v2", out, address, c_size_t(size), stream)
    return out.raw


def compile_kernel(source, name):
    text = f'#include "common.cuh"\n{source}'.encode()
    program = made(
        "nvrtcCreateProgram", text, b"probe.cu", 1, byref(c_char_p(COMMON.read_bytes())), byref(c_char_p(b"common.cuh"))
    )
    call("nvrtcAddNameExpression", program, name.encode())
    if library.nvrtcCompileProgram(program, 1, byref(c_char_p(b"--gpu-architecture=sm_80"))):
        log = ctypes.create_string_buffer(1 << 20)
        call("nvrtcGetProgramLog", program, log)
        raise SyntaxError(log.value.decode())
    size, lowered = c_size_t(), c_char_p()
    call("nvrtcGetCUBINSize", program, byref(size))
    image = ctypes.create_string_buffer(size.value)
    call("nvrtcGetCUBIN", program, image)
    call("nvrtcGetLoweredName", program, name.encode(), byref(lowered))
    return made("cuModuleGetFunction", made("cuModuleLoadData", image), lowered)


def launch(function, pointers, blocks=(1, 1, 1), threads=64, shared=0, stream=None):
    packed = ctypes.create_string_buffer(struct.pack(f"{len(pointers)}Q", *(p.value or 0 for p in pointers)))
    size = c_size_t(8 * len(pointers))
    extra = (c_void_p * 5)(1, ctypes.addressof(packed), 2, ctypes.addressof(size), 0)
    call("cuLaunchKernel", function, *blocks, threads, 1, 1, shared, stream, None, extra)


class UniqueId(ctypes.Structure):
    _fields_ = (("bytes", ctypes.c_char * 128),)


def floats(values):
    return upload(struct.pack(f"{len(values)}f", *values))


def read_floats(address, count, stream=None):
    return list(struct.unpack(f"{count}f", download(address, 4 * count, stream)))
