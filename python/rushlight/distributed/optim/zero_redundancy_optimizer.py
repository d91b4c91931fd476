"""Each rank keeps the optimizer's state for a share of the parameters, updates those, and sends them to the others."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Callable
from typing import Any

from rushlight import _C
from rushlight._C import Tensor
from rushlight.autograd import enable_grad
from rushlight.distributed._objects import gather_object, gather_objects, scatter_object_list
from rushlight.distributed._world import Group, required
from rushlight.distributed.algorithms.join import Join, Joinable, JoinHook
from rushlight.nn.parallel._buckets import copy_from_rank
from rushlight.optim.optimizer import Optimizer, ParamsT, StateDict
from rushlight.utils._pytree import tree_map

__all__ = ["ZeroRedundancyOptimizer"]

_BUCKET_BYTES = 25 << 20


def _options(group: dict[str, Any]) -> dict[str, Any]:
    return {name: value for name, value in group.items() if name not in ("params", "param_names")}


def _on_cpu(values: Any) -> Any:
    return tree_map(lambda value: value.detach().cpu() if isinstance(value, Tensor) else value, values)


class ZeroRedundancyOptimizer(Optimizer, Joinable):
    """`optimizer_class(params, **defaults)`, with each parameter's state on one rank only. Every rank calls `step`.

    The ranks must have the same parameters and gradients, as under `DistributedDataParallel`.
    `parameters_as_bucket_view` changes nothing.
    """

    def __init__(
        self,
        params: ParamsT,
        optimizer_class: Callable[..., Optimizer],
        process_group: Group = None,
        parameters_as_bucket_view: bool = False,
        overlap_with_ddp: bool = False,
        **defaults: Any,
    ) -> None:
        if overlap_with_ddp:
            raise NotImplementedError("ZeroRedundancyOptimizer takes no overlap_with_ddp")
        self.process_group = required(process_group)
        self.rank, self.world_size = self.process_group.rank(), self.process_group.size()
        self._owners: dict[Tensor, int] = {}
        self._loads = [0] * self.world_size
        self._consolidated: dict[Tensor, Any] | None = None
        super().__init__(params, defaults)
        self.optim = optimizer_class([self._own_part(group) for group in self.param_groups], **defaults)
        self.defaults = self.optim.defaults | defaults
        self._copy_options(self.optim.param_groups, self.param_groups)

    def _own_part(self, group: dict[str, Any]) -> dict[str, Any]:
        return _options(group) | {"params": [x for x in group["params"] if self._owners[x] == self.rank]}

    def _share_of(self, rank: int) -> list[Tensor]:
        return [param for param, owner in self._owners.items() if owner == rank]

    @staticmethod
    def _copy_options(sources: list[dict[str, Any]], targets: list[dict[str, Any]]) -> None:
        for source, target in zip(sources, targets, strict=True):
            target.update(_options(source))

    def add_param_group(self, param_group: dict[str, Any]) -> None:
        """Start to optimize more parameters. The largest go first, each to the rank that has least."""
        super().add_param_group(param_group)
        for param in sorted(dict.fromkeys(param_group["params"]), key=lambda param: -param.numel()):
            owner = self._owners[param] = self._loads.index(min(self._loads))
            self._loads[owner] += param.numel()
        if "optim" in vars(self):
            self.optim.add_param_group(self._own_part(param_group))
        self._consolidated = None

    def step(self, closure: Callable[[], Any] | None = None, **kwargs: Any) -> Any:
        """Update this rank's share, and fetch the others'."""
        loss = None
        if closure is not None and self._join_config.enable:  # its collectives come before those below
            with enable_grad():
                loss, closure = closure(), None
        Join.notify_join_context(self)
        if self._join_config.enable:
            self._brief_finished_ranks(is_finished=False)
        self._copy_options(self.param_groups, self.optim.param_groups)
        if closure is None:
            self.optim.step(**kwargs)
        else:
            loss = self.optim.step(closure, **kwargs)
        self._copy_options(self.optim.param_groups, self.param_groups)
        self._exchange_shares()
        return loss

    def _exchange_shares(self) -> None:
        self._consolidated = None
        for rank in range(self.world_size):
            copy_from_rank(rank, self._share_of(rank), self.process_group, _BUCKET_BYTES)

    def _brief_finished_ranks(self, is_finished: bool) -> Any:
        """A rank that has left its loop gets the options and gradients, which the loop may have changed or clipped."""
        finished = gather_objects(self.process_group, "ZeroRedundancyOptimizer.step", is_finished)
        if not any(finished):
            return None
        source, briefs, received = finished.index(False), None, [None]
        if source == self.rank:
            options = [*map(_options, self.param_groups)]
            briefs = [
                (options, _on_cpu([param.grad for param in self._share_of(rank)])) if is_wanted else None
                for rank, is_wanted in enumerate(finished)
            ]
        scatter_object_list(received, briefs, group=self.process_group, group_src=source)
        return received[0]

    def _stand_in(self) -> None:
        options, grads = self._brief_finished_ranks(is_finished=True)
        share = self._share_of(self.rank)
        own_grads = [param.grad for param in share]
        try:
            for param, grad in zip(share, grads, strict=True):
                param.grad = None if grad is None else grad.to(param.device)
            self._copy_options(options, self.optim.param_groups)
            self.optim.step()
        finally:
            for param, grad in zip(share, own_grads, strict=True):
                param.grad = grad
        self._exchange_shares()

    def consolidate_state_dict(self, to: int = 0) -> None:
        """Gather the state on the CPU of member `to`, for its `state_dict`. Every rank calls this."""
        own = _on_cpu([self.optim.state.get(param) for param in self._share_of(self.rank)])
        shares: list[Any] = [None] * self.world_size
        gather_object(own, shares if to == self.rank else None, group=self.process_group, group_dst=to)
        self._consolidated = None
        if to == self.rank:
            found = {
                x: y for rank, share in enumerate(shares) for x, y in zip(self._share_of(rank), share, strict=True)
            }
            self._consolidated = {x: found[x] for group in self.param_groups for x in group["params"] if found[x]}

    def state_dict(self) -> StateDict:
        """The whole state, as `optimizer_class` would give it, on the rank where it has just been consolidated."""
        if self._consolidated is None:
            raise RuntimeError(
                f"the optimizer's state has not been consolidated on this rank since it last changed: call "
                f"consolidate_state_dict(to={self.rank}) on every rank first"
            )
        before, self.state = self.state, defaultdict(dict, self._consolidated)
        try:
            return super().state_dict()
        finally:
            self.state = before

    def load_state_dict(self, state_dict: StateDict) -> None:
        """Take over this rank's share of a whole state, which any number of ranks may have saved."""
        super().load_state_dict(state_dict | {"state": {}})
        groups, own = [], set()
        for saved, group in zip(state_dict["param_groups"], self.param_groups, strict=True):
            numbers = [n for n, x in zip(saved["params"], group["params"], strict=True) if self._owners[x] == self.rank]
            groups.append(_options(group) | {"params": numbers})
            own.update(numbers)
        state = {number: value for number, value in state_dict["state"].items() if number in own}
        self.optim.load_state_dict({"state": state, "param_groups": groups})
        self._copy_options(self.optim.param_groups, self.param_groups)
        self._consolidated = None

    def __getstate__(self) -> dict[str, Any]:
        raise TypeError(
            "a ZeroRedundancyOptimizer cannot be copied or pickled: consolidate it, and take its state_dict"
        )

    def join_hook(self, **kwargs: Any) -> JoinHook:
        """Keeps a finished rank updating its share."""
        return _StandIn(self)

    @property
    def join_device(self) -> _C.device:
        """The first parameter's device."""
        return next(iter(self._owners)).device

    @property
    def join_process_group(self) -> Any:
        """The group that shares the state."""
        return self.process_group


class _StandIn(JoinHook):
    def __init__(self, optimizer: ZeroRedundancyOptimizer) -> None:
        self._optimizer = optimizer

    def main_hook(self) -> None:
        self._optimizer._stand_in()
