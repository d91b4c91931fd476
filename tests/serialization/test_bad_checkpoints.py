"""Truncated, damaged, newer and hostile checkpoints."""

import io
import pickle
import random
import struct
import tracemalloc
import zipfile
from pathlib import Path

import pytest

import rushlight as rl
from checkpoint_samples import describe
from rushlight.serialization import CheckpointError

FIXTURES = Path(__file__).parents[1] / "fixtures"
ZIP, OLD, SAFE = "checkpoint-0.1.pt", "checkpoint-pytorch-old-format.pt", "tensors-0.1.safetensors"


def archive(compression=zipfile.ZIP_STORED, **records):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as zipped:
        for name, data in {"version": b"3", **records}.items():
            zipped.writestr(f"a/{name}", data)
    return file.getvalue()


def with_pickle(pickled):
    return archive(**{"data.pkl": pickled, "data/0": bytes(8)})


def load(data):
    return rl.load(io.BytesIO(data), "cpu")


@pytest.fixture
def little_memory():
    rl.load(FIXTURES / SAFE)
    rl.memory.reset_peak()
    before = rl.memory.stats().live_bytes
    tracemalloc.start()
    yield
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 20e6 and rl.memory.stats().peak_bytes - before < 1e6


@pytest.mark.parametrize("name", [ZIP, OLD, SAFE])
def test_a_truncated_file_is_called_truncated(name, tmp_path):
    data = (FIXTURES / name).read_bytes()
    for length in [0, *range(9, len(data), 97), *range(len(data) - 24, len(data))]:
        (tmp_path / "cut").write_bytes(data[:length])
        with pytest.raises(CheckpointError, match="cut: the checkpoint is truncated"):
            rl.load(tmp_path / "cut")


def test_newer_and_foreign_files_are_named():
    old = (FIXTURES / OLD).read_bytes()
    for data, message in [
        (archive(**{"data.pkl": b"N.", "version": b"11\n"}), "newer.*version 11"),
        (old.replace(b"M\xe9\x03", b"M\xea\x03", 1), "newer.*version 1002"),
        (archive(**{"data.pkl": b"N.", "constants.pkl": b""}), "TorchScript"),
        (archive(), "not a checkpoint"),
        (pickle.dumps({}), "plain pickle"),
        (b"version https://git-lfs.github.com/spec/v1\n", "git lfs pull"),
        (b"<!DOCTYPE html>", "starts with b'<!DOCTYPE"),
        (archive(zipfile.ZIP_DEFLATED, **{"data.pkl": bytes(10**7)}), "compressed more than 100 times"),
    ]:
        with pytest.raises(CheckpointError, match=message):
            load(data)


def text(value):
    return b"X" + struct.pack("<I", len(value)) + value


def storage(count):
    return b"(" + text(b"storage") + b"ctorch\nFloatStorage\n" + text(b"0") + text(b"cpu") + count + b"tQ"


def tensor(count=b"K\2", offset=b"K\0", size=b"K\2", stride=b"K\1"):
    return b"ctorch._utils\n_rebuild_tensor_v2\n(" + storage(count) + offset + size + b"\x85" + stride + b"\x85tR"


HUGE = b"\x8a\x06\0\0\0\0\0\1"
HOSTILE = {
    "a storage larger than its record": tensor(count=HUGE),
    "a tensor larger than its storage": tensor(size=b"K\3"),
    "an offset past the storage": tensor(offset=HUGE),
    "a negative stride": tensor(stride=b"J\xff\xff\xff\xff"),
    "a huge bytearray": b"cbuiltins\nbytearray\n" + HUGE + b"\x85R",
    "a huge tensor": b"ctorch\nTensor\n" + HUGE + b"\x85R",
    "a huge string": b"\x8e" + struct.pack("<Q", 1 << 40),
    "a set of a huge tensor": b"cbuiltins\nset\n" + tensor(size=HUGE, stride=b"K\0") + b"\x85R",
    "a deep key": b"})" + b"\x85" * 20_000 + b"Ns",
    "a key that doubles": b"})" + b"q\0h\0\x86" * 60 + b"Ns",
    "one string copied often": b"c_codecs\nencode\nq\0" + text(bytes(50_000)) + text(b"latin1") + b"\x86q\1"
    + b"h\0h\1R" * 5000,
    "a function altered": b"ctorch._utils\n_rebuild_tensor_v2\n}" + text(b"x") + b"Nsb",
    "a class altered": b"ctorch.nn.parameter\nParameter\nN}" + text(b"x") + b"Ns\x86b",
    "a tensor indexed": tensor() + b"K\0K\1s",
    "a call through a tensor's type": b"ctorch._tensor\n_rebuild_from_type_v2\n(cbuiltins\nbytearray\nctorch\nTensor\n"
    + HUGE + b"\x85NtR",
    "an old-style instance": b"(icollections\nOrderedDict\n",
    "an extension code": b"\x82\1",
}  # fmt: skip


@pytest.mark.parametrize("name", HOSTILE)
def test_hostile_pickles_are_refused(name, little_memory):
    assert load(with_pickle(tensor() + b".")).tolist() == [0, 0]
    with pytest.raises(CheckpointError):
        load(with_pickle(HOSTILE[name] + b"."))


def test_no_code_runs_and_nothing_is_imported(tmp_path, monkeypatch):
    (tmp_path / "planted.py").write_text("raise SystemExit")
    monkeypatch.syspath_prepend(tmp_path)
    with pytest.raises(CheckpointError, match=r"planted\.run"):
        load(with_pickle(b"cplanted\nrun\n)R."))
    with pytest.raises(CheckpointError, match=r"os\.mkdir"):
        load(with_pickle(b"cos\nmkdir\n" + text(bytes(tmp_path / "made")) + b"\x85R."))
    assert not (tmp_path / "made").exists()


def mutations(data, count):
    rng = random.Random(0)
    for _ in range(count):
        changed, at = bytearray(data), rng.randrange(len(data))
        patch = rng.choice([rng.randbytes(1), bytes([data[at] ^ 1 << rng.randrange(8)]), b"\xff\xff\xff\x7f", b""])
        changed[at : at + max(len(patch), 1)] = patch
        yield bytes(changed)


def test_a_changed_archive_is_refused_or_loads_unchanged():
    data = (FIXTURES / ZIP).read_bytes()
    expected, refused = describe(load(data)), 0
    for changed in mutations(data, 400):
        try:
            assert describe(load(changed)) == expected
        except CheckpointError:
            refused += 1
    assert refused > 200


@pytest.mark.parametrize("name", ["pickle", OLD, SAFE])
def test_mutations_with_no_checksum_to_catch_them_raise_only_clear_errors(name, little_memory):
    if name == "pickle":
        with zipfile.ZipFile(FIXTURES / ZIP) as file:
            records = {entry.partition("/")[2]: file.read(entry) for entry in file.namelist()}
        files = (archive(**{**records, "data.pkl": changed}) for changed in mutations(records["data.pkl"], 150))
    else:
        files = mutations((FIXTURES / name).read_bytes(), 150)
    refused = 0
    for changed in files:
        try:
            load(changed)
        except (CheckpointError, NotImplementedError):
            refused += 1
    assert refused > 50
