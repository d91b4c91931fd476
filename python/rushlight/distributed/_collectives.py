"""The collectives on tensors. Each checks its arguments, describes the call for the other ranks, and names its job."""

from __future__ import annotations

from collections.abc import Sequence
from datetime import timedelta
from functools import partial
from itertools import product

from rushlight import _C
from rushlight._C import Tensor
from rushlight.distributed._engine import BITWISE, Engine, ReduceOp
from rushlight.distributed._errors import DistBackendError
from rushlight.distributed._group import ProcessGroup
from rushlight.distributed._work import Work, seconds
from rushlight.distributed._world import Group, member_of, place_of

Tensors = list[Tensor]


def check_dense(name: str, *tensors: Tensor) -> None:
    """They must be dense tensors of one dtype, on one device."""
    for tensor in tensors:
        if not isinstance(tensor, Tensor):
            raise TypeError(f"{name} takes tensors, not {type(tensor).__name__}")
        if tensor.layout != _C.strided:
            raise ValueError(f"{name} takes no sparse tensor: only all_reduce does, in COO form")
        if (tensor.dtype, tensor.device) != (tensors[0].dtype, tensors[0].device):
            raise ValueError(
                f"{name}: the tensors must have one dtype and device, not {tensors[0].dtype} on {tensors[0].device} "
                f"and {tensor.dtype} on {tensor.device}"
            )


def described(tensor: Tensor) -> str:
    return f"{str(tensor.dtype).rpartition('.')[2]}{list(tensor.shape)}"


def _checked_op(name: str, op: ReduceOp, tensor: Tensor) -> str:
    if not isinstance(op, ReduceOp):
        raise TypeError(f"{name}: op must be a ReduceOp, not {op!r}")
    if tensor.is_complex():
        applies = op in (ReduceOp.SUM, ReduceOp.AVG)
    else:
        applies = op not in BITWISE if tensor.is_floating_point() else op is not ReduceOp.AVG
    if not applies:
        raise ValueError(f"{name}: ReduceOp.{op.name} does not apply to {tensor.dtype}")
    return f"{name} ({op.name})"


def _one_for_each(name: str, group: ProcessGroup, tensors: Sequence[Tensor] | None, own: Tensor) -> Tensors:
    if not isinstance(tensors, list | tuple) or len(tensors) != group.size():
        given = len(tensors) if isinstance(tensors, list | tuple) else type(tensors).__name__
        raise ValueError(f"{name} needs a list with a tensor for each of the {group.size()} ranks, not {given}")
    check_dense(name, own, *tensors)
    return list(tensors)


def _check_fits(name: str, entry: Tensor, tensor: Tensor) -> None:
    # A single number may come with or without a dimension.
    if entry.shape != tensor.shape and not entry.numel() == tensor.numel() == 1:
        raise ValueError(f"{name}: a {described(entry)} in the list does not fit the tensor, a {described(tensor)}")


def _check_whole(name: str, group: ProcessGroup, whole: Tensor, part: Tensor) -> None:
    check_dense(name, whole, part)
    if whole.numel() != group.size() * part.numel():
        raise ValueError(f"{name}: {described(whole)} does not hold {group.size()} times {described(part)}")


def _described_list(tensors: Tensors) -> str:
    return ", ".join(dict.fromkeys(map(described, tensors))) + (
        "" if len({tensor.shape for tensor in tensors}) == 1 else f" in sizes {[tensor.numel() for tensor in tensors]}"
    )


def gather_numbers(host: Engine, numbers: Sequence[int]) -> list[list[int]]:
    """Every rank's list, all of one length."""
    gathered = _C.empty(host.size, len(numbers), dtype=_C.int64, device="cpu")
    host.all_gather(gathered.view(-1), _C.tensor(numbers, dtype=_C.int64, device="cpu"))
    rows: list[list[int]] = gathered.tolist()
    return rows


def _reduce_sparse(host: Engine, op: ReduceOp, engine: Engine, _: Tensors, outputs: Tensors) -> None:
    """Only the stored rows travel. Every rank then adds the same rows in the same order."""
    own = outputs[0].detach().coalesce()
    counts = [count for (count,) in gather_numbers(host, [own._nnz()])]
    gathered = []
    for part in (own.indices().t(), own.values()):
        whole = part.new_empty(sum(counts), *part.shape[1:])
        engine.all_gather_uneven([rows.view(-1) for rows in whole.split(counts)], part.reshape(-1))
        gathered.append(whole)
    indices, values = gathered
    values = values.div_(engine.size) if op is ReduceOp.AVG else values
    outputs[0] = _C.sparse_from_parts(indices.t(), values, own.shape).coalesce()


