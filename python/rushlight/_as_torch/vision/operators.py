"""Defines the operators of torchvision's two compiled libraries, which link to PyTorch and so are never loaded.

torchvision's own Python gives them their derivatives, autocast rules and kernels for the meta device.
"""

from collections.abc import Callable
from functools import cache, partial
from typing import Any, NoReturn

from rushlight import _C, library
from rushlight._as_torch.vision import boxes, deformable, images, regions
from rushlight.amp import autocast

_Table = dict[str, Callable[..., Any]]

_BINS = "float spatial_scale, SymInt pooled_height, SymInt pooled_width"
_SHAPE = "SymInt batch_size, SymInt channels, SymInt height, SymInt width"
_REGIONS, _BACK = f"Tensor input, Tensor rois, {_BINS}", "Tensor grad, Tensor rois"
_SAMPLING = "int sampling_ratio, bool aligned"
_DEFORMABLE = (
    "Tensor input, Tensor weight, Tensor offset, Tensor mask, Tensor bias, SymInt stride_h, SymInt stride_w, "
    "SymInt pad_h, SymInt pad_w, SymInt dilation_h, SymInt dilation_w, SymInt groups, SymInt offset_groups, "
    "bool use_mask"
)
_DECODING = "(Tensor data, int mode, bool apply_exif_orientation=False) -> Tensor"


def _quantized(*args: Any) -> NoReturn:
    raise NotImplementedError("quantized tensors are not implemented in rushlight")


_VISION: _Table = {
    "_cuda_version() -> int": lambda: -1,
    "nms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor": boxes.nms,
    "box_iou_rotated(Tensor boxes1, Tensor boxes2) -> Tensor": boxes.rotated_iou,
    f"roi_align({_REGIONS}, {_SAMPLING}) -> Tensor": regions.roi_align,
    f"_roi_align_backward({_BACK}, {_BINS}, {_SHAPE}, {_SAMPLING}) -> Tensor": regions.roi_align_backward,
    f"roi_pool({_REGIONS}) -> (Tensor, Tensor)": regions.roi_pool,
    f"_roi_pool_backward({_BACK}, Tensor argmax, {_BINS}, {_SHAPE}) -> Tensor": regions.roi_pool_backward,
    f"ps_roi_align({_REGIONS}, int sampling_ratio) -> (Tensor, Tensor)": regions.ps_roi_align,
    f"_ps_roi_align_backward({_BACK}, Tensor channel_mapping, {_BINS}, int sampling_ratio, {_SHAPE}) -> Tensor": (
        regions.ps_roi_align_backward
    ),
    f"ps_roi_pool({_REGIONS}) -> (Tensor, Tensor)": regions.ps_roi_pool,
    f"_ps_roi_pool_backward({_BACK}, Tensor channel_mapping, {_BINS}, {_SHAPE}) -> Tensor": (
        regions.ps_roi_pool_backward
    ),
    f"deform_conv2d({_DEFORMABLE}) -> Tensor": deformable.convolve,
    f"_deform_conv2d_backward(Tensor grad, {_DEFORMABLE}) -> ({', '.join(['Tensor'] * 5)})": deformable.backward,
    "qnms(Tensor dets, Tensor scores, float iou_threshold) -> Tensor": _quantized,
    "qroi_align(Tensor input, Tensor rois, float input_scale, int input_zero_point, float rois_scale, "
    f"int rois_zero_point, {_BINS}, {_SAMPLING}) -> Tensor": _quantized,
}
_IMAGE: _Table = {
    "read_file(str filename) -> Tensor": images.read_file,
    "write_file(str filename, Tensor data) -> Tensor": images.write_file,
    f"decode_image{_DECODING}": partial(images.decode, None),
    f"decode_jpeg{_DECODING}": partial(images.decode, "JPEG"),
    f"decode_png{_DECODING}": partial(images.decode, "PNG"),
    "decode_gif(Tensor data) -> Tensor": partial(images.decode, "GIF"),
    "decode_webp(Tensor encoded_data, int mode) -> Tensor": partial(images.decode, "WebP"),
    "decode_jpegs_cuda(Tensor[] encoded_images, int mode, Device device) -> Tensor[]": images.decode_jpegs,
    "encode_jpeg(Tensor data, int quality) -> Tensor": images.encode_jpeg,
    "encode_jpegs_cuda(Tensor[] decoded_images, int quality) -> Tensor[]": images.encode_jpegs,
    "encode_png(Tensor data, int compression_level) -> Tensor": images.encode_png,
}
_LIBRARIES = {"_C_stable": ("torchvision", _VISION), "image_stable": ("image", _IMAGE)}


def _run(kernel: Callable[..., Any], *args: Any) -> Any:
    # The kernels decide on the host, which a trace would keep as constants.
    if _C.recorder() is not None:
        raise NotImplementedError("tracing torchvision's compiled operators is not implemented in rushlight")
    with autocast("cpu", enabled=False), autocast("cuda", enabled=False):
        return kernel(*args)


@cache
def stand_in(name: str) -> library.Library | None:
    """Defines what the compiled library of this name would, if it is known."""
    if name not in _LIBRARIES:
        return None
    namespace, table = _LIBRARIES[name]
    defined = library.Library(namespace, "DEF")
    for schema, kernel in table.items():
        defined.impl(defined.define(schema), partial(_run, kernel), "CompositeExplicitAutograd")
    return defined
