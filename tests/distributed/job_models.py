"""DistributedDataParallel and SyncBatchNorm, against one process that sees every rank's batch."""

import copy
import gc
import weakref

import job
from job import raises

import rushlight as rl
import rushlight.distributed as dist
from rushlight import nn
from rushlight.nn.parallel import DistributedDataParallel as DDP
from rushlight.utils.checkpoint import checkpoint

rank, size, device = job.join()


def batch(owner, step=0, shape=(5, 4)):
    return rl.randn(shape, generator=rl.Generator().manual_seed(100 * step + owner)).to(device)


def twins(make, **options):
    rl.manual_seed(0)
    plain = make().to(device)
    rl.manual_seed(rank)
    return DDP(make().to(device), **{"bucket_cap_mb": 1e-4} | options), plain


def close(ours, theirs):
    assert (ours is None) == (theirs is None)
    if ours is not None:
        assert ours.is_sparse == theirs.is_sparse
        rl.testing.assert_close(ours.cpu().to_dense(), theirs.cpu().to_dense(), atol=1e-5, rtol=1e-4)


def same_gradients(model, plain):
    for ours, theirs in zip(model.parameters(), plain.parameters(), strict=True):
        close(ours.grad, theirs.grad)
    model.zero_grad()
    plain.zero_grad()


def compare_steps(model, plain, loss, steps=3):
    for step in range(steps):
        loss(model, rank, step).backward()
        for owner in range(size):
            (loss(plain, owner, step) / size).backward()
        same_gradients(model, plain)


def squares(model, owner, step):
    return model(batch(owner, step)).square().mean()


def stack():
    return nn.Sequential(nn.Linear(4, 6), nn.Tanh(), nn.Linear(6, 6), nn.Tanh(), nn.Linear(6, 4))


class Branches(nn.Module):
    def __init__(self):
        super().__init__()
        self.layers = nn.ModuleList(nn.Linear(4, 4) for _ in range(4))
        self.layers[1].weight = self.layers[0].weight
        self.table = nn.Embedding(9, 4, sparse=True)

    def forward(self, x, layers, looks_up=False, reads_whole_table=False):
        for number in layers:
            x = self.layers[number](x)
        if looks_up:
            x = x * self.table(rl.tensor([3, 3, 0, len(layers), 8], device=device))
        return {"out": x + self.table.weight.sum(0) if reads_whole_table else x}


def check_unused_tied_and_sparse_parameters():
    # For each step, what rank 0 and the other ranks use. The table's gradient is sparse, absent and dense in turn.
    uses = [
        [([0, 1], True), ([1],)],
        [([2],), ([0, 2, 0], True)],
        [([0],), ([0],)],
        [([0], True), ([1], False, True)],
        [([1], True), ([2], True)],
    ]
    model, plain = twins(Branches)

    def loss(model, owner, step):
        return model(batch(owner, step), *uses[step][owner > 0])["out"].square().mean()

    compare_steps(model, plain, loss, len(uses))


def check_buckets_leave_during_the_pass():
    model, _ = twins(stack)
    sent, kept = [], []
    model.module[0].register_forward_hook(
        lambda _, __, output: output.register_hook(lambda _: sent.append(len(model._reducer._pass.sent))) and None
    )
    for step in range(3):
        kept.append(squares(model, rank, step))  # as in a training loop, the last graph is still alive
        kept[-1].backward()
    assert sent[0] == 0 and sent[1] == sent[2] >= 2, sent


def check_no_sync_accumulates():
    model, plain = twins(stack)
    for _ in range(2):
        with model.no_sync():
            squares(model, rank, 0).backward()
        squares(plain, rank, 0).backward()
        close(model.module[0].weight.grad, plain[0].weight.grad)
        plain.zero_grad()
        grad = model.module[0].weight.grad
        squares(model, rank, 1).backward()
        assert grad is model.module[0].weight.grad
        for owner in range(size):
            ((squares(plain, owner, 0) + squares(plain, owner, 1)) / size).backward()
        same_gradients(model, plain)


def check_several_passes_and_second_derivatives():
    model, plain = twins(stack)
    first, second = squares(model, rank, 0), squares(model, rank, 1)
    first.backward(retain_graph=True)
    second.backward()
    first.backward()
    for owner in range(size):
        ((2 * squares(plain, owner, 0) + squares(plain, owner, 1)) / size).backward()
    same_gradients(model, plain)

    def penalty(model, owner, step):
        x = batch(owner, step).requires_grad_()
        output = model(x).sum()
        return rl.autograd.grad(output, x, create_graph=True)[0].square().mean() + output

    compare_steps(model, plain, penalty, 2)


