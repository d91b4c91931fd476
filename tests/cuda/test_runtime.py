"""Devices, copies, streams, pinned memory, the allocator and the errors around them."""

import copy
import ctypes
import os
import pickle
import subprocess
import threading

import pytest

import rushlight as rl
from rushlight import cuda, nn

pytestmark = pytest.mark.skipif(not cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")
two_devices = pytest.mark.skipif(cuda.device_count() < 2, reason="needs two GPUs")
caching = pytest.mark.skipif(os.environ.get("RUSHLIGHT_CUDA_CACHING") == "0", reason="the cache is off")
MIB = 1 << 20

VIEWS = {
    "whole": lambda x: x,
    "transposed": lambda x: x.t(),
    "gaps": lambda x: x[1:, ::2],
    "offset": lambda x: x[2],
    "element": lambda x: x[1, 1],
    "empty": lambda x: x[:0],
}


@pytest.mark.parametrize("view", VIEWS.values(), ids=VIEWS)
@pytest.mark.parametrize(
    "route", [("cpu", "cuda"), ("cuda", "cpu"), pytest.param(("cuda:0", "cuda:1"), marks=two_devices)]
)
def test_any_layout_crosses_between_devices(view, route):
    values = rl.arange(24.0).view(4, 6)
    source = view(values.to(route[0]))
    assert source.to(route[1]).tolist() == view(values).tolist()
    assert source.to(route[1]).stride() == view(values).clone().stride()
    target, expected = rl.zeros(4, 6, dtype=rl.int64).to(route[1]), rl.zeros(4, 6, dtype=rl.int64)
    view(target).copy_(source)
    view(expected).copy_(view(values))
    assert target.tolist() == expected.tolist()
    spread = rl.zeros(2, *source.shape).to(route[1]).copy_(source)
    assert spread.tolist() == [view(values).tolist()] * 2


def test_a_source_may_change_as_soon_as_its_copy_returns():
    for size in (10, MIB):
        for source in (rl.ones(size), rl.ones(size).pin_memory()):
            there = source.cuda()
            source.zero_()
            assert there.cpu().sum() == size


def test_gradients_flow_back_across_devices():
    x = rl.tensor([1.0, 2.0], requires_grad=True)
    (x.cuda() * x.pin_memory().cuda()).cpu().sum().backward()
    assert x.grad.is_cpu and x.grad.tolist() == [2, 4]


def test_pinned_memory_is_not_reused_while_a_copy_is_queued():
    there = [rl.full((1000,), float(n)).pin_memory().cuda(non_blocking=True) for n in range(100)]
    assert [tensor.cpu()[-1].item() for tensor in there] == list(range(100))
    back = rl.empty(1000, pin_memory=True)
    assert back.is_pinned() and back[5:].is_pinned() and not back.clone().is_pinned()
    assert back.pin_memory().data_ptr() == back.data_ptr()
    back.copy_(there[7], non_blocking=True)
    cuda.synchronize()
    assert back.tolist() == [7] * 1000
    with pytest.raises(RuntimeError, match="only a CPU tensor can be pinned"):
        there[0].pin_memory()


def test_mixing_devices_names_the_operation_the_argument_and_both_devices():
    x = rl.ones(2, 3).cuda()
    with pytest.raises(RuntimeError, match=r"linear: .*'weight' is on cpu and 'input' is on cuda:0"):
        nn.Linear(3, 1)(x)
    with pytest.raises(RuntimeError, match=r"cat: .*'tensors' has some on cuda:0 and some on cpu"):
        rl.cat([x, x.cpu()])
    with pytest.raises(RuntimeError, match=r"add_: .*'other' is on cuda:0 and 'input' is on cpu"):
        x.cpu().add_(x)
    with pytest.raises(RuntimeError, match=r"randn: .*'generator' is on cpu.*cuda:0"):
        rl.randn(2, device="cuda", generator=rl.Generator())
    with pytest.raises(RuntimeError, match=r"cuda:0.*cpu"):
        rl.tensor(1.0).add_(x[0, 0])
    assert (x * rl.tensor(2.0))[rl.tensor([1])].tolist() == [[2, 2, 2]]


def test_a_bad_index_is_raised_at_the_next_synchronisation_and_the_device_goes_on():
    table, index = rl.arange(6.0).view(3, 2).cuda(), rl.tensor([0, 7]).cuda()
    for wait in (rl.Tensor.cpu, lambda rows: float(rows[0, 0]), lambda _: cuda.synchronize()):
        with pytest.raises(IndexError, match=r"index 7 is out of bounds .* size 3"):
            wait(nn.functional.embedding(index, table))
        assert table[index[:1]].tolist() == [[0, 1]]


@two_devices
def test_the_current_device_belongs_to_the_thread():
    seen = []
    with cuda.device(1):
        assert rl.empty(1, device="cuda").device == rl.device("cuda:1")
        thread = threading.Thread(target=lambda: seen.append(cuda.current_device()))
        thread.start()
        thread.join()
        with cuda.device_of(rl.empty(1, device=0)), cuda.device(None):
            assert rl.accelerator.current_device_index() == 0
        assert cuda.current_device() == 1
    assert (seen, cuda.current_device()) == ([0], 0)
    with pytest.raises(RuntimeError, match="there is no device cuda:99"):
        cuda.set_device(99)
    with pytest.raises(ValueError, match="expected a CUDA device"):
        cuda.synchronize("cpu")


def test_a_default_device_serves_only_tensors_made_from_nothing():
    on_host = rl.ones(2)
    with rl.device("cuda"):
        assert rl.get_default_device() == rl.device("cuda:0")
        assert rl.zeros(1).is_cuda and rl.tensor([1]).is_cuda and nn.Linear(1, 1).weight.is_cuda
        assert rl.zeros_like(on_host).is_cpu and rl.as_tensor(on_host).is_cpu and rl.ones(1, device="cpu").is_cpu
        assert pickle.loads(pickle.dumps(on_host)).is_cpu and rl.get_rng_state().is_cpu
    assert rl.zeros(1).is_cpu


def test_streams_wait_for_each_other():
    side, start, end = cuda.Stream(), cuda.Event(enable_timing=True), cuda.Event(enable_timing=True)
    x = rl.ones(100).cuda()
    start.record()
    side.wait_stream(cuda.current_stream())
    with cuda.stream(side):
        assert cuda.current_stream() == side != cuda.default_stream()
        y = x + 1
    cuda.current_stream().wait_stream(side)
    end.record()
    assert y.tolist() == [2] * 100
    assert side.query() and end.query() and start.elapsed_time(end) >= 0
    with pytest.raises(ValueError, match="enable_timing"):
        side.record_event().elapsed_time(end)


def test_backward_runs_each_node_on_the_stream_of_its_forward_pass():
    side, other, seen = cuda.Stream(), cuda.Stream(), []
    x = rl.full((100,), 3.0, device="cuda", requires_grad=True)
    y = x * 2
    side.wait_stream(cuda.current_stream())
    with side:
        z = y.square()
    for tensor in (y, z):
        tensor.register_hook(lambda _: seen.append(cuda.current_stream()))
    with other:
        # Nothing here waits for the forward pass, or afterwards for the streams that it used.
        z.backward(rl.ones_like(z))
        assert cuda.current_stream() == other
        assert x.grad.tolist() == [24] * 100
    assert seen == [side, cuda.default_stream()]


def test_backward_reads_what_a_side_stream_saved_and_leaves_the_callers_stream_current():
    side, x = cuda.Stream(), rl.full((100,), 0.25, device="cuda", requires_grad=True)
    side.wait_stream(cuda.current_stream())
    with side:
        loss = (x + 1).square().sum()
    loss.backward(retain_graph=True)
    assert x.grad.tolist() == [2.5] * 100
    loss.register_hook(lambda _: 1 / 0)
    with pytest.raises(ZeroDivisionError):
        loss.backward()
    assert cuda.current_stream() == cuda.default_stream()


@caching
def test_a_block_that_another_stream_uses_is_not_handed_out():
    side, x = cuda.Stream(), rl.ones(1000).cuda()
    side.wait_stream(cuda.current_stream())
    with side:
        y = x + 1
    x.record_stream(side)
    del x
    assert rl.full((1000,), 50.0, device="cuda").tolist() == [50] * 1000
    side.synchronize()
    assert y.tolist() == [2] * 1000


def test_memory_goes_with_the_last_reference(no_collector):
    before = rl.memory.stats("cuda")
    cuda.reset_peak_memory_stats()
    view = rl.empty(3 * MIB + 1, dtype=rl.uint8, device="cuda")[:5]
    assert cuda.memory_allocated() == before.live_bytes + 3 * MIB + 1 <= cuda.memory_reserved()
    del view
    after = rl.memory.stats("cuda")
    assert (after.live_bytes, after.live_tensors) == (before.live_bytes, before.live_tensors)
    assert cuda.max_memory_allocated() == before.live_bytes + 3 * MIB + 1


@caching
def test_the_cache_stays_near_the_peak_as_shapes_change(no_collector):
    cuda.empty_cache()
    base = cuda.memory_reserved()
    cuda.reset_peak_memory_stats()
    for size in range(10, 50):
        batch = [rl.empty(size * MIB + 1000 * part, dtype=rl.uint8, device="cuda") for part in range(4)]
        del batch
    assert cuda.max_memory_reserved() - base < 1.3 * 4 * 49 * MIB
    cuda.empty_cache()
    assert cuda.memory_reserved() == base


@pytest.mark.fills_the_device
def test_running_out_empties_the_cache_then_raises():
    cuda.empty_cache()
    share = cuda.mem_get_info()[0] * 6 // 10
    with cuda.Stream():
        rl.empty(share, dtype=rl.uint8, device="cuda")
    # That block is cached for another stream, so it has to go back to the driver first.
    held = rl.empty(share, dtype=rl.uint8, device="cuda")
    with pytest.raises(cuda.OutOfMemoryError, match=r"out of memory: cannot allocate .* on cuda:0.*free of"):
        rl.empty(share, dtype=rl.uint8, device="cuda")
    del held
    cuda.empty_cache()
    rl.memory.set_limit(cuda.memory_allocated() + 100, "cuda")
    try:
        with pytest.raises(rl.OutOfMemoryError, match="the limit is"):
            rl.empty(26, device="cuda")
    finally:
        rl.memory.set_limit(None, "cuda")
    assert rl.ones(2).cuda().tolist() == [1, 1]


def test_each_device_has_a_generator_that_manual_seed_sets():
    def draw():
        return nn.functional.dropout(rl.rand(64, device="cuda")).tolist()

    rl.manual_seed(3)
    host_state, first, state = rl.get_rng_state(), draw(), cuda.get_rng_state()
    second = draw()
    assert first != second and rl.equal(rl.get_rng_state(), host_state)
    cuda.set_rng_state(state)
    with rl.random.fork_rng():
        assert draw() == second
    assert draw() == second
    cuda.manual_seed_all(3)
    assert (draw(), cuda.initial_seed()) == (first, 3)
    own = copy.deepcopy(rl.Generator("cuda").manual_seed(3))
    assert own.device.type == "cuda"
    rl.manual_seed(3)
    assert rl.rand(5, device="cuda", generator=own).tolist() == rl.rand(5, device="cuda").tolist()


def test_checkpointing_redraws_the_same_dropout():
    from rushlight.utils.checkpoint import checkpoint

    x = rl.ones(64, device="cuda", requires_grad=True)
    y = checkpoint(lambda x: nn.functional.dropout(x) * x, x, use_reentrant=False)
    y.sum().backward()
    assert x.grad.tolist() == (2 * y).tolist()


def test_dlpack_shares_device_memory_in_stream_order():
    x = rl.zeros(2, 3).cuda() + 1
    assert x.__dlpack_device__() == (2, 0)

    class Producer:
        __dlpack_device__ = x.__dlpack_device__

        def __dlpack__(self, **options):
            with cuda.default_stream():
                return (x + 1).t().__dlpack__(**options)

    with cuda.Stream():
        assert rl.from_dlpack(Producer()).tolist() == [[2, 2]] * 3
    shared = rl.from_dlpack(x)
    assert (shared.device, shared.data_ptr()) == (x.device, x.data_ptr())
    assert rl.from_dlpack(x.__dlpack__(dl_device=(1, 0))).is_cpu


def test_the_array_interface_describes_device_memory():
    x = rl.arange(24.0, device="cuda").view(4, 6)
    whole = {"typestr": "<f4", "shape": (4, 6), "strides": None, "data": (x.data_ptr(), False), "version": 2}
    assert x.__cuda_array_interface__ == whole
    part = {"shape": (3, 3), "strides": (8, 24), "data": (x.data_ptr() + 24, False)}
    assert x[1:, ::2].t().__cuda_array_interface__ == whole | part
    kinds = {rl.bool: "|b1", rl.int64: "<i8", rl.float16: "<f2", rl.bfloat16: "<V2", rl.complex64: "<c8"}
    assert {dtype: x.to(dtype).__cuda_array_interface__["typestr"] for dtype in kinds} == kinds
    assert not hasattr(x.cpu(), "__cuda_array_interface__") and not hasattr(x.to_sparse(), "__cuda_array_interface__")
    with pytest.raises(RuntimeError, match="detach"):
        _ = x.requires_grad_().__cuda_array_interface__


def test_an_empty_tensor_exports_no_address():
    pointer_of = ctypes.PYFUNCTYPE(ctypes.c_void_p, ctypes.py_object, ctypes.c_char_p)
    for x in (rl.empty(0, 3, device="cuda"), rl.ones(4, device="cuda")[2:2]):
        assert x.data_ptr() == 0 and x.__cuda_array_interface__["data"] == (0, False)
        capsule = x.__dlpack__()
        # The address is the first field of what the capsule holds.
        array = pointer_of(("PyCapsule_GetPointer", ctypes.pythonapi))(capsule, b"dltensor")
        assert ctypes.c_void_p.from_address(array).value is None
        assert rl.from_dlpack(capsule).shape == x.shape


def test_tensors_keep_their_device_as_text_pickles_and_types():
    x = cuda.FloatTensor([1, 2])
    assert repr(x) == "tensor([1., 2.], device='cuda:0')"
    assert isinstance(x, cuda.FloatTensor) and not isinstance(x, rl.FloatTensor)
    assert rl.ones(1).type(cuda.FloatTensor).type() == "torch.cuda.FloatTensor"
    for other in (pickle.loads(pickle.dumps(x)), copy.deepcopy(x)):
        assert (other.device, other.tolist()) == (x.device, [1, 2])
    with pytest.raises(TypeError, match=r"cpu\(\)"):
        x.numpy()


def test_a_forked_child_is_told_what_to_do(run_python):
    output = run_python("""
        import os, rushlight as rl
        x, pinned = rl.ones(2).cuda(), rl.ones(2).pin_memory()
        if os.fork() == 0:
            try:
                x.cpu()
            except RuntimeError as error:
                print(error, flush=True)
            del x, pinned
            os._exit(0)
        assert os.wait()[1] == 0
        print(x.tolist())
    """)
    assert "forked child" in output and '"spawn"' in output and output.endswith("[1.0, 1.0]\n")


def test_a_damaged_or_unwritable_cache_only_costs_a_recompile(run_python, tmp_path):
    def run(folder):
        script = "import rushlight as rl; print(rl.full((2,), 3.0, device='cuda').tolist())"
        assert run_python(script, {**os.environ, "RUSHLIGHT_CACHE_DIR": str(folder)}) == "[3.0, 3.0]\n"

    run(tmp_path)
    (entry,) = (tmp_path / "kernels").iterdir()
    whole, written = entry.read_bytes(), entry.stat().st_mtime_ns
    run(tmp_path)
    assert entry.stat().st_mtime_ns == written
    entry.write_bytes(whole[:-9])
    run(tmp_path)
    assert entry.stat().st_size == len(whole)
    run(entry)


def test_the_doctor_tries_each_device(run_python):
    output = run_python("from rushlight.cli import main; assert main(['doctor']) == 0")
    assert output.count("gave the right answer") == cuda.device_count()


@pytest.mark.skipif("RUSHLIGHT_CUDA_SIM" not in os.environ, reason="needs the simulator's libraries")
def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(run_python, tmp_path):
    script = """
        import warnings, rushlight as rl, rushlight.cli
        with warnings.catch_warnings(record=True) as caught:
            assert not rl.cuda.is_available()
        print(caught[0].message)
        assert rushlight.cli.main(["doctor"]) == 1
    """
    (tmp_path / "libcuda.so").symlink_to(os.path.join(os.environ["RUSHLIGHT_CUDA_LIBRARIES"], "libcuda.so"))
    output = run_python(script, {**os.environ, "RUSHLIGHT_CUDA_LIBRARIES": str(tmp_path)})
    assert output.startswith('CUDA is not available: NVRTC was not found: run `pip install ".[cuda]"`')
    output = run_python(script, {**os.environ, "RUSHLIGHT_SIM_DRIVER_VERSION": "12040"})
    assert output.startswith("CUDA is not available: the driver serves CUDA 12.4, not 13")


@pytest.mark.skipif("RUSHLIGHT_CUDA_SIM" not in os.environ, reason="needs the simulator's libraries")
def test_another_toolkit_on_the_loaders_path_is_not_used(run_python, tmp_path):
    """cudarc's own search would take these, and panic at the first function that they lack."""
    (tmp_path / "empty.c").touch()
    for name in ("cuda", "nvrtc", "cublas", "cublasLt"):
        subprocess.run(["gcc", "-shared", "empty.c", "-o", f"lib{name}.so"], cwd=tmp_path, check=True)
    script = """
        import rushlight as rl
        x = rl.ones(2, 2, device="cuda")
        print((x @ rl.nn.functional.linear(x, x, x[0])).tolist())
    """
    assert run_python(script, {**os.environ, "LD_LIBRARY_PATH": str(tmp_path)}) == "[[6.0, 6.0], [6.0, 6.0]]\n"
    script = "import rushlight as rl; print(rl.cuda.is_available(), rl._C.cuda_libraries(None)[0][4][-1][1])"
    output = run_python(script, {**os.environ, "RUSHLIGHT_CUDA_LIBRARIES": str(tmp_path)})
    assert output == "False it has no cuGetErrorString\n"
