"""Uses the real torchvision, on PyTorch or on rushlight, and pickles each case's arrays into the file it is given."""

import pickle
import sys
import tempfile
import traceback
import warnings
from functools import partial
from pathlib import Path

import numpy as np
import torch
from PIL import Image
from torch.utils.data import DataLoader, Subset
from torchvision import datasets, io, models, ops, tv_tensors
from torchvision import transforms as v1
from torchvision.transforms import v2

warnings.simplefilter("ignore")
CASES = {}


def noise(*shape, dtype=np.float32):
    return torch.from_numpy(np.random.default_rng(shape).standard_normal(shape).astype(dtype))


def pixels(*shape):
    return np.random.default_rng(shape).integers(0, 256, shape, np.uint8)


def boxes(count, dtype=np.float32):
    corners = noise(count, 4, dtype=dtype)
    return torch.cat([corners[:, :2] * 8 + 8, corners[:, :2] * 8 + 8 + corners[:, 2:].abs() * 12 + 0.3], 1)


def with_gradients(function, *tensors):
    leaves = [tensor.requires_grad_() for tensor in tensors]
    result = function(*leaves)
    return result, *torch.autograd.grad(result, leaves, noise(*result.shape).to(result.dtype))


def refusal(function, *args):
    try:
        function(*args)
    except (RuntimeError, ValueError):
        return []
    raise AssertionError("it was accepted")


def pooled(function, dtype, count, **settings):
    corners = boxes(count, dtype)
    if function is ops.ps_roi_pool:
        # torchvision's backward averages over other bins than its forward does, where they reach the last pixel.
        corners = corners.clamp(max=19)
    rois = torch.cat([(torch.arange(count) % 2)[:, None].to(corners.dtype), corners], 1)
    return with_gradients(lambda x: function(x, rois, (2, 3), 0.5, **settings), noise(2, 12, 12, 15, dtype=dtype))


for dtype, count in (np.float32, 40), (np.float64, 7), (np.float32, 0):
    for function, settings in [
        *(
            (ops.roi_align, {"sampling_ratio": ratio, "aligned": aligned})
            for ratio in (-1, 2)
            for aligned in (False, True)
        ),
        *((ops.ps_roi_align, {"sampling_ratio": ratio}) for ratio in (-1, 2)),
        (ops.roi_pool, {}),
        (ops.ps_roi_pool, {}),
    ]:
        CASES[f"{function.__name__} {count} {settings}"] = partial(pooled, function, dtype, count, **settings)


def deformed(spread, masked, count=3):
    tensors = [noise(count, 12, 7, 8), noise(count, 36, 4, 6) * spread, noise(4, 6, 3, 2), noise(4)]

    def convolve(x, offset, weight, bias, mask=None):
        return ops.deform_conv2d(x, offset, weight, bias, (2, 1), (1, 0), (1, 2), mask)

    return with_gradients(convolve, *tensors, *[noise(count, 18, 4, 6)] * masked)


def rotated():
    first = torch.cat([noise(70, 2) * 3, noise(70, 3)[:, :2].abs() * 6 + 1, noise(70, 1) * 90], 1)
    first[:3] = torch.tensor([[0.0, 0, 4, 2, 0], [0, 0, 4, 2, 90], [1, 1, 0, 3, 10]])
    return [ops.box_iou(first, first[:65] + torch.tensor([0.1, 0.2, 0, 0, 0]), fmt="cxcywhr")]


def under_autocast():
    with torch.autocast("cpu"):
        aligned = ops.roi_align(noise(1, 2, 9, 9).bfloat16(), [boxes(3)], 2)
        return aligned.float(), torch.tensor(aligned.dtype == torch.bfloat16), ops.nms(boxes(9), noise(9).half(), 0.1)


def in_chunks():
    rois = torch.cat([torch.zeros(3000, 1), boxes(3000)], 1)
    calls = partial(ops.roi_align, sampling_ratio=2), ops.roi_pool
    both = [
        with_gradients(lambda x, call=call: call(x, rois, 7), noise(1, 4, 30, 30, dtype=np.float32)) for call in calls
    ]
    return [part for result, gradient in both for part in (result[::50], gradient / 100)]


