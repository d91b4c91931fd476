"""`SummaryWriter`."""

import json
import multiprocessing
import os
import re
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from importlib import import_module
from typing import Any

import rushlight as rl
from rushlight._C import Tensor

__all__ = ["SummaryWriter"]


def _import_library() -> Any:
    """tensorboardX would import an installed PyTorch for the sake of one annotation, which takes seconds."""
    hides_torch = "torch" not in sys.modules
    if hides_torch:
        sys.modules["torch"] = None  # type: ignore[assignment]
    try:
        return import_module("tensorboardX")
    except ImportError as error:
        advice = 'run pip install ".[tensorboard]" in a checkout of rushlight'
        raise ImportError(f"utils.tensorboard needs tensorboardX: {advice}") from error
    finally:
        if hides_torch:
            del sys.modules["torch"]


_Base: Any = _import_library().SummaryWriter


def _plain(value: Any) -> Any:
    """The value with an array for each tensor in it, and a number for one without dimensions."""
    if isinstance(value, Tensor):
        if value.dim() == 0:
            return value.item()
        value = value.detach().cpu()
        return (value.float() if value.dtype in (rl.float16, rl.bfloat16) else value).numpy()
    if type(value) in (list, tuple):
        return type(value)(map(_plain, value))
    return {key: _plain(each) for key, each in value.items()} if isinstance(value, dict) else value


@contextmanager
def _leaving_the_start_method_open() -> Iterator[None]:
    """Each new file's queue settles it, and the script's own `set_start_method` would then fail."""
    was_open = multiprocessing.get_start_method(allow_none=True) is None
    try:
        yield
    finally:
        if was_open:
            multiprocessing.set_start_method(None, force=True)


def _taking_tensors(method: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(method)
    def call(self: Any, *args: Any, **kwargs: Any) -> Any:
        with _leaving_the_start_method_open():
            return method(self, *_plain(args), **_plain(kwargs))

    return call


class SummaryWriter(_Base):
    """Writes scalars, images and more to event files in `log_dir`, which by default is a new folder in `runs/`."""

    def __init__(
        self,
        log_dir: str | os.PathLike[str] | None = None,
        comment: str = "",
        purge_step: int | None = None,
        max_queue: int = 10,
        flush_secs: int = 120,
        filename_suffix: str = "",
    ) -> None:
        super().__init__(log_dir and os.fspath(log_dir), comment, purge_step, max_queue, flush_secs, filename_suffix)
        self.log_dir: str = self.logdir

    @_leaving_the_start_method_open()
    def _get_file_writer(self) -> Any:
        return super()._get_file_writer()

    def get_logdir(self) -> str:
        """The folder of the event files."""
        return self.log_dir

    def add_scalar(
        self,
        tag: str,
        scalar_value: Any,
        global_step: Any = None,
        walltime: float | None = None,
        new_style: bool = False,
        double_precision: bool = False,
    ) -> None:
        """Add a point to a curve. It is stored as float32, whatever `new_style` and `double_precision` say."""
        super().add_scalar(tag, _plain(scalar_value), _plain(global_step), walltime)

    def add_images(
        self,
        tag: str,
        img_tensor: Any,
        global_step: Any = None,
        walltime: float | None = None,
        dataformats: str = "NCHW",
    ) -> None:
        """Add a batch or a list of images, as one grid."""
        if isinstance(img_tensor, list | tuple):
            img_tensor = rl.stack([rl.as_tensor(image) for image in img_tensor])
            dataformats = "N" + dataformats.upper().removeprefix("N")
        super().add_images(tag, _plain(img_tensor), _plain(global_step), walltime, dataformats)

    @_leaving_the_start_method_open()
    def add_hparams(
        self,
        hparam_dict: dict[str, Any],
        metric_dict: dict[str, Any],
        hparam_domain_discrete: object = None,
        run_name: str | None = None,
        global_step: Any = None,
    ) -> None:
        """Add a run's settings with its results. `hparam_domain_discrete` is not stored."""
        settings = {name: value for name, value in hparam_dict.items() if value is not None}
        super().add_hparams(_plain(settings), _plain(metric_dict), run_name, _plain(global_step))

    def add_graph(
        self, model: rl.nn.Module, input_to_model: Any = None, verbose: bool = False, use_strict_trace: bool = True
    ) -> None:
        """Add the operations that the model runs on this input in eval mode, grouped by layer."""
        modes = [(module, module.training) for module in model.modules()]
        try:
            inputs = tuple(input_to_model) if isinstance(input_to_model, list) else input_to_model
            traced = rl.jit.trace(model.eval(), inputs, check_trace=False)
        finally:
            for module, mode in modes:
                module.training = mode
        graph = _graph_message(json.loads(traced._trace.native.source), type(model).__name__)
        event = import_module("tensorboardX.proto.event_pb2").Event(graph_def=graph.SerializeToString())
        self._get_file_writer().add_event(event)

    add_audio = _taking_tensors(_Base.add_audio)
    add_embedding = _taking_tensors(_Base.add_embedding)
    add_histogram = _taking_tensors(_Base.add_histogram)
    add_histogram_raw = _taking_tensors(_Base.add_histogram_raw)
    add_image = _taking_tensors(_Base.add_image)
    add_image_with_boxes = _taking_tensors(_Base.add_image_with_boxes)
    add_mesh = _taking_tensors(_Base.add_mesh)
    add_pr_curve = _taking_tensors(_Base.add_pr_curve)
    add_pr_curve_raw = _taking_tensors(_Base.add_pr_curve_raw)
    add_scalars = _taking_tensors(_Base.add_scalars)
    add_text = _taking_tensors(_Base.add_text)
    add_video = _taking_tensors(_Base.add_video)


def _graph_message(trace: dict[str, Any], root: str) -> Any:
    """A traced model's graph as TensorBoard draws it, where slashes in a name make boxes."""
    graph = import_module("tensorboardX.proto.graph_pb2").GraphDef()
    makers: list[str] = []  # the node that makes each value

    def add(name: str, op: str, arguments: object, shapes: list[list[int] | None]) -> None:
        sources = [makers[int(number)] for number in re.findall(r'"%(\d+)"', json.dumps(arguments))]
        node = graph.node.add(name=name, op=op, input=sources)
        for shape in shapes:
            node.attr["_output_shapes"].list.shape.add(dim=[{"size": size} for size in shape or ()])
        makers.extend([name] * len(shapes))

    for port in trace["inputs"]:
        add(f"input/{port['name']}", "input", None, [port["shape"]])
    for weight in trace["weights"]:
        add(f"{root}/{weight['name'].replace('.', '/')}", "weight", None, [weight["shape"]])
    for number, step in enumerate(trace["steps"]):
        layer = step["line"].partition(" in layer ")[2]
        name = "/".join(filter(None, [root, *layer.split("."), f"{step['op']}_{number}"]))
        add(name, step["op"], step["args"], [result and result[1] for result in step["results"]])
    for port in trace["outputs"]:
        add(f"output/{port['name']}", "output", port["value"], [])
    return graph
