"""Operations write only where they are told to, and read buffers as PyTorch does."""

import array
import mmap
import struct

import pytest

import rushlight as rl

RANGES = {
    "arange": lambda out: rl.arange(1, 5, out=out),
    "linspace": lambda out: rl.linspace(1, 4, 4, out=out),
    "logspace": lambda out: rl.logspace(0, 3, 4, base=2, out=out),
}


@pytest.mark.parametrize("name", RANGES)
def test_a_range_fills_a_strided_view_in_its_own_shape(name):
    grid, (a, b, c, d) = rl.full((2, 4), -1.0), RANGES[name](rl.empty(0)).tolist()
    assert RANGES[name](grid[:, :2]).shape == (2, 2)
    assert grid.tolist() == [[a, b, -1, -1], [c, d, -1, -1]]


@pytest.mark.parametrize("view", [lambda grid: grid[:, :2], lambda grid: grid[:, 0], lambda grid: grid[0, :2]])
@pytest.mark.parametrize(
    "write",
    [
        lambda out: rl.arange(3, out=out),
        lambda out: rl.zeros(4, out=out),
        lambda out: rl.add(rl.ones(4), 1, out=out),
        lambda out: rl.eye(3, 1, out=out),
    ],
)
def test_a_view_is_not_resized_over_its_neighbours(view, write):
    grid = rl.full((2, 4), -1.0)
    with pytest.raises(RuntimeError, match="would write outside it"):
        write(view(grid))
    assert grid.eq(-1).all()


def test_a_buffer_for_results_may_shrink_and_grow():
    out = rl.empty(6)
    for size in (2, 5, 0, 9):
        assert rl.ones(size, out=out).tolist() == [1] * size


def test_asarray_shares_a_buffer_and_reads_its_bytes_as_the_dtype():
    raw = bytearray(struct.pack("2f", 1.5, 2.5))
    assert rl.asarray(raw).tolist() == rl.asarray(bytes(raw), dtype=rl.float32).tolist() == [1.5, 2.5]
    rl.asarray(raw, dtype=rl.uint8, copy=True).fill_(1)
    assert struct.unpack("2f", raw) == (1.5, 2.5)
    rl.asarray(memoryview(raw), dtype=rl.uint8, copy=False).fill_(7)
    assert list(raw) == [7] * 8
    assert rl.asarray(array.array("h", [1, -2]), dtype=rl.int16).tolist() == [1, -2]
    with pytest.raises(ValueError, match="multiple"):
        rl.asarray(bytearray(7), dtype=rl.int32)
    with pytest.raises(ValueError, match="copy is False"):
        rl.asarray(memoryview(raw)[1:5], dtype=rl.int32, copy=False)


def test_frombuffer_follows_a_file_that_is_mapped_for_reading(tmp_path):
    (path := tmp_path / "tokens").write_bytes(bytes(4))
    with path.open("r+b", buffering=0) as file:
        tokens = rl.frombuffer(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ), dtype=rl.uint8)
        file.write(b"\7")
    assert tokens.tolist() == [7, 0, 0, 0]
    with pytest.raises(RuntimeError, match="read-only"):
        tokens.zero_()


def test_new_takes_its_argument_by_name():
    assert rl.zeros(1).new(size=(2, 3)).shape == rl.LongTensor(size=[2, 3]).shape == (2, 3)
    assert rl.zeros(1).new(data=[2, 3]).tolist() == [2, 3]
    with pytest.raises(TypeError, match="shape"):
        rl.zeros(1).new(shape=(2, 3))


def test_embedding_bag_of_only_empty_bags_has_a_gradient():
    bag = rl.nn.EmbeddingBag(3, 2)
    bag(rl.zeros(0, dtype=rl.long), rl.tensor([0, 0])).sum().backward()
    assert bag.weight.grad.tolist() == [[0, 0]] * 3


def test_a_moving_average_written_with_the_list_operations():
    average, current = [rl.zeros(2), rl.zeros(3)], [rl.ones(2), rl.ones(3)]
    rl._foreach_lerp_(average, current, 0.5)
    rl._foreach_mul_(average, 0.5)
    rl._foreach_add_(average, current, alpha=0.5)
    assert rl.cat(average).tolist() == [0.75] * 5


@pytest.mark.parametrize("other", [[1.0], [rl.ones(2)] * 3, rl.ones(2)])
def test_lists_that_do_not_match_change_nothing(other):
    tensors = [rl.zeros(2), rl.zeros(2)]
    with pytest.raises(RuntimeError, match="_foreach_add_"):
        rl._foreach_add_(tensors, other)
    assert not rl.cat(tensors).any()
