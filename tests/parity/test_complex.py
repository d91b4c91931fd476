"""Complex numbers, where PyTorch's operator samples do not reach: cuts, views, conversions and files."""

import copy
import io
import itertools
import math
import pickle
import warnings

import numpy as np
import pytest

import rushlight as rl

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytest.importorskip("expecttest", reason="PyTorch's operator samples need expecttest")

from tests.parity import conformance  # noqa: E402

VALUES = np.random.default_rng(0).normal(size=(3, 4, 2)).view(np.complex128)[..., 0]
FUNCTIONS = """acos acosh asin asinh atan atanh cos cosh exp exp2 expm1 log log10 log1p log2 reciprocal rsqrt sigmoid
    sin sinh sqrt tan tanh abs angle sgn""".split()


def agree(program, rtol=1e-12):
    """Holds the tensors that `program(library)` returns to PyTorch's."""
    for ours, theirs in zip(*(conformance.flatten(program(library)) for library in (rl, torch)), strict=True):
        assert str(ours.dtype) == str(theirs.dtype)
        np.testing.assert_allclose(conformance.to_numpy(ours), conformance.to_numpy(theirs), rtol=rtol, atol=1e-300)


@pytest.mark.any_device
@pytest.mark.parametrize("name", FUNCTIONS)
def test_functions_on_both_sides_of_their_cuts_and_at_any_scale(name, device):
    parts = [sign * size for size in (0.0, 1e-20, 1e-7, 0.3, 1.5, 30.0, 300.0) for sign in (1, -1)]
    points = [complex(*pair) for pair in itertools.product(parts, parts) if any(pair)]
    expected = getattr(torch, name)(torch.tensor(points, dtype=torch.complex128)).numpy()
    actual = getattr(rl, name)(rl.tensor(points, dtype=rl.complex128, device=device)).cpu().numpy()
    np.testing.assert_allclose(actual, expected, rtol=1e-12)


@pytest.mark.any_device
@pytest.mark.parametrize("name", ["atan", "atanh"])
def test_inverse_tangents_keep_the_digits_of_both_parts(name, device):
    points = [1e4 + 1e4j, -3e7 + 2j, 2 - 3e7j, 1e30 - 1e30j, 1 + 1e-25j, 1e-25 - 1j, math.inf, complex(2, -math.inf)]
    expected = getattr(torch, name)(torch.tensor(points))
    actual = getattr(rl, name)(rl.tensor(points, device=device)).cpu()
    np.testing.assert_allclose(rl.view_as_real(actual).numpy(), torch.view_as_real(expected).numpy(), rtol=1e-6)


@pytest.mark.any_device
def test_division_neither_overflows_nor_underflows_on_the_way(device):
    for scale in (1e-30, 1e30):
        quotient = rl.tensor([3 + 4j], device=device) * scale / (rl.tensor([1 + 2j], device=device) * scale)
        assert quotient.item() == pytest.approx(2.2 - 0.4j)
    assert (rl.tensor([1 - 1j], device=device) / rl.tensor([0j], device=device)).item() == complex(math.inf, -math.inf)


def write_real(t, z, x):
    z.real = x * 2
    return z


def scale_imaginary(t, z, x):
    z.imag[1:].mul_(x[1:])
    return z


def write_base_of_parts(t, z, x):
    parts = t.view_as_real(z)[1]
    z.mul_(x)
    return parts


def write_complex_view(t, z, x):
    pairs = t.stack([x, x * x], -1)
    t.view_as_complex(pairs)[:, 1:3] *= z[:, :2]
    return pairs


def write_base_of_complex_view(t, z, x):
    pairs = t.stack([x, x * x], -1)
    view = t.view_as_complex(pairs).t()
    pairs.mul_(z.imag[..., None])
    return view


@pytest.mark.parametrize(
    "program",
    [
        write_real,
        scale_imaginary,
        write_base_of_parts,
        write_complex_view,
        write_base_of_complex_view,
        lambda t, z, x: (z * x).conj() @ z.mH.mT.T,
        lambda t, z, x: (-x.abs()) ** z + z ** (1 + 2j) + (2.1 - 1j) ** z + 2.1**x,
        lambda t, z, x: t.add(z, x, alpha=2j) - t.sub(x, z, alpha=1 - 1j),
        lambda t, z, x: t.polar(x.abs(), z.angle()) * t.complex(x, z.abs()).sgn(),
        lambda t, z, x: t.einsum("ij,kj,kl->il", z, z.conj(), z).cumprod(0),
        lambda t, z, x: t.nn.functional.conv_transpose1d(z[None], z[:, None], z[0, :1]),
    ],
)
def test_first_and_second_gradients(program):
    def run(t):
        z, x = t.tensor(VALUES, requires_grad=True), t.tensor(VALUES.real * 2, requires_grad=True)
        result = program(t, z.clone(), x)
        loss = ((result + 0.5) ** 2 * (1 + 2j)).real.sum() + x.sum() * z.abs().sum()
        first = t.autograd.grad(loss, [z, x], create_graph=True)
        return result, first, t.autograd.grad(sum(part.abs().square().sum() for part in first), [z, x])

    agree(run, rtol=1e-9)


