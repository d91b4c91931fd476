"""Brings the objects that PyTorch pickled, or an older release of it did, into the form of ours.

Most need nothing, since their attributes have the same names. Each step here leaves an object of our own as it is.
"""

from __future__ import annotations

from collections.abc import Callable, Iterable
from functools import partial
from typing import Any

from rushlight import amp, distributions, nn
from rushlight._support.aliases import own_module

State = dict[str, Any]


class Internal:
    """Stands for a helper of PyTorch's whose work ours does in another way. `adopt` removes it."""

    name = ""

    def __init__(self, *arguments: object, name: str = "") -> None:
        self.name = name

    def __call__(self, *args: Any, **kwargs: Any) -> Any:
        raise NotImplementedError(f"this calls {self.name or 'a helper'} of PyTorch's, which rushlight does not have")


class ImagePreset:
    """What `weights.transforms()` gives in torchvision, until `adopt` has made it ours."""


def _is_internal(value: object) -> bool:
    return isinstance(value.func if isinstance(value, partial) else value, Internal)


def _drop_internals(_: object, state: State) -> None:
    for name in [name for name, value in state.items() if _is_internal(value)]:
        del state[name]


def _module(_: object, state: State) -> None:
    for table in ("_forward_pre_hooks", "_state_dict_hooks", "_load_state_dict_pre_hooks"):
        for key, hook in list(state.get(table, {}).items()):
            if table == "_state_dict_hooks" and _is_internal(hook):
                state[table][key] = hook.fn.note_version  # spectral norm's
            elif _is_internal(hook) or _is_internal(getattr(hook, "hook", None)):
                del state[table][key]
                state.get(f"{table}_with_kwargs", {}).pop(key, None)


def _lazy_module(_: object, state: State) -> None:
    if state.pop("_initialize_hook", None) is not None:
        del state["_load_hook"]
        state["_shapes_are_known"] = True


def _distributed(_: object, state: State) -> None:
    _drop_internals(_, state)
    state.pop("forward_sync_buffers", None)  # saved as `broadcast_buffers` too


def _swa_scheduler(_: object, state: State) -> None:
    if isinstance(anneal := state.get("anneal_func"), Internal):
        state.setdefault("_anneal_strategy", "linear" if anneal.name == "_linear_anneal" else "cos")


def _gradient_scaler(scaler: Any, state: State) -> None:
    if "_device" not in state and "_per_optimizer_states" not in state:
        return
    saved = dict(state)
    state.clear()
    amp.GradScaler.__init__(scaler, "cpu", enabled=saved["_enabled"])
    if saved["_enabled"]:
        # The two are None until a loss has been scaled.
        scale, count = (
            saved[f"_init{name}" if saved[name] is None else name] for name in ("_scale", "_growth_tracker")
        )
        settings = {name: saved[f"_{name}"] for name in ("growth_factor", "backoff_factor", "growth_interval")}
        scaler.load_state_dict({"scale": float(scale), "_growth_tracker": int(count), **settings})
    state.update({name: value for name, value in saved.items() if name not in state and not name.startswith("_")})


def _beta(_: object, state: State) -> None:
    if "_dirichlet" in state:
        state["concentration1"], state["concentration0"] = state.pop("_dirichlet").concentration.unbind(-1)


def _mixture(_: object, state: State) -> None:
    for name in ("mixture_distribution", "component_distribution"):
        if f"_{name}" in state:
            state[name] = state.pop(f"_{name}")


def _independent_constraint(constraint: Any, state: State) -> None:
    independent, base = distributions.constraints.independent, state["base_constraint"]
    if isinstance(base, independent):
        _independent_constraint(base, vars(base))
    independent.__init__(constraint, base, state["reinterpreted_batch_ndims"])


def _affine_transform(transform: Any, state: State) -> None:
    if "domain" not in state:
        arguments = state["loc"], state["scale"], state["_event_dim"], state["_cache_size"]
        distributions.AffineTransform.__init__(transform, *arguments)


