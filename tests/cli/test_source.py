"""`rushlight source`, against the files that it names."""

import inspect
import re

import pytest

import rushlight as rl
from rushlight import _C, nn
from rushlight._source import _kernels, _native, lines_for
from rushlight._source._native import RUST
from rushlight.cli import main


def public_names():
    spaces = {
        "": rl,
        "Tensor.": rl.Tensor,
        "nn.functional.": nn.functional,
        "fft.": rl.fft,
        "linalg.": rl.linalg,
        "sparse.": rl.sparse,
        "special.": rl.special,
    }
    for prefix, space in spaces.items():
        for name in dir(space):
            if not name.startswith("_") and inspect.isroutine(getattr(space, name, None)):
                yield prefix + name
    for name, value in list(vars(nn).items()):
        if isinstance(value, type) and issubclass(value, nn.Module):
            yield f"nn.{name}"


def listing(capsys, *argv):
    assert main(["source", *argv]) == 0
    return capsys.readouterr().out


DEFINITIONS = {
    "python": r"\s*(def|class) {}\b",
    "rust": r".*(fn (r#)?{0}\b|\] {0}[(:]|^    {0}: |concat!\(.{0}., \$rank)",
    "derivative": r".*(def {0}\(|\.{0}(_many)?\(|\.derive_view\(|\b{0}: )",
    "cpu": r".*(fn {0}\b|\b{0}\b.* => )",
    "cuda": r".*(fn {0}\b|\b{0}[(:])",
}


@pytest.fixture(scope="module")
def listings():
    return {name: lines_for(name) for name in public_names()}


def subjects(lines, role):
    return {line.subject for line in lines if line.role == role}


def test_every_operation_and_layer_leads_to_lines_that_define_it(listings):
    assert len(listings) > 900
    for name, lines in listings.items():
        assert lines and lines[0].role in ("python", "rust"), name
        for role, _, place in lines:
            assert re.match(DEFINITIONS[role].format(place.symbol), place.text), (name, role, place)
        assert subjects(lines, "cpu") == subjects(lines, "cuda"), name


def test_every_record_has_a_row():
    for record in _C.operations():
        assert record.body is not None or _native.rows(record.file, record.name), record


def test_some_name_leads_to_every_primitive_and_cuda_kernel(listings):
    lines = [line for own in (*listings.values(), lines_for("optim.SGD")) for line in own]
    # Work on whole lists gives way to a mode, and the listings are made by one.
    watch, tensors = _C.Watch(), [rl.ones(2, device="cpu")]
    rl._foreach_neg(tensors), rl._foreach_norm(tensors)
    # No made-up argument is a quantised weight.
    image = rl.ones(1, 2, 2, 2, device="cpu")
    with rl.device("cpu"):
        small = rl.quantize(nn.Sequential(nn.Conv2d(2, 2, 1), nn.Linear(2, 2)), "int8", [image])
    small(image), small[1].weight.dequantize()
    lines += [line for event in watch.take() for line in _kernels(event)]
    watch.stop()
    text = (RUST / "base/src/primitive/mod.rs").read_text().partition("pub enum Primitive")[2].partition("\n}")[0]
    primitives = set(re.findall(r"^    ([A-Z]\w+)", text, re.MULTILINE))
    assert len(primitives) > 40
    assert primitives - {subject.partition("::")[0] for subject in subjects(lines, "cpu")} == set()
    families = "".join(path.read_text() for path in (RUST / "cuda/src/families").rglob("*.rs"))
    kernels = set(re.findall(r'source!\("\w+"\),\s+"(\w+)"', families))
    # Element-wise functions are shown by their formulas, and no primitive launches `forbid`.
    assert kernels - {line.place.symbol for line in lines if line.place.path.suffix == ".cu"} == {"unary", "forbid"}


def test_nearly_every_layer_finds_arguments(listings):
    layers = {name: lines for name, lines in listings.items() if name.count(".") == 1 and name.startswith("nn.")}
    assert sum(bool(subjects(lines, "rust")) for lines in layers.values()) > 0.85 * len(layers)


def test_looking_changes_nothing():
    state = rl.get_rng_state()
    for name in ("manual_seed", "set_default_dtype", "set_grad_enabled", "randn", "nn.Dropout", "nn.Linear"):
        assert lines_for(name)
    assert rl.equal(state, rl.get_rng_state()) and rl.is_grad_enabled()
    assert rl.ones(1).dtype == rl.float32 and rl.ones(1).is_cpu


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "log_softmax",
            "rust.*ops/softmax.rs derivative.*ops/softmax.rs cpu.*SoftmaxBackward.*cpu/src/softmax.rs cuda.*softmax.cu",
        ),
        (
            "nn.functional.binary_cross_entropy",
            "python.*_class_loss.py derivative.*_class_loss.py cpu.*Unary::Log1p.*rows.rs cuda.*elementwise.rs",
        ),
        ("torch.nn.LSTM", "python.*LSTM rust.*ops/recurrent.rs cpu.*RecurrentBackward cuda.*recurrent.cu"),
        ("Tensor.add_", "rust.*ops/binary.rs derivative.*ops/binary.rs cpu.*Binary::Add.*rows.rs cuda.*binary.cu"),
        ("optim.Adam", "python.*Adam cpu.*update.rs cuda.*update.cu"),
    ],
)
def test_the_listing_reaches_every_level(capsys, name, expected):
    output = listing(capsys, name)
    for pattern in expected.split():
        assert re.search(pattern, output), pattern


def test_show_prints_the_code(capsys):
    output = listing(capsys, "tanh", "--show")
    assert "math::tanh(x)" in output and "Tanh: INLINE" in output and "Asinh" not in output


@pytest.mark.parametrize("name", ["log_sofmax", "", "torch", "pi", "nn..Linear", "__class__"])
def test_other_names_get_an_error(capsys, name):
    assert main(["source", name]) == 1
    assert "is not a function" in (error := capsys.readouterr().err)
    assert name != "log_sofmax" or "log_softmax" in error