def files():
    image = torch.from_numpy(pixels(3, 20, 30))
    with tempfile.TemporaryDirectory() as folder:
        io.write_png(image, f"{folder}/a.png")
        io.write_jpeg(image, f"{folder}/a.jpg", 90)
        picture = Image.fromarray(pixels(9, 8, 3))
        picture.save(f"{folder}/a.gif")
        picture.save(f"{folder}/a.webp", lossless=True)
        png, jpeg, gif, webp = (io.read_file(f"{folder}/a.{kind}") for kind in ("png", "jpg", "gif", "webp"))
        refusal(io.read_image, f"{folder}/missing.png")
        refusal(io.decode_jpeg, png)
        refusal(io.decode_png, png[:60])
        decoded = [io.decode_image(data, mode) for data in (png, jpeg) for mode in ("UNCHANGED", "GRAY", "RGB")]
        return (
            *decoded,
            *io.decode_jpeg([jpeg]),
            io.decode_gif(gif),
            io.decode_webp(webp),
            io.read_image(f"{folder}/a.png"),
        )


def detector_learns():
    torch.manual_seed(0)
    backbone = torch.nn.Conv2d(3, 4, 4, 4)
    backbone.out_channels = 4
    anchors = models.detection.rpn.AnchorGenerator(((8, 16),), ((1.0,),))
    head, predictor = (
        models.detection.faster_rcnn.TwoMLPHead(196, 8),
        models.detection.faster_rcnn.FastRCNNPredictor(8, 3),
    )
    model = models.detection.FasterRCNN(
        backbone, None, 32, 32, rpn_anchor_generator=anchors, box_head=head, box_predictor=predictor
    )
    target = {"boxes": torch.tensor([[2.0, 3, 18, 20]]), "labels": torch.tensor([1])}
    losses = model([noise(3, 32, 32)], [target])
    sum(losses.values()).backward()
    return *losses.values(), backbone.weight.grad


CASES |= {
    "deform_conv2d": partial(deformed, 2, True),
    "deform_conv2d at whole pixels": partial(deformed, 0, False),
    "nms": lambda: [ops.nms(boxes(n), noise(n).round(decimals=1), t) for n in (0, 1, 900) for t in (0, 0.3, 0.7)],
    "batched_nms": lambda: [ops.batched_nms(boxes(n), noise(n), torch.arange(n) % 3, 0.4) for n in (50, 1100)],
    "rotated boxes": rotated,
    "autocast": under_autocast,
    "many regions": in_chunks,
    "files": files,
    "a detector learns": detector_learns,
    "too few scores": partial(refusal, ops.nms, boxes(3), noise(2), 0.5),
    "mixed dtypes": partial(refusal, ops.roi_align, noise(1, 1, 4, 4).double(), [boxes(1)], 2),
    "channels that do not fit the bins": partial(refusal, ops.ps_roi_pool, noise(1, 5, 4, 4), [boxes(1)], 2),
    "a wrong offset": partial(refusal, ops.deform_conv2d, noise(1, 1, 4, 4), noise(1, 2, 3, 3), noise(1, 1, 1, 1)),
}


