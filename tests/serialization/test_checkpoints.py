"""`save` and `load`, with no oracle."""

import argparse
import gzip
import io
import os
import pickle
import signal
import subprocess
import sys
import zipfile
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from checkpoint_samples import check_released, describe, every_dtype, released, saved
from rushlight import nn, serialization

FIXTURES = Path(__file__).parents[1] / "fixtures"


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_everything_comes_back(protocol, weights_only):
    check_released(rl.load(saved(released(rl), pickle_protocol=protocol), weights_only=weights_only), rl)


@pytest.mark.parametrize(
    "name", ["checkpoint-0.1.pt", "checkpoint-pytorch-2.14.pt", "checkpoint-pytorch-old-format.pt"]
)
def test_released_files_still_open(name):
    check_released(rl.load(FIXTURES / name), rl)


def test_a_released_whole_module_still_opens():
    model = rl.load(FIXTURES / "module-0.1.pt", weights_only=False)
    assert model(rl.tensor([[1.0, 2.0]])).tolist() == [[0.0, 5.0]]


def test_equal_values_give_equal_bytes_and_only_the_used_part_of_a_storage_is_kept():
    assert saved(released(rl)).getvalue() == saved(released(rl)).getvalue()
    whole = rl.arange(100_000.0)
    file = saved([whole[50_002:50_006], whole[50_000:50_004]])
    assert len(file.getvalue()) < 1000
    late, early = rl.load(file)
    early[2] = 0
    assert late.tolist() == [0, 50_003, 50_004, 50_005]


def test_temporaries_made_while_saving_are_not_taken_for_each_other():
    class Fresh:
        def __init__(self, value):
            self.value = value

        def __reduce__(self):
            return nn.Parameter, (rl.full((4,), self.value), False)

    assert [tensor[0].item() for tensor in rl.load(saved([Fresh(float(n)) for n in range(9)]))] == list(range(9))


def test_loaded_tensors_are_ordinary_and_nothing_waits_for_the_collector(no_collector):
    rl.load(saved(released(rl)))
    before = rl.memory.stats().live_bytes
    for weights_only in (True, False):
        loaded = rl.load(saved({"w": rl.ones(1000, requires_grad=True) * 2}), weights_only=weights_only)["w"]
        assert loaded.is_leaf and loaded.requires_grad and loaded._base is None
        assert rl.memory.stats().live_bytes == before + 4000
        del loaded
    assert rl.memory.stats().live_bytes == before


def test_files_need_only_read_or_write(tmp_path):
    class Trickle:
        data = b""

        def write(self, data):
            self.data += bytes(data[:7])
            return min(len(data), 7)

        def read(self):
            return self.data

    rl.save(released(rl), trickle := Trickle())
    check_released(rl.load(trickle), rl)
    with gzip.open(tmp_path / "a.gz", "wb") as file:
        rl.save(released(rl), file)
    with gzip.open(tmp_path / "a.gz") as file:
        check_released(rl.load(file), rl)
    with pytest.raises(TypeError, match="writing bytes"):
        rl.save("path.pt", rl.ones(1))
    with pytest.raises(TypeError, match="reading bytes"):
        rl.load(io.StringIO())


def test_old_format_files_may_follow_each_other():
    file = io.BytesIO((FIXTURES / "checkpoint-pytorch-old-format.pt").read_bytes() * 2)
    check_released(rl.load(file), rl)
    check_released(rl.load(file), rl)
    with pytest.raises(EOFError):
        rl.load(file)


def rezipped(file, change=lambda name, data: data, compression=zipfile.ZIP_STORED):
    result = io.BytesIO()
    with zipfile.ZipFile(file) as old, zipfile.ZipFile(result, "w", compression) as new:
        for name in old.namelist():
            new.writestr(name, change(name.partition("/")[2], old.read(name)))
    result.seek(0)
    return result


def test_an_archive_that_was_zipped_again_or_is_big_endian_opens():
    check_released(rl.load(rezipped(saved(released(rl)), compression=zipfile.ZIP_DEFLATED)), rl)
    swapped = {"byteorder": b"big", "data/0": np.array([1.5, -2], ">f4").tobytes()}
    assert rl.load(rezipped(saved(rl.zeros(2)), swapped.get)).tolist() == [1.5, -2]


