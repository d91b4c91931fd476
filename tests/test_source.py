"""`rushlight source`, against the files that it names."""

import inspect
import re

import pytest

import rushlight as rl
from rushlight import nn
from rushlight._source import _kernels, lines_for
from rushlight._source._text import RUST
from rushlight.cli import main


def public_names():
    spaces = {
        "": rl,
        "Tensor.": rl.Tensor,
        "nn.functional.": nn.functional,
        "linalg.": rl.linalg,
        "special.": rl.special,
    }
    for prefix, space in spaces.items():
        for name in dir(space):
            if not name.startswith("_") and inspect.isroutine(getattr(space, name, None)):
                yield prefix + name
    for name, value in vars(nn).items():
        if isinstance(value, type) and issubclass(value, nn.Module):
            yield f"nn.{name}"


def listing(capsys, *argv):
    assert main(["source", *argv]) == 0
    return capsys.readouterr().out


DEFINITIONS = {
    "python": r"\s*(def|class) {}\b",
    "rust": r".*(fn (r#)?{0}\b|\] {0}[(:]|^    {0}: |concat!\(.{0}., \$rank)",
    "derivative": r".*(fn {0}\b|def {0}\(|\.{0}\(|\b{0}: )",
    "cpu": r".*(fn {0}\b|\b{0}\b.* => )",
    "cuda": r".*(fn {0}\b|ROW\({0},|\b{0}\()",
}


def test_every_operation_and_layer_leads_to_lines_that_define_it():
    names, files = list(public_names()), {}
    assert len(names) > 900
    for name in names:
        lines = lines_for(name)
        assert lines and lines[0].role in ("python", "rust"), name
        for role, _, place in lines:
            text = files.setdefault(place.path, None) or place.path.read_text().split("\n")
            files[place.path] = text
            assert re.match(DEFINITIONS[role].format(place.symbol), text[place.line - 1]), (name, role, place)
        on_cpu, on_cuda = ({line.subject for line in lines if line.role == role} for role in ("cpu", "cuda"))
        assert on_cpu == on_cuda, name


def test_every_primitive_has_a_kernel_on_both_back_ends():
    text = (RUST / "base/src/primitive/mod.rs").read_text().partition("pub enum Primitive")[2].partition("\n}")[0]
    primitives = re.findall(r"^    ([A-Z]\w+)", text, re.MULTILINE)
    assert len(primitives) > 40
    for primitive in primitives:
        assert _kernels.on_cpu(primitive) and _kernels.on_cuda(primitive), primitive


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        (
            "log_softmax",
            "rust.*ops/softmax.rs derivative.*ops/softmax.rs cpu.*SoftmaxBackward.*cpu/src/softmax.rs cuda.*softmax.cu",
        ),
        (
            "nn.functional.binary_cross_entropy",
            "python.*_class_loss.py derivative.*_class_loss.py cpu.*Unary::Log1p.*float.rs cuda.*unary.cu",
        ),
        ("torch.nn.LSTM", "python.*LSTM rust.*ops/recurrent.rs cpu.*RecurrentBackward cuda.*recurrent.cu"),
        ("Tensor.add_", "rust.*ops/binary.rs derivative.*ops/binary.rs cpu.*Binary::Add.*float.rs cuda.*binary.cu"),
        ("optim.Adam", "python.*Adam cpu.*update.rs cuda.*update.cu"),
    ],
)
def test_the_listing_reaches_every_level(capsys, name, expected):
    output = listing(capsys, name)
    for pattern in expected.split():
        assert re.search(pattern, output), pattern


def test_show_prints_the_code(capsys):
    output = listing(capsys, "tanh", "--show")
    assert "math::tanh(x)" in output and "ROW(Tanh" in output and "ROW(Asinh" not in output


@pytest.mark.parametrize("name", ["log_sofmax", "", "torch", "pi", "nn..Linear", "__class__"])
def test_other_names_get_an_error(capsys, name):
    assert main(["source", name]) == 1
    assert "is no function" in (error := capsys.readouterr().err)
    assert name != "log_sofmax" or "log_softmax" in error
