"""FLOP counts, against PyTorch's."""

import pytest

import rushlight as rl
from rushlight.utils.flop_counter import FlopCounterMode

torch = pytest.importorskip("torch")
oracle = pytest.importorskip("torch.utils.flop_counter")

DEVICES = pytest.mark.parametrize("device", ["cpu", "meta"])


def counts(library, device, make, *shapes, backward=True):
    counter = (FlopCounterMode if library is rl else oracle.FlopCounterMode)(display=False)
    with library.device(device):
        model, inputs = make(library), [library.rand(shape, requires_grad=True) for shape in shapes]
    with counter:
        result = model(*inputs)
        if backward:
            (result[0] if isinstance(result, tuple) else result).sum().backward()
    return {name: {str(kind): n for kind, n in own.items()} for name, own in counter.get_flop_counts().items()}


def total(found):
    return sum(found.get("Global", {}).values())


def mlp(library):
    nn = library.nn
    return nn.Sequential(nn.Linear(4, 8), nn.Sequential(nn.ReLU(), nn.Linear(8, 3, bias=False)))


def resnet(library):
    return (rl.vision if library is rl else pytest.importorskip("torchvision")).models.resnet18()


def transformer(library):
    return library.nn.Transformer(8, 2, 1, 1, 16, dropout=0.0, batch_first=True)


@DEVICES
def test_an_mlp_agrees_for_every_module(device):
    assert counts(rl, device, mlp, (5, 4)) == counts(torch, "cpu", mlp, (5, 4))


@DEVICES
def test_a_resnet_agrees(device):
    ours, theirs = counts(rl, device, resnet, (2, 3, 32, 32)), counts(torch, "cpu", resnet, (2, 3, 32, 32))
    for name in ("Global", "ResNet", "ResNet.conv1", "ResNet.layer2", "ResNet.layer4.1", "ResNet.fc"):
        assert ours[name] == theirs[name], name


@DEVICES
def test_a_transformer_agrees(device):
    shapes = (2, 5, 8), (2, 5, 8)
    # On its meta device, PyTorch's attention is two plain products.
    forward = [counts(*where, transformer, *shapes, backward=False) for where in ((rl, device), (torch, "meta"))]
    assert total(forward[0]) == total(forward[1])
    # Its CPU kernel counts nothing, so the formulas for its GPU kernels stand in.
    heads = [(2, 2, 5, 4)]
    attention = oracle.sdpa_flop_count(*heads * 3) + oracle.sdpa_backward_flop_count(*heads * 4)
    theirs = total(counts(torch, "cpu", transformer, *shapes))
    assert total(counts(rl, device, transformer, *shapes)) == theirs + 3 * attention


@DEVICES
@pytest.mark.parametrize(
    ("make", "shapes"),
    [
        (lambda library: library.nn.ConvTranspose2d(4, 2, 3, stride=2), [(1, 4, 5, 5)]),
        (lambda library: library.nn.Conv1d(4, 2, 3, stride=2, padding=1), [(3, 4, 9)]),
        (lambda library: library.matmul, [(2, 3, 4, 5), (3, 5, 6)]),
        (lambda library: lambda a, b: library.einsum("bij,bkj->bik", a, b), [(2, 3, 4), (2, 5, 4)]),
        (lambda library: library.nn.GRU(3, 5, bidirectional=True), [(7, 2, 3), (2, 2, 5)]),
        (lambda library: lambda x, h: library.nn.LSTM(3, 5, device=x.device)(x, (h, h)), [(7, 2, 3), (1, 2, 5)]),
    ],
)
def test_totals_agree(device, make, shapes):
    assert total(counts(rl, device, make, *shapes)) == total(counts(torch, "meta", make, *shapes)) > 0