def test_gradcheck_takes_complex_inputs_and_finds_a_missing_conjugate():
    class Unconjugated(rl.autograd.Function):
        @staticmethod
        def forward(ctx, z):
            ctx.save_for_backward(z)
            return z * z

        @staticmethod
        def backward(ctx, grad):
            return 2 * grad * ctx.saved_tensors[0]

    z = rl.tensor(VALUES[0], requires_grad=True)
    assert rl.autograd.gradcheck(lambda z: (z.exp(), z.abs()), z)
    assert rl.autograd.gradgradcheck(lambda z: z.sqrt() * z.conj(), z)
    assert rl.autograd.gradcheck(lambda z: z.view(2, 2).renorm(math.inf, 0, 0.5), z)
    assert not rl.autograd.gradcheck(Unconjugated.apply, z, raise_exception=False)


def test_backward_needs_a_real_output():
    with pytest.raises(RuntimeError, match="real output"):
        rl.tensor(1j, requires_grad=True).exp().backward()


def test_promotion():
    names = "bool uint8 int64 float16 bfloat16 float32 float64 complex32 complex64 complex128".split()

    def operands(t):
        return [*(t.zeros(shape, dtype=getattr(t, name)) for name in names for shape in ((), (1,))), 1, 1.0, 1j]

    with warnings.catch_warnings(action="ignore"):
        pairs = (itertools.product(operands(t), repeat=2) for t in (rl, torch))
        for ours, theirs in zip(*pairs, strict=True):
            expected = str(torch.result_type(*theirs)).replace("bcomplex32", "complex64")
            assert str(rl.result_type(*ours)) == expected, theirs


def test_a_seed_gives_pytorchs_numbers():
    def draw(t):
        t.manual_seed(3)
        return [make(size, dtype=t.complex64) for make in (t.randn, t.rand) for size in (3, 40)]

    agree(draw, rtol=1e-4)


@pytest.mark.parametrize(
    "make",
    [
        lambda t: t.tensor(VALUES),
        lambda t: t.tensor([1 + 2j, 3, -1j]),
        lambda t: t.tensor([1e-7 + 2j, complex(math.nan, math.inf), complex(1e9, -0.0)]),
        lambda t: t.tensor(1j, requires_grad=True),
        lambda t: t.zeros(0, dtype=t.cfloat),
        lambda t: t.arange(2000).cfloat().view(40, 50) * (0.5 - 1j),
    ],
)
def test_printing(make):
    assert repr(make(rl)) == repr(make(torch))


def test_conversions():
    z = rl.from_numpy(array := VALUES.copy())
    z.imag[0] = 7
    assert (array[0].imag == 7).all()
    assert np.shares_memory(z.numpy(), array)
    assert np.array_equal(np.from_dlpack(z), array)
    assert z.tolist() == array.tolist()
    assert complex(z[1, 1]) == z[1, 1].item() == array[1, 1]
    assert rl.tensor([np.complex64(1j)]).dtype == rl.tensor([1, 1j]).dtype == rl.full((1,), 1j).dtype == rl.cfloat
    assert rl.tensor([np.complex128(1j)]).dtype == rl.zeros(1, dtype=complex).dtype == rl.cdouble
    assert rl.tensor([1.5 - 2j]).chalf().mul(2).cfloat().tolist() == [3 - 4j]
    assert rl.tensor([0j, 1j]).bool().tolist() == [False, True]
    for kept in (pickle.loads(pickle.dumps(z)), copy.deepcopy(z)):
        rl.testing.assert_close(kept, z, rtol=0, atol=0)
    with pytest.raises(AssertionError, match="not close"):
        rl.testing.assert_close(z.conj(), z)


