"""What is pickled while rushlight runs as `torch` loads in PyTorch, and behaves there as it does here."""

import io
import json
import pickle
import subprocess
import sys
import zipfile

import pytest

import rushlight as rl
from tests.parity.layer_cases import CASES, evaluate
from tests.parity.nn_helpers import Inputs, assert_same, exercise, plain, torch
from tests.parity.object_cases import DATA, MORE_LAYERS, classes_in, train

pytestmark = pytest.mark.filterwarnings("ignore")

FIRST_CASES = {source.partition("(")[0]: (source, arguments) for source, arguments in reversed(CASES)}
LAYERS = {**dict(FIRST_CASES.values()), **MORE_LAYERS, "LSTM(3, 2, 2, bidirectional=True, proj_size=1)": "x(4, 2, 3)"}
LAYERS |= {"Conv2d(3, 2, (3, 2), padding='same', padding_mode='reflect')": "x(2, 3, 4, 4)"}
OPTIMIZERS = sorted(classes_in("optim") - {"Optimizer", "LBFGS"})  # PyTorch cannot unpickle its own LBFGS
VALUES = """torch.arange(6.0).view(2, 3).T; torch.arange(6).view(2, 3)[:, 1]
torch.ones(2, requires_grad=True); torch.ones(0, 2); Parameter(torch.ones(2)); Buffer(torch.ones(2)); torch.float16
torch.eye(2).to_sparse(); torch.device('cuda', 1); torch.Size([2, 3]); torch.eye(2).max(0)
torch.ones(2, dtype=torch.bfloat16); Linear(2, 3)""".replace("\n", "; ").split("; ")

WRITER = """
import inspect, io, json, pickle, sys, torch
from importlib import import_module

layers, optimizers, values, data = json.load(sys.stdin)
names = {**vars(torch.nn), **vars(torch.utils.data), "utils": torch.nn.utils, "torch": torch}
names.update(d=torch.utils.data.TensorDataset(torch.arange(5)), noise=torch.randn, DataParallel=torch.nn.DataParallel)
files = {}

def keep(key, value):
    torch.save(value, file := io.BytesIO())
    files[key] = file.getvalue()

for source in layers + data:
    keep(source, eval(source, names))
for name in optimizers:
    model = torch.nn.Embedding(3, 2, sparse=name == "SparseAdam")
    optimizer = getattr(torch.optim, name)(model.parameters(), lr=0.1)
    optimizer.step(lambda: [loss := model(torch.tensor([0, 2])).square().sum(), loss.backward()][0])
    keep(name, (model, optimizer))
for source in values:
    value = eval(source, names)
    files[source] = pickle.dumps(value), repr(value)
    assert repr(pickle.loads(files[source][0])) == repr(value), source
for space in sys.argv[1:]:
    module = import_module(space)
    found = {name: getattr(module, name) for name in dir(module) if name[0] != "_"}
    files[space] = {name: pickle.dumps(value) for name, value in found.items() if inspect.isclass(value) or
                    (callable(value) and "<locals>" not in getattr(value, "__qualname__", "<locals>"))}
files["names"] = [str(type(torch.ones(1))), torch.nn.Linear.__module__, torch.nn.functional.relu.__module__]
files["generator"] = pickle.dumps(torch.Generator().manual_seed(3))
assert pickle.loads(files["generator"]).initial_seed() == 3
pickle.dump(files, sys.stdout.buffer)
"""
SPACES = """torch torch.amp torch.autograd torch.distributions torch.nn torch.nn.functional torch.nn.init
torch.nn.utils torch.nn.utils.rnn torch.optim torch.optim.lr_scheduler torch.special torch.utils.data""".split()
SETTINGS = ("are_", "clear_", "get_", "is_", "set_", "use_")


@pytest.fixture(scope="module")
def files(tmp_path_factory):
    (script := tmp_path_factory.mktemp("writer") / "writer.py").write_text(WRITER)
    asked = json.dumps([list(LAYERS), OPTIMIZERS, VALUES, DATA]).encode()
    done = subprocess.run([sys.executable, "-m", "rushlight", "run", script, *SPACES], input=asked, capture_output=True)
    assert done.returncode == 0, done.stderr.decode()
    return pickle.loads(done.stdout)


def check(file, use):
    archive = zipfile.ZipFile(io.BytesIO(file))
    assert b"rushlight" not in archive.read(next(name for name in archive.namelist() if name.endswith("data.pkl")))

    def result(lib):
        value = lib.load(io.BytesIO(file), weights_only=False)
        lib.manual_seed(0)
        return plain(use(lib, value))

    assert_same(result(rl), result(torch), 5e-5)


def test_names(files):
    assert files["names"] == ["<class 'torch.Tensor'>", "torch.nn.modules.linear", "torch.nn.functional"]


@pytest.mark.parametrize("source", LAYERS)
def test_layers(source, files):
    def use(lib, layer):
        call = f"layer({LAYERS[source]})"
        record = exercise(layer, lambda layer, data: evaluate(call, data, layer=layer), Inputs(lib))
        layer.load_state_dict(layer.state_dict())
        return [record, lib.no_grad()(evaluate)(call, Inputs(lib), layer=layer.eval()), repr(layer.double())]

    check(files[source], use)


@pytest.mark.parametrize("name", OPTIMIZERS)
def test_optimizers(name, files):
    check(files[name], lambda lib, both: train(lib, *both))


@pytest.mark.parametrize("source", DATA)
def test_datasets_and_samplers(source, files):
    check(files[source], lambda lib, items: [len(items), list(items)])


@pytest.mark.parametrize("source", VALUES)
def test_plain_pickles(source, files):
    pickled, shown = files[source]
    assert b"rushlight" not in pickled and repr(pickle.loads(pickled)) == shown


def test_a_generator(files):
    assert pickle.loads(files["generator"]).initial_seed() == 3


@pytest.mark.parametrize("space", SPACES)
def test_classes_and_functions(space, files):
    theirs, wrong = eval(space), []
    for name in [name for name in files[space] if hasattr(theirs, name) and not name.startswith(SETTINGS)]:
        try:
            found = pickle.loads(files[space][name])
            if found is not getattr(theirs, name) and b"rushlight" in files[space][name]:
                wrong.append((name, found))
        except Exception as error:
            wrong.append((name, error))
    assert files[space] and not wrong, "\n".join(map(str, wrong))


def test_a_plain_pickle_of_pytorchs_loads_here(tmp_path):
    (tmp_path / "values").write_bytes(pickle.dumps([torch.arange(6.0).view(2, 3).T, layer := torch.nn.Linear(2, 2)]))
    (tmp_path / "read.py").write_text(
        "import pickle; x, layer = pickle.load(open('values', 'rb')); print(x.tolist(), layer.bias.tolist())"
    )
    done = subprocess.run([sys.executable, "-m", "rushlight", "run", "read.py"], cwd=tmp_path, capture_output=True)
    assert done.stdout.decode() == f"[[0.0, 3.0], [1.0, 4.0], [2.0, 5.0]] {layer.bias.tolist()}\n", done.stderr
