"""A traced model stores no device."""

import io

import pytest

import rushlight as rl
from rushlight.testing import assert_close
from traced_models import GPT, Tagger, assert_same_bits, words

pytestmark = pytest.mark.skipif(not rl.cuda.is_available(), reason="needs a GPU, or rust/cuda-sim/run")


@pytest.mark.parametrize("build", [GPT, Tagger])
def test_a_model_traced_on_a_gpu_runs_on_either_device(build):
    model, x, file = build(8).eval().cuda(), words(2, 3), io.BytesIO()
    traced = rl.jit.trace(model, words(1, 2).cuda())
    traced.save(file)
    on_cpu, on_gpu = (rl.jit.load(io.BytesIO(file.getvalue()), device) for device in (None, "cuda"))
    for module in (traced, on_gpu):
        assert_same_bits(module(x.cuda()), model(x.cuda()))
        assert module.verify().verdict == "identical"
    assert_same_bits(on_cpu(x), model.cpu()(x))


def test_constants_and_new_tensors_follow_the_inputs():
    def function(x):
        return x.cuda() * rl.tensor([1.0, 2.0], device="cuda") + rl.ones(x.size(0), 1).cuda()

    traced, x = rl.jit.trace(function, rl.ones(1, 2).cuda()), rl.randn(3, 2)
    assert traced(x.cuda()).is_cuda
    assert_close(traced(x), function(x).cpu())
