"""Epochs that overlap, the private names that libraries use, and collation."""

import multiprocessing
import os
from itertools import islice

import numpy as np
import pytest

import rushlight as rl
from rushlight.utils import data
from rushlight.utils.data import DataLoader, _utils, dataloader
from rushlight.vision import transforms as T
from vision_files import folder_of, numbered

pytestmark = pytest.mark.usefixtures("no_collector")
PERSISTENT = {"num_workers": 2, "persistent_workers": True, "multiprocessing_context": "fork"}
EVERY_WAY = pytest.mark.parametrize("options", [{}, {**PERSISTENT, "persistent_workers": False}, PERSISTENT])
PAIRS = [[0, 1], [2, 3], [4, 5]]


class Stream(data.IterableDataset):
    def __iter__(self):
        worker = data.get_worker_info()
        return iter(range(worker.id, 24, worker.num_workers) if worker else range(24))


class Forever:
    def __init__(self, batches):
        self.batches = batches

    def __iter__(self):
        while True:
            yield from self.batches


def listed(batches):
    return [batch.tolist() for batch in batches]


@pytest.mark.parametrize("in_order", [True, False])
@pytest.mark.parametrize("dataset", [range(24), Stream()], ids=["indexed", "stream"])
def test_peeking_at_a_persistent_loader_does_not_end_the_epoch(dataset, in_order):
    loader, seen = DataLoader(dataset, 2, in_order=in_order, **PERSISTENT), []
    whole, workers = listed(loader), set(multiprocessing.active_children())
    for batch in loader:
        seen.append(batch.tolist())
        assert next(iter(loader)).tolist() in whole[: 1 if in_order else None]
    assert seen == whole if in_order else sorted(seen) == sorted(whole)
    assert set(multiprocessing.active_children()) == workers
    del loader
    assert not multiprocessing.active_children()


def test_whole_epochs_may_overlap():
    loader = DataLoader(Stream(), 5, **PERSISTENT)
    whole = listed(loader)
    assert [listed(pair) for pair in zip(loader, loader, strict=True)] == [[batch, batch] for batch in whole]
    assert [(batch.tolist(), listed(loader)) for batch in loader] == [(batch, whole) for batch in whole]


def test_peeking_does_not_end_an_epoch_on_threads(tmp_path):
    dataset = folder_of(tmp_path, numbered(9, 1), T.PILToTensor())
    loader = DataLoader(dataset, **PERSISTENT)
    assert [image.max().item() for image, _ in loader if next(iter(loader))] == list(range(9))


def test_an_error_stays_with_its_own_epoch():
    loader = DataLoader([0, 1, None, 3], **PERSISTENT)
    outer = iter(loader)
    assert listed([next(outer), next(iter(loader)), next(outer)]) == [[0], [0], [1]]
    with pytest.raises(TypeError, match="NoneType"):
        next(outer)
    assert listed(outer) == [[3]]


def test_an_epoch_whose_workers_were_stopped_is_an_error():
    loader = DataLoader(range(24), **PERSISTENT)
    with pytest.raises(RuntimeError, match="stopped during this epoch"):
        for _ in loader:
            iter(loader)._shutdown_workers()


@EVERY_WAY
def test_a_subclass_may_repeat_its_batch_sampler(options):
    class Loader(DataLoader):
        def __init__(self, *args, **kwargs):
            super().__init__(*args, **kwargs)
            self._DataLoader__initialized = False
            self.batch_sampler = Forever(self.batch_sampler)
            self._DataLoader__initialized = True

    loader = Loader(range(6), 2, **options)
    assert listed(islice(loader._get_iterator(), 6)) == PAIRS * 2
    with pytest.raises(ValueError, match="cannot be changed"):
        loader.batch_size = 3


@EVERY_WAY
def test_a_subclass_may_choose_its_indices_and_its_iterator(options):
    base = dataloader._MultiProcessingDataLoaderIter if options else dataloader._SingleProcessDataLoaderIter

    class Negating(base):
        def _next_data(self):
            return -super()._next_data()

    class Loader(DataLoader):
        _index_sampler, _auto_collation = ([5], [1, 2]), True

        def _get_iterator(self):
            return Negating(self)

    loader = Loader(range(6), None, **options)
    assert listed(loader) == [[-5], [-1, -2]] and len(loader) == 2


