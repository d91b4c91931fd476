import copy
import pickle
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl

SHARED_DTYPES = ["float64", "float32", "float16", "int64", "int32", "int16", "int8", "uint8", "bool"]


@pytest.mark.parametrize("name", SHARED_DTYPES)
@pytest.mark.parametrize("to_tensor, to_array", [(rl.from_numpy, rl.Tensor.numpy), (rl.from_dlpack, np.from_dlpack)])
def test_arrays_are_shared_both_ways(name, to_tensor, to_array):
    array = np.zeros((4, 6), name)
    tensor = to_tensor(array[1:, ::2].T)
    assert (tensor.dtype, tensor.shape, tensor.stride()) == (getattr(rl, name), (3, 3), (2, 6))
    tensor[1, 0] = 1
    back = to_array(tensor)
    assert array[1, 2] == 1 and back.dtype == array.dtype and np.shares_memory(back, array)
    assert back.tolist() == tensor.tolist()
    for shape in [(), (0, 3)]:
        assert to_array(to_tensor(np.ones(shape, name))).shape == shape


def test_read_only_memory_is_never_written():
    tensor = rl.from_numpy(np.frombuffer(bytes(16), np.float32))
    for write in (tensor.zero_, lambda: tensor[1:].add_(1), lambda: rl.ones(4, out=tensor), tensor.data.normal_):
        with pytest.raises(RuntimeError, match="read-only"):
            write()
    assert not tensor.numpy().flags.writeable and (tensor + 1).tolist() == [1] * 4


@pytest.mark.parametrize(
    "array",
    [
        np.arange(4.0)[::-1],
        np.arange(4, dtype=">i4"),
        np.frombuffer(b"\0" + np.arange(4.0).tobytes(), np.float64, offset=1),
        np.array([(1, 2.0), (3, 4.0)], dtype="i1,f8")["f1"],
    ],
    ids=["reversed", "big-endian", "unaligned", "field"],
)
def test_awkward_arrays_are_copied_but_not_shared(array):
    assert rl.tensor(array).tolist() == rl.as_tensor(array).tolist() == array.tolist()
    with pytest.raises(ValueError):
        rl.from_numpy(array)


def test_what_cannot_cross_says_what_to_do():
    with pytest.raises(TypeError, match="datetime64"):
        rl.from_numpy(np.zeros(2, "datetime64[s]"))
    with pytest.raises(TypeError, match=r"float\(\)"):
        rl.ones(2, dtype=rl.bfloat16).numpy()
    with pytest.raises(RuntimeError, match=r"detach\(\)"):
        rl.ones(2, requires_grad=True).numpy()
    capsule = rl.to_dlpack(rl.ones(2, dtype=rl.bfloat16))
    assert rl.from_dlpack(capsule).dtype == rl.bfloat16
    with pytest.raises(RuntimeError, match="used already"):
        rl.from_dlpack(capsule)


def test_two_tensors_over_one_array_are_known_to_overlap():
    array = np.arange(100.0)
    rl.from_numpy(array[1:]).add_(rl.from_numpy(array[:-1]))
    assert array[1:].tolist() == list(range(1, 198, 2))


def test_arithmetic_mixes_with_numpy():
    x = rl.tensor([1.0, 2.0])
    for result in (x * np.float64(2), np.float32(2) * x, np.int64(2) * x):
        assert isinstance(result, rl.Tensor) and result.dtype == rl.float32 and result.tolist() == [2, 4]
    for result in (x + np.ones(2), np.ones(2) + x):
        assert isinstance(result, rl.Tensor) and result.dtype == rl.float64 and result.tolist() == [2, 3]
    assert np.asarray(x, dtype=np.int8).tolist() == [1, 2] and np.shares_memory(np.asarray(x), x.numpy())
    assert not np.shares_memory(np.array(x), x.numpy())
    assert x[np.array([1, 0])].tolist() == [2, 1] and x[np.int32(1)] == 2 and x.view(np.int64(2), 1).shape == (2, 1)


