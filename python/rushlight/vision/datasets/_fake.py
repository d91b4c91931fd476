"""Random images."""

import operator
from collections.abc import Sequence
from typing import Any

import numpy as np

from rushlight import _C, _ops
from rushlight.vision.datasets._base import Function, VisionDataset, applied
from rushlight.vision.transforms import Compose, _native
from rushlight.vision.transforms.functional import to_pil_image


class FakeData(VisionDataset):
    """Noise with random labels. A sample depends only on its index plus `random_offset`."""

    def __init__(
        self,
        size: int = 1000,
        image_size: Sequence[int] = (3, 224, 224),
        num_classes: int = 10,
        transform: Function = None,
        target_transform: Function = None,
        random_offset: int = 0,
    ) -> None:
        super().__init__(transform=transform, target_transform=target_transform)
        self.size, self.image_size, self.num_classes, self.random_offset = size, image_size, num_classes, random_offset

    def __len__(self) -> int:
        return self.size

    def __getitem__(self, index: int) -> tuple[Any, Any]:
        if not -self.size <= (index := operator.index(index)) < self.size:
            raise IndexError(f"index {index} is out of range for {self.size} samples")
        generator = _C.Generator().manual_seed(index % self.size + self.random_offset)
        noise = _C.randn(tuple(self.image_size), generator=generator, device="cpu").numpy()
        label = int(_ops.randint(self.num_classes, (1,), generator=generator, device="cpu"))
        # By way of a signed integer, so that values out of range wrap round on every processor.
        planes = (noise * 255).astype(np.int32).astype(np.uint8)
        pixels = planes.reshape(-1, *planes.shape[-2:]).transpose(1, 2, 0)
        if plan := pixels.shape[2] in (1, 3) and _native.plan(self.transform, pixels.shape[2]):
            image = Compose(plan.rest)(plan.pipeline.single((pixels.tobytes(), *pixels.shape)))
        else:
            image = applied(self.transform, to_pil_image(pixels))
        return image, applied(self.target_transform, label)
