"""Operators that programs define, and `ops`."""

import pickle
from collections.abc import Sequence

import numpy
import pytest

import rushlight as rl
from rushlight import _C, Tensor, library, ops
from rushlight.testing import assert_close


@pytest.fixture
def lib():
    with library._scoped_library("demo", "FRAGMENT") as made:
        yield made


def numpy_sine():
    @library.custom_op("demo::sine", mutates_args=())
    def sine(x: Tensor, *, scale: float = 1) -> Tensor:
        assert type(scale) is float
        return rl.from_numpy(numpy.sin(x.numpy(force=True)) * scale)

    return sine


def test_a_custom_operator_is_differentiated_only_by_its_formula():
    sine, x = numpy_sine(), rl.randn(4, dtype=rl.float64, requires_grad=True)
    with pytest.raises(RuntimeError, match="demo::sine has no derivative"):
        sine(x).sum().backward()

    def setup(ctx, inputs, keyword_only_inputs, output):
        ctx.save_for_backward(*inputs)
        ctx.scale = keyword_only_inputs["scale"]

    sine.register_autograd(lambda ctx, grad: grad * ctx.saved_tensors[0].cos() * ctx.scale, setup_context=setup)
    assert_close(ops.demo.sine(x=x, scale=2), 2 * x.sin())
    assert rl.autograd.gradcheck(lambda x: ops.demo.sine.default(x, scale=3), [x])
    assert rl.autograd.gradgradcheck(sine, [x])


def test_lists_of_tensors_get_and_give_gradients():
    @library.custom_op("demo::scaled", mutates_args=())
    def scaled(xs: Sequence[Tensor], by: list[int], shift: Tensor | None = None) -> tuple[list[Tensor], int]:
        return [x * k for x, k in zip(xs, by, strict=True)], len(xs)

    def backward(ctx, grads, _count):
        assert ctx.needs_input_grad == ([True, False], False, False)
        return [grads[0] * 2, None], None

    scaled.register_autograd(backward)
    a = rl.ones(2, requires_grad=True)
    results, count = scaled((a, rl.ones(2)), (2, 3))
    sum(results).sum().backward()
    assert (a.grad.tolist(), results[1].tolist(), count) == ([2, 2], [3, 3], 2)


def test_writes_are_declared_and_counted():
    @library.custom_op("demo::bump", mutates_args={"x"})
    def bump(x: Tensor) -> None:
        x.detach().numpy()[:] += 1

    record = [record for record in _C.operations() if record.name == "demo::bump"][-1]
    assert record.writes() == ["x"]
    w, x = rl.ones(2, requires_grad=True), rl.ones(2)
    product = w * x
    assert bump(x) is None and x.tolist() == [2, 2]
    with pytest.raises(RuntimeError, match=r"in.?place"):
        product.sum().backward()
    bump(doubled := w * 2)
    with pytest.raises(RuntimeError, match="no derivative"):
        doubled.sum().backward()
    with pytest.raises(RuntimeError, match="writes to no argument"):
        bump.register_autograd(print)


def test_bad_definitions_and_calls_are_refused(lib):
    def same(x: Tensor) -> Tensor:
        return x[:]

    with pytest.raises(RuntimeError, match="shares memory"):
        library.custom_op("demo::same", same, mutates_args=())(rl.ones(2))
    with pytest.raises(ValueError, match="not tensor parameters"):
        library.custom_op("demo::same", same, mutates_args=["y"])
    with pytest.raises(ValueError, match="needs a type annotation"):
        library.custom_op("demo::same", lambda x: x, mutates_args=())
    for schema in ("f(Tensor x)", "f(Tensr x) -> ()", "f(int x, int x) -> ()", "other::f() -> ()", "f(int x=a) -> ()"):
        with pytest.raises(RuntimeError, match="cannot be read"):
            lib.define(schema)
    lib.define("f(Tensor x, int[2] k=1, str mode='a,b') -> (Tensor, Tensor)")
    with pytest.raises(RuntimeError, match="already defined"):
        lib.define("f() -> ()")
    with pytest.raises(NotImplementedError, match="no kernel is registered for CPU"):
        ops.demo.f(rl.ones(1))
    seen = []
    lib.impl("f", lambda x, *rest: seen.append(rest) or x, "CPU")
    with pytest.raises(RuntimeError, match="does not match the schema"):
        ops.demo.f(rl.ones(1))
    assert seen == [([1, 1], "a,b")]
    for args, message in (((), "'x' is missing"), ((1,), "must be Tensor"), ((rl.ones(1), [0.5]), r"must be int\[2\]")):
        with pytest.raises(RuntimeError, match=message):
            ops.demo.f(*args)
    with pytest.raises(NotImplementedError, match="built-in"):
        library.Library("aten", "IMPL").impl("add.Tensor", print, "CPU")


