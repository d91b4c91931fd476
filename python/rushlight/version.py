"""Version information about this build."""

from rushlight._C import __version__ as __version__
from rushlight._support import missing as _missing

__all__ = ["cuda", "debug", "hip", "xpu"]

# The release whose libraries the CUDA back end loads. `cuda.is_available()` says whether there is a GPU.
cuda = "13.0"
hip = None
xpu = None
debug = False


_missing.explain_missing_names(__name__)
