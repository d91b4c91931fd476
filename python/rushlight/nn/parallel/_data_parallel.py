"""One process that splits each batch among several devices."""

from __future__ import annotations

from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

from rushlight import _C, cuda
from rushlight._C import Tensor
from rushlight.nn.modules.module import Module
from rushlight.nn.parallel._scatter_gather import Device, as_device, gather, moved, scatter


def _copy_to(network: Module, device: _C.device, detach: bool, shares_buffers: bool) -> Module:
    modules = {id(module): module for module in network.modules()}
    copies = {key: type(module).__new__(type(module)) for key, module in modules.items()}
    tensors: dict[int, Tensor] = {}  # so that tied ones stay tied

    def place(tensor: Tensor | None, copy: bool) -> Tensor | None:
        if tensor is not None and id(tensor) not in tensors:
            source = tensor.detach() if detach else tensor
            tensors[id(tensor)] = source if source.device == device and not copy else source.to(device, copy=True)
        return None if tensor is None else tensors[id(tensor)]

    for key, module in modules.items():
        members = {
            "_parameters": {name: place(tensor, False) for name, tensor in module._parameters.items()},
            "_buffers": {name: place(tensor, not shares_buffers) for name, tensor in module._buffers.items()},
            "_modules": {name: None if child is None else copies[id(child)] for name, child in module._modules.items()},
        }
        Module.__setstate__(copies[key], vars(module) | members | {"_is_replica": True})
    return copies[id(network)]


def replicate(network: Module, devices: Sequence[Device], detach: bool = False) -> list[Module]:
    """A replica of `network` for each device. Gradients flow back to it, and the first replica shares its buffers."""
    return [_copy_to(network, as_device(device), detach, place == 0) for place, device in enumerate(devices)]


def parallel_apply(
    modules: Sequence[Module],
    inputs: Sequence[Any],
    kwargs_tup: Sequence[dict[str, Any]] | None = None,
    devices: Sequence[Device | None] | None = None,
) -> list[Any]:
    """Call each module on its input, with its device current. One thread queues the work for all GPUs."""
    outputs = []
    calls = zip(modules, inputs, kwargs_tup or [{}] * len(modules), devices or [None] * len(modules), strict=True)
    for number, (module, input, kwargs, given) in enumerate(calls):
        args = input if isinstance(input, tuple | list) else (input,)
        device = next((x.device for x in args if isinstance(x, Tensor)), None) if given is None else as_device(given)
        try:
            with cuda.device(device) if device is not None and device.type == "cuda" else nullcontext():
                outputs.append(module(*args, **kwargs))
        except Exception as error:
            error.add_note(f"This happened in replica {number}, on {device}.")
            raise
    return outputs


def _devices(device_ids: Sequence[Device] | None) -> list[_C.device]:
    count = cuda.device_count()
    devices = [as_device(device) for device in (range(count) if device_ids is None else device_ids)]
    # A script that names its GPUs still runs on a machine that has none.
    return devices if count or not any(device.type == "cuda" for device in devices) else []


def data_parallel(
    module: Module,
    inputs: Any,
    device_ids: Sequence[Device] | None = None,
    output_device: Device | None = None,
    dim: int = 0,
    module_kwargs: dict[str, Any] | None = None,
) -> Any:
    """`module(*inputs, **module_kwargs)`, with the batch split along `dim` among the devices, by default all GPUs."""
    args = inputs if isinstance(inputs, tuple) else () if inputs is None else (inputs,)
    kwargs, devices = module_kwargs or {}, _devices(device_ids)
    if not devices:
        return module(*args, **kwargs)
    for name, tensor in (*module.named_parameters(), *module.named_buffers()):
        if tensor.device != devices[0]:
            raise RuntimeError(f"DataParallel: the module must be on {devices[0]}, but {name} is on {tensor.device}")
    target = devices[0] if output_device is None else as_device(output_device)
    if len(devices) == 1:
        args, kwargs = moved((args, kwargs), devices[0])
        return moved(parallel_apply([module], [args], [kwargs], devices)[0], target)
    shares = scatter((args, kwargs), devices, dim)
    devices = devices[: len(shares)]
    outputs = parallel_apply(replicate(module, devices), [x for x, _ in shares], [x for _, x in shares], devices)
    return gather(outputs, target, dim)


class DataParallel(Module):
    """Runs `module` on several GPUs, each with a chunk of the batch. Without a GPU it just calls `module`.

    The weights are copied in every step, so `DistributedDataParallel` is faster.
    """

    def __init__(
        self,
        module: Module,
        device_ids: Sequence[Device] | None = None,
        output_device: Device | None = None,
        dim: int = 0,
    ) -> None:
        super().__init__()
        devices = _devices(device_ids)
        self.module, self.dim = module, dim
        self.device_ids = [(device.index or 0) if device.type == "cuda" else -1 for device in devices]
        self.output_device = self.device_ids[0] if output_device is None and devices else output_device
        if len(devices) == 1:
            module.to(devices[0])

    def forward(self, *inputs: Any, **kwargs: Any) -> Any:
        return data_parallel(self.module, inputs, self.device_ids, self.output_device, self.dim, kwargs)