def all_reduce(tensor: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False) -> Work | None:
    """Replace each rank's tensor by the combination of all. Sparse tensors can be summed or averaged."""
    if (found := member_of(group)) is None:
        return None
    if isinstance(tensor, Tensor) and tensor.is_sparse:
        name = _checked_op("all_reduce", op, tensor)
        if op not in (ReduceOp.SUM, ReduceOp.AVG):
            raise ValueError(f"{name}: sparse tensors take only SUM and AVG")
        description = f"{name} of {described(tensor)} with {tensor.sparse_dim()} sparse dimensions"
        return found._run(description, partial(_reduce_sparse, found._host, op), [], [tensor], async_op)
    check_dense("all_reduce", tensor)
    description = f"{_checked_op('all_reduce', op, tensor)} of {described(tensor)}"
    return found._run(description, lambda engine, _, outputs: engine.all_reduce(outputs[0], op), [], [tensor], async_op)


def broadcast(
    tensor: Tensor, src: int | None = None, group: Group = None, async_op: bool = False, group_src: int | None = None
) -> Work | None:
    """Copy rank `src`'s tensor into every other rank's."""
    if (found := member_of(group)) is None:
        return None
    check_dense("broadcast", tensor)
    root = place_of(found, "src", src, group_src)
    inputs, outputs = ([tensor], []) if root == found.rank() else ([], [tensor])
    return found._run(
        f"broadcast of {described(tensor)} from rank {found._host.ranks[root]}",
        lambda engine, inputs, outputs: engine.broadcast((inputs + outputs)[0], root),
        inputs,
        outputs,
        async_op,
    )


