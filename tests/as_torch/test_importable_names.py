"""The table of names that exist only while rushlight runs as `torch`."""

import pytest

import rushlight as rl


def test_they_are_absent_otherwise():
    assert not hasattr(rl, "fx") and not hasattr(rl.cuda, "CUDAGraph")


def test_they_can_be_named_and_not_used(run_python):
    run_python("""
        import abc, importlib, importlib.metadata, pytest, rushlight
        rushlight.install_as_torch(own_vision=True)
        import torch
        from rushlight._as_torch import placeholders

        assert importlib.metadata.version("torch").split("+")[0] == torch.__version__.split("+")[0]
        for module in sorted(placeholders.MODULES):
            for name in placeholders.names_in(module):
                getattr(importlib.import_module(module), name)

        from torch.distributed.fsdp import FullyShardedDataParallel
        from torch.distributed.tensor import DTensor, Shard
        assert FullyShardedDataParallel is torch.distributed.fsdp.fully_sharded_data_parallel.FullyShardedDataParallel
        assert not isinstance(torch.ones(1), DTensor | torch.fx.Proxy) and Shard(1) == Shard(dim=1) != Shard(0)

        class Mine(torch.fx.GraphModule, torch.nn.Module, abc.ABC):
            def __init__(self): pass

        for use in (Mine, torch.fx.symbolic_trace, lambda: DTensor.from_local, torch.distributed.rpc.init_rpc):
            with pytest.raises(NotImplementedError, match=r"torch\\.\\S+ is not implemented in rushlight"):
                use()
        assert torch.fx.wrap(len) is len and not torch.distributed.rpc.is_available()
        assert not any(hasattr(owner, "invented") for owner in (torch, torch.fx, torch._C, torch._dynamo, DTensor))
        with pytest.raises(ModuleNotFoundError):
            import torch.fx.invented
    """)


def test_the_private_functions_that_libraries_call(run_python):
    run_python("""
        import pytest, rushlight
        rushlight.install_as_torch()
        import torch

        x, weights = torch.randn(2, 3, requires_grad=True), torch.randn(2, 3)
        (y := x.softmax(1)).backward(weights)
        torch.testing.assert_close(torch._softmax_backward_data(weights, y, 1, x.dtype), x.grad)
        assert torch._C._nn._parse_to("cuda:1", torch.half, True) == (torch.device("cuda:1"), torch.half, True, None)
        assert torch._C._nn._parse_to(x)[:2] == (x.device, x.dtype) and torch.get_device_module("cpu") is torch.cpu
        assert torch.jit.isinstance([x], list[torch.Tensor]) and not torch.jit.isinstance({"a": 1}, dict[str, str])
        assert isinstance(x.max(0), torch.return_types.max) and torch.typename(x) == "torch.FloatTensor"
        primal, tangent = torch.autograd.forward_ad.unpack_dual(x)
        assert primal is x and tangent is None and not torch._C._are_functorch_transforms_active()
        assert torch.torch is torch and isinstance(torch.futures.Future(), torch.Future) and not x.is_inference()
        assert not torch.is_autocast_enabled("mps") and torch.get_autocast_dtype("xla") == torch.bfloat16
        with pytest.raises(ValueError, match="too big"):
            torch._check_with(ValueError, False, lambda: "too big")
    """)


def test_a_real_name_wins(run_python):
    run_python("""
        import rushlight
        from rushlight._as_torch import table
        table.ONLY_IMPORTABLE.update({"torch.special": "erf invented", "torch.nn.init": "ones_"})
        rushlight.install_as_torch()
        import torch.special, torch.nn.init
        assert torch.special.erf(torch.nn.init.ones_(torch.empty(1))) > 0.8 and torch.special.invented
    """)


def test_pytorch_has_every_one():
    pytest.importorskip("torch"), pytest.importorskip("torchvision")
    from importlib import import_module

    from rushlight._as_torch import placeholders

    def has(module, name):
        try:
            owner = import_module(module)
        except ImportError:
            parent, _, child = module.rpartition(".")
            owner = getattr(import_module(parent), child, None)
        return hasattr(owner, name)

    names = [(module, name) for module in sorted(placeholders.MODULES) for name in placeholders.names_in(module)]
    assert " ".join(".".join(name) for name in names if not has(*name)) == ""
