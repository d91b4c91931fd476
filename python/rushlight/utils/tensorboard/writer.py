"""`SummaryWriter`."""

import os
import socket
import time
from collections.abc import Mapping, Sequence
from itertools import accumulate, repeat, takewhile
from operator import mul
from typing import Any, Self

from rushlight.utils.tensorboard import _arrays, _embedding, _graph, summary
from rushlight.utils.tensorboard._events import FileWriter
from rushlight.utils.tensorboard._protos import Event

__all__ = ["FileWriter", "SummaryWriter"]

_Time = float | None
# TensorFlow's edges for a histogram, on the positive side.
_EDGES = list(takewhile(lambda edge: edge < 1e20, accumulate(repeat(1.1), mul, initial=1e-12)))


class SummaryWriter:
    """Writes scalars, images and more to event files in `log_dir`, which by default is a new folder in `runs/`.

    Each event is in its file when the call returns, so `max_queue` and `flush_secs` have no effect. With `purge_step`,
    TensorBoard hides what earlier runs in the folder logged from that step on.
    """

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        log_dir = log_dir or os.path.join("runs", f"{time.strftime('%b%d_%H-%M-%S')}_{socket.gethostname()}{comment}")
        self.log_dir, self.purge_step, self.filename_suffix = os.fspath(log_dir), purge_step, filename_suffix
        self.max_queue, self.flush_secs = max_queue, flush_secs
        self.default_bins = [*(-edge for edge in reversed(_EDGES)), 0, *_EDGES]
        self.file_writer: FileWriter | None = None
        self.all_writers: dict[str, FileWriter] | None = None
        self._get_file_writer()

    def _writer_in(self, folder: str) -> FileWriter:
        self.all_writers = self.all_writers or {}
        if folder not in self.all_writers:
            self.all_writers[folder] = FileWriter(folder, filename_suffix=self.filename_suffix)
        return self.all_writers[folder]

    def _get_file_writer(self) -> FileWriter:
        if self.file_writer is None:
            self.file_writer = self._writer_in(self.log_dir)
            if self.purge_step is not None:
                self.file_writer.add_event(Event(session_log={"status": "START"}), self.purge_step)
                self.purge_step = None
        return self.file_writer

    def _add(self, message: Any, step: Any = None, walltime: _Time = None) -> None:
        self._get_file_writer().add_summary(message, step, walltime)

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: _Time = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Add a point to a curve. It is stored as float32, unless both `new_style` and `double_precision` are set."""
        self._add(summary.scalar(tag, scalar_value, None, new_style, double_precision), global_step, walltime)

    def add_scalars(
        self, main_tag: str, tag_scalar_dict: Mapping[str, Any], global_step: Any = None, walltime: _Time = None
    ) -> None:
        """Add a point to each of several curves in one chart. Each curve is a run, with a folder of its own."""
        walltime = time.time() if walltime is None else walltime
        for tag, value in tag_scalar_dict.items():
            folder = f"{self._get_file_writer().get_logdir()}/{main_tag.replace('/', '_')}_{tag}"
            self._writer_in(folder).add_summary(summary.scalar(main_tag, value), global_step, walltime)

    def add_tensor(self, tag: str, tensor: Any, global_step: Any = None, walltime: _Time = None) -> None:
        """Add a whole tensor."""
        self._add(summary.tensor_proto(tag, tensor), global_step, walltime)

    def add_text(self, tag: str, text_string: str, global_step: Any = None, walltime: _Time = None) -> None:
        """Add Markdown text."""
        self._add(summary.text(tag, text_string), global_step, walltime)

    def add_histogram(
        self,
        tag: str,
        values: Any,
        global_step: Any = None,
        bins: Any = "tensorflow",
        walltime: _Time = None,
        max_bins: int | None = None,
    ) -> None:
        """Add a histogram. `bins` is as for `numpy.histogram`, and by default each is a tenth wider than the last."""
        bins = self.default_bins if isinstance(bins, str) and bins == "tensorflow" else bins
        self._add(summary.histogram(tag, values, bins, max_bins), global_step, walltime)

    def add_histogram_raw(
        self,
        tag: str,
        min: Any,
        max: Any,
        num: Any,
        sum: Any,
        sum_squares: Any,
        bucket_limits: Any,
        bucket_counts: Any,
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Add a precomputed histogram. Each bucket is given by its upper limit."""
        message = summary.histogram_raw(tag, min, max, num, sum, sum_squares, bucket_limits, bucket_counts)
        self._add(message, global_step, walltime)

    def add_image(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: _Time = None, dataformats: str = "CHW"
    ) -> None:
        """Add an image. Values of any dtype but uint8 are clipped to the range from 0 to 1."""
        self._add(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_images(
        self, tag: str, img_tensor: Any, global_step: Any = None, walltime: _Time = None, dataformats: str = "NCHW"
    ) -> None:
        """Add a batch or a list of images, as one grid."""
        if isinstance(img_tensor, list | tuple):
            dataformats = "N" + dataformats.upper().removeprefix("N")
        self._add(summary.image(tag, img_tensor, dataformats=dataformats), global_step, walltime)

    def add_image_with_boxes(
        self,
        tag: str,
        img_tensor: Any,
        box_tensor: Any,
        global_step: Any = None,
        walltime: _Time = None,
        rescale: float = 1,
        dataformats: str = "CHW",
        labels: Sequence[str] | str | None = None,
    ) -> None:
        """Add an image with a box for each row `(left, top, right, bottom)`, and its label."""
        self._add(summary.image_boxes(tag, img_tensor, box_tensor, rescale, dataformats, labels), global_step, walltime)

    def add_figure(
        self, tag: str, figure: Any, global_step: Any = None, close: bool = True, walltime: _Time = None
    ) -> None:
        """Add a Matplotlib figure, or a list of them, as an image."""
        pictures = [_arrays.drawn(one, close) for one in (figure if isinstance(figure, list) else [figure])]
        self._add(summary.image(tag, pictures, dataformats="NHWC"), global_step, walltime)

    def add_video(
        self, tag: str, vid_tensor: Any, global_step: Any = None, fps: float = 4, walltime: _Time = None
    ) -> None:
        """Add clips of shape `[N, T, C, H, W]`, as one animated GIF."""
        self._add(summary.video(tag, vid_tensor, fps), global_step, walltime)

    def add_audio(
        self, tag: str, snd_tensor: Any, global_step: Any = None, sample_rate: int = 44100, walltime: _Time = None
    ) -> None:
        """Add one channel of audio, from -1 to 1."""
        self._add(summary.audio(tag, snd_tensor, sample_rate), global_step, walltime)

    def add_pr_curve(
        self,
        tag: str,
        labels: Any,
        predictions: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Add a precision-recall curve, for labels of 0 or 1 and predictions from 0 to 1."""
        self._add(summary.pr_curve(tag, labels, predictions, num_thresholds, weights), global_step, walltime)

    def add_pr_curve_raw(
        self,
        tag: str,
        true_positive_counts: Any,
        false_positive_counts: Any,
        true_negative_counts: Any,
        false_negative_counts: Any,
        precision: Any,
        recall: Any,
        global_step: Any = None,
        num_thresholds: int = 127,
        weights: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Add a precomputed precision-recall curve."""
        counts = true_positive_counts, false_positive_counts, true_negative_counts, false_negative_counts
        self._add(summary.pr_curve_raw(tag, *counts, precision, recall, num_thresholds), global_step, walltime)

    def add_mesh(
        self,
        tag: str,
        vertices: Any,
        colors: Any = None,
        faces: Any = None,
        config_dict: Mapping[str, Any] | None = None,
        global_step: Any = None,
        walltime: _Time = None,
    ) -> None:
        """Add a 3-d point cloud or mesh: vertices, and optionally colours and faces, each of shape `[B, N, 3]`."""
        self._add(summary.mesh(tag, vertices, colors, faces, config_dict), global_step, walltime)

    def add_custom_scalars(self, layout: Mapping[str, Mapping[str, Sequence[Any]]]) -> None:
        """Lay out charts of several scalars: `{category: {title: ["Multiline" or "Margin", tags]}}`."""
        self._add(summary.custom_scalars(layout))

    def add_custom_scalars_multilinechart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Lay out one chart with a curve for each tag."""
        self.add_custom_scalars({category: {title: ["Multiline", tags]}})

    def add_custom_scalars_marginchart(
        self, tags: Sequence[str], category: str = "default", title: str = "untitled"
    ) -> None:
        """Lay out one chart from the tags of a value, its lower bound and its upper bound."""
        self.add_custom_scalars({category: {title: ["Margin", tags]}})

    def add_hparams(
        self,
        hparam_dict: Mapping[str, Any],
        metric_dict: Mapping[str, Any],
        hparam_domain_discrete: Mapping[str, Sequence[Any]] | None = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Add a run's hyperparameters and metrics, in the subfolder `run_name`, by default the current time."""
        settings = summary.hparams(hparam_dict, metric_dict, hparam_domain_discrete)
        results = [summary.scalar(name, value) for name, value in metric_dict.items()]
        with SummaryWriter(os.path.join(self.log_dir, run_name or str(time.time()))) as run:
            for message in *settings, *results:
                run._add(message, global_step)

    def add_embedding(
        self,
        mat: Any,
        metadata: Any = None,
        label_img: Any = None,
        global_step: Any = None,
        tag: str = "default",
        metadata_header: Sequence[str] | None = None,
    ) -> None:
        """Add a point for each row of `mat` to the projector, optionally with a label and an image for each."""
        _embedding.write(self.log_dir, mat, metadata, label_img, global_step, tag, metadata_header)

    def add_graph(
        self, model: Any, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Add the operations that the model runs on this input in eval mode, grouped by layer."""
        self._get_file_writer().add_event(Event(graph_def=_graph.of_model(model, input_to_model).SerializeToString()))

    def add_onnx_graph(self, prototxt: str | os.PathLike[str]) -> None:
        """Add the graph in an ONNX file."""
        self._get_file_writer().add_event(Event(graph_def=_graph.of_onnx_file(prototxt).SerializeToString()))

    def flush(self) -> None:
        """Does nothing, since each event is written immediately."""

    def close(self) -> None:
        """Close the files. Anything added later goes to new ones."""
        writers, self.all_writers, self.file_writer = self.all_writers or {}, None, None
        for writer in writers.values():
            writer.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.close()