def reduce(
    tensor: Tensor,
    dst: int | None = None,
    op: ReduceOp = ReduceOp.SUM,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Replace rank `dst`'s tensor by the combination of all. The others stay as they are."""
    if (found := member_of(group)) is None:
        return None
    check_dense("reduce", tensor)
    root = place_of(found, "dst", dst, group_dst)
    inputs, outputs = ([], [tensor]) if root == found.rank() else ([tensor], [])
    return found._run(
        f"{_checked_op('reduce', op, tensor)} of {described(tensor)} to rank {found._host.ranks[root]}",
        lambda engine, inputs, outputs: engine.reduce((inputs + outputs)[0], op, root),
        inputs,
        outputs,
        async_op,
    )


def all_gather(tensor_list: Tensors, tensor: Tensor, group: Group = None, async_op: bool = False) -> Work | None:
    """Fill `tensor_list` with each rank's tensor. Their shapes may differ."""
    if (found := member_of(group)) is None:
        return None
    outputs = _one_for_each("all_gather", found, tensor_list, tensor)
    _check_fits("all_gather", outputs[found.rank()], tensor)
    return found._run(
        f"all_gather of {_described_list(outputs)}",
        lambda engine, inputs, outputs: engine.all_gather_uneven(outputs, inputs[0]),
        [tensor],
        outputs,
        async_op,
    )


def all_gather_into_tensor(
    output_tensor: Tensor, input_tensor: Tensor, group: Group = None, async_op: bool = False
) -> Work | None:
    """Fill `output_tensor` with the ranks' tensors, one after the other."""
    if (found := member_of(group)) is None:
        return None
    _check_whole("all_gather_into_tensor", found, output_tensor, input_tensor)
    return found._run(
        f"all_gather_into_tensor of {described(input_tensor)}",
        lambda engine, inputs, outputs: engine.all_gather(outputs[0], inputs[0]),
        [input_tensor],
        [output_tensor],
        async_op,
    )


def reduce_scatter(
    output: Tensor, input_list: Tensors, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Give rank `i` the combination of every rank's `input_list[i]`."""
    if (found := member_of(group)) is None:
        return None
    inputs = _one_for_each("reduce_scatter", found, input_list, output)
    _check_fits("reduce_scatter", inputs[found.rank()], output)
    return found._run(
        f"{_checked_op('reduce_scatter', op, output)} of {_described_list(inputs)}",
        lambda engine, inputs, outputs: engine.reduce_scatter_uneven(outputs[0], inputs, op),
        inputs,
        [output],
        async_op,
    )


def reduce_scatter_tensor(
    output: Tensor, input: Tensor, op: ReduceOp = ReduceOp.SUM, group: Group = None, async_op: bool = False
) -> Work | None:
    """Combine the ranks' inputs, and give each rank its equal part of the result."""
    if (found := member_of(group)) is None:
        return None
    _check_whole("reduce_scatter_tensor", found, input, output)
    return found._run(
        f"{_checked_op('reduce_scatter_tensor', op, output)} of {described(input)}",
        lambda engine, inputs, outputs: engine.reduce_scatter(outputs[0], inputs[0], op),
        [input],
        [output],
        async_op,
    )


all_gather_single, reduce_scatter_single = all_gather_into_tensor, reduce_scatter_tensor


def _roots_list(name: str, group: ProcessGroup, root: int, tensors: Tensors | None, own: Tensor) -> Tensors:
    check_dense(name, own)
    if group.rank() != root:
        if tensors:
            raise ValueError(f"{name}: only rank {group._host.ranks[root]} may pass a list")
        return []
    tensors = _one_for_each(name, group, tensors, own)
    for entry in tensors:
        _check_fits(name, entry, own)
    return tensors


def gather(
    tensor: Tensor,
    gather_list: Tensors | None = None,
    dst: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_dst: int | None = None,
) -> Work | None:
    """Fill rank `dst`'s `gather_list` with each rank's tensor."""
    if (found := member_of(group)) is None:
        return None
    root = place_of(found, "dst", dst, group_dst, default=0)

    def job(engine: Engine, inputs: Tensors, outputs: Tensors) -> None:
        if outputs:
            outputs[root].copy_(inputs[0])
        engine.exchange([(root, inputs[0])], enumerate(outputs))

    outputs = _roots_list("gather", found, root, gather_list, tensor)
    description = f"gather of {described(tensor)} to rank {found._host.ranks[root]}"
    return found._run(description, job, [tensor], outputs, async_op)


def scatter(
    tensor: Tensor,
    scatter_list: Tensors | None = None,
    src: int | None = None,
    group: Group = None,
    async_op: bool = False,
    group_src: int | None = None,
) -> Work | None:
    """Fill each rank's tensor with its entry of rank `src`'s `scatter_list`."""
    if (found := member_of(group)) is None:
        return None
    root = place_of(found, "src", src, group_src, default=0)

    def job(engine: Engine, inputs: Tensors, outputs: Tensors) -> None:
        engine.exchange(enumerate(inputs), [(root, outputs[0])])
        if inputs:
            outputs[0].copy_(inputs[root])

    inputs = _roots_list("scatter", found, root, scatter_list, tensor)
    description = f"scatter of {described(tensor)} from rank {found._host.ranks[root]}"
    return found._run(description, job, inputs, [tensor], async_op)


def _swap(host: Engine, engine: Engine, inputs: Tensors, outputs: Tensors) -> None:
    size = engine.size
    counts = gather_numbers(host, [tensor.numel() for tensor in inputs + outputs])
    for sender, receiver in product(range(size), repeat=2):
        sent, expected = counts[sender][receiver], counts[receiver][size + sender]
        if sent != expected:
            raise DistBackendError(f"member {sender} sends {sent} elements, and member {receiver} expects {expected}")
    start = min(output.data_ptr() for output in outputs)
    end = max(output.data_ptr() + output.nbytes for output in outputs)
    inputs = [x.clone() if start - x.nbytes < x.data_ptr() < end else x for x in inputs]  # it might be overwritten
    outputs[engine.rank].copy_(inputs[engine.rank])
    engine.exchange(enumerate(inputs), enumerate(outputs))


def all_to_all(
    output_tensor_list: Tensors, input_tensor_list: Tensors, group: Group = None, async_op: bool = False
) -> Work | None:
    """Send input `i` to rank `i`, and receive output `i` from it."""
    if (found := member_of(group)) is None:
        return None
    first = next(iter(input_tensor_list), _C.empty(0))
    inputs, outputs = (_one_for_each("all_to_all", found, x, first) for x in (input_tensor_list, output_tensor_list))
    return found._run(f"all_to_all of {first.dtype}", partial(_swap, found._host), inputs, outputs, async_op)


def all_to_all_single(
    output: Tensor,
    input: Tensor,
    output_split_sizes: Sequence[int] | None = None,
    input_split_sizes: Sequence[int] | None = None,
    group: Group = None,
    async_op: bool = False,
) -> Work | None:
    """`all_to_all` on the parts of two tensors along their first dimension, which are equal unless sizes are given."""
    if (found := member_of(group)) is None:
        return None
    check_dense("all_to_all_single", output, input)
    size = found.size()

    def parts(tensor: Tensor, sizes: Sequence[int] | None) -> Tensors:
        if not sizes and len(tensor) % size:
            raise ValueError(f"all_to_all_single: {described(tensor)} does not divide among {size} ranks")
        return list(tensor.detach().split(list(sizes or [len(tensor) // size] * size)))

    work = all_to_all(parts(output, output_split_sizes), parts(input, input_split_sizes), found, async_op)
    if work is not None:
        work._outputs = [output]
    return work


def barrier(
    group: Group = None,
    async_op: bool = False,
    device_ids: Sequence[int] | None = None,
    timeout: timedelta | None = None,
) -> Work | None:
    """Wait until every rank has come here, and its GPU has finished the group's earlier collectives."""
    if (found := member_of(group)) is None:
        return None
    if found._lanes and not async_op:
        found._drain()
        for lane in found._lanes.values():
            lane.synchronize()
    return found._run("barrier", lambda *_: None, [], [], async_op, None if timeout is None else seconds(timeout))


def monitored_barrier(group: Group = None, timeout: timedelta | None = None, wait_all_ranks: bool = False) -> None:
    """`barrier` with a time-out of its own."""
    barrier(group, timeout=timeout)