def test_an_imaginary_part_is_dropped_only_on_request_and_with_a_warning():
    z = rl.tensor([1 + 2j])
    for convert in (z.float, lambda: rl.zeros(1).copy_(z), lambda: rl.as_tensor(z, dtype=rl.float32)):
        with pytest.warns(UserWarning, match="imaginary"):
            assert convert().tolist() == [1.0]
    with pytest.warns(UserWarning, match="imaginary"):
        assert z.to_sparse().float().to_dense().tolist() == [1.0]
    real = rl.zeros(1)
    for refused in (
        lambda: float(z),
        lambda: real.add_(z),
        lambda: real.fill_(1j),
        lambda: real.add(real, alpha=1j),
        lambda: real.addmv(real[None], real, beta=1j),
        lambda: real.index_add(0, rl.tensor([0]), real, alpha=1j),
        lambda: rl.mul(z, z, out=real),
        lambda: rl.tensor([1j], dtype=rl.float32),
        lambda: rl.nn.functional.leaky_relu(real, 1j),
    ):
        with pytest.raises((RuntimeError, TypeError)):
            refused()
    assert real.tolist() == [0.0]


WITHOUT_A_COMPLEX_FORM = [
    op
    for op in conformance.select(tier="all")
    if {torch.float32, torch.complex64} & op.supported_dtypes("cpu") == {torch.float32}
]


@pytest.mark.parametrize("op", WITHOUT_A_COMPLEX_FORM, ids=lambda op: op.full_name)
def test_an_operation_without_a_complex_form_raises(op):
    """Where PyTorch has no complex form, ours raises too, or else computes without dropping an imaginary part."""
    function = conformance.resolve(rl, op.name, conformance.is_method(op))
    torch.manual_seed(0)
    for sample in itertools.islice(op.sample_inputs("cpu", torch.float32), 4):
        try:
            args, kwargs = conformance.carry(((sample.input, *sample.args), sample.kwargs), rl, "cpu", False, [])
        except TypeError:
            continue
        for place, value in enumerate(args):
            if rl.is_tensor(value) and value.is_floating_point():
                with warnings.catch_warnings(record=True, action="always") as caught:
                    try:
                        function(*args[:place], value * (1 + 1j), *args[place + 1 :], **kwargs)
                    except (RuntimeError, TypeError, ValueError, IndexError, AssertionError):
                        continue
                assert not [warning for warning in caught if "imaginary" in str(warning.message)], sample.summary()


@pytest.mark.filterwarnings("ignore:ComplexHalf")
@pytest.mark.parametrize("dtype", ["complex32", "complex64", "complex128"])
@pytest.mark.parametrize(("writer", "reader"), [(rl, rl), (rl, torch), (torch, rl)], ids=lambda t: t.__name__)
def test_checkpoints_go_both_ways(writer, reader, dtype):
    z = writer.tensor(VALUES).to(getattr(writer, dtype))
    saved, file = [z, z[1:, ::2], z.conj(), writer.nn.Parameter(z.clone()), z.clone().conj().imag], io.BytesIO()
    writer.save(saved, file)
    loaded = reader.load(io.BytesIO(file.getvalue()), weights_only=True)
    assert loaded[3].requires_grad
    for ours, theirs in zip(loaded, saved, strict=True):
        assert str(ours.dtype) == str(theirs.dtype)
        assert ours.detach().cdouble().tolist() == theirs.detach().cdouble().tolist()


def test_a_complex_tensor_and_its_parts_are_saved_together():
    z, file = rl.tensor(VALUES), io.BytesIO()
    rl.save([z, z.imag], file)
    whole, part = rl.load(io.BytesIO(file.getvalue()))
    assert whole.equal(z)
    assert part.equal(z.imag)


def test_safetensors():
    library = pytest.importorskip("safetensors.torch")
    z = rl.tensor(VALUES).cfloat()
    assert library.load(rl.safetensors.save({"z": z}))["z"].tolist() == z.tolist()
    assert rl.safetensors.load(library.save({"z": torch.tensor(z.numpy())}))["z"].equal(z)


def test_a_traced_model_keeps_complex_weights_and_numbers(tmp_path):
    class Rotation(rl.nn.Module):
        def __init__(self):
            super().__init__()
            self.weight = rl.nn.Parameter(rl.tensor(VALUES).cfloat())

        def forward(self, x):
            z = rl.polar(rl.ones_like(x), x) * (2 - 1j) @ self.weight
            z.imag[0] = 0
            return z.conj() + rl.full_like(z, complex(0.5, -1))

    model = Rotation()
    rl.jit.save(rl.jit.trace(model, rl.ones(2, 3)), tmp_path / "model.rlm")
    x = rl.arange(15.0).view(5, 3)
    assert rl.jit.load(tmp_path / "model.rlm")(x).equal(model(x))
