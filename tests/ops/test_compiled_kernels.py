"""The compiled kernels of every SIMD level, including those that this processor cannot run."""

import re
from pathlib import Path

from rushlight import _C


def test_no_multiply_add_is_a_function_call():
    # An intrinsic gets a symbol only if its caller lacks the level's target features. That kernel is right, but slow.
    symbols = re.compile(rb"core_arch3x86\w+?(_mm\d+_(?:fmadd|dpbusd|dpbf16|maddubs)_\w+?)(?:17h|\0)")
    assert set(symbols.findall(Path(_C.__file__).read_bytes())) == set()
