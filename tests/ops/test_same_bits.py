"""Training gives the same weights on any number of threads. The models are large enough for their work to be split."""

import pytest

import rushlight as rl
from rushlight import nn


class Outputs(nn.Module):
    def forward(self, results):
        return results[0]


def cnn():
    layers = [nn.Conv2d(3, 40, 3), nn.BatchNorm2d(40), nn.ReLU6(), nn.Conv2d(40, 48, 3, padding=1), nn.MaxPool2d(2)]
    layers += [nn.Upsample(20, mode="bilinear"), nn.Conv2d(48, 48, 3, 2, groups=48), nn.GroupNorm(4, 48)]
    layers += [nn.Hardswish(), nn.Dropout()]
    return nn.Sequential(*layers, nn.Flatten(), nn.Linear(48 * 81, 40)), rl.randn(24, 3, 32, 32)


def lstm():
    # The first runs whole in groups of sequences, and the second by hidden units or sequences, as the threads allow.
    small, large = nn.LSTM(20, 40, bidirectional=True, batch_first=True), nn.LSTM(80, 200, batch_first=True)
    return nn.Sequential(small, Outputs(), large, Outputs(), nn.Flatten(), nn.Linear(1800, 40)), rl.randn(70, 9, 20)


def transformer():
    block = nn.TransformerEncoderLayer(96, 4, 200, activation="gelu", batch_first=True)
    layers = nn.Embedding(50, 96), block, nn.Flatten(), nn.Linear(96 * 150, 40)
    return nn.Sequential(*layers), rl.randint(50, (6, 150))


@pytest.mark.parametrize(
    ("build", "autocast"), [(cnn, False), (lstm, False), (transformer, False), (transformer, True)]
)
def test_training_gives_the_same_bits_on_any_number_of_threads(build, autocast):
    def train(threads):
        rl.set_num_threads(threads)
        rl.manual_seed(0)
        model, inputs = build()
        optimizer = rl.optim.Adam(model.parameters())
        for _ in range(3):
            optimizer.zero_grad()
            with rl.autocast("cpu", enabled=autocast):
                loss = nn.functional.cross_entropy(model(inputs), rl.randint(40, (len(inputs),)))
            loss.backward()
            nn.utils.clip_grad_norm_(model.parameters(), 1.0)
            optimizer.step()
        assert loss.isfinite()
        return [tensor.numpy().tobytes() for tensor in model.state_dict().values()]

    usual = rl.get_num_threads()
    try:
        assert train(1) == train(2) == train(3) == train(8)
    finally:
        rl.set_num_threads(usual)


@pytest.mark.parametrize(("m", "k", "n"), [(200, 790, 130), (390, 1300, 70), (230, 200, 600)])
@pytest.mark.parametrize("dtype", [rl.float32, rl.float64, rl.bfloat16])
def test_a_product_has_the_same_bits_whether_threads_get_tall_blocks_or_short_ones(m, k, n, dtype):
    rl.manual_seed(0)
    a, b = rl.randn(m, k).to(dtype), rl.randn(k, n).to(dtype)
    exact = a.double().numpy() @ b.double().numpy()

    def product(threads, a, b):
        rl.set_num_threads(threads)
        result = (a @ b).double().numpy()
        assert abs(result - exact).max() < 8 * rl.finfo(dtype).eps * abs(exact).max()
        return result.tobytes()

    usual = rl.get_num_threads()
    try:
        for operands in (a, b), (a.t().contiguous().t(), b), (a, b.t().contiguous().t()):
            assert len({product(threads, *operands) for threads in (1, 2, 3, 8, 64)}) == 1
    finally:
        rl.set_num_threads(usual)
