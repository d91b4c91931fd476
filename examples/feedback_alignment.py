"""Feedback alignment: a network learns although its gradient travels back through fixed random weights.

Backpropagation sends the error through the transposes of the forward weights. Lillicrap et al. (2016) found that
unrelated random weights serve too, because the forward weights come to align with them. Each epoch prints the angle
between the two, which starts near 90 degrees and falls.

    python examples/feedback_alignment.py [--epochs N]
"""

import argparse
import math

import rushlight as torch
import rushlight.nn.functional as F
from idx import load_digits
from rushlight import nn


class ConvWithFeedback(torch.autograd.Function):
    """A convolution by `weight` whose input gets its gradient through `feedback`."""

    @staticmethod
    def forward(ctx, images, weight, feedback, stride):
        ctx.save_for_backward(images, feedback)
        ctx.stride = stride
        return F.conv2d(images, weight, stride=stride)

    @staticmethod
    def backward(ctx, grad):
        images, feedback = ctx.saved_tensors
        by_images = None
        if ctx.needs_input_grad[0]:
            by_images = nn.grad.conv2d_input(images.shape, feedback, grad, ctx.stride)
        by_weight = nn.grad.conv2d_weight(images, feedback.shape, grad, ctx.stride)
        return by_images, by_weight, None, None


class FeedbackConv2d(nn.Conv2d):
    def __init__(self, in_channels, out_channels, kernel_size, stride=1):
        super().__init__(in_channels, out_channels, kernel_size, stride)
        self.register_buffer("feedback", torch.randn_like(self.weight) * self.weight.detach().std())

    def forward(self, images):
        return ConvWithFeedback.apply(images, self.weight, self.feedback, self.stride) + self.bias[:, None, None]

    def angle(self):
        """The angle between the forward and the feedback weights, in degrees."""
        cosine = F.cosine_similarity(self.weight.detach().flatten(), self.feedback.flatten(), dim=0)
        return math.degrees(math.acos(cosine.item()))


def as_tensors(images, labels):
    return (torch.tensor(images).float().view(-1, 1, 28, 28) / 255 - 0.13) / 0.31, torch.tensor(labels).long()


def main():
    parser = argparse.ArgumentParser(description=__doc__.partition("\n")[0])
    parser.add_argument("--epochs", type=int, default=6)
    epochs = parser.parse_args().epochs

    torch.manual_seed(0)
    digits = load_digits()
    (images, labels), (test_images, test_labels) = as_tensors(*digits[:2]), as_tensors(*digits[2:])
    first, second, third = FeedbackConv2d(1, 16, 4, 2), FeedbackConv2d(16, 32, 5, 2), FeedbackConv2d(32, 10, 5)
    model = nn.Sequential(first, nn.Tanh(), second, nn.Tanh(), third, nn.Flatten())
    optimizer = torch.optim.Adam(model.parameters(), lr=2e-3)

    for epoch in range(epochs + 1):
        if epoch > 0:
            for batch in torch.randperm(len(images)).split(50):
                optimizer.zero_grad()
                F.cross_entropy(model(images[batch]), labels[batch]).backward()
                optimizer.step()
        with torch.no_grad():
            accuracy = (model(test_images).argmax(1) == test_labels).float().mean().item()
        print(f"epoch {epoch}: angles {second.angle():.1f} and {third.angle():.1f}, test accuracy {accuracy:.2%}")


if __name__ == "__main__":
    main()
