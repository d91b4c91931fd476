"""Second names, most of them NumPy's."""

from rushlight import _C
from rushlight._C import Tensor

from .attributes import conj
from .products import outer
from .shapes import movedim, vstack
from .statistics import trapezoid

absolute = _C.abs
arccos = _C.acos
arccosh = _C.acosh
arcsin = _C.asin
arcsinh = _C.asinh
arctan = _C.atan
arctan2 = _C.atan2
arctanh = _C.atanh
clip = _C.clamp
divide = _C.div
fix = _C.trunc
ger = outer
greater = _C.gt
greater_equal = _C.ge
less = _C.lt
less_equal = _C.le
moveaxis = movedim
multiply = _C.mul
negative = _C.neg
not_equal = _C.ne
resolve_conj = conj
resolve_neg = conj
sgn = _C.sign
subtract = _C.sub
swapdims = _C.transpose

concat = _C.cat
concatenate = _C.cat
real = conj
row_stack = vstack
spmm = _C.mm
trapz = trapezoid

_METHODS = {
    "absolute": "abs",
    "arccos": "acos",
    "arccosh": "acosh",
    "arcsin": "asin",
    "arcsinh": "asinh",
    "arctan": "atan",
    "arctan2": "atan2",
    "arctanh": "atanh",
    "clip": "clamp",
    "divide": "div",
    "fix": "trunc",
    "ger": "outer",
    "greater": "gt",
    "greater_equal": "ge",
    "less": "lt",
    "less_equal": "le",
    "moveaxis": "movedim",
    "multiply": "mul",
    "ndimension": "dim",
    "negative": "neg",
    "nelement": "numel",
    "not_equal": "ne",
    "resolve_conj": "conj",
    "resolve_neg": "conj",
    "sgn": "sign",
    "subtract": "sub",
    "swapdims": "transpose",
}
for _alias, _name in _METHODS.items():
    for _suffix in ("", "_"):
        if hasattr(Tensor, _name + _suffix):
            setattr(Tensor, _alias + _suffix, getattr(Tensor, _name + _suffix))

clamp_max_ = Tensor.clamp_max_
clamp_min_ = Tensor.clamp_min_
clip_ = Tensor.clip_
deg2rad_ = Tensor.deg2rad_
frac_ = Tensor.frac_
logit_ = Tensor.logit_
nan_to_num_ = Tensor.nan_to_num_
rad2deg_ = Tensor.rad2deg_
sinc_ = Tensor.sinc_
square_ = Tensor.square_
xlogy_ = Tensor.xlogy_
