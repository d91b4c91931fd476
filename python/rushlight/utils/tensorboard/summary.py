"""`Summary` messages, for `FileWriter.add_summary`. `SummaryWriter` has a method for each."""

import io
import json
import warnings
import wave
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np

from rushlight._C import Tensor
from rushlight.utils.tensorboard import _arrays, _protos
from rushlight.utils.tensorboard._arrays import as_array

__all__ = [
    "audio",
    "custom_scalars",
    "histogram",
    "histogram_raw",
    "hparams",
    "image",
    "image_boxes",
    "mesh",
    "pr_curve",
    "pr_curve_raw",
    "scalar",
    "tensor_proto",
    "text",
    "video",
]

_MOST_THRESHOLDS = 127
# By NumPy's name: TensorBoard's type, and the field that holds its values.
_TENSOR_TYPES = {
    "bool": ("DT_BOOL", "bool_val"),
    "uint8": ("DT_UINT8", "int_val"),
    "int8": ("DT_INT8", "int_val"),
    "int16": ("DT_INT16", "int_val"),
    "uint16": ("DT_UINT16", "int_val"),
    "int32": ("DT_INT32", "int_val"),
    "int64": ("DT_INT64", "int64_val"),
    "float16": ("DT_HALF", "half_val"),
    "float32": ("DT_FLOAT", "float_val"),
    "float64": ("DT_DOUBLE", "double_val"),
}


def _summary(tag: str, **fields: Any) -> Any:
    return _protos.Summary(value=[{"tag": tag, **fields}])


def _for_plugin(name: str, content: bytes = b"") -> dict[str, Any]:
    return {"plugin_data": {"plugin_name": name, "content": content}}


def _shape(sizes: Sequence[int]) -> dict[str, Any]:
    return {"dim": [{"size": size} for size in sizes]}


def _tensor(array: Any) -> dict[str, Any]:
    if array.dtype.name not in _TENSOR_TYPES:
        raise ValueError(f"a tensor of {array.dtype} cannot be logged")
    if array.nbytes >= 1 << 31:
        raise ValueError(f"a tensor of {array.nbytes} bytes cannot be logged: an event holds less than 2 GiB")
    kind, field = _TENSOR_TYPES[array.dtype.name]
    values = array.view(np.uint16) if field == "half_val" else array
    return {"dtype": kind, "tensor_shape": _shape(array.shape), field: values.ravel().tolist()}


def _number(name: str, value: Any) -> float:
    if type(value) is float:
        return value
    if (array := as_array(value)).size != 1:
        raise ValueError(f"{name!r} must be one number, but it has shape {list(array.shape)}")
    return float(array.item())


def scalar(
    name: str, tensor: Any, collections: object = None, new_style: bool = False, double_precision: bool = False
) -> Any:
    """One number. It is stored as float32, unless both `new_style` and `double_precision` are set."""
    value = _number(name, tensor)
    if not new_style:
        return _summary(name, simple_value=value)
    kind, field = _TENSOR_TYPES["float64" if double_precision else "float32"]
    return _summary(name, tensor={"dtype": kind, field: [value]}, metadata=_for_plugin("scalars"))


def tensor_proto(tag: str, tensor: Any) -> Any:
    """A whole tensor. bfloat16 is stored as float32."""
    return _summary(tag, tensor=_tensor(as_array(tensor)), metadata=_for_plugin("tensor"))


def text(tag: str, text: str) -> Any:
    """Markdown text, under `tag/text_summary`."""
    strings = {"dtype": "DT_STRING", "tensor_shape": _shape([1]), "string_val": [text.encode()]}
    return _summary(f"{tag}/text_summary", tensor=strings, metadata=_for_plugin("text"))


