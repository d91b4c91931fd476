"""torchvision.transforms.v2: a classification recipe, MixUp, and an image with its boxes and mask."""

import json

import torch
from torchvision import tv_tensors
from torchvision.transforms import v2

torch.manual_seed(0)
image = torch.randint(0, 256, (3, 64, 80), dtype=torch.uint8)
recipe = v2.Compose(
    [
        v2.ToImage(),
        v2.RandomResizedCrop(32),
        v2.RandomHorizontalFlip(),
        v2.ColorJitter(0.2, 0.2),
        v2.ToDtype(torch.float32, scale=True),
        v2.Normalize([0.5] * 3, [0.25] * 3),
    ]
)
batch = torch.stack([recipe(image) for _ in range(4)])
mixed, soft = v2.MixUp(num_classes=4)(batch, torch.arange(4))
boxes = tv_tensors.BoundingBoxes([[4, 6, 30, 40]], format="XYXY", canvas_size=(64, 80))
mask = tv_tensors.Mask(image[0] > 128)
_, moved, mask = v2.Compose([v2.RandomHorizontalFlip(1.0), v2.Resize((32, 40))])(tv_tensors.Image(image), boxes, mask)
print(
    json.dumps(
        {
            "std": batch.std().item(),
            "mixed": mixed.std().item(),
            "soft": soft[0].tolist(),
            "boxes": moved.tolist(),
            "kind": type(moved.clone()).__name__,
            "mask": mask.sum().item(),
        }
    )
)
