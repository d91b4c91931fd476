"""Expressions from everyday scripts, which lean on strides, spellings and dtypes that no operator sample covers."""

from collections import deque

import numpy as np
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")

IDIOMS = [
    "turned.masked_fill(turned > 5, 0).view(-1)",
    "(lib.ones(4, 3) + turned).view(-1)",
    "(turned + lib.ones(4, 3)).transpose(1, 2).view(-1)",
    "turned.tril().view(-1)",
    "turned.scatter(2, lib.zeros(2, 4, 1).long(), 1.0).view(-1)",
    "F.scaled_dot_product_attention(*[x.view(1, 3, 2, 4).transpose(1, 2) / 9] * 3).transpose(1, 2).view(3, 8)",
    "lib.autograd.grad(x.requires_grad_().mean(), x)[0].view(-1).clamp_(0, 1)",
    "(x[0] @ x[0, 0].requires_grad_()).detach_()",
    "x.clone().add_(-0.5, x)",
    "x.clone().addcmul_(0.5, x, x)",
    "x.clone().addcdiv_(-0.5, x, x + 1)",
    "+x",
    "lib.tensor(np.arange(3, dtype=np.uint16), dtype=lib.long)",
    "x[np.array([1, 0], dtype=np.uint32)]",
    "x[deque([1, 0])]",
    "(half := x.half(), half.__setitem__(x > 5, -1e9))[0]",
    "(x.__setitem__(x > 5, lib.tensor([5.0], dtype=lib.float64)), x)[1]",
    "(lib.Tensor(x).unsqueeze_(0), x)[1]",
    "lib.tensor([1e30, 1e30, 1e-30]).std()",
    "lib.tensor([1e-25, 3e-25]).std()",
    "lib.zeros(1).bfloat16().scatter_add(0, lib.zeros(1000).long(), lib.ones(1000).bfloat16())",
]


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("idiom", IDIOMS)
def test_idiom(idiom):
    def evaluate(lib):
        x = lib.arange(24.0).view(2, 3, 4).clone()
        names = {"lib": lib, "F": lib.nn.functional, "np": np, "deque": deque, "x": x, "turned": x.transpose(1, 2)}
        result = eval(idiom, names)
        return str(result.dtype), result.detach().double().numpy()

    (our_dtype, ours), (their_dtype, theirs) = evaluate(rl), evaluate(torch)
    assert our_dtype == their_dtype
    assert_strictly_close(ours, theirs, rtol=1e-5)
