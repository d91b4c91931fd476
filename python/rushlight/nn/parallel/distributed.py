"""Distributed data parallelism: one replica of a model in each rank, kept equal by averaging the gradients."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from itertools import zip_longest
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributed import GradBucket, ProcessGroup, _world
from rushlight.distributed._collectives import described
from rushlight.distributed._objects import gather_objects
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.futures import Future
from rushlight.memory._lasting import reachable_tensors
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel import _uneven
from rushlight.nn.parallel._buckets import FirstRanksBuffers, copy_from_rank
from rushlight.nn.parallel._reducer import Reducer
from rushlight.nn.parallel._scatter_gather import Device, as_device, moved

__all__ = ["DistributedDataParallel"]


_Named = list[tuple[str, Tensor]]


def _check_same_model(parameters: _Named, buffers: _Named, group: ProcessGroup) -> None:
    def entry(kind: str, name: str, tensor: Tensor) -> tuple[str, str]:
        frozen = "frozen " if kind == "parameter" and not tensor.requires_grad else ""
        return name, f"a {frozen}{kind} {described(tensor)} on {tensor.device.type}"

    own = [entry("parameter", *named) for named in parameters]
    own += [entry("buffer", *named) for named in buffers]
    models, ranks = gather_objects(group, "DistributedDataParallel(...)", own), group._host.ranks
    for rank, model in zip(ranks, models, strict=True):
        for first, other in zip_longest(models[0], model, fillvalue=("its last tensor", "followed by no other")):
            if first[1] != other[1]:
                raise RuntimeError(
                    f"DistributedDataParallel: the ranks have different models. On rank {ranks[0]}, {first[0]} is "
                    f"{first[1]}; on rank {rank}, {other[0]} is {other[1]}"
                )


def _before_backward(wrapper: weakref.ref[DistributedDataParallel], reducer: Reducer) -> None:
    if (alive := wrapper()) is None:
        return
    if alive._join_config.enable:
        # The buckets have a communicator of their own, where a rank that expects another call would wait unseen.
        alive.join_process_group._on_host("the one backward pass of a forward pass within Join", lambda _: None)
    else:
        reducer.divisor = reducer._group.size()


def _after_backward(wrapper: weakref.ref[DistributedDataParallel]) -> None:
    """Fetching the buffers now lets any rank evaluate alone, with no collective."""
    if (alive := wrapper()) is not None and alive.forward_sync_buffers and not alive._join_config.enable:
        alive._first_ranks.fetch(alive.modules_buffers, alive.process_group, alive.bucket_bytes_cap)


class DistributedDataParallel(Module, Joinable):
    """Broadcasts the first rank's weights to every rank, and makes `backward` average the ranks' gradients.

    Parameters may be tied, sparse, on the CPU beside others on a GPU, or unused on some ranks, so
    `find_unused_parameters`, `static_graph` and `gradient_as_bucket_view` have no effect. Nor do the later arguments
    that tune when gradients are communicated. With `device_ids`, inputs are moved to that GPU. With
    `broadcast_buffers`, each training step starts from the first rank's buffers.
    """

    # For those that were saved before they had these.
    parameters_to_ignore: set[str] | frozenset[str] = frozenset()
    require_forward_param_sync = True
    _comm_hook: Callable[[GradBucket], Future[Any]] | None = None
    _divide_by_initial_world_size = True

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
        broadcast_buffers: bool | None = None,
        init_sync: bool = True,
        process_group: ProcessGroup | None = None,
        bucket_cap_mb: float | None = None,
        find_unused_parameters: bool = False,
        check_reduction: bool = False,
        gradient_as_bucket_view: bool = False,
        static_graph: bool = False,
        delay_all_reduce_named_params: object = None,
        param_to_hook_all_reduce: object = None,
        mixed_precision: None = None,
        device_mesh: None = None,
        skip_all_reduce_unused_params: bool = False,
        bucket_cap_mb_list: Sequence[int] | None = None,
        batched_grad_copy: bool = False,
        forward_sync_buffers: bool | None = None,
    ) -> None:
        super().__init__()
        if mixed_precision is not None or device_mesh is not None:
            raise NotImplementedError("DistributedDataParallel does not support mixed_precision or device_mesh")
        if not isinstance(module, Module):
            raise TypeError(f"DistributedDataParallel wraps a Module, not a {type(module).__name__}")
        self.module, self.dim = module, dim
        self.parameters_to_ignore = set(getattr(module, "_ddp_params_and_buffers_to_ignore", ()))
        parameters = self._module_parameters
        if not any(parameter.requires_grad for parameter in parameters):
            raise RuntimeError("DistributedDataParallel: the module has no parameter that requires grad")
        if device_ids and (len(device_ids) > 1 or {x.device for x in parameters} != {as_device(*device_ids)}):
            places = sorted({str(parameter.device) for parameter in parameters})
            raise ValueError(
                f"DistributedDataParallel: device_ids is {list(device_ids)}, and the parameters are on {places}. "
                "It must name their one GPU, and be None for a module on the CPU or on several devices"
            )
        if bucket_cap_mb is not None and not bucket_cap_mb >= 0:
            raise ValueError(f"DistributedDataParallel: bucket_cap_mb cannot be {bucket_cap_mb}")
        self.device_ids = [as_device(device_ids[0]).index] if device_ids else None
        self.output_device = self.device_ids[0] if output_device is None and self.device_ids else output_device
        self.process_group = _world.required(process_group)
        self.broadcast_buffers = (
            broadcast_buffers in (None, True) if forward_sync_buffers is None else forward_sync_buffers
        )
        self.find_unused_parameters, self.static_graph = find_unused_parameters, static_graph
        self.gradient_as_bucket_view = gradient_as_bucket_view
        self.bucket_bytes_cap = (25 if bucket_cap_mb is None else bucket_cap_mb) * 2**20
        self.require_backward_grad_sync = True
        self._reducer: Reducer | None = None
        self._first_ranks = FirstRanksBuffers()
        _check_same_model(self._shared(module.named_parameters), self._shared(module.named_buffers), self.process_group)
        if init_sync:
            copy_from_rank(0, parameters, self.process_group, self.bucket_bytes_cap)
            if self.broadcast_buffers or forward_sync_buffers is not None:
                self._sync_buffers()

    def __getstate__(self) -> dict[str, Any]:
        if self.process_group not in (None, _world.group.WORLD):
            raise RuntimeError("only a DistributedDataParallel on the default group can be copied: copy its .module")
        state = super().__getstate__() | dict.fromkeys(("process_group", "_reducer", "_first_ranks"))
        # As in PyTorch, a copy has no hook, whose state may be a process group.
        return {name: value for name, value in state.items() if name not in ("_comm_hook", "_join_config")}

    def __setstate__(self, state: Any) -> None:
        super().__setstate__(state)
        vars(self).update(process_group=None, _reducer=None, _first_ranks=FirstRanksBuffers())

    def _lasting_tensors(self) -> Iterable[Tensor]:
        kept = vars(self).get("_first_ranks")
        return [*super()._lasting_tensors(), *(kept.tensors() if kept else ())]

    @property
    def forward_sync_buffers(self) -> bool:
        """The newer name of `broadcast_buffers`."""
        return self.broadcast_buffers

    @forward_sync_buffers.setter
    def forward_sync_buffers(self, value: bool) -> None:
        self.broadcast_buffers = value

    # PyTorch's private names that libraries use

    @staticmethod
    def _set_params_and_buffers_to_ignore_for_model(
        module: Module, params_and_buffers_to_ignore: Sequence[str]
    ) -> None:
        """Before wrapping, name the parameters and buffers that are each rank's own."""
        module._ddp_params_and_buffers_to_ignore = params_and_buffers_to_ignore

    def _shared(self, members: Callable[..., Iterator[tuple[str, Any]]]) -> _Named:
        if not self.parameters_to_ignore:
            return list(members())
        # A tied tensor is shared unless all its names are ignored.
        named = [entry for entry in members(remove_duplicate=False) if entry[0] not in self.parameters_to_ignore]
        return list({id(tensor): (name, tensor) for name, tensor in named}.values())

    @property
    def _module_parameters(self) -> list[Tensor]:
        return [parameter for _, parameter in self._shared(self.module.named_parameters)]

    @property
    def modules_buffers(self) -> list[Tensor]:
        """The buffers that are broadcast from the first rank."""
        return [buffer for _, buffer in self._shared(self.module.named_buffers) if buffer.layout == _C.strided]

    @property
    def reducer(self) -> Reducer:
        """The object that averages the gradients. Every rank must access it at the same point."""
        group = self.process_group = _world.required(self.process_group)
        parameters = self._module_parameters
        if self._reducer is None or not self._reducer.serves(parameters):
            around = (partial(call, weakref.ref(self)) for call in (_before_backward, _after_backward))
            self._reducer = Reducer(parameters, group, self.bucket_bytes_cap, *around)
        self._reducer.comm_hook = self._comm_hook
        return self._reducer

    def will_sync_module_buffers(self) -> bool:
        """Whether the next forward pass starts from the first rank's buffers."""
        return self.require_forward_param_sync and self.broadcast_buffers and bool(self.modules_buffers)

    def _sync_buffers(self) -> None:
        self._first_ranks.forget()
        copy_from_rank(0, self.modules_buffers, _world.required(self.process_group), self.bucket_bytes_cap)

    def _set_static_graph(self) -> None:
        self.static_graph = True

    def _get_ddp_logging_data(self) -> dict[str, Any]:
        group = self.join_process_group
        settings = ("broadcast_buffers", "find_unused_parameters", "gradient_as_bucket_view", "static_graph")
        place = {"rank": group.rank(), "world_size": group.size(), "backend_name": group._backend}
        return place | {name: int(getattr(self, name)) for name in settings}

    @cached_property
    def device(self) -> _C.device:
        """The first parameter's device."""
        return self._module_parameters[0].device

    def register_comm_hook(self, state: object, hook: Callable[[Any, GradBucket], Future[Any]]) -> None:
        """Reduce dense gradients with `hook(state, bucket)`, which returns a future for the bucket's new values."""
        if not callable(hook):
            raise TypeError(f"a communication hook must be callable, not {type(hook).__name__}")
        if self._comm_hook is not None:
            raise RuntimeError("register_comm_hook can only be called once")
        self._comm_hook = partial(hook, state)

    def join(
        self, divide_by_initial_world_size: bool = True, enable: bool = True, throw_on_early_termination: bool = False
    ) -> Join:
        """A context manager for uneven inputs, in which the ranks may take different numbers of steps.

        All ranks end with the model of one that took the most steps. Gradients are divided by the world size, or
        without `divide_by_initial_world_size` by the number of ranks that have not finished.
        """
        return Join(
            [self], enable, throw_on_early_termination, divide_by_initial_world_size=divide_by_initial_world_size
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """The hook that a finished rank runs within `Join`. It accepts `divide_by_initial_world_size`."""
        self._divide_by_initial_world_size = kwargs.get("divide_by_initial_world_size", True)
        return _uneven.StandIn(self)

    @property
    def join_device(self) -> _C.device:
        """The device of the first parameter."""
        return self._module_parameters[0].device

    @property
    def join_process_group(self) -> ProcessGroup:
        """The process group that shares the model."""
        return _world.required(self.process_group)

    @contextmanager
    def no_sync(self) -> Iterator[None]:
        """A context manager in which gradients only accumulate locally. The next step outside it averages them all.

        The forward pass must be inside the block.
        """
        before, self.require_backward_grad_sync = self.require_backward_grad_sync, False
        try:
            yield
        finally:
            self.require_backward_grad_sync = before

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        if self.device_ids and self.device_ids[0] is not None:
            inputs, kwargs = moved((inputs, kwargs), as_device(self.device_ids[0]))
        is_averaged = _C.is_grad_enabled() and self.require_backward_grad_sync
        if is_uneven := self._join_config.enable:
            Join.notify_join_context(self)
            _uneven.begin_step(self, is_unfinished=True, is_averaged=is_averaged)
        if is_averaged and self._comm_hook is None and _world.required(self.process_group).size() == 1:
            return self.module(*inputs, **kwargs)
        reducer = self.reducer if is_averaged else self._reducer
        if is_uneven or not (self.broadcast_buffers and self.require_forward_param_sync):
            self._first_ranks.forget()
        elif is_averaged:
            self._sync_buffers()
        else:
            self._first_ranks.apply()
        output = self.module(*inputs, **kwargs)
        if reducer is not None and _C.is_grad_enabled():
            # Read again, since a framework may turn it off from within the module.
            if self.require_backward_grad_sync:
                self.require_forward_param_sync = True
                reducer.prepare_for_backward(reachable_tensors([output]))
            else:
                reducer.is_armed = False
        return output
