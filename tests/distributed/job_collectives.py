"""Every collective, against what each rank can work out alone. It needs three ranks."""

import functools
import gc
import os
import time
from datetime import timedelta

import job
import numpy
from job import raises

import rushlight as rl
import rushlight.distributed as dist
from rushlight.distributed import ReduceOp

rank, size, device = job.join()
ranks = range(size)
FLOATS = (rl.float16, rl.bfloat16, rl.float32, rl.float64)
DTYPES = (rl.bool, rl.uint8, rl.int8, rl.int16, rl.int32, rl.int64, *FLOATS)
OPS = {
    ReduceOp.SUM: rl.add,
    ReduceOp.PRODUCT: rl.mul,
    ReduceOp.MIN: rl.minimum,
    ReduceOp.MAX: rl.maximum,
    ReduceOp.BAND: rl.bitwise_and,
    ReduceOp.BOR: rl.bitwise_or,
    ReduceOp.BXOR: rl.bitwise_xor,
}


def of(owner, *shape, dtype=rl.float32):
    """Small whole numbers, so that every sum and product is exact."""
    return rl.randint(5, shape, generator=rl.Generator().manual_seed(owner)).to(dtype)


def own(*shape, dtype=rl.float32):
    return of(rank, *shape, dtype=dtype).to(device)


def room(*shape, dtype=rl.float32):
    return rl.zeros(shape, dtype=dtype).to(device)


def total(*shape, dtype=rl.float32, op=ReduceOp.SUM):
    return functools.reduce(OPS[op], [of(owner, *shape, dtype=dtype) for owner in ranks])


def same(found, expected):
    assert found.dtype == expected.dtype and rl.equal(found.detach().cpu(), expected), (found, expected)


def check_every_dtype_and_reduction():
    for dtype in DTYPES:
        # On a GPU, each pair that NCCL lacks would compile a kernel.
        for op in list(OPS)[: 4 if dtype in FLOATS or (device.type == "cuda" and dtype != rl.int32) else 7]:
            dist.all_reduce(x := own(3, 7, dtype=dtype), op)
            same(x, total(3, 7, dtype=dtype, op=op))
        dist.broadcast(x := own(5, dtype=dtype), src=1)
        same(x, of(1, 5, dtype=dtype))
        dist.all_gather_into_tensor(whole := room(size, 5, dtype=dtype), own(5, dtype=dtype))
        same(whole, rl.stack([of(owner, 5, dtype=dtype) for owner in ranks]))
        dist.reduce_scatter_tensor(part := room(2, dtype=dtype), own(size, 2, dtype=dtype))
        same(part, total(size, 2, dtype=dtype)[rank])
        dist.reduce(x := own(4, dtype=dtype), dst=2)
        same(x, total(4, dtype=dtype) if rank == 2 else of(rank, 4, dtype=dtype))
    for dtype in FLOATS:
        dist.all_reduce(x := rl.full((2,), 2.0 * rank, dtype=dtype).to(device), ReduceOp.AVG)
        same(x, rl.full((2,), size - 1.0, dtype=dtype))


def check_every_size_and_layout():
    for shape in [(), (0,), (2, 0), (1,), (20_001,), (1_600_003,)]:
        dist.all_reduce(x := own(*shape))
        same(x, total(*shape))
    dist.all_reduce(x := own(50_001, dtype=rl.int16), ReduceOp.MAX)
    same(x, total(50_001, dtype=rl.int16, op=ReduceOp.MAX))
    x, expected = own(4, 6), of(rank, 4, 6)
    dist.all_reduce(x[1:, ::2].t())
    expected[1:, ::2] = total(4, 6)[1:, ::2]
    same(x, expected)
    dist.all_reduce(parameter := rl.nn.Parameter(own(3)))
    same(parameter, total(3))
    loss = (parameter * parameter).sum()
    dist.all_reduce(parameter)
    with raises(RuntimeError, "in-?place"):
        loss.backward()


def check_a_sum_has_the_same_bits_wherever_it_lies():
    if device.type == "cuda":
        return
    for dtype in (rl.float32, rl.bfloat16):
        values = [rl.randn(101, generator=rl.Generator().manual_seed(owner)).to(dtype) for owner in ranks]
        expected = ((values[0].float() + values[1].float() + values[2].float()) / 3).to(dtype)
        for copies in (1, 9000):
            dist.all_reduce(x := values[rank].repeat(copies), ReduceOp.AVG)
            same(x, expected.repeat(copies))


