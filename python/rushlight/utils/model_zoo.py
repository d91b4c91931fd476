"""The older name of `hub.load_state_dict_from_url`."""

from rushlight._support import missing as _missing
from rushlight.hub import load_state_dict_from_url as load_url

__all__ = ["load_url"]

_missing.explain_missing_names(__name__)
