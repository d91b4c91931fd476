"""Uses the names in `names.txt` that compute something, and prints the results, which must be PyTorch's."""

import io
import json
import sys
import warnings

import numpy as np
import torch
import torch.nn.functional as F
import torch.utils.data.distributed
import torchvision
from torch import nn
from torch.autograd import Variable
from torch.nn import init
from torch.nn.modules.linear import NonDynamicallyQuantizableLinear
from torchvision import transforms

warnings.simplefilter("ignore")
torch.manual_seed(0)


def numbers(value):
    if isinstance(value, torch.Tensor):
        return [*value.shape, value.element_size(), *value.detach().double().flatten().tolist()]
    if isinstance(value, list | tuple):
        return [number for each in value for number in numbers(each)]
    return [float(value)]


def show(*values):
    print(json.dumps([sys._getframe(1).f_lineno, *numbers(values)]))


# Making tensors
x, y, index = torch.randn(3, 4), torch.randn(3, 4), torch.randint(4, (3, 1))
show(torch.FloatTensor([1, 2]), torch.LongTensor([3]), torch.Tensor([[4, 5]]), torch.tensor([6], dtype=torch.int64))
show(torch.arange(1, 7, 2), torch.as_tensor(np.ones(2)), torch.from_numpy(np.arange(3)), torch.eye(2), index)
show(torch.empty(2).zero_(), torch.full((2,), 7.0), torch.ones(2), torch.zeros(2, device=torch.device("cpu")))
show(torch.ones_like(index), torch.zeros_like(x), torch.randn_like(x), torch.randperm(5), torch.normal(x, 0.5))
show([x.to(kind) for kind in (torch.bfloat16, torch.double, torch.float, torch.float16, torch.float32, torch.long)])
show(torch.multinomial(x.softmax(1), 2), torch.empty(6).bernoulli_(0.5), torch.empty(3).normal_(1, 2))

# Functions
show(torch.abs(x), torch.cos(x), torch.sin(x), torch.exp(x), torch.log(x.abs()), torch.sqrt(x.abs()))
show(torch.sigmoid(x), torch.tanh(x), torch.clamp(x, -0.5, 0.5), torch.where(x > 0, x, y), torch.tril(x))
show(torch.argmax(x, 1), torch.max(x, 1), torch.min(x, y), torch.mean(x), torch.prod(x, 0), torch.sum(x, 1))
show(torch.cat([x, y]), torch.stack([x, y], 1), torch.diag(x), torch.flatten(x), torch.topk(x, 2))
sparse = torch.sparse_coo_tensor([[0, 1], [2, 0]], [1.0, 2.0], (2, 3))
show(torch.matmul(x, y.T), torch.mm(x.T, y), torch.spmm(sparse, x), x.to_sparse().values())

# Methods
show(x + y, x - y, x * y, x / y, x**2, x @ y.mT, -x, 1 + x, 1 - x, 2 * x, 2 / x, x == y, x > y, x < y)
z = x.clone()
z += y
z -= 1
z[0, 1:] = 5
show(
    z, z[1:, ::2], len(z), list(z), bool(z[0, 1]), [10, 20, 30, 40][index[0]], np.asarray(z).tolist(), f"{z[1, 1]:.2f}"
)
show(z.add_(y).mul_(2).div_(y), z.copy_(y), z.clone().fill_(3), x.new_zeros(2), x.data, x.detach(), x.cpu())
show(x.abs(), x.argmax(1), x.div(y), x.eq(x), x.exp(), x.gather(1, index), x.masked_fill(y > 0, 9), x.max(0))
show(x.mean(0), x.mm(y.t()), x.pow(3), x.sigmoid(), x.std(1), x.sum(), x.topk(1), x.long(), index.float())
show(index.expand_as(x), x.flatten(), x.narrow(1, 1, 2), x.permute(1, 0), x.reshape(2, 6), x.split(3, 1))
show(index.squeeze(), x.transpose(0, 1).contiguous().view(-1), x.unsqueeze(0), x.view(4, 3).view_as(y))
show(x.dim(), x.numel(), x.shape, x.size(1), x[0, 0].item(), x.tolist(), x.numpy().tolist(), x.type(torch.LongTensor))
show(x.is_cuda, x.is_xpu, x.requires_grad, x.device.type == "cpu", x.dtype == torch.float32)

# Autograd
leaf = Variable(x, requires_grad=True)
(leaf * leaf).sum().backward()
with torch.no_grad():
    show(leaf.grad, (leaf * 2).requires_grad, torch.autograd.grad(torch.enable_grad()(torch.sum)(leaf), leaf))
with torch.amp.autocast("cpu", dtype=torch.bfloat16):
    show(torch.eye(3) @ x)

# nn.functional
images, labels, odds = torch.randn(2, 4, 6, 6), index.view(-1), y.sigmoid()
show(F.adaptive_avg_pool2d(images, 2), F.avg_pool2d(images, 3), F.max_pool2d(images, 2), F.layer_norm(x, (4,)))
show(F.elu(x), F.relu(x), F.sigmoid(x), F.softmax(x, 1), F.log_softmax(x, 0), F.dropout(x, 0.5, training=False))
show(F.binary_cross_entropy(x.sigmoid(), odds), F.cross_entropy(x, labels), F.nll_loss(x, labels))
show(F.mse_loss(x, y), F.smooth_l1_loss(x, y), F.scaled_dot_product_attention(images, images, images, is_causal=True))