def check_lists():
    dist.all_gather(parts := [room(owner, 2) for owner in ranks], own(rank, 2))
    for owner in ranks:
        same(parts[owner], of(owner, owner, 2))
    dist.gather(own(2), parts := [room(2) for _ in ranks] if rank == 1 else None, dst=1)
    for owner, part in enumerate(parts or ()):
        same(part, of(owner, 2))
    dist.scatter(x := room(2), [of(owner, 2).to(device) for owner in ranks] if rank == 2 else None, src=2)
    same(x, of(rank, 2))
    dist.reduce_scatter(x := room(rank + 1), [own(peer + 1) for peer in ranks], ReduceOp.MAX)
    same(x, total(rank + 1, op=ReduceOp.MAX))
    dist.all_to_all(parts := [room(peer + rank) for peer in ranks], [own(rank + peer) for peer in ranks])
    for owner in ranks:
        same(parts[owner], of(owner, owner + rank))
    x = own(size, 2)
    dist.all_to_all_single(x, x)
    same(x, rl.stack([of(owner, size, 2)[rank] for owner in ranks]))
    x = own(size, 2)
    dist.reduce_scatter_tensor(x[0], x)
    same(x[0], total(size, 2)[rank])


def check_sparse():
    def rows(owner):
        return rl.sparse_coo_tensor(
            rl.tensor([[7, owner, 7]])[:, : 3 * (owner > 0)], of(owner, 3 * (owner > 0), 2), (9, 2)
        )

    x = rows(rank).to(device)
    dist.all_reduce(x, async_op=True).wait()
    assert x.is_sparse and x._nnz() == 3
    same(x.cpu().to_dense(), sum(rows(owner).to_dense() for owner in ranks))


def check_work_in_the_background():
    tensors = [own(count) for count in (70_000, 3, 500)]
    time.sleep(0.3 * (rank == 0))
    works = [dist.all_reduce(x, async_op=True) for x in tensors]
    dist.broadcast(after := own(2), 0)
    assert all(work.wait() and work.result()[0] is x for work, x in zip(works, tensors, strict=True))
    for x in tensors:
        same(x, total(len(x)))
    same(after, of(0, 2))
    assert all(work.is_completed() for work in works)
    # The others cannot finish until rank 0 has been told to begin.
    if rank == 0:
        dist.recv(room(1), 1)
    work = dist.barrier(async_op=True)
    if rank == 1:
        assert not work.is_completed()
        with raises(dist.DistBackendError, "timed out"):
            work.wait(timedelta(milliseconds=20))
        dist.send(room(1), 0)
    work.wait()


def check_memory_goes_at_once():
    gc.disable()
    with rl.memory.no_leaks():
        with rl.scope():
            x = own(1000)
            work = dist.all_reduce(x, async_op=True)
        work.wait()
        assert x.closed
        dist.isend(own(5), (rank + 1) % size).wait()
        dist.recv(room(5), (rank - 1) % size)
    gc.enable()


def check_messages():
    after, before = (rank + 1) % size, (rank - 1) % size
    x, y = room(300, 300).t(), room(2, dtype=rl.bfloat16)
    entries = [(dist.irecv, x, before, None, 5), (dist.irecv, y, before, None, 0)]
    entries += [(dist.isend, own(2, dtype=rl.bfloat16), after, None, 0), (dist.isend, own(300, 300), after, None, 5)]
    for work in dist.batch_isend_irecv([dist.P2POp(*entry) for entry in entries]):
        work.wait()
    same(x, of(before, 300, 300))
    same(y, of(before, 2, dtype=rl.bfloat16))
    dist.barrier()
    if rank == 0:
        assert sorted(dist.recv(room(1)) for _ in range(size - 1)) == list(ranks[1:])
    else:
        dist.send(own(1), 0)
    dist.barrier()
    for count, complaint in ((2, "only 8 bytes"), (4, "longer than the tensor")):
        if rank == 1:
            dist.send(own(count), 0)
        if rank == 0:
            with raises(dist.DistBackendError, rf"recv of float32\[3\] from rank 1.*{complaint}"):
                dist.recv(room(3), 1)


def check_objects():
    dist.all_gather_object(found := [None] * size, {"rank": "é" * rank * 50_000})
    assert found == [{"rank": "é" * owner * 50_000} for owner in ranks]
    dist.gather_object(rank, found if rank == 2 else None, dst=2)
    assert rank != 2 or found == list(ranks)
    dist.broadcast_object_list(found := [rank, of(rank, 2)], src=1)
    assert found[0] == 1 and rl.equal(found[1], of(1, 2))
    dist.scatter_object_list(found := [None], [(owner,) for owner in ranks] if rank == 0 else None)
    assert found == [(rank,)]
    if rank == 2:
        dist.send_object_list(["a", None], dst=0)
    if rank == 0:
        found = [0, 0]
        assert (dist.recv_object_list(found), found) == (2, ["a", None])