def test_map_location():
    def from_gpu():
        return rezipped(saved(rl.ones(2)), lambda _, data: data.replace(b"\3\0\0\0cpu", b"\7\0\0\0cuda:99"))

    with pytest.raises(RuntimeError, match=r'cuda:99.*map_location="cpu"'):
        rl.load(from_gpu())
    seen = []
    for how in ("cpu", rl.device("cpu"), {"cuda:99": "cpu"}, lambda storage, at: seen.append(at) or storage.cpu()):
        assert rl.load(from_gpu(), how).tolist() == [1, 1]
    assert seen == ["cuda:99"]
    assert rl.load(saved(rl.ones(1)), lambda storage, at: None).is_cpu


def test_mmap_copies_nothing_and_never_changes_the_file(tmp_path):
    rl.save(released(rl), path := tmp_path / "a.pt")
    check_released(rl.load(path, mmap=True), rl)
    check_released(rl.load(path), rl)
    rl.save(rl.ones(100_000), path)
    before = rl.memory.stats().live_bytes
    mapped = rl.load(path, mmap=True)
    assert rl.memory.stats().live_bytes <= before and mapped.data_ptr() % 64 == 0
    rl.save(mapped * 2, path)
    assert (mapped.sum(), rl.load(path).sum()) == (100_000, 200_000)


def test_a_refusal_names_the_class_and_safe_globals_allows_it():
    file = saved({"args": argparse.Namespace(lr=rl.tensor(0.5))}).getvalue()
    with pytest.raises(pickle.UnpicklingError, match=r"argparse\.Namespace.*safe_globals\(\[Namespace\]\)"):
        rl.load(io.BytesIO(file))
    assert serialization.get_unsafe_globals_in_checkpoint(io.BytesIO(file)) == ["argparse.Namespace"]
    with serialization.safe_globals([argparse.Namespace]):
        with serialization.safe_globals([argparse.Namespace]):
            pass
        assert rl.load(io.BytesIO(file))["args"].lr == 0.5
    assert serialization.get_safe_globals() == []


def test_numpy_values_load_once_they_are_allowed():
    value = [np.float64(0.5), np.arange(3)]
    with serialization.safe_globals([item.__reduce__()[0] for item in value] + [np.dtype, np.ndarray]):
        assert describe(rl.load(saved(value))) == describe(value)


def test_whole_modules():
    model = nn.Sequential(nn.Linear(3, 3), nn.BatchNorm1d(3), nn.Linear(3, 3)).eval()
    model[2].weight = model[0].weight
    model.extra = nn.Buffer(rl.ones(1))
    with pytest.raises(pickle.UnpicklingError, match="Sequential"):
        rl.load(saved(model))
    with serialization.safe_globals([nn.Sequential, nn.Linear, nn.BatchNorm1d]):
        allowed = rl.load(saved(model))
    x = rl.randn(2, 3)
    for other in (allowed, rl.load(saved(model), weights_only=False)):
        assert rl.equal(other(x), model(x)) and other[2].weight is other[0].weight
        assert describe(other.state_dict()) == describe(model.state_dict())


def test_resumed_training_repeats_the_unbroken_run(tmp_path):
    def start(seed):
        rl.manual_seed(seed)
        model = nn.Sequential(nn.Conv1d(2, 4, 3), nn.BatchNorm1d(4), nn.Dropout(), nn.Flatten(), nn.Linear(24, 3))
        optimizer = rl.optim.AdamW(model.parameters(), 0.01)
        return model, optimizer, rl.optim.lr_scheduler.MultiStepLR(optimizer, [2, 6])

    def train(model, optimizer, schedule):
        for _ in range(4):
            optimizer.zero_grad()
            nn.functional.cross_entropy(model(rl.randn(8, 2, 8)), rl.randint(3, (8,))).backward()
            optimizer.step()
            schedule.step()
        return saved([model.state_dict(), list(optimizer.state.values())])

    unbroken = start(0)
    train(*unbroken)
    rl.save([[part.state_dict() for part in unbroken], rl.get_rng_state()], tmp_path / "run.pt")
    expected = train(*unbroken)
    resumed = start(1)
    states, generator = rl.load(tmp_path / "run.pt")
    for part, state in zip(resumed, states, strict=True):
        part.load_state_dict(state)
    rl.set_rng_state(generator)
    assert describe(rl.load(train(*resumed))) == describe(rl.load(expected))


