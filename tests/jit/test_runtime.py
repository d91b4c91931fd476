"""The C library, the program `rushlight-model`, and the keyword-spotting example.

RUSHLIGHT_RUNTIME names a folder with them built, and RUSHLIGHT_C_RUNNER a command, such as valgrind, for C programs.
"""

import io
import os
import random
import shlex
import shutil
import struct
import subprocess
import sys
import zlib
from pathlib import Path

import numpy as np
import pytest

import rushlight as rl
from rushlight import cli, nn
from traced_models import GPT, NETWORKS, as_list, assert_same_bits, settled, words

ROOT = Path(__file__).parents[2]
INTERFACE = Path(__file__).with_name("interface.c")
EXAMPLE = ROOT / "examples" / "keyword_spotting"
C_TEST_FILES = ["good.rlm", "unchecked.rlm", "wrong.rlm", "newer.rlm", "summing.rlm"]
RUNNER = shlex.split(os.environ.get("RUSHLIGHT_C_RUNNER", ""))


def output_of(*command):
    done = subprocess.run(command, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.fixture(scope="module")
def built():
    if folder := os.environ.get("RUSHLIGHT_RUNTIME"):
        return Path(folder).absolute()
    if sys.platform != "linux" or not shutil.which("cargo"):
        pytest.skip("needs Linux and cargo")
    # The same packages and profile as `cargo test`, which has therefore compiled nearly all of it.
    output_of("cargo", "build", "--locked", "--manifest-path", ROOT / "Cargo.toml")
    return Path(os.environ.get("CARGO_TARGET_DIR", ROOT / "target")).absolute() / "debug"


def compiled(source, folder, *libraries, compiler=("cc", "-std=c99")):
    strict = "-Wall", "-Wextra", "-Werror", "-pedantic", f"-I{ROOT}/rust/runtime/include"
    output_of(*compiler, *strict, source, "-xnone", *libraries, "-lpthread", "-ldl", "-lm", "-o", folder / "program")
    return [*RUNNER, folder / "program"]


def shared(built):
    return f"-L{built}", "-lrushlight_runtime", f"-Wl,-rpath,{built}"


@pytest.fixture(scope="module")
def spot(built, tmp_path_factory):
    return compiled(EXAMPLE / "spot.c", tmp_path_factory.mktemp("spot"), *shared(built))


def printed_tensors(text):
    """Each starts with a comment."""
    return [np.loadtxt(io.StringIO("#" + part), np.float32) for part in text.split("#")[1:]]


@pytest.mark.parametrize("name", NETWORKS)
def test_python_rust_and_c_give_the_same_bits(name, built, spot, tmp_path):
    make, draw, traced, others = NETWORKS[name]
    rl.manual_seed(0)
    model, path = settled(make(), draw(2, *traced[1:])), tmp_path / "model.rlm"
    rl.jit.trace(model, draw(*traced)).save(path)
    loaded = rl.jit.load(path)
    for shape in [(1, *traced[1:]), (2, *traced[1:]), (5, *traced[1:]), others[-1]]:
        x = draw(*shape)
        with rl.no_grad():
            expected = as_list(model(x))
            assert_same_bits(loaded(x), expected)
        assert expected[0].isfinite().all() and expected[0].std() > 0

        np.save(tmp_path / "x.npy", x.numpy())
        targets = [tmp_path / f"{place}.npy" for place in range(len(expected))]
        output_of(built / "rushlight-model", "run", path, tmp_path / "x.npy", *(f"--output={to}" for to in targets))
        assert_same_bits([rl.from_numpy(np.load(target)) for target in targets], expected)

        if shape[1:] == traced[1:]:  # the example varies only the batch size
            x.numpy().tofile(tmp_path / "x.raw")
            weight, from_c = printed_tensors(output_of(*spot, path, tmp_path / "x.raw"))
            assert from_c.tobytes() == expected[0].numpy().tobytes()
            assert weight.tobytes() == next(model.parameters()).detach().numpy().tobytes()


@pytest.mark.parametrize("name", NETWORKS)
def test_an_optimised_model_gives_the_same_bits_in_c(name, built, spot, tmp_path):
    make, draw, traced, _ = NETWORKS[name]
    rl.manual_seed(0)
    model, path, x = settled(make(), draw(2, *traced[1:])), tmp_path / "model.rlm", draw(3, *traced[1:])
    optimised = rl.jit.optimize_for_inference(rl.jit.trace(model, draw(*traced)))
    optimised.save(path)
    assert "graph.linear(" in optimised.graph
    with rl.no_grad():
        rl.testing.assert_close(optimised(x), model(x), atol=1e-4, rtol=1e-4)
    x.numpy().tofile(tmp_path / "x.raw")
    _, from_c = printed_tensors(output_of(*spot, path, tmp_path / "x.raw"))
    assert from_c.tobytes() == as_list(optimised(x))[0].numpy().tobytes()
    output_of(built / "rushlight-model", "verify", path)


def test_the_example_linked_statically_prints_pythons_36_scores(built, tmp_path):
    scores = output_of(sys.executable, EXAMPLE / "export.py", tmp_path)
    spot = compiled(EXAMPLE / "spot.c", tmp_path, built / "librushlight_runtime.a")
    printed = output_of(*spot, tmp_path / "model.rlm", tmp_path / "features.raw")
    assert printed.startswith("# first.weight\n") and printed.endswith(scores) and len(set(scores.split())) == 36


class Small(nn.Linear):
    def forward(self, x):
        return super().forward(x), (x > 0).t()[: int(x.size(1))]


class Summing(nn.Module):
    def __init__(self):
        super().__init__()
        self.total = nn.Buffer(rl.ones(2))

    def forward(self, x):
        return self.total.add_(x)


@pytest.fixture
def files(tmp_path, monkeypatch):
    """Model files in the current folder."""
    monkeypatch.chdir(tmp_path)
    model = Small(2, 1)
    model.load_state_dict({"weight": rl.tensor([[1.0, 2.0]]), "bias": rl.tensor([0.5])})
    traced = rl.jit.trace(model, rl.ones(3, 2))
    traced.save("good.rlm")
    traced.save("unchecked.rlm", self_check=False)
    good = Path("good.rlm").read_bytes()
    body = good[36:-4].replace(struct.pack("<2f", 1, 2), struct.pack("<2f", 1, 3), 1)
    Path("wrong.rlm").write_bytes(good[:36] + body + struct.pack("<I", zlib.crc32(body)))
    header = good[:8] + struct.pack("<I", 99) + good[12:32]
    Path("newer.rlm").write_bytes(header + struct.pack("<I", zlib.crc32(header)) + good[36:])
    Path("cut.rlm").write_bytes(good[:-9])
    with pytest.warns(rl.jit.TracerWarning, match="the model changes total"):
        rl.jit.trace(Summing(), rl.ones(2)).save("summing.rlm")
    np.save("x.npy", np.array([[1, 2], [3, -4], [0.1, 0]], np.float32))


@pytest.mark.parametrize("compiler", [("cc", "-std=c99"), ("c++", "-xc++")], ids=["c", "c++"])
def test_the_c_interface(compiler, built, files, tmp_path):
    program = compiled(INTERFACE, tmp_path, *shared(built), compiler=compiler)
    assert output_of(*program, *C_TEST_FILES) == f"{rl.__version__}\n"


@pytest.mark.skipif(sys.platform != "linux", reason="only the wheel for Linux has them")
def test_the_wheels_library_and_program_run_without_python(command, capfd, tmp_path):
    folder = tmp_path / "new" / "runtime"
    assert cli.main(["runtime", str(folder)]) == cli.main(["runtime", str(folder)]) == 0
    assert set(capfd.readouterr().out.split()) == {str(path) for path in folder.iterdir()}
    assert (folder / "rushlight.h").read_text() == (ROOT / "rust/runtime/include/rushlight.h").read_text()
    program = compiled(INTERFACE, tmp_path, *shared(folder))
    assert output_of(*program, *C_TEST_FILES) == f"{rl.__version__}\n" and "libpython" not in output_of(
        "ldd", program[-1]
    )
    assert output_of(folder / "rushlight-model", "run", "good.rlm", "x.npy") == command("run good.rlm x.npy")[1]
    assert subprocess.run([folder / "rushlight-model", "verify", "wrong.rlm"], capture_output=True).returncode == 1
    assert cli.main(["runtime", "good.rlm"]) == 1 and "good.rlm" in capfd.readouterr().err


@pytest.fixture
def command(files, capfd):
    def run(line):
        return cli.main(["model", *line.split()]), *capfd.readouterr()

    return run


def test_the_commands_and_that_the_program_has_the_same(command, built):
    expected = {
        "inspect good.rlm": "weight  float32[1, 2]    1    2  1.5000  0.5000           0",
        "weights good.rlm weight": "# weight: float32[1, 2]\n1.0 2.0\n",
        "run good.rlm x.npy": "float32[3, 1]\n5.5\n-4.5\n0.6\n",
        "verify good.rlm": "identical",
    }
    for line, part in expected.items():
        status, printed, _ = command(line)
        assert status == 0 and " ".join(part.split()) in " ".join(printed.split())
        assert output_of(built / "rushlight-model", *line.split()) == printed
    assert "linear(x, weight" in command("inspect good.rlm")[1]
    status, printed, _ = command("verify wrong.rlm")
    assert status == 1 and printed.startswith("failed") and "linear" in printed
    assert command("run good.rlm x.npy -o y.npy --output=z.npy")[0] == command("weights good.rlm bias -o b.npy")[0] == 0
    assert np.load("z.npy").tolist() == [[True, True, True], [True, False, False]] and np.load("b.npy") == [0.5]


def test_other_kernels_pass_the_self_check_within_its_tolerance(built, tmp_path):
    if rl._C.simd_level() == "scalar":
        pytest.skip("this processor has no other kernels")
    rl.jit.trace(GPT().eval(), words(2, 12)).save(tmp_path / "a.rlm")
    report = output_of("env", "RUSHLIGHT_SIMD=scalar", built / "rushlight-model", "verify", tmp_path / "a.rlm")
    assert report.startswith("within tolerance") and "first difference: step" in report and "scalar" in report


@pytest.mark.parametrize(
    ("line", "complaint"),
    [
        ("", "a command is needed"),
        ("train good.rlm", "no command"),
        ("weights good.rlm", "usage: rushlight model weights FILE NAME"),
        ("verify --fast good.rlm", "no option --fast"),
        ("inspect missing.rlm", "cannot read missing.rlm"),
        ("inspect cut.rlm", "cut.rlm: the model file is truncated"),
        ("inspect newer.rlm", "newer"),
        ("inspect x.npy", "not a rushlight model"),
        ("verify unchecked.rlm", "without a self-check"),
        ("weights good.rlm eig", "it has weight"),
        ("run good.rlm", "each input (x)"),
        ("run good.rlm good.rlm", "not a .npy file"),
        ("run good.rlm x.npy -o y.npy", "once for each output"),
        ("weights good.rlm bias -o ./good.rlm", "cannot be an output"),
    ],
)
def test_mistakes_are_named(command, line, complaint):
    status, printed, errors = command(line)
    assert (status, printed) == (2, "") and complaint in errors


def test_arrays_as_numpy_saves_them(command):
    values = np.arange(24).reshape(2, 3, 4) * 9
    for traced_as, dtypes in [(rl.float32, "<f4 >f4 <f8 >f8 <f2"), (rl.int64, "<i8 >i2 <i4 |u1 <u2 >u4 <u8")]:
        rl.jit.trace(lambda x: x + 1, rl.ones(1, 1, 1, dtype=traced_as)).save("plus.rlm")
        for dtype in dtypes.split():
            for order, version in [("C", (1, 0)), ("F", (2, 0)), ("F", (3, 0))]:
                with open("x.npy", "wb") as file:
                    np.lib.format.write_array(file, values.astype(dtype, order), version)
                assert command("run plus.rlm x.npy -o y.npy")[0] == 0
                assert np.array_equal(np.load("y.npy"), values + 1)
    np.save("x.npy", np.full((1, 1, 1), 2**32 - 1, np.uint32))
    assert command("run plus.rlm x.npy")[1].endswith(f"\n{2**32}\n")
    rl.jit.trace(lambda x: (x * 2).bfloat16(), rl.tensor(1.0)).save("scalar.rlm")
    np.save("x.npy", 1.5)
    assert command("run scalar.rlm x.npy -o y.npy")[0] == 0 and np.load("y.npy").tolist() == 3


@pytest.mark.parametrize(
    ("array", "complaint"),
    [
        (np.ones((1, 2), np.uint8), "holds uint8, and the input 'x' takes float32"),
        (np.full((1, 2), 1e300), "cannot hold all its values"),
        (np.full((1, 2), 2**63, np.uint64), "holds uint64, and the input 'x' takes float32"),
        (np.ones((1, 2), complex), "holds complex128, and the input 'x' takes float32"),
        (np.array([None]), "dtype is |O"),
        (np.zeros(1, [("shape", "f4")]), "dtype is records"),
        (np.ones(2), "2 dimensions"),
    ],
)
def test_arrays_that_do_not_fit(command, array, complaint):
    np.save("x.npy", array)
    status, _, errors = command("run good.rlm x.npy")
    assert status == 2 and complaint in errors


def test_truncated_and_mutated_arrays(command):
    data, rng = Path("x.npy").read_bytes(), random.Random(0)
    for length in range(0, len(data), 3):
        Path("x.npy").write_bytes(data[:length])
        assert "truncated" in command("run good.rlm x.npy")[2]
    for _ in range(200):
        at = rng.randrange(80)
        Path("x.npy").write_bytes(data[:at] + rng.choice([rng.randbytes(1), b"0", b"9" * 19, b""]) + data[at + 1 :])
        assert command("run good.rlm x.npy")[0] in (0, 2)
