"""Captum: attributions of a small convolutional network, by gradients, hooks and perturbation."""

import json

import torch
from captum import attr
from torch import nn

torch.manual_seed(0)
net = nn.Sequential(nn.Conv2d(1, 4, 3), nn.ReLU(), nn.MaxPool2d(2), nn.Flatten(), nn.Linear(36, 3)).eval()
x = torch.randn(2, 1, 8, 8, requires_grad=True)
maps = {
    "integrated": attr.IntegratedGradients(net).attribute(x, target=1, n_steps=8),
    "deeplift": attr.DeepLift(net).attribute(x, target=1),
    "guided": attr.GuidedBackprop(net).attribute(x, target=[0, 2]),
    "gradcam": attr.LayerGradCam(net, net[0]).attribute(x, target=1),
    "conductance": attr.LayerConductance(net, net[0]).attribute(x, target=1, n_steps=4),
    "occlusion": attr.Occlusion(net).attribute(x, (1, 4, 4), strides=(1, 2, 2), target=1),
    "smoothgrad": attr.NoiseTunnel(attr.Saliency(net)).attribute(x, nt_samples=3, target=1),
}
print(json.dumps({name: [each.sum().item(), each.norm().item()] for name, each in maps.items()}))