def histogram_raw(
    name: str, min: Any, max: Any, num: Any, sum: Any, sum_squares: Any, bucket_limits: Any, bucket_counts: Any
) -> Any:
    """A precomputed histogram. Each bucket is given by its upper limit."""
    if len(bucket_limits) != len(bucket_counts):
        raise ValueError(f"{name!r} has {len(bucket_limits)} bucket limits, but {len(bucket_counts)} counts")
    totals = {"min": min, "max": max, "num": num, "sum": sum, "sum_squares": sum_squares}
    buckets = {"bucket_limit": as_array(bucket_limits).tolist(), "bucket": as_array(bucket_counts).tolist()}
    return _summary(name, histo={key: _number(key, total) for key, total in totals.items()} | buckets)


def histogram(name: str, values: Any, bins: Any, max_bins: int | None = None) -> Any:
    """The values, counted in `bins` as by `numpy.histogram`. Neighbours are merged to come near `max_bins`."""
    values = as_array(values).astype(np.float64).ravel()
    if values.size == 0:
        raise ValueError(f"the histogram {name!r} has no values")
    counts, edges = np.histogram(values, as_array(bins) if isinstance(bins, Tensor) else bins)
    if max_bins is not None and len(counts) > max_bins:
        starts = np.arange(0, len(counts), len(counts) // max_bins)
        counts, edges = np.add.reduceat(counts, starts), np.append(edges[starts], edges[-1])
    if not len(filled := np.flatnonzero(counts)):
        raise ValueError(f"the histogram {name!r} is empty: its values are NaN, infinite or outside the bins")
    # Buckets have only upper limits, so an empty one comes first to give the lowest.
    first, end = filled[0], filled[-1] + 1
    totals = values.min(), values.max(), values.size, values.sum(), values @ values
    return histogram_raw(name, *totals, edges[first : end + 1], np.append(0, counts[first:end]))


def _image(tag: str, picture: Any, data: bytes) -> Any:
    sizes = {"height": picture.height, "width": picture.width, "colorspace": len(picture.getbands())}
    return _summary(tag, image={**sizes, "encoded_image_string": data})


def image(tag: str, tensor: Any, rescale: float = 1, dataformats: str = "NCHW") -> Any:
    """An image, or a batch as a grid. Values of any dtype but uint8 are clipped to the range from 0 to 1."""
    return image_boxes(tag, tensor, [], rescale, dataformats)


def image_boxes(
    tag: str,
    tensor_image: Any,
    tensor_boxes: Any,
    rescale: float = 1,
    dataformats: str = "CHW",
    labels: Sequence[str] | str | None = None,
) -> Any:
    """An image with a red box for each row `(left, top, right, bottom)`, and its label."""
    picture, boxes = _arrays.as_picture(tensor_image, dataformats), as_array(tensor_boxes).tolist()
    names = [""] * len(boxes) if labels is None else [labels] if isinstance(labels, str) else labels
    if len(names) != len(boxes):
        raise ValueError(f"{tag!r} has {len(boxes)} boxes, but {len(names)} labels")
    pen = _protos.require("PIL.ImageDraw").Draw(picture)
    for (left, top, right, bottom, *_), name in zip(boxes, map(str, names), strict=True):
        pen.line([(left, top), (left, bottom), (right, bottom), (right, top), (left, top)], "red", 2)
        if name:
            corner = left, bottom - pen.textbbox((0, 0), name)[3]
            pen.rectangle(pen.textbbox(corner, name), "red")
            pen.text(corner, name, "black")
    size = int(picture.width * rescale), int(picture.height * rescale)
    return _image(tag, picture, _arrays.encoded(picture.resize(size, _protos.require("PIL.Image").LANCZOS)))


def video(tag: str, tensor: Any, fps: float = 4) -> Any:
    """Clips of shape `[N, T, C, H, W]`, side by side in one animated GIF."""
    clips = _arrays.as_bytes(tensor)
    if clips.ndim != 5 or clips.size == 0:
        raise ValueError(f"the video {tag!r} must have shape [N, T, C, H, W], not {list(clips.shape)}")
    # The places are a power of two, in no more rows than columns.
    places, rows = 1 << (len(clips) - 1).bit_length(), 1 << (len(clips).bit_length() - 1) // 2
    grids = (_arrays.tiled(_arrays.as_batch(frame, "NCHW"), rows, places // rows) for frame in clips.swapaxes(0, 1))
    first, *rest = map(_protos.require("PIL.Image").fromarray, grids)
    data = _arrays.encoded(first, "GIF", save_all=True, append_images=rest, duration=1000 / fps, loop=0)
    return _image(tag, first, data)


def audio(tag: str, tensor: Any, sample_rate: int = 44100) -> Any:
    """One channel of audio from -1 to 1, as a 16-bit WAV file."""
    samples = np.atleast_1d(as_array(tensor).squeeze())
    if samples.ndim != 1:
        raise ValueError(f"the audio {tag!r} must have one channel, but it has shape {list(samples.shape)}")
    samples = np.nan_to_num(samples if samples.dtype == np.float64 else samples.astype(np.float32))
    if (abs(samples) > 1).any():
        warnings.warn(f"the audio {tag!r} is clipped to the range from -1 to 1", stacklevel=3)
    with wave.open(file := io.BytesIO(), "wb") as sound:
        sound.setparams((1, 2, sample_rate, len(samples), "NONE", ""))
        sound.writeframes((samples.clip(-1, 1) * 32767).astype(np.int16).tobytes())
    facts = {"sample_rate": sample_rate, "num_channels": 1, "length_frames": len(samples), "content_type": "audio/wav"}
    return _summary(tag, audio={**facts, "encoded_audio_string": file.getvalue()})


def pr_curve_raw(
    tag: str,
    tp: Any,
    fp: Any,
    tn: Any,
    fn: Any,
    precision: Any,
    recall: Any,
    num_thresholds: int = 127,
    weights: object = None,
) -> Any:
    """A precomputed precision-recall curve, with a value for each threshold."""
    table = as_array([tp, fp, tn, fn, precision, recall]).astype(np.float32)
    content = _protos.PrCurvePluginData(num_thresholds=min(num_thresholds, _MOST_THRESHOLDS)).SerializeToString()
    return _summary(tag, tensor=_tensor(table), metadata=_for_plugin("pr_curves", content))


def pr_curve(tag: str, labels: Any, predictions: Any, num_thresholds: int = 127, weights: Any = None) -> Any:
    """Precision and recall at up to 127 thresholds, for labels of 0 or 1 and predictions from 0 to 1."""
    count, truth = min(num_thresholds, _MOST_THRESHOLDS), as_array(labels).astype(np.float64)
    steps = np.floor(as_array(predictions) * (count - 1))
    if truth.shape != steps.shape:
        raise ValueError(f"{tag!r} has labels of shape {list(truth.shape)}, but predictions of {list(steps.shape)}")
    if not (is_inside := (steps >= 0) & (steps < count)).all():
        warnings.warn(f"the curve {tag!r} leaves out predictions that are not from 0 to 1", stacklevel=3)
    weights = 1 if weights is None else as_array(weights)
    tp, fp = (
        np.bincount(steps[is_inside].astype(int), (share * weights)[is_inside], count)[::-1].cumsum()[::-1]
        for share in (truth, 1 - truth)
    )
    precision, recall = (tp / np.maximum(whole, 1e-7) for whole in (tp + fp, tp[0]))
    return pr_curve_raw(tag, tp, fp, fp[0] - fp, tp[0] - tp, precision, recall, count)


def custom_scalars(layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> Any:
    """Charts of several scalars: `{category: {title: [kind, tags]}}`, where the kind is `"Multiline"` or `"Margin"`."""
    message = _protos.Layout()
    for name, charts in layout.items():
        category = message.category.add(title=name)
        for title, (kind, tags) in charts.items():
            if kind != "Margin":
                category.chart.add(title=title, multiline={"tag": tags})
            elif len(tags) == 3:
                category.chart.add(title=title).margin.series.add(value=tags[0], lower=tags[1], upper=tags[2])
            else:
                raise ValueError(f"the margin chart {title!r} takes the tags of a value and its two bounds, not {tags}")
    strings = {"dtype": "DT_STRING", "tensor_shape": _shape([]), "string_val": [message.SerializeToString()]}
    return _summary("custom_scalars__config__", tensor=strings, metadata=_for_plugin("custom_scalars"))


def mesh(tag: str, vertices: Any, colors: Any, faces: Any, config_dict: Mapping[str, Any] | None) -> Any:
    """A 3-d point cloud or mesh: vertices, and optionally colours and faces, each of shape `[B, N, 3]`."""
    given = {"VERTEX": vertices, "FACE": faces, "COLOR": colors}
    parts = {kind: as_array(part).astype(np.float32) for kind, part in given.items() if part is not None}
    # Field 7, which tensorboardX's class lacks, has a bit for each part that the viewer must wait for.
    components = bytes([7 << 3, sum(1 << _protos.MeshPluginData.ContentType.Value(kind) for kind in parts)])
    message, config = _protos.Summary(), json.dumps(config_dict or {}, sort_keys=True)
    for kind, part in parts.items():
        if part.ndim != 3:
            raise ValueError(f"each part of the mesh {tag!r} must have shape [B, N, 3], not {list(part.shape)}")
        content = _protos.MeshPluginData(name=tag, content_type=kind, json_config=config, shape=part.shape)
        metadata = _for_plugin("mesh", content.SerializeToString() + components)
        message.value.add(tag=f"{tag}_{kind}", tensor=_tensor(part), metadata=metadata)
    return message


def _setting(name: str, value: Any) -> dict[str, Any]:
    if isinstance(value, str):
        return {"string_value": value}
    if isinstance(value, int | float | np.number | np.bool_ | Tensor):
        return {"number_value": _number(name, value)}
    raise ValueError(
        f"the hyperparameter {name!r} must be a number, a string, a bool or a tensor, not {type(value).__name__}"
    )


def hparams(
    hparam_dict: Mapping[str, Any],
    metric_dict: Mapping[str, Any],
    hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
) -> tuple[Any, ...]:
    """Three summaries: the names of a run's hyperparameters and metrics, the hyperparameters' values, and its end."""
    domains = hparam_domain_discrete or {}
    if not all(isinstance(table, Mapping) for table in (hparam_dict, metric_dict, domains)):
        raise TypeError("hparam_dict, metric_dict and hparam_domain_discrete must each be a dict")
    if unknown := [name for name in domains if name not in hparam_dict]:
        raise TypeError(f"{unknown[0]!r} has a domain, but is not one of the hyperparameters")
    names, start, end = (_protos.HParamsPluginData() for _ in range(3))
    names.experiment.SetInParent()
    start.session_start_info.SetInParent()
    end.session_end_info.MergeFrom(type(end.session_end_info)(status="STATUS_SUCCESS"))
    for name, value in hparam_dict.items():
        if value is not None:
            [(field, stored)] = _setting(name, value).items()
            setattr(start.session_start_info.hparams[name], field, stored)
            kind = "DATA_TYPE_STRING" if isinstance(value, str) else "DATA_TYPE_FLOAT64"
            info = names.experiment.hparam_infos.add(name=name, type=kind)
            for choice in domains.get(name, ()):
                info.domain_discrete.values.add(**_setting(name, choice))
    for name in metric_dict:
        names.experiment.metric_infos.add(name={"tag": name})
    parts = {"experiment": names, "session_start_info": start, "session_end_info": end}
    return tuple(
        _summary(f"_hparams_/{part}", metadata=_for_plugin("hparams", content.SerializeToString()))
        for part, content in parts.items()
    )