@EVERY_WAY
def test_a_stream_follows_its_batch_sampler(options):
    loader = DataLoader(Stream(), 2, **options)
    loader.batch_sampler.batch_size = 6
    assert loader._dataset_kind == dataloader._DatasetKind.Iterable and list(map(len, loader)) == [6] * 4


@EVERY_WAY
def test_an_iterator_counts_and_starts_again(options):
    loader = DataLoader(range(6), 2, **options)
    epoch = iter(loader)
    assert isinstance(epoch, dataloader._BaseDataLoaderIter) and epoch._dataset is loader.dataset
    assert (epoch.next().tolist(), epoch._num_yielded) == ([0, 1], 1)
    epoch._reset(loader)
    assert (listed(epoch), epoch._num_yielded) == (PAIRS, 3)
    loader._iterator = None


def test_what_an_iterator_would_ignore_is_refused():
    with pytest.raises(AttributeError, match="_collate_fn"):
        iter(DataLoader(range(6)))._collate_fn = list
    with pytest.raises(NotImplementedError, match="_process_data"):
        type("Mine", (dataloader._MultiProcessingDataLoaderIter,), {"_process_data": print})


@pytest.mark.parametrize(
    "stop",
    [
        lambda loader: setattr(loader, "_iterator", None),
        lambda loader: delattr(loader, "_iterator"),
        lambda loader: loader._iterator._shutdown_workers(),
    ],
)
def test_persistent_workers_can_be_replaced_to_see_a_changed_dataset(stop):
    loader = DataLoader([1, 2], 2, **PERSISTENT)
    assert loader._iterator is None and listed(loader) == [[1, 2]]
    assert [worker.is_alive() and worker.pid != os.getpid() for worker in loader._iterator._workers] == [True] * 2
    loader.dataset[0] = 7
    stop(loader)
    assert not multiprocessing.active_children() and listed(loader) == [[7, 2]]


def test_default_collation_can_be_taught_a_new_type(monkeypatch):
    rules = _utils.collate.default_collate_fn_map
    monkeypatch.setitem(rules, type(None), lambda batch, *, collate_fn_map=None: None)
    batch = data.default_collate([{"x": 1, "mask": None}, {"x": 2, "mask": None}])
    assert batch["x"].tolist() == [1, 2] and batch["mask"] is None
    monkeypatch.setitem(rules, rl.Tensor, lambda batch, *, collate_fn_map=None: len(batch))
    assert list(DataLoader(data.TensorDataset(rl.ones(3)), 2)) == [[2], [1]]


def test_collate_takes_rules_of_its_own():
    rules = {(int, float): lambda batch, *, collate_fn_map: sum(batch)}
    assert _utils.collate.collate([{"a": [1, 0.5]}, {"a": [2, 2]}], collate_fn_map=rules) == {"a": [3, 2.5]}
    with pytest.raises(TypeError, match="str"):
        _utils.collate.collate(["text"], collate_fn_map=rules)


def test_a_replaced_default_collate_is_used(monkeypatch):
    monkeypatch.setattr(_utils.collate, "default_collate", tuple)
    assert list(DataLoader(range(2), 2)) == [(0, 1)]


@pytest.mark.parametrize("code", "? i1 u1 i2 u2 i4 u4 i8 f2 f4 f8 >u2 >i4 >f4".split())
def test_collation_keeps_the_values_of_numpy_arrays_and_scalars(code):
    kind = np.dtype(code)
    limits = np.finfo(kind) if kind.kind == "f" else np.iinfo("u1" if kind.kind == "b" else kind)
    array = np.array([limits.min, limits.max], kind)
    assert data.default_collate([array, array[::-1]]).tolist() == [array.tolist(), array[::-1].tolist()]
    assert data.default_collate(list(array)).tolist() == data.default_convert(array).tolist() == array.tolist()
