"""The real torchvision gives on rushlight what it gives on PyTorch, without its compiled libraries."""

import importlib.util
import pickle
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

if not all(map(importlib.util.find_spec, ("torch", "torchvision"))):
    pytest.skip("PyTorch or torchvision is not installed", allow_module_level=True)

CASES = Path(__file__).with_name("torchvision_cases.py")


def test_operators_files_transforms_and_loaders_agree(tmp_path):
    paths = tmp_path / "ours", tmp_path / "theirs"
    for launcher, path in zip((["-m", "rushlight", "run"], []), paths, strict=True):
        subprocess.run([sys.executable, *launcher, CASES, path], check=True, timeout=600)
    ours, theirs = (pickle.loads(path.read_bytes()) for path in paths)
    assert (ours.pop("compiled"), theirs.pop("compiled")) in ((False, True), (None, None))
    assert len(theirs) > 100
    for name, expected in theirs.items():
        assert isinstance(expected, list), expected
        assert isinstance(ours[name], list), ours[name]
        for got, wanted in zip(ours[name], expected, strict=True):
            assert (got.shape, got.dtype) == (wanted.shape, wanted.dtype), name
            if name.startswith("loading") or (wanted.dtype.kind != "f" and not name.startswith("v2")):
                np.testing.assert_array_equal(got, wanted, name)
            else:
                # Where bytes are interpolated or blended, a value may be rounded the other way.
                slack = 1 if wanted.dtype == np.uint8 and wanted.ndim == 3 else 2e-5
                np.testing.assert_allclose(got.astype(float), wanted, rtol=0, atol=slack, err_msg=name)
