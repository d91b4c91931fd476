"""The distributed functions take PyTorch's arguments, in its order."""

import inspect

import pytest

import rushlight as rl

torch = pytest.importorskip("torch")


def parameters(function):
    return list(inspect.signature(function).parameters)


def test_our_parameters_lead_pytorchs():
    pairs = [(getattr(rl.distributed, name), getattr(torch.distributed, name)) for name in rl.distributed.__all__]
    pairs = [(ours, theirs) for ours, theirs in pairs if inspect.isfunction(ours) and inspect.isfunction(theirs)]
    pairs += [(getattr(rl.nn.parallel, name), getattr(torch.nn.parallel, name)) for name in rl.nn.parallel.__all__]
    pairs += [(rl.nn.SyncBatchNorm, torch.nn.SyncBatchNorm), (rl.distributed.P2POp, torch.distributed.P2POp)]
    assert len(pairs) > 40
    differing = {
        ours.__name__: parameters(theirs)
        for ours, theirs in pairs
        if parameters(ours) != parameters(theirs)[: len(parameters(ours))]
    }
    assert differing == {}
