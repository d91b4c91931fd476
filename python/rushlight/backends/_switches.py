"""Attributes that stand for the back end's switches."""

from rushlight import _C


def switch(name: str, doc: str) -> property:
    """A boolean attribute."""

    def turn(_: object, on: object) -> None:
        _C.cuda_switch(name, bool(on))

    return property(lambda _: _C.cuda_switch(name), turn, doc=doc)


def precision(name: str) -> property:
    """The newer spelling of a TF32 switch."""

    def choose(_: object, value: str) -> None:
        if value not in ("ieee", "tf32", "none"):
            raise ValueError(f'fp32_precision is "ieee", "tf32" or "none", not {value!r}')
        _C.cuda_switch(name, value == "tf32")

    return property(lambda _: "tf32" if _C.cuda_switch(name) else "ieee", choose, doc='"ieee" or "tf32".')


def set_float32_matmul_precision(precision: str) -> None:
    """With "high" or "medium", float32 matrix multiplications on a GPU may use TF32. The CPU is not affected."""
    if precision not in ("highest", "high", "medium"):
        raise ValueError(f'the precision must be "highest", "high" or "medium", not {precision!r}')
    _C.cuda_switch("matmul_tf32", precision != "highest")


def get_float32_matmul_precision() -> str:
    """Whether float32 matrix multiplications on a GPU use full precision ("highest") or may use TF32 ("high")."""
    return "high" if _C.cuda_switch("matmul_tf32") else "highest"
