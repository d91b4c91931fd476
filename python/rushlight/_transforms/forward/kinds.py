"""What forward mode needs to know about a native operation, derived once from the operation's record."""

import enum

from rushlight import _C
from rushlight._transforms.forward.rules import RULES, constant


class Kind(enum.Enum):
    NEW = enum.auto()  # Its results are new tensors.
    CONSTANT = enum.auto()  # They have no tangent.
    VIEW = enum.auto()  # They may share the first argument's memory.
    LAYOUT = enum.auto()  # It gives the first argument other sizes or strides.
    WRITE = enum.auto()  # It writes to the first argument.


_KINDS: dict[tuple[str, int, bool], Kind] = {}
_TENSOR_KINDS = ("Tensor", "TensorOrNumber", "Tensors")


def kind_of(operation: _C.Operation) -> Kind:
    key = operation.name, operation.flag_bits, operation.copies_back
    if key not in _KINDS:
        flags, written = set(operation.flags), operation.writes()
        if "CHANGES_LAYOUT" in flags:
            _KINDS[key] = Kind.LAYOUT
        elif written and written == [operation.parameters[0][0]]:
            _KINDS[key] = Kind.WRITE
        elif flags & {"NO_DERIVATIVE", "QUERY"} or RULES.get(operation.name) is constant:
            _KINDS[key] = Kind.CONSTANT
        else:
            _KINDS[key] = Kind.VIEW if flags & {"VIEW", "PASSES_THROUGH"} else Kind.NEW
    return _KINDS[key]


def base_name(operation: _C.Operation) -> str:
    """The name without the trailing underscore of an in-place form."""
    name: str = operation.name
    return name if name.startswith("__") else name.removesuffix("_")


_NON_TENSOR_PARAMETERS: dict[tuple[str, int], set[str]] = {}


def non_tensor_parameters(operation: _C.Operation) -> set[str]:
    """The parameters of an operation that are not tensors in any overload."""
    key = operation.name, operation.flag_bits
    if key not in _NON_TENSOR_PARAMETERS:
        rows = [row for own in _C.stored_operations() if own.name == operation.name for row in own.parameters]
        _NON_TENSOR_PARAMETERS[key] = {row[0] for row in rows} - {row[0] for row in rows if row[1] in _TENSOR_KINDS}
    return _NON_TENSOR_PARAMETERS[key]