@pytest.mark.skipif(sys.platform == "win32", reason="limits the size of files")
@pytest.mark.parametrize("save", ["rl.save", "rl.safetensors.save_file"])
@pytest.mark.parametrize("killed", [False, True])
def test_a_full_disk_or_a_kill_leaves_the_old_file(tmp_path, save, killed):
    rl.save({"w": rl.ones(2)}, path := tmp_path / "a.pt")
    script = f"""if True:
        import resource, signal, sys, rushlight as rl
        save = {save}
        signal.signal(signal.SIGXFSZ, signal.SIG_DFL if {killed} else signal.SIG_IGN)
        resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
        resource.setrlimit(resource.RLIMIT_FSIZE, (50_000, 50_000))
        save({{"w": rl.zeros(100_000)}}, sys.argv[1])
    """
    done = subprocess.run([sys.executable, "-B", "-c", script, path], capture_output=True, text=True)
    assert rl.load(path)["w"].tolist() == [1, 1]
    if killed:
        assert done.returncode == -signal.SIGXFSZ
    else:
        assert "File too large" in done.stderr and os.listdir(tmp_path) == ["a.pt"]


def test_saving_keeps_links_and_permissions_and_names_a_missing_folder(tmp_path):
    rl.save(1, target := tmp_path / "target.pt")
    target.chmod(0o640)
    (link := tmp_path / "link.pt").symlink_to(target)
    rl.save(2, link)
    assert link.is_symlink() and rl.load(target) == 2 and target.stat().st_mode & 0o777 == 0o640
    with pytest.raises((pickle.PicklingError, AttributeError)):
        rl.save(lambda: 3, target)
    assert rl.load(target) == 2
    with pytest.raises(FileNotFoundError, match=r"nowhere.a\.pt"):
        rl.save(1, tmp_path / "nowhere" / "a.pt")


def test_safetensors_round_trip(tmp_path):
    tensors = {**every_dtype(rl), "scalar": rl.tensor(2.0), "empty": rl.ones(0, 3)}
    expected = describe(dict(sorted(tensors.items())))
    rl.safetensors.save_file(tensors, path := tmp_path / "a.safetensors", {"note": "é"})
    for loaded in (rl.safetensors.load_file(path), rl.load(path), rl.safetensors.load(rl.safetensors.save(tensors))):
        assert describe(loaded) == expected
    with rl.safetensors.safe_open(path) as file:
        assert file.metadata() == {"note": "é"} and file.get_tensor("scalar") == 2
    turned = rl.arange(6).view(2, 3).t()
    assert rl.equal(rl.safetensors.load(rl.safetensors.save({"t": turned}))["t"], turned)
    assert describe(rl.load(FIXTURES / "tensors-0.1.safetensors")) == describe(dict(sorted(every_dtype(rl).items())))
    with pytest.raises(ValueError, match="'epoch' is a int"):
        rl.safetensors.save({"epoch": 3})


def test_safetensors_stores_tied_weights_once(tmp_path):
    def model():
        layers = nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)).bfloat16()
        layers[1].weight = layers[0].weight
        return layers

    first, second = model(), model()
    rl.safetensors.save_model(first, path := tmp_path / "a.safetensors")
    assert list(rl.load(path)) == ["0.weight", "1.bias"]
    assert rl.safetensors.load_model(second, path) == ([], [])
    assert describe(second.state_dict()) == describe(first.state_dict())
    with pytest.raises(RuntimeError, match=r"Missing.*1\.weight"):
        rl.safetensors.load_model(nn.Sequential(nn.Embedding(5, 3), nn.Linear(3, 5)), path)