def transformed(transform, dtype):
    torch.manual_seed(0)
    sample = [v2.functional.to_dtype(tv_tensors.Image(pixels(3, 24, 30)), dtype, scale=True)]
    if not isinstance(transform, v2.AugMix | v2.AutoAugment | v2.RandAugment | v2.TrivialAugmentWide):
        corners = tv_tensors.BoundingBoxes([[4.0, 6, 20, 18]], format="XYXY", canvas_size=(24, 30))
        sample += corners, tv_tensors.Mask(pixels(24, 30) // 100)
    results = [part for _ in range(3) for part in transform(sample)]
    assert [type(part) for part in results] == [type(part) for part in sample] * 3
    return results


for transform in [
    *(v2.Resize(17, mode) for mode in (v1.InterpolationMode.BILINEAR, v1.InterpolationMode.BICUBIC)),
    v2.RandomResizedCrop(16),
    v2.RandomCrop(26, 3),
    v2.RandomRotation(30, expand=True),
    v2.RandomAffine(20, (0.1, 0.1), (0.8, 1.2), 10, v1.InterpolationMode.BILINEAR),
    v2.ElasticTransform(20.0, 2.0),
    v2.RandomZoomOut(p=1),
    v2.RandomIoUCrop(),
    v2.ScaleJitter((20, 20)),
    v2.RandomPhotometricDistort(p=1),
    v2.RandomGrayscale(1),
    v2.GaussianBlur(3),
    v2.RandomErasing(1),
    v2.RandomEqualize(1),
    v2.RandomAutocontrast(1),
    v2.RandomPosterize(3, 1),
    v2.RandomAdjustSharpness(2, 1),
    v2.RandomInvert(1),
    v2.AugMix(),
    v2.AutoAugment(),
    v2.RandAugment(),
    v2.TrivialAugmentWide(),
]:
    for dtype in torch.uint8, torch.float32:
        name = f"{type(transform).__name__} {getattr(transform, 'interpolation', '')} {dtype.itemsize}"
        CASES[f"v2 {name}"] = partial(transformed, transform, dtype)


class OwnFlip(v1.RandomHorizontalFlip):
    def forward(self, image):
        return image.rotate(180)


def folder_of_images(root, transform):
    for number in range(6):
        (folder := Path(root, str(number % 2))).mkdir(exist_ok=True)
        picture = Image.fromarray(pixels(30 + number, 41 - number, 3)).convert("RGB" if number % 3 else "L")
        picture.save(folder / f"{number}.{'jpg' if number < 4 else 'png'}")
    return datasets.ImageFolder(root, transform)


def in_memory(kind, root, transform):
    dataset = kind.__new__(kind)
    datasets.VisionDataset.__init__(dataset, root, transform=transform)
    if kind is datasets.CIFAR100:
        dataset.data, dataset.targets = pixels(6, 20, 20, 3), list(range(6))
    else:
        dataset.data, dataset.targets = torch.from_numpy(pixels(6, 20, 20)), torch.arange(6)
    return dataset


def loaded(make, transform, is_native):
    with tempfile.TemporaryDirectory() as root:
        dataset, results = Subset(make(root, transform), [5, 0, 1, 3, 2]), []
        for workers in (0, 2) if is_native else (0,):
            torch.manual_seed(1)
            context = "fork" if workers else None  # or each worker would import PyTorch anew
            loader = DataLoader(dataset, 2, True, num_workers=workers, multiprocessing_context=context)
            results += [part for batch in loader for part in batch]
        assert {type(part) for part in results} == {torch.Tensor}
        if "rushlight" in sys.modules:
            from rushlight.utils.data._workers import Offer

            offer = Offer.find(dataset, "_native_batch")
            assert (offer is not None and offer.method([0]) is not None) == is_native
        return results


def recipes(T):
    cifar, mnist = partial(in_memory, datasets.CIFAR100), partial(in_memory, datasets.FashionMNIST)
    ending = [T.ToTensor()] if T is v1 else [T.ToImage(), T.ToDtype(torch.float32, scale=True)]
    ending.append(T.Normalize([0.4], [0.3]))
    yield folder_of_images, [T.RandomResizedCrop(16), T.RandomHorizontalFlip(), *ending], True
    yield folder_of_images, [T.Resize(20, 3, 22), T.CenterCrop(21), T.ColorJitter(0.3, 0.3, 0.3, 0.1), *ending], True
    yield folder_of_images, [T.RandomCrop(30), *ending], T is v1
    yield cifar, [T.RandomCrop(20, (1, 2, 3, 4), fill=(1, 2, 3)), T.RandomVerticalFlip(), T.Grayscale(), *ending], True
    yield cifar, [T.RandomCrop((20, 16)), *ending], T is v1
    yield mnist, [T.Pad(2, 9), T.RandomRotation(20, fill=7), T.PILToTensor(), T.ConvertImageDtype(torch.float64)], True
    yield mnist, [OwnFlip(), *ending], False
    yield mnist, [T.RandomAffine(10), *ending], False
    yield mnist, [T.ToTensor(), T.RandomHorizontalFlip()], False


for T in v1, v2:
    for number, (make, steps, is_native) in enumerate(recipes(T)):
        CASES[f"loading {T.__name__} {number}"] = partial(loaded, make, T.Compose(steps), is_native)
preset = models.ResNet18_Weights.DEFAULT.transforms(crop_size=16, resize_size=20)
CASES["loading for weights"] = partial(loaded, folder_of_images, preset, True)
replaced = v1.RandomHorizontalFlip()
replaced.forward = lambda image: image.rotate(90)
CASES["loading with a replaced method"] = partial(
    loaded, partial(in_memory, datasets.MNIST), v1.Compose([replaced, v1.ToTensor()]), False
)

if __name__ == "__main__":
    results = {}
    for name, case in CASES.items():
        try:
            results[name] = [part.detach().numpy() for part in case()]
        except Exception:
            results[name] = traceback.format_exc()
    results["compiled"] = "_stable.so" in Path("/proc/self/maps").read_text() if sys.platform == "linux" else None
    Path(sys.argv[1]).write_bytes(pickle.dumps(results))
