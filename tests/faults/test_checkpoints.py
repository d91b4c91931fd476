"""PyTorch's checkpoints of every age load, its variables are obeyed, and saving loses nothing."""

import argparse
import errno
import io
import itertools
import os
import pickle
import random
import struct
import sys
import tarfile
import tempfile
from collections import OrderedDict, deque
from contextlib import suppress

import numpy as np
import pytest

import rushlight as rl
from checkpoint_samples import check_released, released, saved
from rushlight._as_torch._version import TORCH_VERSION
from rushlight._support import atomic as _atomic
from rushlight.serialization import CheckpointError

FORCE_ON, FORCE_OFF = "TORCH_FORCE_WEIGHTS_ONLY_LOAD", "TORCH_FORCE_NO_WEIGHTS_ONLY_LOAD"
EITHER_WAY = pytest.mark.parametrize("weights_only", [True, False])


# The variables


@pytest.mark.parametrize("text", ["1", "TRUE", "y"])
def test_the_variable_that_forces_weights_only_beats_the_call(text, monkeypatch):
    monkeypatch.setenv(FORCE_ON, text)
    with pytest.raises(pickle.UnpicklingError, match="Namespace"):
        rl.load(saved(argparse.Namespace()), weights_only=False)
    with pytest.raises(RuntimeError, match="pickle_module"):
        rl.load(saved(1), pickle_module=pickle, weights_only=False)
    monkeypatch.setenv(FORCE_OFF, "1")
    with pytest.raises(RuntimeError, match="both set"):
        rl.load(saved(1))


def test_the_variable_that_turns_weights_only_off_yields_to_the_call(monkeypatch, tmp_path):
    rl.save(argparse.Namespace(lr=0.1), path := tmp_path / "a.pt")
    monkeypatch.setenv(FORCE_OFF, "1")
    monkeypatch.setenv(FORCE_ON, "0")
    with pytest.warns(UserWarning, match=FORCE_OFF):
        assert rl.load(path).lr == rl.hub.load_state_dict_from_url("file:///a.pt", tmp_path).lr == 0.1
    with pytest.raises(pickle.UnpicklingError):
        rl.load(path, weights_only=True)


# What PyTorch allows by default


def test_tensor_types_cross_both_ways():
    torch = pytest.importorskip("torch")
    for writer, reader in ((torch, rl), (rl, torch), (rl, rl)):
        types = reader.load(saved([writer.FloatTensor, writer.cuda.LongTensor], writer))
        assert types == [reader.FloatTensor, reader.cuda.LongTensor]


def test_the_version_that_a_script_records_loads_by_default():
    assert rl.load(saved({"torch": TORCH_VERSION})) == {"torch": TORCH_VERSION}


@EITHER_WAY
def test_a_tensor_saved_from_a_tpu(weights_only):
    torch = pytest.importorskip("torch")

    class OnTpu:
        def __reduce__(self):
            return torch._utils._rebuild_device_tensor_from_cpu_tensor, (torch.ones(2), torch.bfloat16, "xla:0", True)

    for place in ("cpu", {"xla:0": "cpu"}, lambda storage, location: storage):
        tensor = rl.load(saved(OnTpu(), torch), place, weights_only=weights_only)
        assert (tensor.tolist(), tensor.dtype, tensor.requires_grad) == ([1, 1], rl.bfloat16, True)
    with pytest.raises(RuntimeError, match=r"^a tensor that was saved on 'xla:0'.*map_location"):
        rl.load(saved(OnTpu(), torch), weights_only=weights_only)


# The formats before zip


def text(value):
    return b"U" + bytes([len(value)]) + value


def triple(first, second, name):
    return b"\x80\x02" + first + second + b"ctorch\n" + name + b"\n\x87."


