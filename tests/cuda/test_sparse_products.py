"""Sparse products on a GPU, beyond what the tests for any device cover."""

import pytest

import rushlight as rl

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


def test_an_unseen_write_to_the_indices_is_reported_later():
    matrix, x = rl.eye(3).to_sparse_csr().cuda(), rl.ones(3, 2).cuda()
    matrix @ x
    matrix.col_indices().data.fill_(10**12)
    with pytest.raises(RuntimeError, match="indices were changed"):
        (matrix @ x).cpu()


@pytest.mark.parametrize("dtype", [rl.float16, rl.bfloat16, rl.complex64], ids=str)
def test_other_dtypes_agree_with_the_cpu(dtype):
    rl.manual_seed(0)
    dense, features, results = rl.randn(6, 40) * (rl.rand(6, 40) < 0.7), rl.randn(40, 35, dtype=dtype), []
    for device in ("cpu", "cuda"):
        leaves = [own.to(device, dtype, copy=True).requires_grad_() for own in (dense.to_sparse_csr(), features)]
        y = rl.sparse.mm(*leaves)
        extremes = [] if dtype.is_complex else [rl.sparse.mm(*leaves, "amin")]
        results.append([own.to_dense().cpu() for own in (y, *extremes, *rl.autograd.grad(y, leaves, rl.ones_like(y)))])
    rl.testing.assert_close(*results)
