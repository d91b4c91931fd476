"""The dtypes that are for storage: the unsigned integers above 8 bits, and the 8-bit floats."""

import copy
import io
import math
import pickle

import numpy as np
import pytest

import rushlight as rl

pytestmark = pytest.mark.any_device

UNSIGNED = [rl.uint16, rl.uint32, rl.uint64]
FLOAT8 = [rl.float8_e4m3fn, rl.float8_e5m2, rl.float8_e4m3fnuz, rl.float8_e5m2fnuz, rl.float8_e8m0fnu]
each_unsigned = pytest.mark.parametrize("dtype", UNSIGNED, ids=str)
each_float8 = pytest.mark.parametrize("dtype", FLOAT8, ids=str)
each_dtype = pytest.mark.parametrize("dtype", UNSIGNED + FLOAT8, ids=str)


def name_of(dtype):
    return str(dtype).removeprefix("torch.")


def sample(dtype):
    """Four values that the dtype holds exactly. The last has the top bit set, or is the largest."""
    return [1, 4, 2, (rl.finfo if dtype.is_floating_point else rl.iinfo)(dtype).max]


@each_dtype
def test_values_survive_being_moved(dtype):
    a, b, c, d = values = sample(dtype)
    x, index, mask = rl.tensor(values, dtype=dtype), rl.tensor([3, 0]), rl.tensor([True, False, False, True])
    written = x.clone()
    written[index] = x[1:3]
    written[1] = d
    cases = [
        (x.view(2, 2).t().contiguous(), [[a, c], [b, d]]),
        (rl.cat([x[2:], x[:1]]), [c, d, a]),
        (x[index], [d, a]),
        (x[mask], [a, d]),
        (x.flip(0), [d, c, b, a]),
        (rl.where(mask, x, 2), [a, 2, 2, d]),
        (x.masked_fill(~mask, d), [a, d, d, d]),
        (rl.full_like(x, d), [d] * 4),
        (written, [c, d, c, b]),
        (copy.deepcopy(x), values),
        (pickle.loads(pickle.dumps(x)), values),
        (rl.from_dlpack(x), values),
        (x.cpu().to(x.device), values),
        (x.type(x.type()), values),
        (x.view(rl.uint8).view(dtype), values),
    ]
    for number, (found, expected) in enumerate(cases):
        assert (found.dtype, found.tolist()) == (dtype, expected), number
    assert x[3].item() == d and int(x[3]) == d


@each_dtype
def test_comparisons_go_by_value(dtype):
    x = rl.tensor(values := sample(dtype), dtype=dtype)
    assert (x == values[3]).tolist() == [False, False, False, True]
    assert (x > 2).tolist() == (2 < x).tolist() == [False, True, False, True]  # noqa: SIM300
    assert x.isfinite().all() and not x.isinf().any()
    assert (x <= x.flip(0)).tolist() == [True, False, True, False]


@each_float8
def test_every_8_bit_float_survives_float32_and_rounds_to_its_nearest(dtype):
    codes = rl.arange(256).to(rl.uint8)
    values = codes.view(dtype).float()
    finite = values.isfinite()
    assert values.to(dtype).view(rl.uint8)[finite].tolist() == codes[finite].tolist()
    assert values.cpu().view(rl.int32).equal(codes.cpu().view(dtype).float().view(rl.int32))
    assert values[finite].max().item() == rl.finfo(dtype).max
    assert (codes.view(dtype) != codes.view(dtype)).tolist() == values.isnan().tolist()
    steps = values[finite].unique()[int(dtype == rl.float8_e8m0fnu) :].double()
    below, above = steps[:-1], steps[1:]
    assert below.lerp(above, 0.49).to(dtype).tolist() == below.tolist()
    assert below.lerp(above, 0.51).to(dtype).tolist() == above.tolist()
    edges = rl.cat([below.lerp(above, 0.5).float(), rl.tensor([math.inf, -math.inf, math.nan, 3e38, -0.0, 1e-40])])
    assert edges.to(dtype).view(rl.uint8).tolist() == edges.cpu().to(dtype).view(rl.uint8).tolist()


@each_unsigned
def test_unsigned_integers_convert_by_value(dtype):
    x = rl.tensor(values := sample(dtype), dtype=dtype)
    assert x.double().tolist() == [float(value) for value in values]
    assert x.to(rl.uint64).tolist() == values
    assert x.to(rl.uint16).tolist() == [1, 4, 2, 65535]
    assert x.sort().values.tolist() == sorted(values)
    assert (x * x).tolist() == [1, 16, 4, 1]


def test_uint64_above_int64():
    large = 2**63 + 2**39 + 1  # just above a tie of float32
    x = rl.tensor([large], dtype=rl.uint64)
    assert x.float().item() == 2**63 + 2**40
    assert rl.tensor([1e19, 3.9], dtype=rl.float64).to(rl.uint64).tolist() == [10**19, 3]
    x[0] = 1e19
    assert range(2**64)[x[0]] == 10**19 and f"{x[0]}" == str(10**19)
    assert (rl.ones(1) * 2**63).item() == 2**63
    small = rl.arange(3)
    for misuse in (lambda: small < 2**63, lambda: small.fill_(2**63), lambda: rl.arange(2**63, 2**63 + 2)):
        with pytest.raises(RuntimeError, match="overflow"):
            misuse()
    minus_one = rl.tensor([2**64 - 1], dtype=rl.uint64)
    for index in (minus_one, minus_one[0]):
        with pytest.raises((IndexError, ValueError), match=r"out of range|does not fit"):
            small[index]