# Layers
for layer in (
    nn.AvgPool2d(2),
    nn.BatchNorm2d(4),
    nn.Conv2d(4, 2, 3),
    nn.ConvTranspose2d(4, 1, 2, 2),
    nn.Dropout2d().eval(),
    nn.MaxPool2d(3),
    nn.PixelShuffle(2),
):
    show(layer(images))
for layer in (nn.GELU(), nn.LeakyReLU(), nn.ReLU(), nn.Sigmoid(), nn.Softmax(1), nn.Tanh(), nn.Dropout().eval()):
    show(layer(x))
for layer in (nn.BatchNorm1d(4), nn.LayerNorm(4), nn.Linear(4, 2), NonDynamicallyQuantizableLinear(4, 2)):
    show(layer(x))
for layer in (nn.GRU(4, 2), nn.LSTM(4, 2), nn.LSTMCell(4, 2), nn.RNN(4, 2)):
    show(layer(x))
encoder = nn.TransformerEncoder(nn.TransformerEncoderLayer(4, 2, 8, 0.0), 2)
show(
    encoder(x),
    nn.MultiheadAttention(4, 2)(x, y, y),
    nn.Transformer(4, 2, 1, 1, 8, 0.0)(x, y),
    nn.Embedding(4, 2)(index),
)
show(nn.BCELoss()(x.sigmoid(), odds), nn.CrossEntropyLoss()(x, labels), nn.MSELoss()(x, y), nn.NLLLoss()(x, labels))
for fill in (init.kaiming_normal, init.normal, init.normal_, init.orthogonal_, init.uniform_, init.zeros_):
    show(fill(torch.empty(3, 4)))
show(init.xavier_normal_(z), init.xavier_uniform_(x.clone(), init.calculate_gain("tanh")))
show(init.constant(x.clone(), 1), init.constant_(x.clone(), 2))


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.scale = nn.Parameter(torch.ones(4))
        self.register_buffer("shift", torch.randn(4))
        self.add_module("steps", nn.ModuleList([nn.Sequential(nn.Linear(4, 4), nn.Tanh())]))
        self.heads = nn.ModuleDict({"only": nn.Linear(4, 4)})

    def forward(self, x):
        return self.heads["only"](self.steps[0](x * self.scale + self.shift))


model, visited = Net(), []
model.apply(visited.append)
show(len(visited), len(list(model.children())), len(list(model.modules())), [p for _, p in model.named_parameters()])
show(model.eval().training, model.train().training, model.forward(x), model.double()(x.double()), model.to(x)(x))
show(nn.DataParallel(model)(x))
file = io.BytesIO()
torch.save({"weights": model.state_dict(), "net": Net}, file)
file.seek(0)
with torch.serialization.safe_globals([Net]):
    saved = torch.load(file)

# Optimizers
for kind in (torch.optim.Adadelta, torch.optim.Adam, torch.optim.AdamW, torch.optim.LBFGS, torch.optim.SGD):
    model.load_state_dict(saved["weights"])
    optimizer = kind(model.parameters(), lr=0.1, **({"max_iter": 2} if kind is torch.optim.LBFGS else {}))
    schedules = torch.optim.lr_scheduler.StepLR(optimizer, 1), torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, 4)

    def closure(optimizer=optimizer):
        optimizer.zero_grad()
        loss = F.mse_loss(model(x), y)
        loss.backward()
        # Clipped gradients hardly differ, so L-BFGS's estimate of the curvature would be all rounding.
        if not isinstance(optimizer, torch.optim.LBFGS):
            nn.utils.clip_grad_norm_(model.parameters(), 0.5)
        return loss

    for schedule in schedules:
        show(optimizer.step(closure))
        schedule.step()
        optimizer.load_state_dict(optimizer.state_dict())
    model.zero_grad()
    show(list(model.parameters()), optimizer.param_groups[0]["lr"], model.scale.grad is None)

# Distributions
for distribution in (torch.distributions.categorical.Categorical(logits=x), torch.distributions.Normal(x, 2.0)):
    draw = distribution.sample()
    show(draw, distribution.log_prob(draw), distribution.entropy())


# Data
class Squares(torch.utils.data.Dataset):
    def __len__(self):
        return 10

    def __getitem__(self, index):
        return index**2


class Backwards(torch.utils.data.sampler.Sampler):
    def __iter__(self):
        return iter([2, 1, 0])


show(list(torch.utils.data.DataLoader(torch.utils.data.Subset(Squares(), [1, 3, 5]), 2, sampler=Backwards())))
show(list(torch.utils.data.distributed.DistributedSampler(Squares(), num_replicas=3, rank=1)))
steps = [transforms.Resize(20), transforms.RandomResizedCrop(12), transforms.RandomHorizontalFlip()]
steps += [transforms.RandomCrop(8), transforms.CenterCrop(4), transforms.ToTensor(), transforms.Normalize(0.5, 0.25)]
picture, label = torchvision.datasets.FakeData(2, (3, 16, 16), transform=transforms.Compose(steps))[1]
show(picture, label, torchvision.models.resnet18(num_classes=3).eval()(picture[None]))