class Recomputed(rl.autograd.Function):
    @staticmethod
    def forward(ctx, layer, x):
        ctx.layer = layer
        ctx.save_for_backward(x)
        return layer(x)

    @staticmethod
    def backward(ctx, grad):
        x = ctx.saved_tensors[0].detach().requires_grad_()
        with rl.enable_grad():
            ctx.layer(x).backward(grad)
        return None, x.grad


def check_passes_within_a_pass():
    class Nested(nn.Module):
        def __init__(self):
            super().__init__()
            self.first, self.repeated = nn.Linear(4, 4), nn.Linear(4, 4)

        def forward(self, x):
            x = Recomputed.apply(self.repeated, checkpoint(self.first, x))
            return self.repeated(Recomputed.apply(self.repeated, x))

    compare_steps(*twins(Nested), squares)


def check_frozen_and_thawed_parameters():
    def partly_frozen():
        model = stack()
        model[0].requires_grad_(False)
        return model

    model, plain = twins(partly_frozen)
    compare_steps(model, plain, squares, 2)
    for layers in (model.module, plain):
        layers.requires_grad_()[2].requires_grad_(False)
    compare_steps(model, plain, squares, 2)


def check_replaced_parameters():
    model, plain = twins(stack)
    compare_steps(model, plain, squares, 2)
    model.module.load_state_dict(copy.deepcopy(plain.state_dict()), assign=True)
    compare_steps(model, plain, squares, 2)


def check_a_failed_pass_is_forgotten():
    model, plain = twins(stack)
    compare_steps(model, plain, squares, 1)
    with model.module[0].weight.register_hook(lambda _: 1 / 0), raises(ZeroDivisionError, ""):
        squares(model, rank, 0).backward()
    model.zero_grad()
    compare_steps(model, plain, squares, 1)


def check_buffers_follow_the_first_rank():
    model, plain = twins(lambda: nn.Sequential(nn.Linear(4, 3), nn.BatchNorm1d(3)))
    for step in range(2):
        squares(model, rank, step).backward()
        plain(batch(0, step))
        with rl.no_grad():
            model.eval()(batch(0))
        model.train()
        for ours, theirs in zip(model.buffers(), plain.buffers(), strict=True):
            close(ours, theirs)
    if rank == 1:  # alone, so any collective would be an error
        with rl.no_grad():
            model.eval()(batch(0))
        model.module(batch(0)).sum().backward()
    dist.barrier()
    model, plain = twins(lambda: nn.BatchNorm1d(4), broadcast_buffers=False)
    squares(model, rank, 0).backward()
    plain(batch(rank))
    close(model.module.running_mean, plain.running_mean)


class Counting(nn.Linear):
    def __init__(self):
        super().__init__(4, 4)
        self.register_buffer("seen", rl.zeros(1))

    def forward(self, x):
        self.seen += (rank + 1) * self.training
        return super().forward(x)


def check_buffers_are_each_ranks_own_until_the_next_forward_pass():
    model, _ = twins(Counting)
    for reset in (lambda seen: seen.fill_(7), lambda seen: seen.data.fill_(7)):
        model.module.seen.zero_()
        squares(model.train(), rank, 0).backward()
        assert model.module.seen.item() == rank + 1
        reset(model.module.seen)
        with rl.no_grad():
            model.eval()(batch(0))
        assert model.module.seen.item() == 7
    for name in ("require_forward_param_sync", "forward_sync_buffers"):
        setattr(model, name, False)
        model.module.seen.fill_(rank)
        squares(model, rank, 0).backward()
        assert model.module.seen.item() == rank
    model._sync_buffers()
    assert model.module.seen.item() == 0


def check_ignored_parameters_and_buffers_stay_each_ranks_own():
    rl.manual_seed(rank)
    own = Counting().to(device)
    own.seen += rank
    DDP._set_params_and_buffers_to_ignore_for_model(own, ["bias", "seen"])
    bias, model = own.bias.detach().clone(), DDP(own)
    for _ in range(2):
        model.zero_grad()
        (model.eval()(batch(0)).sum() * rank).backward()
    close(own.bias.detach(), bias)
    assert own.seen.item() == rank and own.bias.grad.tolist() == [5 * rank] * 4
    close(own.weight.grad[0], batch(0).sum(0) * (size - 1) / 2)


def check_gradients_that_are_views_of_the_users_memory():
    model, _ = twins(lambda: nn.Linear(4, 1))
    flat = rl.zeros(5, device=device)
    model.module.weight.grad, model.module.bias.grad = flat[:4].view(1, 4), flat[4:]
    for _ in range(2):
        flat.zero_()
        (model(batch(0)).mean() * rank).backward()
        assert abs(flat[4].item() - (size - 1) / 2) < 1e-5