def tar_checkpoint(location=b"cpu"):
    """As PyTorch 0.1 wrote it: storage 1 with its part 5, a parameter and a variable on those, and an empty tensor."""

    def variable(name, tensor, requires_grad):
        return b"c" + name + b"\n)R(" + text(tensor) + b"QNN" + requires_grad + b"\x89tb"

    storages = pickle.dumps(1, 2) + triple(b"K\1", text(location), b"FloatStorage")
    storages += struct.pack("<q4f", 4, 1, 2, 3, 4) + pickle.dumps([(5, 1, 2, 2)], 2)
    tensors = pickle.dumps(3, 2) + triple(b"K\2", b"K\1", b"FloatTensor") + struct.pack("<6q", 2, 2, 2, 1, 2, 0)
    tensors += triple(b"K\3", b"K\5", b"FloatTensor") + struct.pack("<4q", 1, 1, 1, 1)
    tensors += triple(b"K\4", b"K\1", b"FloatTensor") + struct.pack("<2q", 0, 0)
    values = variable(b"torch.nn.parameter\nParameter", b"2", b"\x88")
    values += variable(b"torch.autograd.variable\nVariable", b"3", b"\x89") + text(b"4") + b"Q"
    members = {"sys_info": b"N.", "pickle": b"\x80\x02](" + values + b"e.", "tensors": tensors, "storages": storages}
    with tarfile.open(fileobj=(file := io.BytesIO()), mode="w") as archive:
        for name, data in members.items():
            entry = tarfile.TarInfo(name)
            entry.size, entry.mtime = len(data), 0.5  # the fraction needs an extended header, as in the real files
            archive.addfile(entry, io.BytesIO(data))
    return file.getvalue()


@EITHER_WAY
def test_the_tar_format_of_the_old_resnet_weights(weights_only):
    weight, variable, empty = rl.load(io.BytesIO(tar_checkpoint(b"cuda:3")), "cpu", weights_only=weights_only)
    assert type(weight) is rl.nn.Parameter and weight.requires_grad and weight.tolist() == [[1, 3], [2, 4]]
    assert not variable.requires_grad and variable.tolist() == [4] and empty.shape == (0,)
    variable.zero_()
    assert weight[1, 1] == 0


def test_pytorch_reads_that_tar_file_alike(tmp_path):
    (path := tmp_path / "old.pth").write_bytes(tar_checkpoint())
    theirs = pytest.importorskip("torch").load(path, weights_only=False)
    assert [x.tolist() for x in rl.load(path)[:2]] == [x.tolist() for x in theirs[:2]]


def test_a_damaged_tar_file_raises_only_clear_errors():
    data, rng = tar_checkpoint(), random.Random(0)
    end = len(data.rstrip(b"\0"))
    for length in range(300, end, 211):
        with pytest.raises(CheckpointError, match="truncated"):
            rl.load(io.BytesIO(data[:length]))
    for at in (at for at in range(end) if any(data[at : at + 8])):
        with suppress(CheckpointError):
            rl.load(io.BytesIO(data[:at] + rng.randbytes(1) + data[at + 1 :]), "cpu")


@pytest.mark.parametrize("zipped", [True, False])
def test_checkpoints_saved_one_after_another_load_in_that_order(zipped):
    file = io.BytesIO()
    for number in range(3):
        rl.save(rl.full((number + 1,), number), file, _use_new_zipfile_serialization=zipped)
    file.seek(0)
    assert [rl.load(file).tolist() for _ in range(3)] == [[0], [1, 1], [2, 2, 2]]
    with pytest.raises(EOFError):
        rl.load(file)


@pytest.mark.filterwarnings("ignore:Validating sparse tensor")
def test_the_format_before_zip_is_written_when_asked_for():
    for reader in (rl, pytest.importorskip("torch")):
        file = saved(released(rl), _use_new_zipfile_serialization=False)
        assert file.getvalue().startswith(pickle.PROTO)
        check_released(reader.load(file), reader)


# Saving


def interrupted_at(step, function):
    """Whether `function` ran that many lines of Python, in which case it got a Ctrl-C there."""
    steps, places, before = itertools.count(), [], sys.gettrace()

    def trace(frame, event, argument):
        if frame.f_code.co_filename.endswith(("pickle.py", "_pickler.py")):  # hundreds of lines that touch no file
            return None
        if event == "line" and next(steps) == step:
            places.append(frame.f_code)
            raise KeyboardInterrupt
        return trace

    sys.settrace(trace)
    try:
        function()
    except KeyboardInterrupt:
        return True
    finally:
        sys.settrace(before)
    assert not places, "the interrupt was swallowed"
    return False


