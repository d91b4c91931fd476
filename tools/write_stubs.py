"""Write python/rushlight/_C.pyi from the built package. With --check, only say whether it is current.

Native operations are data in a registry, and Python adds methods to Tensor at import, so no type checker can see
either. The parts that are neither stand in stub_base.pyi.in.
"""

import ast
import inspect
import itertools
import keyword
import operator
import re
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import rushlight
from rushlight import _C

HERE = Path(__file__).parent
STUB = HERE.parent / "python" / "rushlight" / "_C.pyi"

KINDS = {
    "Bool": "_bool",
    "Int": "SupportsIndex",
    "Float": "SupportsFloat",
    "Scalar": "SupportsFloat",
    "Text": "str",
    "Ints": "_Ints",
    "Sizes": "_Ints",
    "Tensor": "Tensor",
    "TensorOrNumber": "_Operand",
    "Tensors": "Sequence[Tensor]",
    "DType": "_dtype",
    "Device": "_Device",
    "MemoryFormat": "_memory_format",
    "Generator": "Generator",
    "Indices": "Any",
}
# By a pattern over "name(parameter,...)". The rest return one tensor.
RESULTS = {
    r"(max|min)\(input,dim.*|(sort|topk|cummax|cummin|linalg_qr)\(.*": "NamedResult",
    r"(geqrf|lu_unpack|linalg_(eigh?|slogdet|solve_matrices|svd|\w+_ex))\(.*": "NamedResult",
    r"(split|split_with_sizes|chunk|unbind|recurrent)\(.*|where\(condition\)": "tuple[Tensor, ...]",
    r"(nonzero|(adaptive_)?max_pool.d)\(.*": "Any",
    r"(is_contiguous|is_coalesced|can_cast)\(.*": "_bool",
    r"(_nnz|sparse_dim|dense_dim)\(.*": "_int",
    r"(result_type|promote_types)\(.*": "_dtype",
    r"(__setitem__|write_out|write_back)\(.*": "None",
}
# In the stub, Tensor's methods hide these names.
HIDDEN = r"\b(bool|int|float|type|dtype|device|layout|memory_format)\b"
KNOWN = {
    "None",
    "Any",
    "Tensor",
    "Size",
    "Sequence",
    "Generator",
    "NamedResult",
    "SupportsIndex",
    "tuple",
    "list",
    "str",
}


def native_forms(row: _C.Operation) -> Iterator[str]:
    name, is_method, flags, parameters = row.function.__name__, row.is_method, row.flags, row.parameters
    summary = f"{name}({','.join(parameter[0] for parameter in parameters)})"
    result = next((kind for pattern, kind in RESULTS.items() if re.fullmatch(pattern, summary)), "Tensor")
    positional, named, spread = ["self"] * is_method, [], None
    for label, kind, optional, default, keyword_only in parameters[is_method:]:
        label += "_" * keyword.iskeyword(label)
        annotation = "Any" if name in ("__eq__", "__ne__") else KINDS[kind] + " | None" * optional
        (named if keyword_only else positional).append(f"{label}: {annotation}" + f" = {default}" * bool(default))
        spread = f"*{label}: SupportsIndex" if kind == "Sizes" else spread
    if "OUT" in flags and not name.endswith("_"):
        named.append("out: Tensor | Sequence[Tensor] | None = None")
    if "FACTORY" in flags:
        named += ["layout: _layout | None = None", "requires_grad: _bool = False", "pin_memory: _bool = False"]
    yield f"def {name}({', '.join(positional + ['*'] * bool(named) + named)}) -> {result}: ..."
    if spread:
        yield f"def {name}({', '.join([*positional[:-1], spread, *named])}) -> {result}: ..."


def native(methods: bool) -> Iterator[str]:
    rows = [row for row in _C.operations() if row.body is None and row.is_method == methods]
    name = operator.attrgetter("function.__name__")
    for _, overloads in itertools.groupby(sorted(rows, key=name), key=name):
        forms = [form for row in overloads for form in native_forms(row)]
        for form in forms:
            yield from ["@overload", form] if len(forms) > 1 else [form]


def annotation_text(annotation: Any) -> str:
    text = annotation if isinstance(annotation, str) else inspect.formatannotation(annotation)
    text = re.sub(r"\b(\w+\.)+(?=\w)", "", text)
    return re.sub(HIDDEN, r"_\1", text) if set(re.findall(r"\w+", re.sub(HIDDEN, "", text))) <= KNOWN else "Any"


def python_method(name: str, function: Any) -> str:
    signature = inspect.signature(function)
    parts, starred = [], False
    for parameter in signature.parameters.values():
        stars = {parameter.VAR_POSITIONAL: "*", parameter.VAR_KEYWORD: "**"}.get(parameter.kind, "")
        if parameter.kind == parameter.KEYWORD_ONLY and not starred:
            parts.append("*")
        starred |= stars == "*" or parameter.kind == parameter.KEYWORD_ONLY
        default = "" if parameter.default is parameter.empty else " = ..."
        parts.append(f"{stars}{parameter.name}: {annotation_text(parameter.annotation)}{default}")
    rest = parts if parts[0].startswith("*") else parts[1:]
    return f"def {name}({', '.join(['self', *rest])}) -> {annotation_text(signature.return_annotation)}: ..."


def added_in_python(declared: set[str]) -> Iterator[str]:
    for name, member in sorted(vars(rushlight.Tensor).items()):
        if name in declared:
            continue
        if isinstance(member, property):
            yield from ("@property", python_method(name, member.fget))
        elif inspect.isfunction(member) or isinstance(member, _C.Composed):
            yield python_method(name, member)
        elif inspect.ismethoddescriptor(member) and member.__name__ != name:
            yield f"{name} = {member.__name__}"


def stub() -> str:
    base = (HERE / "stub_base.pyi.in").read_text(encoding="utf-8")
    tensor_class = ast.parse(base).body[-1]
    assert isinstance(tensor_class, ast.ClassDef)
    declared = {member.name for member in tensor_class.body if isinstance(member, ast.FunctionDef)}
    methods = [f"    {line}" for line in (*native(True), *added_in_python(declared))]
    header = "# Written by tools/write_stubs.py.\n"
    return "\n".join([header + base.rstrip(), *methods, "", *native(False), "", f"__all__ = {sorted(_C.__all__)}", ""])


if __name__ == "__main__":
    if "--check" not in sys.argv:
        STUB.write_text(stub(), encoding="utf-8")
    elif STUB.read_text(encoding="utf-8") != stub():
        sys.exit(f"{STUB.name} is out of date: run tools/write_stubs.py")