def test_overloads_kernels_and_their_removal(lib):
    library.define("demo::plus.Tensor", "(Tensor a, Tensor b) -> Tensor", lib=lib)
    library.impl("demo::plus.Tensor", "default", lambda a, b: a + b, lib=lib)
    lib.define("plus.int(Tensor a, int b) -> Tensor")
    library.impl(lib, "plus.int", "CPU")(lambda a, b: a + 10 * b)
    x = rl.ones(1, requires_grad=True)
    assert (ops.demo.plus(x, x).item(), ops.demo.plus(x, 1).item()) == (2, 11)
    assert rl.autograd.grad(ops.demo.plus(x, x), x)[0].item() == 2
    assert ops.demo.plus.overloads() == ["Tensor", "int"]
    assert pickle.loads(pickle.dumps(ops.demo.plus.int)) is ops.demo.plus.int
    lib._destroy()
    assert not hasattr(ops.demo, "plus")


def test_an_autograd_kernel_wraps_the_devices_kernel(lib):
    class Straight(rl.autograd.Function):
        forward = staticmethod(lambda ctx, x: ops.demo.rounded(x))
        backward = staticmethod(lambda ctx, grad: grad)

    lib.define("rounded(Tensor x) -> Tensor")
    lib.impl("rounded", rl.round, "Autograd")
    assert ops.demo.rounded(rl.tensor(0.7)) == 1
    lib.impl("rounded", rl.round, "CPU")
    lib.impl("rounded", Straight.apply, "Autograd")
    x = rl.tensor(0.7, requires_grad=True)
    assert rl.autograd.grad(ops.demo.rounded(x), x)[0] == 1


def test_a_kernel_outside_the_graph_is_reported(lib):
    lib.define("outside(Tensor x) -> Tensor")
    lib.impl("outside", lambda x: x.detach() * 2, "CPU")
    with pytest.warns(UserWarning, match="no derivative"):
        ops.demo.outside(rl.ones(1, requires_grad=True)).backward()


def test_autocast_and_kernels_by_device():
    @library.custom_op("demo::square", mutates_args=())
    def square(x: Tensor) -> Tensor:
        return x @ x

    square.register_autocast("cpu", rl.float32)
    with rl.autocast("cpu"):
        assert square(rl.ones(2, 2, dtype=rl.bfloat16)).dtype == rl.float32
    square.register_kernel("cpu")(lambda x: -x)
    assert square(rl.ones(1, 1)).item() == -1
    with square.set_kernel_enabled("cpu", False):
        assert square(rl.ones(1, 1)).item() == 1
    assert square(rl.ones(1, 1)).item() == -1


def test_function_modes_see_the_operator_and_a_trace_its_parts(lib):
    lib.define("twice(Tensor x) -> Tensor")
    lib.impl("twice", lambda x: x * 2)
    seen, x = [], rl.ones(2)

    class Watch(rl.overrides.TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            seen.append(func)
            return func(*args, **kwargs or {})

    with Watch():
        ops.demo.twice(x)
    assert seen == [ops.demo.twice.default]
    assert rl.jit.trace(lambda x: ops.demo.twice(x), x)(rl.ones(3)).tolist() == [2, 2, 2]


def test_aten_has_only_what_exists():
    aten, x = ops.aten, rl.arange(6.0).view(2, 3)
    assert not hasattr(aten, "_sparse_mm_reduce_impl") and not hasattr(aten.add, "nonsense")
    assert {aten.add.Tensor: 1}[ops.aten.add.Tensor] == 1
    assert aten.slice.Tensor(x, 1, 1).tolist() == [[1, 2], [4, 5]]
    assert aten._sparse_addmm(x, rl.eye(2).to_sparse(), x, beta=2).tolist() == (3 * x).tolist()
    with pytest.raises(OSError, match="not implemented"):
        ops.load_library("extension.so")


def test_the_meta_device_runs_the_fake_kernel():
    sine, x = numpy_sine(), rl.empty(2, 3, device="meta")
    with pytest.raises(NotImplementedError, match="register_fake"):
        sine(x)
    sine.register_fake(lambda x, scale: rl.empty_like(x))
    assert sine(x).is_meta and sine(x).shape == (2, 3)
    offs = rl.empty(4, dtype=rl.int32, device="meta")
    assert rl.nn.functional.grouped_mm(x, x.new_empty(4, 3, 5), offs=offs).shape == (2, 5)