@pytest.mark.parametrize(
    "data, dtype, shape",
    [
        (3, rl.int64, ()),
        ([True, 2], rl.int64, (2,)),
        ([[1, 2.5]], rl.float32, (1, 2)),
        ([[], []], rl.float32, (2, 0)),
        (range(3), rl.int64, (3,)),
        ([np.float64(1), 2], rl.float64, (2,)),
        ([np.ones(3, np.int16)] * 2, rl.int16, (2, 3)),
        ([rl.tensor(1.0, dtype=rl.float16)], rl.float16, (1,)),
    ],
)
def test_nested_data_gives_the_dtype_and_shape(data, dtype, shape):
    tensor = rl.tensor(data)
    assert (tensor.dtype, tensor.shape) == (dtype, shape)


def test_bad_data_is_refused():
    endless = []
    endless.append(endless)
    for data, error in [
        ([[1, 2], [3]], ValueError),
        ([[1], 2], TypeError),
        ([1, [2]], TypeError),
        ([[], [1]], ValueError),
        (endless, ValueError),
        ("12", TypeError),
        ([None], RuntimeError),
        ([2**70], ValueError),
        ([rl.ones(2)], ValueError),
        (range(2**60), RuntimeError),
    ]:
        with pytest.raises(error):
            rl.tensor(data)
    with pytest.raises(RuntimeError, match="overflow"):
        rl.tensor([300], dtype=rl.uint8)


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda value: pickle.loads(pickle.dumps(value))])
def test_copies_are_whole_and_separate(duplicate):
    turned = rl.arange(24.0).view(2, 3, 4).permute(2, 0, 1).requires_grad_()
    turned.note = ["mine"]
    tensors = [
        turned,
        rl.tensor(3).bfloat16(),
        rl.ones(0, 2),
        rl.arange(3).expand(2, 3),
        rl.eye(2).to_sparse(),
        rl.ones(5).bool()[::2],
    ]
    for tensor, other in zip(tensors, duplicate(tensors), strict=True):
        assert (other.dtype, other.shape, other.layout, other.requires_grad) == (
            tensor.dtype,
            tensor.shape,
            tensor.layout,
            tensor.requires_grad,
        )
        assert other.to_dense().tolist() == tensor.to_dense().tolist()
    other = duplicate(turned)
    assert other.stride() == turned.stride() and other.note == ["mine"] and other.data_ptr() != turned.data_ptr()
    others = [rl.float16, rl.device("cuda:1"), rl.Size([2]), rl.channels_last, rl.strided, rl.relu]
    assert duplicate(others) == others
    assert duplicate(rl.arange(3).max(0)).indices == 2
    generator = rl.Generator().manual_seed(3)
    assert rl.rand(1, generator=duplicate(generator)) == rl.rand(1, generator=generator)


def test_tensors_act_as_python_numbers():
    assert f"{rl.tensor(0.12345):.2f} {rl.tensor([1, 2])}" == "0.12 tensor([1, 2])"
    assert (int(rl.tensor([2.9])), float(rl.tensor(3)), "abc"[rl.tensor(1)], bool(rl.zeros(1))) == (2, 3.0, "b", False)
    x = rl.ones(2)
    assert {x: 1}[x] == 1 and (x == None) is False  # noqa: E711
    with pytest.raises(RuntimeError, match="ambiguous"):
        bool(x)
    with pytest.raises(TypeError):
        x + "1"


def test_what_version_0_1_pickled_still_opens():
    stored = pickle.loads((Path(__file__).parents[1] / "fixtures" / "objects-0.1.pickle").read_bytes())
    turned, model = stored["turned"], stored["model"]
    assert (turned.dtype, turned.stride(), turned.tolist()) == (rl.bfloat16, (1, 3), [[0, 3], [1, 4], [2, 5]])
    assert stored["sparse"].to_dense().tolist() == [[1, 0], [0, 1]]
    assert model(rl.ones(1, 2))[0].tolist() == pytest.approx(stored["output"][0], rel=1e-5)
    optimizer = rl.optim.Adam(model.parameters())
    optimizer.load_state_dict(stored["optimizer"])
    assert optimizer.state[model[0].weight]["step"] == 1 and optimizer.param_groups[0]["lr"] == 0.1
    assert rl.rand(1, generator=stored["generator"]) == rl.rand(1, generator=rl.Generator().manual_seed(3))
