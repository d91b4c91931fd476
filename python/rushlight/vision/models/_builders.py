"""The functions that build models by name, and their pretrained weights."""

from __future__ import annotations

import enum
import sys
from collections.abc import Callable
from fnmatch import fnmatch
from importlib import import_module
from pathlib import Path
from typing import Any, Protocol, TypeVar

from rushlight import hub, nn
from rushlight._C import Tensor

_Model = TypeVar("_Model", bound=nn.Module, covariant=True)

_ADDRESS = "https://download.pytorch.org/models/"


class WeightsEnum(enum.Enum):
    """The files of weights that torchvision publishes for one model. `DEFAULT` is the best of them."""

    @classmethod
    def _missing_(cls, value: object) -> Any:
        # torchvision pickles a member as a record with its address.
        return next((member for member in cls if member.url == getattr(value, "url", None)), None)

    @property
    def url(self) -> str:
        return _ADDRESS + self.value

    def get_state_dict(self, progress: bool = True, check_hash: bool = False) -> dict[str, Tensor]:
        """Reads the file from where PyTorch keeps its downloads, and first downloads it if it is not there."""
        return hub.load_state_dict_from_url(self.url, progress=progress, check_hash=check_hash)

    def transforms(self) -> Callable[[Any], Tensor]:
        """The preprocessing that these weights expect for a Pillow image."""
        steps = import_module("rushlight.vision.transforms")
        return steps.Compose(
            [
                steps.Resize(232 if self.name.endswith("V2") else 256),
                steps.CenterCrop(224),
                steps.ToTensor(),
                steps.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
            ]
        )


def weights_of(enum_name: str, model: str, *hashes: str) -> Any:
    files = {f"IMAGENET1K_V{version}": f"{model}-{start}.pth" for version, start in enumerate(hashes, start=1)}
    members = {**files, "DEFAULT": [*files.values()][-1]}
    choices = WeightsEnum(enum_name, members, module=sys._getframe(1).f_globals["__name__"])  # type: ignore[call-arg]
    choices.__doc__ = f"The published weights of `{model}`: {', '.join(members)}."
    return choices


class Builder(Protocol[_Model]):
    def __call__(
        self, pretrained: bool = False, progress: bool = True, *, weights: Any = None, **kwargs: Any
    ) -> _Model: ...


_BUILDERS: dict[str, tuple[Builder[nn.Module], Any]] = {}


def builder(choices: Any, summary: str, make: Callable[..., _Model]) -> Builder[_Model]:
    name = choices.DEFAULT.value.partition("-")[0]

    def build(pretrained: bool = False, progress: bool = True, *, weights: Any = None, **kwargs: Any) -> _Model:
        wanted = weights or pretrained
        if not wanted:
            return make(**kwargs)
        if isinstance(wanted, int):
            wanted = choices.IMAGENET1K_V1
        elif isinstance(wanted, str):
            wanted = choices.__members__.get(wanted.removeprefix(choices.__name__ + "."), wanted)
        if not isinstance(wanted, choices):
            raise ValueError(f"{name}: weights should be None or one of {list(choices.__members__)}, not {wanted!r}")
        if kwargs.get("num_classes", 1000) != 1000:
            raise ValueError(f"{name}: the pretrained weights have 1000 classes: load them, then change the last layer")
        # A file that is there already may be the user's own, saved under that name.
        is_there = Path(hub.get_dir(), "checkpoints", wanted.value).is_file()
        state = wanted.get_state_dict(progress, check_hash=not is_there)
        model = make(**kwargs)
        model.load_state_dict(state)
        return model

    build.__name__ = build.__qualname__ = name
    build.__module__ = choices.__module__
    build.__doc__ = f"{summary} `weights` is `None` or one of `{choices.__name__}`; other keywords go to the class."
    _BUILDERS[name] = build, choices
    return build


def _entry(name: str) -> tuple[Builder[nn.Module], Any]:
    if name.lower() not in _BUILDERS:
        raise ValueError(f"there is no model {name!r}: the models are {', '.join(list_models())}")
    return _BUILDERS[name.lower()]


def list_models(module: object = None, include: str = "*", exclude: str = "") -> list[str]:
    """The names that `get_model` knows, or those that match the shell pattern `include` and not `exclude`."""
    return sorted(name for name in _BUILDERS if fnmatch(name, include) and not fnmatch(name, exclude))


def get_model(name: str, **config: Any) -> nn.Module:
    """Builds a model by its name."""
    return _entry(name)[0](**config)


def get_model_weights(name: str) -> type[WeightsEnum]:
    """The pretrained weights that are available for a model."""
    return _entry(name)[1]


def initialise(model: nn.Module, linear_too: bool) -> None:
    """He's initialisation for convolutions, and small weights for linear layers if asked."""
    for layer in model.modules():
        if isinstance(layer, nn.Conv2d):
            nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
        elif isinstance(layer, nn.Linear) and linear_too:
            nn.init.normal_(layer.weight, std=0.01)
        else:
            continue
        if layer.bias is not None:
            nn.init.zeros_(layer.bias)