def check_only_fresh_gradients_become_parts_of_the_bucket():
    model, plain = twins(lambda: nn.Linear(4, 2), bucket_cap_mb=25)
    weight, bias = model.parameters()
    squares(model, rank, 0).backward()
    assert weight.grad.untyped_storage().data_ptr() == bias.grad.untyped_storage().data_ptr()
    views = []
    model.zero_grad()
    bias.register_post_accumulate_grad_hook(lambda parameter: views.append(parameter.grad[:]))
    compare_steps(model, plain, squares, 1)
    for owner in range(size):
        (squares(plain, owner, 0) / size).backward()
    close(views[0], plain.bias.grad)


def check_a_framework_that_drives_the_reducer_itself():
    """As Lightning does for manual optimisation."""
    model, plain = twins(stack)
    model.module.register_forward_hook(lambda *_: setattr(model, "require_backward_grad_sync", False))
    squares(model, rank, 0).backward()
    squares(plain, rank, 0).backward()
    same_gradients(model, plain)

    def loss(layers, owner, step):
        value = squares(layers, owner, step)
        if layers is model:
            model.reducer._rebuild_buckets()
            model.reducer.prepare_for_backward([])
        return value

    compare_steps(model, plain, loss, 2)
    for name in ("_register_fused_optim", "_register_buffer_comm_hook"):
        assert not hasattr(model, name)


def check_private_names_of_groups():
    assert dist.distributed_c10d._get_default_group() is dist.group.WORLD
    dist._all_gather_base(everyone := rl.zeros(size, device=device), rl.full((1,), float(rank), device=device))
    dist._reduce_scatter_base(own := rl.zeros(1, device=device), everyone)
    assert own.item() == rank * size
    last_two = dist.new_group([size - 2, size - 1])
    if rank == size - 1:
        dist.send(own, size - 2, last_two)
    elif rank == size - 2:
        assert dist.irecv(own, group=last_two)._source_rank() == 1


def check_sync_batch_norm():
    def make():
        return nn.Sequential(nn.Conv1d(4, 3, 1, bias=False), nn.BatchNorm1d(3, momentum=None), nn.Tanh())

    for counts in ([5, 2, 1], [0, 3, 3]):
        rl.manual_seed(0)
        plain = make().to(device)
        converted = nn.SyncBatchNorm.convert_sync_batchnorm(copy.deepcopy(plain))
        assert isinstance(converted[1], nn.SyncBatchNorm) and list(converted.state_dict()) == list(plain.state_dict())
        model = DDP(converted, device_ids=[device] if device.type == "cuda" else None)
        for step in range(2):
            inputs = [batch(owner, step, (counts[owner], 4, 2)) + 3 * owner for owner in range(size)]
            output, expected = model(inputs[rank].cpu()), plain(rl.cat(inputs))
            close(output, expected.split(counts[:size])[rank])
            (output * inputs[rank][:, :3]).sum().backward()
            ((expected * rl.cat(inputs)[:, :3]).sum() / size).backward()
            same_gradients(model, plain)
        for ours, theirs in zip(model.buffers(), plain.buffers(), strict=True):
            close(ours, theirs)
    with raises(ValueError, "more than 1 value per channel"):
        nn.SyncBatchNorm(4, device=device)(batch(0, shape=(int(rank == 0), 4)))


def check_mixed_dtypes_and_layouts():
    class Mixed(nn.Module):
        def __init__(self):
            super().__init__()
            self.wide, self.turned = nn.Linear(4, 3, dtype=rl.float64), nn.Parameter(rl.randn(2, 3).t())

        def forward(self, x):
            return self.wide(x.double()).float() @ self.turned

    model, plain = twins(Mixed)
    compare_steps(model, plain, squares, 2)
    squares(model, rank, 0).backward()
    assert model.module.turned.grad.stride() == model.module.turned.stride()


def check_different_models_are_refused():
    with raises(RuntimeError, r"different models. On rank 0, weight is .*\[2, 4\].*on rank 1, weight is .*\[3, 4\]"):
        DDP(nn.Linear(4, 2 + rank))
    with raises(RuntimeError, "different models.*no other.*bias"):
        DDP(nn.Linear(4, 2, bias=rank > 0))
    with raises(ValueError, "device_ids"):
        DDP(nn.Linear(4, 2), device_ids=[0])


def check_copies_scopes_and_freeing():
    gc.disable()
    model, plain = twins(stack)
    compare_steps(model, plain, squares, 1)
    compare_steps(copy.deepcopy(model), plain, squares, 2)
    optimizer = rl.optim.SGD(model.parameters(), lr=0.1)
    with rl.memory.no_leaks():
        for step in range(3):
            with rl.scope():
                optimizer.zero_grad(set_to_none=step == 1)
                squares(model, rank, step).backward()
            optimizer.step()
    inner, wrapper = model.module, weakref.ref(model)
    squares(model, rank, 0)
    del model
    assert wrapper() is None
    if rank == 0:  # the hooks have gone with the wrapper
        squares(inner, 0, 0).backward()
    dist.barrier()
    gc.enable()


job.run_checks(globals())
