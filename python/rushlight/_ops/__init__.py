"""Tensor operations composed in Python from the native ones. Importing this adds their methods to `Tensor`.

What a family lists in its `__all__` becomes a name of the top-level module.
"""

# ruff: noqa: F403
import typing as _typing

from . import in_place_methods, storage_methods  # noqa: F401
from ._sizes import *
from .aliases import *
from .arithmetic import *
from .attributes import *
from .chains import *
from .cholesky_solvers import *
from .complex_numbers import *
from .contraction import *
from .creation import *
from .finite_differences import *
from .foreach import *
from .histograms import *
from .indexing import *
from .limits import *
from .logic import *
from .matrix_exponential import *
from .norms import *
from .older_solvers import *
from .ordering import *
from .products import *
from .reflections import *
from .rejection import *
from .sampling import *
from .segments import *
from .shapes import *
from .singular_values import *
from .solvers import *
from .sparse import *
from .special_functions import *
from .spectrograms import *
from .statistics import *
from .tensor_types import *
from .vandermonde import *
from .view_copies import *
from .windows import *

# A type checker cannot read this list, and without one it follows the imports.
if not _typing.TYPE_CHECKING:
    _families = [value for value in vars().values() if getattr(value, "__package__", None) == __name__]
    __all__ = [name for family in _families for name in getattr(family, "__all__", ())]