@each_dtype
@pytest.mark.parametrize(
    "program",
    [
        "x + x",
        "x - 1",
        "-x",
        "x // x",
        "x.max()",
        "x.argmax()",
        "x.clamp(1, 2)",
        "x.cummax(0)",
        "x == x.long()",
        "rl.searchsorted(x, x)",
        "rl.arange(3, dtype=x.dtype)",
        "rl.randn_like(x)",
        "x.random_()",
        "rl.nn.functional.max_pool1d(x[None], 2)",
    ],
)
def test_other_arithmetic_is_refused_by_name(dtype, program):
    with pytest.raises(NotImplementedError, match=name_of(dtype)):
        eval(program, {"rl": rl, "x": rl.tensor(sample(dtype), dtype=dtype)})


@each_float8
def test_gradients_pass_through_an_8_bit_float(dtype):
    x = rl.tensor([1.01, 2.0], requires_grad=True)
    (x.to(dtype).float() * rl.tensor([2.01, 0.5])).sum().backward()
    assert x.grad.tolist() == [2, 0.5]


@pytest.mark.cpu_only
@pytest.mark.parametrize("dtype", [rl.uint16, rl.float8_e4m3fn], ids=str)
def test_a_large_conversion_needs_little_working_memory(dtype):
    source = (rl.arange(3 * 2**21 + 6) % 13).bfloat16().view(3, -1).t()
    stored = source.to(dtype)
    rl.memory.reset_peak()
    before = rl.memory.stats().live_bytes
    restored = stored.bfloat16()
    assert rl.memory.stats().peak_bytes - before < restored.nbytes + 2**23
    assert restored.equal(source)


@pytest.mark.cpu_only
@each_dtype
def test_the_meta_device_takes_them_at_any_size(dtype):
    x = rl.ones(2**30, 2**20, device="meta").t().to(dtype)
    assert (x.dtype, x.stride(), x.double().shape, (x == 1).dtype) == (dtype, (1, 2**20), x.shape, rl.bool)
    assert x[rl.zeros(3, dtype=rl.uint64, device="meta")].shape == (3, 2**30)
    rl.save(x, file := io.BytesIO())
    assert rl.load(io.BytesIO(file.getvalue())).dtype == dtype
    with pytest.raises(NotImplementedError, match=name_of(dtype)):
        x + x


@pytest.mark.cpu_only
@each_unsigned
def test_numpy_arrays_keep_their_unsigned_type(dtype):
    array = np.array(values := sample(dtype), name_of(dtype))
    made = [rl.tensor(array), rl.from_numpy(array), rl.from_dlpack(array), rl.frombuffer(array.data, dtype=dtype)]
    made += [rl.utils.data.default_collate([array])[0], rl.utils.data.default_collate(list(array))]
    for tensor in made:
        assert (tensor.dtype, tensor.tolist()) == (dtype, values)
        assert tensor.numpy().dtype == array.dtype and np.shares_memory(tensor.numpy(), np.from_dlpack(tensor))
    assert rl.arange(5)[array[:3]].tolist() == values[:3]


@pytest.mark.cpu_only
def test_a_token_file_and_a_depth_map_become_numbers():
    assert rl.from_numpy(np.array([50256], np.uint16)).long().tolist() == [50256]
    assert rl.from_numpy(np.array([1, 65535], np.uint16)).float().tolist() == [1, 65535]


@each_dtype
def test_files_hold_them(dtype, tmp_path):
    x = rl.tensor(values := sample(dtype), dtype=dtype)
    for zipped in (True, False):
        rl.save([x[1:], x[2:], x[:0], dtype], path := tmp_path / "x.pt", _use_new_zipfile_serialization=zipped)
        tail, end, empty, saved_dtype = rl.load(path, mmap=zipped)
        assert (tail.dtype, empty.dtype, saved_dtype, tail.tolist()) == (dtype, dtype, dtype, values[1:])
        assert end.data_ptr() == tail[1].data_ptr()
    safetensors = pytest.importorskip("rushlight.safetensors")
    safetensors.save_file({"x": x}, path := tmp_path / "x.safetensors")
    for loaded in (safetensors.load_file(path)["x"], safetensors.load(path.read_bytes())["x"]):
        assert (loaded.dtype, loaded.tolist()) == (dtype, values)


@pytest.mark.cpu_only
@each_dtype
def test_a_traced_model_holds_them(dtype, tmp_path):
    class Scaled(rl.nn.Module):
        def __init__(self):
            super().__init__()
            self.register_buffer("weight", rl.tensor(sample(dtype), dtype=dtype))

        def forward(self, x):
            return x * self.weight.double(), self.weight == sample(dtype)[3], x.to(dtype)

    model, x = Scaled(), rl.tensor([1.0, 2, 4, 8], dtype=rl.float64)
    rl.jit.trace(model, x).save(path := tmp_path / "model.rlm")
    for found, expected in zip(rl.jit.load(path)(x * 2), model(x * 2), strict=True):
        assert (found.dtype, found.tolist()) == (expected.dtype, expected.tolist())


@pytest.mark.cpu_only
def test_onnx_refuses_8_bit_floats_by_name():
    pytest.importorskip("onnx")

    class Rounded(rl.nn.Module):
        def forward(self, x):
            return x.to(rl.float8_e5m2).float()

    with pytest.raises(NotImplementedError, match="float8_e5m2"):
        rl.onnx.export(Rounded(), rl.ones(2), io.BytesIO())


def test_what_a_complex_dtype_says_of_itself():
    assert rl.complex64.is_complex and not rl.complex64.is_floating_point and rl.complex64.itemsize == 8
    assert (rl.complex64.to_real(), rl.float64.to_complex()) == (rl.float32, rl.complex128)
    assert rl.finfo(rl.complex64) == rl.finfo(rl.float32)
    with pytest.raises(TypeError, match="complex64"):
        rl.set_default_dtype(rl.complex64)
