"""The simulator must notice what a GPU would punish, or a green run on it means nothing."""

import ctypes
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_float, c_int, c_longlong, c_size_t, c_void_p
from pathlib import Path

import numpy as np
import pytest

if not os.environ.get("RUSHLIGHT_CUDA_SIM"):
    pytest.skip("needs rust/cuda-sim/run", allow_module_level=True)

from tests.cuda import simulator_probe as sim

INVALID_VALUE, NOT_INITIALIZED, INVALID_CONTEXT, INVALID_HANDLE = 1, 3, 201, 400
ILLEGAL_ADDRESS, MISALIGNED, LAUNCH_FAILED = 700, 716, 719
FLOAT32, SUM = 7, 0


def kernel(body, attributes=""):
    return f"__global__ void {attributes} probe(const float* x, float* y) {{ int i = threadIdx.x;\n{body} }}"


REVERSE = "__shared__ float s[64]; s[i] = x[i]; __syncthreads(); y[i] = s[63 - i];"


@pytest.fixture(autouse=True)
def context():
    """Leaves the thread's context as rushlight had it."""
    sim.call("cuInit", 0)
    before = sim.made("cuCtxGetCurrent")
    sim.use(0)
    yield
    sim.call("cuCtxSetCurrent", before)


def apart(script):
    """A fault spoils its context, so it gets a process of its own."""
    command = [sys.executable, "-S", "-c", f"from simulator_probe import *\nuse(0)\n{script}"]
    return subprocess.run(command, cwd=Path(__file__).parent, capture_output=True, text=True, timeout=120)


def refusal(function, *arguments, **options):
    with pytest.raises(sim.Refused) as caught:
        function(*arguments, **options)
    return caught.value.args[0]