def check_groups():
    pair = dist.new_group([2, 0])
    assert (dist.get_rank(pair), dist.get_world_size(pair)) == [(0, 2), (-1, -1), (1, 2)][rank]
    dist.all_reduce(x := own(4), group=pair)
    same(x, of(1, 4) if rank == 1 else of(0, 4) + of(2, 4))
    dist.broadcast(x := own(4), src=2, group=pair)
    same(x, of(1 if rank == 1 else 2, 4))
    if rank != 1:
        assert (dist.get_process_group_ranks(pair), dist.get_group_rank(pair, 2)) == ([0, 2], 1)
        with raises(ValueError, "rank 1 is not in the group"):
            dist.broadcast(x, src=1, group=pair)
        dist.destroy_process_group(pair)
        with raises(ValueError, "destroyed"):
            dist.barrier(pair)
    alone = dist.new_group([rank], use_local_synchronization=True)
    dist.all_reduce(x := own(4), group=alone)
    same(x, of(rank, 4))


def check_ranks_that_disagree_are_told_and_can_go_on():
    x = own(2, 3) if rank else own(3, 2)
    with raises(dist.DistBackendError, r"rank 0: all_reduce \(SUM\) of float32\[3, 2\].*ranks 1 and 2: .*\[2, 3\]"):
        dist.all_reduce(x)
    same(x, of(rank, *x.shape))
    with raises(dist.DistBackendError, "float64.*float32"):
        dist.all_reduce(own(2, dtype=rl.float32 if rank else rl.float64), async_op=True).wait()
    with raises(dist.DistBackendError, "from rank 0.*from rank 1"):
        dist.broadcast(own(2), rank)
    with raises(dist.DistBackendError, "barrier.*all_gather_object"):
        dist.all_gather_object([0] * size, 0) if rank else dist.barrier()
    with raises(dist.DistBackendError, "member 0 sends 1 elements, and member 1 expects 2"):
        dist.all_to_all([room(1 + rank) for _ in ranks], [room(1) for _ in ranks])
    with raises(dist.DistBackendError, "new_group of"):
        dist.new_group([rank])
    dist.all_reduce(x := own(2))
    same(x, total(2))


def check_bad_arguments():
    with raises(TypeError, "takes tensors"):
        dist.all_reduce([1.0])
    with raises(ValueError, "AVG does not apply"):
        dist.all_reduce(own(2, dtype=rl.int64), ReduceOp.AVG)
    with raises(ValueError, "for each of the 3 ranks, not 1"):
        dist.all_gather([room(2)], own(2))
    with raises(ValueError, "does not hold 3 times"):
        dist.all_gather_into_tensor(room(5), own(2))
    with raises(ValueError, "one dtype"):
        dist.reduce_scatter_tensor(room(1), own(size, dtype=rl.int64))
    with raises(RuntimeError, "share one memory location"):
        dist.all_reduce(own(1).expand(4))
    with raises(RuntimeError, "read-only"):
        dist.all_reduce(rl.from_numpy(numpy.frombuffer(b"1234", "int32")))
    with raises(ValueError, "called twice"):
        dist.init_process_group("gloo")


def check_a_forked_child_is_refused():
    if device.type == "cpu" and (child := os.fork()) == 0:
        with raises(dist.DistBackendError, "forked child"):
            dist.barrier()
        os._exit(40 + dist.get_rank())
    assert device.type == "cuda" or os.waitstatus_to_exitcode(os.waitpid(child, 0)[1]) == 40 + rank


def check_a_waiting_rank_sleeps():
    dist.barrier()
    time.sleep(rank == 0)
    before = time.process_time()
    dist.barrier()
    assert time.process_time() - before < 0.25


def check_a_time_out_ends_the_group_only():
    hasty = dist.new_group(timeout=timedelta(milliseconds=200))
    if rank == 0:
        with raises(dist.DistBackendError, r"all_reduce.*timed out after waiting 0.2 s"):
            dist.all_reduce(own(2), group=hasty)
        with raises(dist.DistBackendError, "earlier failure"):
            dist.barrier(hasty)
    dist.barrier()


def check_the_job_can_be_joined_again():
    backend = dist.get_backend()
    dist.destroy_process_group()
    assert not dist.is_initialized()
    dist.init_process_group(backend)
    dist.all_reduce(x := own(2))
    same(x, total(2))


job.run_checks(globals())
