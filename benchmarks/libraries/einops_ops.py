"""einops functions and layers, with gradients."""

import json

import torch
from einops import einsum, pack, rearrange, reduce, repeat
from einops.layers.torch import EinMix, Rearrange

torch.manual_seed(0)
x = torch.randn(2, 3, 8, 8, requires_grad=True)
net = torch.nn.Sequential(
    Rearrange("b c (h p) (w q) -> b (h w) (p q c)", p=4, q=4), EinMix("b t i -> b t o", "i o", "o", i=48, o=6)
)
tokens, _ = pack([repeat(torch.ones(6), "d -> b d", b=2), net(x)], "b * d")
heads = rearrange(tokens, "b t (h d) -> b h t d", h=2)
out = reduce(einsum(heads, heads, "b h i d, b h j d -> b h i j"), "b h i j -> b h", "mean")
out.sum().backward()
print(json.dumps({"out": out.flatten().tolist(), "grad_norm": x.grad.norm().item()}))