@pytest.mark.filterwarnings("ignore::ResourceWarning")
# Since Python 3.13, `zipfile` complains when it frees a member whose constructor was interrupted.
@pytest.mark.filterwarnings("ignore:.*_ZipWriteFile:pytest.PytestUnraisableExceptionWarning")
@pytest.mark.parametrize("is_open", [False, True])
def test_ctrl_c_anywhere_in_save_is_raised_and_leaves_a_whole_file(is_open, tmp_path, monkeypatch, no_collector):
    monkeypatch.setattr(_atomic, "_flush_to_disk", lambda path, flags: None)  # too slow to repeat so often
    state = OrderedDict(weight=rl.ones(1), recent=deque([1], 5))
    path, old, new = tmp_path / "a.pt", saved(0).getvalue(), saved(state).getvalue()
    for step in range(0, 10_000, 3):
        with open(path, "wb") as handle:
            handle.write(old)
            handle.flush() if is_open else handle.close()
            if not interrupted_at(step, lambda: rl.save(state, path)):
                break
        assert path.read_bytes() in (old, new) and os.listdir(tmp_path) == ["a.pt"], step
    assert 100 < step < 9_999 and rl.load(path, weights_only=False)["recent"].maxlen == 5


def test_a_stream_whose_save_was_interrupted_does_not_look_whole():
    class Interrupting(io.BytesIO):
        def write(self, data):
            if len(data) == 4000:
                raise KeyboardInterrupt
            return super().write(data)

    with pytest.raises(KeyboardInterrupt):
        rl.save(rl.ones(1000), file := Interrupting())
    with pytest.raises(CheckpointError, match="truncated"):
        rl.load(io.BytesIO(file.getvalue()))


@pytest.mark.parametrize("save", ["save", "safetensors.save_file"])
def test_a_temporary_file_that_is_saved_by_name_can_be_read_through_its_handle(save, tmp_path):
    save = rl.save if save == "save" else pytest.importorskip("rushlight.safetensors").save_file
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        for length in (3000, 2):
            save({"w": rl.ones(length)}, file.name)
            file.seek(0)
            assert len(rl.load(io.BytesIO(file.read()))["w"]) == length
        assert len(os.listdir(tmp_path)) == 1


def test_saving_over_a_mapped_temporary_file_changes_no_tensor(tmp_path):
    with tempfile.NamedTemporaryFile(dir=tmp_path) as file:
        rl.save(rl.ones(5000), file.name)
        mapped = rl.load(file.name, mmap=True)
        rl.save(rl.zeros(5000), file.name)
        assert mapped.sum() == 5000 and rl.load(file.name).sum() == 0


def test_a_file_that_is_mounted_by_itself_is_saved(tmp_path, monkeypatch):
    def refuse(*paths):
        raise OSError(errno.EBUSY, os.strerror(errno.EBUSY))

    rl.save(1, path := tmp_path / "a.pt")
    monkeypatch.setattr(os, "replace", refuse)
    rl.save(2, path)
    assert rl.load(path) == 2 and os.listdir(tmp_path) == ["a.pt"]


# safetensors


def test_safe_open_reads_slices(tmp_path):
    whole = np.arange(60, dtype="f4").reshape(5, 4, 3)
    pytest.importorskip("safetensors.numpy").save_file({"w": whole, "one": np.array(2)}, path := tmp_path / "a")
    with rl.safetensors.safe_open(path, framework="pt") as file:
        part = file.get_slice("w")
        assert (part.get_shape(), part.get_dtype()) == ([5, 4, 3], "F32")
        for key in np.s_[:, ..., (), 1, -1, 1:4, -2:, 4:2, 1:99:2, None, [3, 0], np.s_[2, 1:], np.s_[..., 1:2]]:
            np.testing.assert_array_equal(part[key].numpy(), whole[key], strict=True)
        with pytest.raises(IndexError):
            part[5]
        assert file.get_slice("one")[...].item() == 2
