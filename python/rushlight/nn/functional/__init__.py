"""The stateless functions that the layers are built on."""

# ruff: noqa: F403
from ._activation import *
from ._attention import *
from ._class_loss import *
from ._ctc import *
from ._distance import *
from ._dropout import *
from ._embedding import *
from ._fractional import *
from ._grid import *
from ._grouped import *
from ._interpolate import *
from ._linear import *
from ._linear_loss import *
from ._margin_loss import *
from ._norm import *
from ._pooling import *
from ._rearrange import *
from ._regression_loss import *


def _top_level_functions() -> dict[str, object]:
    """The functions that the top-level module has too. A family lists them in its `TOP_LEVEL`."""
    families = [value for value in globals().values() if getattr(value, "__package__", None) == __name__]
    return {name: getattr(family, name) for family in families for name in getattr(family, "TOP_LEVEL", ())}
