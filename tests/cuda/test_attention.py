"""On a GPU, attention keeps 16-bit floats for its products, where the CPU widens them."""

import pytest

import rushlight as rl
import rushlight.nn.functional as F
from rushlight.testing import assert_close

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


@pytest.mark.parametrize("mask_dtype", [rl.bool, rl.float16, rl.float32])
@pytest.mark.parametrize("way", ["fused", "recorded backward", "learned mask"])
def test_half_attention_gives_the_cpus_results(mask_dtype, way):
    rl.manual_seed(0)
    *operands, gradient = (rl.randn(2, 3, 7, 8, device="cpu").half() for _ in range(4))
    mask = rl.randn(7, 7, device="cpu").relu().to(mask_dtype)

    def results(device):
        inputs = [operand.detach().to(device).requires_grad_() for operand in operands]
        own_mask = mask.detach().to(device).requires_grad_(way == "learned mask" and mask_dtype != rl.bool)
        y = F.scaled_dot_product_attention(*inputs, own_mask)
        gradients = rl.autograd.grad(y, inputs, gradient.to(device), create_graph=way == "recorded backward")
        return [result.detach().cpu() for result in (y, *gradients)]

    assert_close(results("cuda"), results("cpu"), rtol=4e-3, atol=4e-3)
