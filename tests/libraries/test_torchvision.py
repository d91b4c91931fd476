"""The real torchvision, with no PyTorch installed."""

import runpy
import sys
from pathlib import Path

import pytest
import torch
from torchvision import ops

CHECK = Path(__file__).parents[2] / "tools" / "check_torchvision.py"


def test_small_models_give_pytorchs_outputs(monkeypatch, capsys):
    names = ["shufflenet_v2_x0_5", "swin_v2_t", "lraspp_mobilenet_v3_large", "fasterrcnn_mobilenet_v3_large_320_fpn"]
    monkeypatch.setattr(sys, "argv", [str(CHECK), *names])
    with pytest.raises(SystemExit) as stop:
        runpy.run_path(str(CHECK), run_name="__main__")
    assert not stop.value.code and capsys.readouterr().out.count(" ok ") == len(names)


@pytest.mark.parametrize(
    ("region", "complaint"),
    [([2, 0, 0, 3, 3], "lies in image 2"), ([0, 0, 0, torch.nan, 3], "NaN"), ([0, 0, 0, 1e9, 1e9], "limit")],
)
def test_a_bad_region_is_refused(region, complaint):
    with pytest.raises(RuntimeError, match=complaint):
        ops.roi_align(torch.ones(2, 1, 4, 4), torch.tensor([region], dtype=torch.float32), 2)


def test_a_trace_does_not_keep_the_boxes_that_it_saw():
    with pytest.raises(NotImplementedError, match="tracing torchvision"):
        torch.jit.trace(lambda boxes: ops.nms(boxes, boxes[:, 0], 0.5), torch.rand(3, 4))


def test_the_derivative_of_ps_roi_pool_is_right_at_the_edge():
    image, region = torch.rand(1, 4, 3, 3).double().requires_grad_(), torch.tensor([[0.0, 0, 0, 3, 3]]).double()
    assert torch.autograd.gradcheck(lambda x: ops.ps_roi_pool(x, region, 2), image)


def test_other_compiled_libraries_are_refused():
    with pytest.raises(OSError, match="cannot be loaded"):
        torch.ops.load_library("torchvision/video_reader.so")


def test_deformable_convolution_is_the_same_image_by_image(monkeypatch):
    torch.manual_seed(0)
    leaves = [torch.randn(shape, requires_grad=True) for shape in [(3, 2, 4, 4), (3, 8, 3, 3), (5, 2, 2, 2), (5,)]]

    def results():
        result = ops.deform_conv2d(*leaves)
        return result, *torch.autograd.grad(result.square().sum(), leaves)

    at_once = results()
    monkeypatch.setattr("rushlight._as_torch.vision.deformable._VALUES_AT_ONCE", 1)
    torch.testing.assert_close(results(), at_once, rtol=1e-4, atol=1e-4)


def test_shapes_on_the_meta_device():
    with torch.device("meta"):
        assert ops.roi_align(torch.empty(2, 3, 8, 8), torch.empty(5, 5), 2).shape == (5, 3, 2, 2)
