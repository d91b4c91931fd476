"""Storages, and resizing under views."""

import copy
import pickle
import struct

import pytest

import rushlight as rl
from rushlight import memory

pytestmark = pytest.mark.usefixtures("no_collector")


def test_views_have_one_storage():
    x = rl.arange(4, dtype=rl.int16)
    storage = x[2:].untyped_storage()
    assert storage is x.untyped_storage() is x.data.untyped_storage() and rl.is_storage(storage)
    assert (storage.data_ptr(), storage.nbytes(), len(storage)) == (x.data_ptr(), 8, 8)
    assert bytes(storage) == struct.pack("4h", 0, 1, 2, 3) and x[2:].storage().tolist() == [0, 1, 2, 3]
    storage[2:4].fill_(0)
    x.storage()[3] = 7
    assert x.tolist() == [0, 0, 2, 7] and isinstance(x.storage(), rl.ShortStorage)


def test_set_takes_a_storage_and_grows_it():
    x = rl.arange(6.0)
    assert rl.empty(0).set_(x.untyped_storage(), 1, (2, 2), (3, 1)).tolist() == [[1, 2], [4, 5]]
    longer = rl.empty(0).set_(x.storage(), 0, (8,))
    longer[0] = 9
    assert x[0] == 9 and x.untyped_storage().nbytes() == 32 and x.new(x.storage()).shape == (8,)
    with pytest.raises(RuntimeError, match=r"must be torch\.int64"):
        rl.empty(0, dtype=rl.long).set_(x.storage())


def test_resize_keeps_its_views_and_frees_the_old_memory():
    before = memory.stats().live_bytes
    x = rl.zeros(2)
    view = x[1:]
    for size in range(3, 100):
        x.resize_(size)
    x[1] = 5
    assert view.tolist() == [5] and memory.stats().live_bytes - before == 99 * 4
    rl.ones(200, out=x)
    assert view.tolist() == [1] and memory.stats().live_bytes - before == 800
    del x, view
    assert memory.stats().live_bytes == before


def test_an_array_outlives_a_resize():
    x = rl.ones(1000)
    array = x.numpy()
    x.resize_(100_000)
    reuse = [rl.zeros(1000) for _ in range(4)]
    assert array.sum() == 1000 and not any(map(rl.any, reuse))


def test_a_tensor_whose_storage_has_shrunk_is_refused_until_it_grows_again():
    x, before = rl.ones(100), memory.stats().live_bytes
    x.untyped_storage().resize_(0)
    assert memory.stats().live_bytes == before - 400 and x.shape == (100,)
    for use in (x.sum, x.numpy, x.tolist, x.zero_, x[5].item, lambda: x.view(10, 10) @ x.view(10, 10)):
        with pytest.raises(RuntimeError, match="resized to 0"):
            use()
    x.untyped_storage().resize_(400)
    assert x.fill_(2).sum() == 200


@pytest.mark.parametrize("shared", [False, True])
def test_from_file_maps_without_a_copy(tmp_path, shared):
    (path := tmp_path / "numbers").write_bytes(struct.pack("4f", 1, 2, 3, 4))
    before = memory.stats().live_bytes
    storage = rl.UntypedStorage.from_file(path, shared, 16)
    x = rl.asarray(storage[8:], dtype=rl.uint8).view(rl.float32)
    assert x.data_ptr() == storage.data_ptr() + 8 and memory.stats().live_bytes == before
    assert not storage.resizable() and storage.filename == (str(path) if shared else None)
    del storage
    assert x.neg_().tolist() == [-3, -4]
    assert struct.unpack("4f", path.read_bytes())[3] == (-4 if shared else 4)


def test_from_file_reads_unaligned_numbers_and_names_what_is_wrong(tmp_path):
    (path := tmp_path / "numbers").write_bytes(b"x" + struct.pack("2f", 1, 2))
    assert rl.asarray(rl.UntypedStorage.from_file(path, nbytes=9)[1:], dtype=rl.float32).tolist() == [1, 2]
    with pytest.raises(RuntimeError, match="has 9 bytes"):
        rl.UntypedStorage.from_file(path, nbytes=10)
    with pytest.raises(RuntimeError, match="No such file"):
        rl.UntypedStorage.from_file(tmp_path / "absent", nbytes=1)


@pytest.mark.parametrize("mmap", [False, True])
def test_a_checkpoint_holds_storages(tmp_path, mmap):
    x = rl.tensor([1, 2, 3], dtype=rl.int16)
    rl.save([x[2:], x.storage(), rl.UntypedStorage([7, 8]), rl.FloatStorage()], path := tmp_path / "x.pt")
    last, typed, untyped, empty = rl.load(path, mmap=mmap)
    assert type(typed) is rl.ShortStorage and typed.tolist() == [1, 2, 3]
    assert untyped.untyped().tolist() == [7, 8] and len(empty) == 0
    typed[2] = 9
    assert last.item() == 9
    with pytest.raises(NotImplementedError, match="uint16"):
        rl.save(x.view(rl.uint16).storage(), path)


def test_copies_of_a_storage():
    x = rl.tensor([1, 2], dtype=rl.int32)
    for copied in (copy.copy(x.storage()), copy.deepcopy(x.storage()), pickle.loads(pickle.dumps(x.storage()))):
        assert copied.tolist() == [1, 2] and copied.data_ptr() != x.data_ptr()
    y, storage = copy.deepcopy((x, x.untyped_storage()))
    assert y.untyped_storage() is storage
    assert rl.IntStorage.from_buffer(struct.pack(">2i", 3, 4), "big").tolist() == [3, 4]
    assert rl.ByteTensor(rl.ByteStorage.from_buffer(b"ab")).tolist() == [97, 98]


def test_a_collate_function_can_stack_into_shared_memory():
    sample = rl.ones(2)
    out = sample.new(sample._typed_storage()._new_shared(6)).resize_(3, 2)
    assert rl.stack([sample] * 3, out=out).is_shared() and out.sum() == 6


def test_a_scope_does_not_close_a_storage():
    with rl.scope():
        storage = rl.ones(1, dtype=rl.uint8).untyped_storage()
    assert storage.tolist() == [1]
