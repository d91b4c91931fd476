"""Second names, most of them NumPy's."""

from rushlight import _C
from rushlight._C import Tensor

from .complex_numbers import resolve_conj
from .products import outer
from .shapes import movedim, vstack
from .statistics import trapezoid

__all__ = [
    "absolute",
    "arccos",
    "arccos_",
    "arccosh",
    "arccosh_",
    "arcsin",
    "arcsin_",
    "arcsinh",
    "arcsinh_",
    "arctan",
    "arctan2",
    "arctan_",
    "arctanh",
    "arctanh_",
    "clip",
    "clip_",
    "concat",
    "concatenate",
    "divide",
    "dsmm",
    "fix",
    "fix_",
    "ger",
    "greater",
    "greater_equal",
    "less",
    "less_equal",
    "moveaxis",
    "multiply",
    "negative",
    "negative_",
    "not_equal",
    "resolve_neg",
    "row_stack",
    "spmm",
    "subtract",
    "swapdims",
    "trapz",
]

absolute = _C.abs
arccos = _C.acos
arccos_ = _C.acos_
arccosh = _C.acosh
arccosh_ = _C.acosh_
arcsin = _C.asin
arcsin_ = _C.asin_
arcsinh = _C.asinh
arcsinh_ = _C.asinh_
arctan = _C.atan
arctan_ = _C.atan_
arctan2 = _C.atan2
arctanh = _C.atanh
arctanh_ = _C.atanh_
clip = _C.clamp
clip_ = _C.clamp_
divide = _C.div
fix = _C.trunc
fix_ = _C.trunc_
ger = outer
greater = _C.gt
greater_equal = _C.ge
less = _C.lt
less_equal = _C.le
moveaxis = movedim
multiply = _C.mul
negative = _C.neg
negative_ = _C.neg_
not_equal = _C.ne
resolve_neg = resolve_conj
subtract = _C.sub
swapdims = _C.transpose

concat = _C.cat
concatenate = _C.cat
row_stack = vstack
dsmm = spmm = _C.mm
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
    "resolve_neg": "resolve_conj",
    "subtract": "sub",
    "swapdims": "transpose",
}
for _alias, _name in _METHODS.items():
    for _suffix in ("", "_"):
        if hasattr(Tensor, _name + _suffix):
            setattr(Tensor, _alias + _suffix, getattr(Tensor, _name + _suffix))
