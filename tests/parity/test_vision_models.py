"""Models and picture grids against torchvision's."""

import io
import pickle

import numpy as np
import pytest

import rushlight as rl
from rushlight.vision import models, utils

torch = pytest.importorskip("torch")
torchvision = pytest.importorskip("torchvision")
Image = pytest.importorskip("PIL.Image")


def outline(model):
    return [(key, tuple(value.shape)) for key, value in model.state_dict().items()]


@pytest.mark.parametrize("name", models.list_models())
def test_keys_shapes_and_files_of_weights(name, monkeypatch):
    for initialiser in ("kaiming_normal_", "kaiming_uniform_", "normal_"):
        monkeypatch.setattr(rl.nn.init, initialiser, lambda tensor, *_, **__: tensor)
    with torch.device("meta"):
        theirs = torchvision.models.get_model(name, num_classes=7)
    assert outline(getattr(models, name)(num_classes=7)) == outline(theirs)
    files = torchvision.models.get_model_weights(name)
    for label, weights in getattr(models, files.__name__).__members__.items():
        assert weights.url == files[label].url
        assert [weights.transforms().transforms[0].size] == files[label].transforms().resize_size


def small_vgg(library, zoo, monkeypatch):
    """The classifier's hundred million weights would take seconds to draw."""
    linear = library.nn.Linear

    class Narrow(linear):
        def __init__(self, inputs, outputs):
            super().__init__({25088: 8 * 49, 4096: 16}[inputs], min(outputs, 16))

    monkeypatch.setattr(library.nn, "Linear", Narrow)
    return zoo.VGG(zoo.vgg.make_layers([4, "M", 8, 8, "M"], batch_norm=True), 5, dropout=0)


BUILDS = {
    "resnet18": lambda library, zoo, _: zoo.resnet18(num_classes=5),
    "bottlenecks": lambda library, zoo, _: zoo.ResNet(
        zoo.resnet.Bottleneck, [1, 1, 2, 1], 5, True, 2, 4, [False, True, True], lambda n: library.nn.GroupNorm(2, n)
    ),
    "mobilenet": lambda library, zoo, _: zoo.mobilenet_v2(num_classes=5, width_mult=0.35, dropout=0),
    "vgg": small_vgg,
}


@pytest.mark.parametrize("name", BUILDS)
def test_a_seed_gives_the_same_weights_and_they_give_the_same_gradients(name, monkeypatch):
    rl.manual_seed(2), torch.manual_seed(2)
    ours, theirs = BUILDS[name](rl, models, monkeypatch), BUILDS[name](torch, torchvision.models, monkeypatch)
    assert outline(ours) == outline(theirs)
    for mine, other in zip(ours.state_dict().values(), theirs.state_dict().values(), strict=True):
        np.testing.assert_allclose(mine.numpy(), other.numpy(), rtol=1e-4, atol=1e-6)
        mine.copy_(rl.from_numpy(other.numpy()))
    results, x = [], np.random.default_rng(0).normal(size=(4, 3, 36, 40))
    for library, model in ((rl, ours), (torch, theirs)):
        scores = model.double()(library.from_numpy(x))
        scores.square().sum().backward()
        results.append([scores.detach().numpy(), next(model.parameters()).grad.numpy()])
    for mine, other in zip(*results, strict=True):
        np.testing.assert_allclose(mine, other, rtol=1e-6, atol=1e-8)


def test_pretrained_weights_come_from_pytorchs_cache_or_the_error_says_how(tmp_path, monkeypatch):
    monkeypatch.setenv("TORCH_HOME", str(tmp_path))
    monkeypatch.setattr(models._builders, "_ADDRESS", f"{tmp_path.as_uri()}/nowhere/")
    for arguments in ({"pretrained": True}, {"weights": "DEFAULT"}, {"weights": models.ResNet18_Weights.DEFAULT}):
        with pytest.raises(OSError, match=r"save .*resnet18-f37072fd\.pth as "):
            models.resnet18(**arguments)
    with pytest.raises(ValueError, match="IMAGENET1K_V1"):
        models.resnet18(weights=models.ResNet50_Weights.DEFAULT)
    theirs, folder = torchvision.models.mobilenet_v2(), tmp_path / "hub" / "checkpoints"
    folder.mkdir(parents=True, exist_ok=True)
    torch.save(theirs.state_dict(), folder / models.MobileNet_V2_Weights.DEFAULT.value)
    ours = models.mobilenet_v2(weights="IMAGENET1K_V2")
    np.testing.assert_array_equal(ours.classifier[1].weight.detach(), theirs.classifier[1].weight.detach().numpy())
    assert pickle.loads(pickle.dumps(models.vgg11)) is models.vgg11


@pytest.mark.parametrize(
    "shape", [(5, 7), (1, 5, 7), (3, 5, 7), (1, 3, 5, 7), (5, 1, 4, 6), (11, 3, 4, 6), (2, 4, 3, 3)]
)
@pytest.mark.parametrize(
    "options",
    [
        {},
        dict(nrow=3, padding=0, normalize=True),
        dict(padding=1, pad_value=0.5, normalize=True, scale_each=True),
        dict(normalize=True, value_range=(-1, 1)),
    ],
)
def test_grids_and_their_files(shape, options):
    x = np.random.default_rng(0).normal(size=shape).astype(np.float32)
    expected = torchvision.utils.make_grid(torch.tensor(x), **options).numpy()
    np.testing.assert_allclose(utils.make_grid(rl.from_numpy(x), **options).numpy(), expected, rtol=2e-7)
    for format in ("png", "tiff"):
        ours, theirs = io.BytesIO(), io.BytesIO()
        utils.save_image(rl.from_numpy(x), ours, format, **options)
        torchvision.utils.save_image(torch.tensor(x), theirs, format, **options)
        np.testing.assert_array_equal(Image.open(ours), Image.open(theirs))