@pytest.mark.parametrize(
    ("body", "expected"),
    [
        (REVERSE, lambda i: 63 - i),
        ("y[i] = block_sum(x[i]);", lambda i: 2016),
        ("y[i] = __shfl_up_sync(~0u, x[i], 3, 8);", lambda i: i - 3 if i % 8 >= 3 else i),
        ("y[i] = __shfl_down_sync(~0u, x[i], 3);", lambda i: i + 3 if i % 32 < 29 else i),
        ("y[i] = __shfl_sync(i % 32 < 16 ? 0xffff : ~0xffff, x[i], 5, 16);", lambda i: i // 16 * 16 + 5),
        ("y[i] = __popc(__match_any_sync(~0u, i % 32 / 5));", lambda i: 5 if i % 32 < 30 else 2),
        ("y[i] = __popc(__ballot_sync(~0u, i < 40)) + __syncthreads_count(i < 3);", lambda i: 35 if i < 32 else 11),
        ("y[i] = erf(erfinv(x[i] / 64.0)) * 64;", lambda i: i),
    ],
)
def test_sound_kernels_run(body, expected):
    y = sim.allocate(256)
    sim.launch(sim.compile_kernel(kernel(body), "probe"), [sim.floats(range(64)), y])
    assert sim.read_floats(y, 64) == [expected(i) for i in range(64)]


@pytest.mark.parametrize(
    ("body", "x", "status", "message"),
    [
        (REVERSE.replace("__syncthreads();", ""), "x", LAUNCH_FAILED, "missing barrier"),
        (REVERSE.replace("__syncthreads", "__syncwarp"), "x", LAUNCH_FAILED, "missing barrier"),
        (REVERSE + "s[i] = 0; __syncthreads(); y[i] += s[0];", "x", LAUNCH_FAILED, "missing barrier"),
        ("if (i < 8) __syncthreads();", "x", LAUNCH_FAILED, "divergent barrier"),
        ("if (i < 8) __syncwarp();\n__syncthreads();", "x", LAUNCH_FAILED, "divergent warp"),
        ("y[i + 1] = x[i];", "x", ILLEGAL_ADDRESS, "past the end of an allocation of 256 bytes"),
        ("y[i] = x[i - 1];", "x", ILLEGAL_ADDRESS, "4 bytes before the start"),
        (REVERSE.replace("s[64]", "s[63]"), "x", ILLEGAL_ADDRESS, "outside the shared variables"),
        ("dynamic_shared<float>()[i] = 0;", "x", ILLEGAL_ADDRESS, "past the end of shared memory"),
        ("*(Pack<float, 4>*)y = *(const Pack<float, 4>*)(x + 2);", "x", MISALIGNED, "probe.cu:3: a misaligned"),
        (REVERSE, "ctypes.cast(ctypes.create_string_buffer(256), c_void_p)", ILLEGAL_ADDRESS, "a host pointer"),
        (REVERSE, "(use(1), allocate(256), use(0))[1]", ILLEGAL_ADDRESS, "device 1, without peer access"),
        (REVERSE, "(call('cuMemFree_v2', x), x)[1]", ILLEGAL_ADDRESS, "freed"),
    ],
)
def test_a_planted_fault_is_named_and_sticks(body, x, status, message):
    done = apart(
        f"x, y = floats(range(64)), allocate(256)\nlaunch(compile_kernel({kernel(body)!r}, 'probe'), [{x}, y])\n"
        "print(library.cuCtxSynchronize(), library.cuMemAlloc_v2(byref(y), c_size_t(4)))"
    )
    assert done.stdout.split() == [str(status)] * 2
    assert "probe, block (0, 0, 0)" in done.stderr
    assert message in done.stderr


def test_the_host_cannot_read_device_memory():
    done = apart("x = floats([1])\nprint(read_floats(x, 1), flush=True)\nctypes.string_at(x, 4)")
    assert (done.stdout, done.returncode) == ("[1.0]\n", -11)


def test_a_forked_child_cannot_use_the_driver():
    assert apart("print(library.cuCtxSynchronize()) if os.fork() == 0 else os.wait()").stdout == f"{NOT_INITIALIZED}\n"


def test_fresh_memory_is_poisoned():
    y = sim.allocate(256)
    assert np.isnan(sim.read_floats(y, 64)).all()
    y = sim.floats(range(64))
    sim.launch(sim.compile_kernel(kernel("__shared__ float s[64]; y[i] = s[i];"), "probe"), [y, y])
    assert np.isnan(sim.read_floats(y, 64)).all()


def test_bad_launches_are_refused():
    function = sim.compile_kernel(kernel("", "__launch_bounds__(128)"), "probe")
    pointers = [c_void_p(), c_void_p()]
    sim.launch(function, pointers, threads=128, shared=48 << 10)
    for options in [{"threads": 129}, {"blocks": (0, 1, 1)}, {"blocks": (1, 65536, 1)}, {"shared": (48 << 10) + 1}]:
        assert refusal(sim.launch, function, pointers, **options) == INVALID_VALUE
    assert refusal(sim.launch, function, pointers[:1]) == INVALID_VALUE
    sim.use(1)
    assert refusal(sim.launch, function, pointers) == INVALID_HANDLE
    sim.call("cuCtxSetCurrent", None)
    assert refusal(sim.launch, function, pointers) == INVALID_CONTEXT


def test_a_missing_wait_between_streams_shows():
    x, y = sim.floats(range(64)), sim.floats([0] * 64)
    sim.call("cuCtxSynchronize")
    side, done = sim.made("cuStreamCreate", 1), sim.made("cuEventCreate", 0)
    sim.launch(sim.compile_kernel(kernel(REVERSE), "probe"), [x, y], stream=side)
    assert sim.read_floats(y, 1) == [0]
    sim.call("cuEventRecord", done, side)
    sim.call("cuStreamWaitEvent", None, done, 0)
    assert sim.read_floats(y, 1) == [63]


@pytest.mark.parametrize(("flip_a", "flip_b"), [(0, 0), (0, 1), (1, 0), (1, 1)])
def test_products_are_column_major_and_checked(flip_a, flip_b):
    m, n, k = 19, 7, 5
    a, b, c = (np.random.default_rng(0).integers(-4, 5, (2, *shape)) for shape in [(m, k), (k, n), (m, n)])
    stored = [x if flip else x.swapaxes(1, 2) for x, flip in [(a, flip_a), (b, flip_b), (c, 0)]]
    addresses = [sim.floats(x.ravel()) for x in stored]
    handle = sim.made("cublasCreate_v2")

    def multiply(short=None, c_stride=m * n):
        strides = [m * k, k * n, c_stride]
        x, y, z = ((addresses[i], 0, stored[i].shape[2] - (i == short), c_longlong(strides[i])) for i in range(3))
        alpha, beta = byref(c_float(2)), byref(c_float(3))
        sim.call("cublasGemmStridedBatchedEx", handle, flip_a, flip_b, m, n, k, alpha, *x, *y, beta, *z, 2, 68, -1)

    assert [refusal(multiply, short) for short in range(3)] + [refusal(multiply, c_stride=m)] == [7] * 4
    multiply()
    assert sim.read_floats(addresses[2], c.size) == (2 * a @ b + 3 * c).swapaxes(1, 2).ravel().tolist()


def on_two_ranks(work, devices=(0, 1)):
    unique = sim.UniqueId()
    sim.call("ncclGetUniqueId", byref(unique))

    def run(rank):
        sim.use(devices[rank])
        communicator = sim.made("ncclCommInitRank", 2, unique, rank)
        result = work(rank, communicator)
        sim.call("ncclCommAbort", communicator)
        return result

    with ThreadPoolExecutor(2) as pool:
        return list(pool.map(run, range(2)))


def test_collectives():
    def work(rank, communicator):
        x, out = sim.floats([rank + 1, 10 * rank + 10]), [sim.floats([0] * 4) for _ in range(6)]
        one, two, end = c_size_t(1), c_size_t(2), (communicator, None)
        sim.call("ncclAllReduce", x, out[0], two, FLOAT32, SUM, *end)
        sim.call("ncclBroadcast", x, out[1], two, FLOAT32, 1, *end)
        sim.call("ncclReduce", x, out[2], two, FLOAT32, SUM, 0, *end)
        sim.call("ncclAllGather", x, out[3], two, FLOAT32, *end)
        sim.call("ncclReduceScatter", x, out[4], one, FLOAT32, SUM, *end)
        sim.call("ncclGroupStart")
        sim.call("ncclSend", x, two, FLOAT32, 1 - rank, *end)
        sim.call("ncclRecv", out[5], two, FLOAT32, 1 - rank, *end)
        sim.call("ncclGroupEnd")
        return [[value for value in sim.read_floats(y, 4) if value] for y in out]

    assert on_two_ranks(work) == [
        [[3, 30], [2, 20], [3, 30], [1, 10, 2, 20], [3], [2, 20]],
        [[3, 30], [2, 20], [], [1, 10, 2, 20], [30], [1, 10]],
    ]


def test_ranks_that_disagree_get_an_error():
    def work(rank, communicator):
        x, error = sim.floats([1, 2]), c_int()
        sim.call("ncclAllReduce", x, x, c_size_t(rank + 1), FLOAT32, SUM, communicator, None)
        sim.call("cuCtxSynchronize")
        sim.call("ncclCommGetAsyncError", communicator, ctypes.byref(error))
        return error.value

    assert on_two_ranks(work) == [5, 5]
    assert refusal(on_two_ranks, work, devices=(0, 0)) == 5
