"""kornia: filters, colour, morphology, and aligning two images by gradient descent."""

import json

import kornia
import torch

torch.manual_seed(0)
image = kornia.filters.gaussian_blur2d(torch.rand(1, 3, 24, 24), (7, 7), (2.0, 2.0))
gray = kornia.color.rgb_to_grayscale(image)
target = kornia.geometry.rotate(image, torch.tensor([8.0]))
angle = torch.tensor([1.0], requires_grad=True)
optimizer, losses = torch.optim.Adam([angle], lr=0.5), []
for _ in range(6):
    loss = kornia.losses.ssim_loss(kornia.geometry.rotate(image, angle), target, 5)
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    losses.append(loss.item())
corners = torch.tensor([[[0.0, 0], [23, 0], [23, 23], [0, 23]]])
homography = kornia.geometry.get_perspective_transform(corners, corners + torch.rand(1, 4, 2) * 3)
images = {
    "sobel": kornia.filters.sobel(gray),
    "median": kornia.filters.median_blur(image, (3, 3)),
    "canny": kornia.filters.canny(image, 0.02, 0.05)[0],
    "hsv": kornia.color.rgb_to_hsv(image),
    "lab": kornia.color.rgb_to_lab(image),
    "dilated": kornia.morphology.dilation(gray, torch.ones(3, 3)),
    "warped": kornia.geometry.warp_perspective(image, homography, (16, 16)),
    "augmented": kornia.augmentation.AugmentationSequential(
        kornia.augmentation.RandomAffine(20, p=1.0), kornia.augmentation.ColorJitter(0.2, 0.2, 0.2, 0.1, p=1.0)
    )(image),
}
norms = {name: each.norm().item() for name, each in images.items()}
print(json.dumps({"losses": losses, "angle": angle.item(), **norms}))
