"""Every native derivative against finite differences, to first and second order."""

import math

import pytest

import rushlight as rl
from rushlight import _C
from rushlight.autograd import gradcheck, gradgradcheck
from tests.ops.gradient_cases import CASES, randn

pytestmark = pytest.mark.any_device


# Their results are bools, integers or no tensors at all.
DISCRETE = """eq ne lt le gt ge any all argmax argmin argsort nonzero searchsorted bitwise_and bitwise_or gcd
    bitwise_xor bitwise_not bitwise_left_shift bitwise_right_shift indices _indices _nnz sparse_dim
    crow_indices col_indices ccol_indices row_indices
    dense_dim is_coalesced is_contiguous result_type write_out write_back""".split()
# Their backward pass raises an error, as PyTorch's does.
REFUSING = ["geqrf", "linalg_ldl_factor_ex", "linalg_ldl_solve"]
# They take no float64, so `tests/quantization` compares their gradients with those of the layers in floats.
QUANTIZED = ["quantized_linear", "quantized_conv2d"]


@pytest.mark.parametrize("name", CASES)
def test_first_and_second_derivatives(name):
    function, makers, _ = CASES[name]
    rl.manual_seed(1)
    inputs = [(make() if callable(make) else randn(*make)).requires_grad_() for make in makers]
    assert gradcheck(function, inputs, atol=1e-6, rtol=1e-5)
    assert gradgradcheck(function, inputs, atol=1e-5, rtol=1e-4)


def test_every_native_operation_is_checked_or_declared_to_have_no_derivative():
    covered = set(DISCRETE + REFUSING + QUANTIZED).union(*(covers for _, _, covers in CASES.values()))
    unchecked = {
        name
        for row in _C.operations()
        if any(kind.startswith("Tensor") for _, kind, *_ in row.parameters)
        and "NO_DERIVATIVE" not in row.flags
        and not (name := row.function.__name__).endswith(
            "_"
        )  # operators and in-place forms run the plain form's derivative
    }
    assert unchecked <= covered, sorted(unchecked - covered)


def test_gradcheck_notices_a_wrong_derivative():
    class Careless(rl.autograd.Function):
        @staticmethod
        def forward(ctx, x):
            return x * math.pi

        @staticmethod
        def backward(ctx, grad):
            return grad * 3

    x = randn(3).requires_grad_()
    with pytest.raises(rl.autograd.GradcheckError, match="element 0 of input 0"):
        gradcheck(Careless.apply, x)
    assert not gradcheck(Careless.apply, x, raise_exception=False)