def _inverse_transform(_: object, state: State) -> None:
    if "_forward" in state:
        return
    if state["_inv"] is None:
        raise NotImplementedError(
            "the checkpoint holds a transform's inverse, which PyTorch saves without the transform"
        )
    state["_forward"], state["bijective"] = state["_inv"], state["_inv"].bijective


def _pair_of_transforms(_: object, state: State) -> None:
    if "transform" in state:
        state["_functions"] = state["transform"], state["target_transform"]


def _image_transform(transform: Any, state: State) -> None:
    if "_modules" not in state:  # `ToTensor` is no module in torchvision
        nn.Module.__init__(transform)


def _image_preset(preset: Any, state: State) -> None:
    from rushlight.vision import transforms as steps

    resize = steps.Resize(state["resize_size"], state["interpolation"])
    finish = steps.CenterCrop(state["crop_size"]), steps.ToTensor(), steps.Normalize(state["mean"], state["std"])
    preset.__class__, preset.transforms = steps.Compose, [resize, *finish]


def _defaults(**values: Any) -> Callable[[Any, State], None]:
    """For settings that came with a later PyTorch: how the layer behaved before."""

    def fill(owner: Any, state: State) -> None:
        state.update({name: value for name, value in values.items() if not hasattr(owner, name)})

    return fill


def _transformer_layer(layer: Any, state: State) -> None:
    _defaults(activation=nn.functional.relu, norm_first=False)(layer, state)


# By the package and name of a class of ours, so that none has to be imported. Subclasses get their bases' steps too.
_STEPS: dict[str, Callable[[Any, State], object]] = {
    "nn.Module": _module,
    "nn.LazyModuleMixin": _lazy_module,
    "nn.DataParallel": _defaults(output_device=None, dim=0),
    "nn.DistributedDataParallel": _distributed,
    "nn._ConvNd": _defaults(padding_mode="zeros"),
    "nn.AvgPool2d": _defaults(divisor_override=None),
    "nn.AvgPool3d": _defaults(padding=0, ceil_mode=False, count_include_pad=True, divisor_override=None),
    **dict.fromkeys(("nn.Softmax", "nn.Softmin", "nn.LogSoftmax"), _defaults(dim=None)),
    "nn.GELU": _defaults(approximate="none"),
    "nn.Upsample": _defaults(recompute_scale_factor=True),
    "nn.RNNBase": _defaults(proj_size=0),
    "nn.MultiheadAttention": _defaults(_qkv_same_embed_dim=True, batch_first=False),
    **dict.fromkeys(("nn.TransformerEncoderLayer", "nn.TransformerDecoderLayer"), _transformer_layer),
    "optim.LRScheduler": _drop_internals,
    "optim.SWALR": _swa_scheduler,
    "amp.GradScaler": _gradient_scaler,
    "distributions.Beta": _beta,
    "distributions.MixtureSameFamily": _mixture,
    "distributions._IndependentConstraint": _independent_constraint,
    "distributions.Transform": _defaults(_cached_x_y=(None, None)),
    "distributions.AffineTransform": _affine_transform,
    "distributions.IndependentTransform": lambda _, state: state.setdefault("parts", [state["base_transform"]]),
    "distributions._InverseTransform": _inverse_transform,
    "vision._Pair": _pair_of_transforms,
    "vision.Transform": _image_transform,
    "serialization.ImagePreset": _image_preset,
}


def adopt(objects: Iterable[object]) -> None:
    """Called with all that a pickle has made, once it has ended."""
    steps_of: dict[type, list[Callable[[Any, State], object]]] = {}
    for made in objects:
        if (cls := type(made)) not in steps_of:
            ours = [base for base in cls.__mro__ if own_module(base).startswith("rushlight.")]
            names = [f"{own_module(base).split('.')[1]}.{base.__name__}" for base in ours]
            steps_of[cls] = [_STEPS[name] for name in names if name in _STEPS]
        for step in steps_of[cls]:
            step(made, vars(made))
