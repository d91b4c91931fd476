import gzip
import importlib.util
import re
import shutil
import struct
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

EXAMPLES = Path(__file__).parents[2] / "examples"
IMAGES, LABELS = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"

spec = importlib.util.spec_from_file_location("idx", EXAMPLES / "idx.py")
idx = importlib.util.module_from_spec(spec)
spec.loader.exec_module(idx)


def run(*arguments):
    return subprocess.run([sys.executable, EXAMPLES / "mnist.py", *arguments], capture_output=True, text=True)


@pytest.fixture
def unpacked(tmp_path):
    for path in idx.SAMPLE.glob("*.gz"):
        (tmp_path / path.stem).write_bytes(gzip.decompress(path.read_bytes()))
    return tmp_path


def test_the_example_learns_the_digits():
    lines = run("--epochs", "3").stdout.splitlines()
    assert re.fullmatch(r"epoch 3: loss 0\.\d+, \d+ samples/s", lines[-2])
    assert float(re.fullmatch(r"test accuracy: (\d\d\.\d\d)%", lines[-1])[1]) >= 95


def test_files_are_found_as_unpackers_leave_them(unpacked):
    (unpacked / IMAGES).rename(unpacked / "train-images.idx3-ubyte")
    (unpacked / LABELS).rename(unpacked / f"{LABELS}.gz")
    inner = unpacked / "t10k-images-idx3-ubyte"
    inner.rename(unpacked / "moved")
    inner.mkdir()
    shutil.move(unpacked / "moved", inner / inner.name.upper())
    for found, expected in zip(idx.load_digits(unpacked), idx.load_digits(), strict=True):
        np.testing.assert_array_equal(found, expected)


@pytest.mark.parametrize(
    "name, damage, message",
    [
        (IMAGES, lambda data: data[:-1], "truncated"),
        (IMAGES, lambda data: data[:7], "truncated"),
        (IMAGES, lambda data: b"", "truncated"),
        (IMAGES, lambda data: gzip.compress(data, 1)[:-100], "truncated"),
        (IMAGES, lambda data: gzip.compress(data, 1)[:-8] + bytes(8), "damaged"),
        (IMAGES, lambda data: data + b"\0", "holds more than"),
        (IMAGES, lambda data: b"<html>404 Not Found</html>", "not an IDX file"),
        (IMAGES, lambda data: data[:4] + b"\xff" * 12, "declares shape"),
        (IMAGES, lambda data: data[:8] + struct.pack(">II", 14, 56) + data[16:], "not 28 by 28"),
        (LABELS, lambda data: data[:4] + struct.pack(">I", 3999) + data[8:-1], "3999 labels"),
        (LABELS, lambda data: data[:-1] + b"\x0a", "label 10"),
    ],
)
def test_a_bad_file_is_named(unpacked, name, damage, message):
    path = unpacked / name
    path.write_bytes(damage(path.read_bytes()))
    with pytest.raises(idx.DataError, match=f"{name}.*{message}"):
        idx.load_digits(unpacked)


def test_the_example_reports_a_missing_file_without_a_traceback(unpacked):
    (unpacked / LABELS).unlink()
    done = run("--data", unpacked)
    assert done.returncode == 1 and done.stderr.startswith("error: ") and LABELS in done.stderr
