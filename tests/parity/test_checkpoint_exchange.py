"""Checkpoints cross to PyTorch and back."""

import io
import warnings

import pytest

import rushlight as rl
from checkpoint_samples import check_released, describe, every_dtype, released

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
BOTH_WAYS = pytest.mark.parametrize(("writer", "reader"), [(rl, torch), (torch, rl)], ids=["to", "from"])
pytestmark = pytest.mark.filterwarnings("ignore:(Validating sparse tensor|Sparse) invariant")


def carried(value, writer, reader, weights_only=True, **options):
    file = io.BytesIO()
    writer.save(value, file, **options)
    file.seek(0)
    return reader.load(file, weights_only=weights_only)


@BOTH_WAYS
@pytest.mark.parametrize("mmap", [False, True])
def test_every_kind_of_value(writer, reader, mmap, tmp_path):
    writer.save(released(writer), tmp_path / "a.pt")
    check_released(reader.load(tmp_path / "a.pt", weights_only=True, mmap=mmap), reader)


@pytest.mark.parametrize("weights_only", [True, False])
@pytest.mark.parametrize("options", [{"_use_new_zipfile_serialization": False}, {"pickle_protocol": 5}])
def test_pytorchs_other_formats(options, weights_only):
    check_released(carried(released(torch), torch, rl, weights_only, **options), rl)


@pytest.mark.parametrize("zipped", [True, False])
def test_files_from_a_gpu(zipped, monkeypatch, tmp_path):
    monkeypatch.setattr(torch.serialization, "location_tag", lambda storage: "cuda:7")
    torch.save(released(torch), tmp_path / "a.pt", _use_new_zipfile_serialization=zipped)
    assert b"cuda:7" in (tmp_path / "a.pt").read_bytes()
    check_released(rl.load(tmp_path / "a.pt", map_location="cpu"), rl)


def test_odd_values():
    assert carried([b"", rl.ones(0), rl.ones(0, dtype=rl.int8)], rl, torch)[0] == b""
    assert carried(torch.__version__, torch, rl) == str(torch.__version__)
    buffer = carried(carried(rl.nn.Buffer(rl.ones(1), persistent=False), rl, torch), torch, rl)
    assert isinstance(buffer, rl.nn.Buffer) and not buffer.persistent
    with warnings.catch_warnings(action="ignore"):
        blocks = torch.eye(2).to_sparse_bsr((1, 1))
    with pytest.raises(NotImplementedError, match="sparse_bsr"):
        carried(blocks, torch, rl)


def network(lib):
    lib.manual_seed(0)
    nn = lib.nn
    layers = nn.Conv1d(2, 4, 3, bias=False), nn.BatchNorm1d(4), nn.ReLU(), nn.Flatten(), nn.Linear(24, 3)
    return nn.Sequential(*layers)


def start(lib):
    model = network(lib)
    return model, lib.optim.Adam(model.parameters(), 0.01)


def train(lib, model, optimizer):
    lib.manual_seed(1)
    for _ in range(3):
        optimizer.zero_grad()
        model(lib.randn(8, 2, 8)).square().mean().backward()
        optimizer.step()
    return describe(dict(model.state_dict()))


@BOTH_WAYS
def test_training_resumed_after_a_stay_in_the_other_library_is_the_unbroken_run(writer, reader):
    unbroken, abroad, resumed = start(writer), start(reader), start(writer)
    train(writer, *unbroken)
    for at_home, away, back in zip(unbroken, abroad, resumed, strict=True):
        away.load_state_dict(carried(at_home.state_dict(), writer, reader))
        back.load_state_dict(carried(away.state_dict(), reader, writer))
    assert train(writer, *resumed) == train(writer, *unbroken)
    train(reader, *abroad)
    assert abroad[0][4].bias.tolist() == pytest.approx(unbroken[0][4].bias.tolist(), abs=1e-5)


@pytest.mark.parametrize("zipped", [True, False])
@pytest.mark.parametrize(
    "make",
    [
        network,
        lambda lib: lib.nn.LSTM(8, 4, 2, bidirectional=True),
        lambda lib: lib.nn.TransformerEncoderLayer(8, 2, 16),
        lambda lib: lib.nn.Sequential(lib.nn.ConvTranspose1d(2, 2, 3), lib.nn.MaxPool1d(2), lib.nn.GELU()),
    ],
)
def test_pytorchs_whole_modules_become_ours(make, zipped):
    theirs, x = make(torch).eval(), torch.randn(3, 2, 8)
    ours = carried(theirs, torch, rl, weights_only=False, _use_new_zipfile_serialization=zipped)
    assert isinstance(ours, rl.nn.Module) and list(ours.state_dict()) == list(theirs.state_dict())
    expected = theirs(x)[0].flatten().tolist()
    assert ours(rl.tensor(x.numpy()))[0].flatten().tolist() == pytest.approx(expected, abs=1e-5)


def test_safetensors_cross_both_ways(tmp_path):
    from safetensors import torch as theirs

    def tied(lib):
        layers = lib.nn.Sequential(lib.nn.Linear(3, 3), lib.nn.Linear(3, 3))
        layers[1].weight = layers[0].weight
        return layers

    assert rl.safetensors.save(every_dtype(rl)) == theirs.save(every_dtype(torch))
    path, sides = tmp_path / "a.safetensors", [(rl, rl.safetensors), (torch, theirs)]
    for (writer, writing), (reader, reading) in (sides, sides[::-1]):
        writing.save_file(every_dtype(writer), path)
        assert describe(sorted(reading.load_file(path).items())) == describe(sorted(every_dtype(reader).items()))
        writing.save_model(first := tied(writer), str(path))
        reading.load_model(second := tied(reader), path)
        assert describe(dict(second.state_dict())) == describe(dict(first.state_dict()))
