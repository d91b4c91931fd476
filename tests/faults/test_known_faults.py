"""Faults that other tensor libraries have shipped, each with the right value."""

import functools
import gc
import multiprocessing
import os
import signal
import sys
import threading

import numpy as np
import pytest

import rushlight as torch

pytestmark = pytest.mark.any_device

nn = torch.nn
F = torch.nn.functional


def leaf(values):
    return torch.tensor(np.array(values, dtype=np.float64), requires_grad=True)


def check(tensor, expected, tol=1e-9):
    """Same shape and same values; NaN matches only NaN."""
    expected = np.asarray(expected, dtype=np.float64)
    assert tuple(tensor.shape) == expected.shape
    np.testing.assert_allclose(tensor.detach().double().cpu().numpy(), expected, rtol=tol, atol=tol)


def slope(function, point, step=1e-5):
    """Gradient of a scalar NumPy function by central differences."""
    result = np.zeros_like(point)
    for index in np.ndindex(*point.shape):
        nudge = np.zeros_like(point)
        nudge[index] = step
        result[index] = (function(point + nudge) - function(point - nudge)) / (2 * step)
    return result


def sigmoid(values):
    return 1 / (1 + np.exp(-values))


def run_body(name):
    os.setpgrp()
    multiprocessing.set_start_method("fork", force=True)  # so that DataLoader workers are forked
    globals()[name].__wrapped__()


def in_own_process(test):
    """Run the test in a subprocess, so that a crash or a hang is only a failure."""

    @functools.wraps(test)
    def launch():
        # Each child starts from a process that has imported the library and done nothing else.
        context = multiprocessing.get_context("forkserver")
        context.set_forkserver_preload([torch.__name__, "numpy", "pytest"])
        child = context.Process(target=run_body, args=(test.__name__,))
        child.start()
        child.join(timeout=60)
        if child.is_alive():
            os.killpg(child.pid, signal.SIGKILL)  # the child and any workers it started
            child.join()
            pytest.fail("no result within 60 s")
        assert child.exitcode == 0, "see captured stderr; a negative code is a signal"

    return pytest.mark.cpu_only(launch)


def test_broadcast_gradients_are_summed_back_to_each_operand_shape():
    """Wrong gradient: broadcasting."""
    column, row = leaf([[1], [2]]), leaf([10, 20, 30])
    upstream = torch.tensor([[1.0, 2.0, 3.0], [4.0, 5.0, 6.0]], dtype=torch.float64)
    (column + row).backward(upstream)
    check(column.grad, [[6], [15]])
    check(row.grad, [5, 7, 9])


def test_grouped_strided_dilated_conv_has_right_gradients():
    """Wrong gradient: convolution with groups, stride and dilation."""

    def conv(image, kernel):  # two groups, stride 2, dilation 2, padding 1
        padded = np.pad(image, [(0, 0), (0, 0), (1, 1), (1, 1)])
        out = np.zeros((2, 4, 3, 3))
        for o, i, j in np.ndindex(4, 3, 3):
            patch = padded[:, o // 2, 2 * i : 2 * i + 5 : 2, 2 * j : 2 * j + 3 : 2]
            out[:, o, i, j] = (patch * kernel[o, 0]).sum(axis=(1, 2))
        return out

    rng = np.random.default_rng(1)
    image, kernel = rng.normal(size=(2, 2, 8, 5)), rng.normal(size=(4, 1, 3, 2))
    upstream = rng.normal(size=(2, 4, 3, 3))
    x, w = leaf(image), leaf(kernel)
    y = F.conv2d(x, w, stride=2, padding=1, dilation=2, groups=2)
    check(y, conv(image, kernel))
    y.backward(torch.tensor(upstream))
    check(x.grad, slope(lambda v: (conv(v, kernel) * upstream).sum(), image), 1e-6)
    check(w.grad, slope(lambda v: (conv(image, v) * upstream).sum(), kernel), 1e-6)


def test_max_pool_tie_sends_the_gradient_to_the_first_maximum_only():
    """Wrong gradient: max-pool ties."""
    x = leaf([[[[0, 0, 1, 7], [0, 0, 7, 7]]]])
    F.max_pool2d(x, 2).backward(torch.tensor([[[[3.0, 5.0]]]], dtype=torch.float64))
    check(x.grad, [[[[3, 0, 0, 5], [0, 0, 0, 0]]]])


def test_indexing_with_repeated_rows_adds_up_their_gradients():
    """Wrong gradient: repeated indices."""
    table = leaf(np.zeros((4, 2)))
    picked = table[torch.tensor([3, 1, 3, -1])]
    picked.backward(torch.tensor([[1, 2], [3, 4], [10, 20], [100, 200]], dtype=torch.float64))
    check(table.grad, [[0, 0], [3, 4], [0, 0], [111, 222]])


def test_power_has_a_finite_base_gradient_at_zero():
    """Wrong gradient: pow at 0."""
    x = leaf([0, 2])
    sum((k + 1) * x**k for k in range(3)).sum().backward()  # 1 + 2x + 3x^2
    check(x.grad, [2, 14])
    base = leaf([0, 0, 0])
    y = base ** torch.tensor([0.0, 1.0, 2.0], dtype=torch.float64)
    y.sum().backward()
    check(y, [1, 0, 0])
    check(base.grad, [0, 1, 0])


def test_gradient_flows_through_several_writes_into_slices():
    """Wrong gradient: views with in-place operations."""
    x = leaf([[1, 2, 0, 4], [5, 6, 1, 8]])
    y = x * 2
    y[:, :2] = (y[:, :2] + 1) * 3
    y[:, 2] = y[:, 2].exp()
    y[1].mul_(10)
    y.sum().backward()
    check(y, [[9, 15, 1, 8], [330, 390, 10 * np.exp(2), 160]])
    check(x.grad, [[6, 6, 2, 2], [60, 60, 20 * np.exp(2), 20]])


def test_conv_accepts_a_kernel_sliced_from_a_larger_weight():
    """Non-contiguous input: strides together with a storage offset."""
    rng = np.random.default_rng(2)
    image, bank = rng.normal(size=(2, 2, 3, 4)), rng.normal(size=(4, 5, 1, 1))
    x, w = leaf(image), leaf(bank)
    kernel = w[1:, 2:4]
    assert not kernel.is_contiguous()
    y = F.conv2d(x, kernel)
    y.sum().backward()
    mix = bank[1:, 2:4, 0, 0]
    bank_grad = np.zeros_like(bank)
    bank_grad[1:, 2:4, 0, 0] = image.sum(axis=(0, 2, 3))
    check(y, np.einsum("oc,nchw->nohw", mix, image))
    check(w.grad, bank_grad)
    check(x.grad, np.broadcast_to(mix.sum(axis=0)[:, None, None], image.shape))


def test_matmul_handles_dimensions_of_length_zero():
    """Empty tensors: matrix product."""
    check(torch.ones(0, 3) @ torch.ones(3, 5), np.zeros((0, 5)))
    check(torch.ones(4, 3) @ torch.ones(3, 0), np.zeros((4, 0)))
    check(torch.ones(4, 0) @ torch.ones(0, 5), np.zeros((4, 5)))
    check(torch.ones(2, 4, 0) @ torch.ones(0, 5), np.zeros((2, 4, 5)))


def test_softmax_of_a_zero_dim_tensor_stays_zero_dim():
    """0-dim tensors: operations that take a dim."""
    for dim in (0, -1):
        x = leaf(-3.5)
        check(F.softmax(x, dim=dim), 1.0)
        y = F.log_softmax(x, dim=dim)
        check(y, 0.0)
        y.backward()
        check(x.grad, 0.0)
    with pytest.raises(IndexError):
        F.softmax(leaf(-3.5), dim=1)


def test_cross_entropy_mean_leaves_out_ignored_targets():
    """NaN/inf and masking: cross-entropy with ignore_index."""
    chances = np.array([[0.5, 0.25, 0.25], [0.2, 0.2, 0.6], [0.1, 0.1, 0.8]])
    logits, target = leaf(np.log(chances)), torch.tensor([0, 1, 2])
    loss = F.cross_entropy(logits, target, ignore_index=1)
    loss.backward()
    check(loss, -(np.log(0.5) + np.log(0.8)) / 2)
    check(logits.grad, [[-0.25, 0.125, 0.125], [0, 0, 0], [0.05, 0.05, -0.1]])
    weight = torch.tensor([2.0, 50.0, 3.0], dtype=torch.float64)
    weighted = F.cross_entropy(logits, torch.tensor([0, -100, 2]), weight=weight)
    check(weighted, -(2 * np.log(0.5) + 3 * np.log(0.8)) / 5)


@pytest.mark.slow_when_simulated
def test_float32_mean_over_millions_of_rows_stays_accurate():
    """Precision: large float32 sums."""
    rows = 4_000_000  # one running float32 total is off by percents at this length
    pixels = torch.ones(rows, 3) * torch.tensor([0.1, 0.3, 0.7])
    means = pixels.mean(dim=0)
    assert means.dtype == torch.float32
    check(means, [0.1, 0.3, 0.7], 1e-5)
    check(pixels.sum(), 1.1 * rows, 1e-5)


def test_bfloat16_sum_keeps_counting_past_256():
    """Precision: bfloat16 accumulation."""
    ones = torch.ones(3072, 2, dtype=torch.bfloat16)
    assert ones.sum().dtype == torch.bfloat16
    check(ones.sum(), 6144)
    check(ones.sum(dim=0), [3072, 3072])
    check(ones.mean(), 1)


def test_integer_tensor_with_a_float_scalar_gives_float32():
    """Dtype promotion: tensor with a Python number."""
    counts = torch.tensor([1, 2, 5])
    for result, expected in [
        (counts * 0.5, [0.5, 1, 2.5]),
        (counts + 1.0, [2, 3, 6]),
        (0.25 - counts, [-0.75, -1.75, -4.75]),
        (counts / 4, [0.25, 0.5, 1.25]),
        (1 / counts, [1, 0.5, 0.2]),
    ]:
        assert result.dtype == torch.float32
        check(result, expected, 1e-6)
    assert (counts * 3).dtype == torch.int64


def test_batch_norm_tracks_unbiased_variance_but_normalises_with_biased():
    """BatchNorm running statistics: variance estimator."""
    layer = nn.BatchNorm1d(2)
    batch = np.array([[1, 10], [2, 10], [6, 16]], dtype=np.float32)
    y = layer(torch.tensor(batch))
    check(y, (batch - [3, 12]) / np.sqrt(np.array([14 / 3, 8]) + 1e-5), 1e-5)
    check(layer.running_mean, [0.3, 1.2], 1e-6)
    check(layer.running_var, [0.9 + 0.7, 0.9 + 1.2], 1e-6)
    assert layer.num_batches_tracked.item() == 1
    assert not layer.running_mean.requires_grad and not layer.running_var.requires_grad


def test_packed_bidirectional_lstm_never_reads_the_padding():
    """RNN: packed sequences in both directions."""
    torch.manual_seed(0)
    lstm = nn.LSTM(2, 3, batch_first=True, bidirectional=True).double()
    p = {name: value.detach().cpu().numpy() for name, value in lstm.named_parameters()}

    def unroll(steps, tag):
        h, c, seen = np.zeros(3), np.zeros(3), []
        for step in steps:
            gates = p["weight_ih" + tag] @ step + p["weight_hh" + tag] @ h
            i, f, g, o = np.split(gates + p["bias_ih" + tag] + p["bias_hh" + tag], 4)
            c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
            h = sigmoid(o) * np.tanh(c)
            seen.append(h)
        return np.array(seen)

    lengths = [2, 4, 1]
    batch = np.random.default_rng(3).normal(size=(3, 4, 2))  # the padding is noise, not zeros
    packed = nn.utils.rnn.pack_padded_sequence(torch.tensor(batch), lengths, batch_first=True, enforce_sorted=False)
    packed_out, (last, _) = lstm(packed)
    out, out_lengths = nn.utils.rnn.pad_packed_sequence(packed_out, batch_first=True)
    assert out_lengths.tolist() == lengths
    for row, n in enumerate(lengths):
        ahead = unroll(batch[row, :n], "_l0")
        behind = unroll(batch[row, :n][::-1], "_l0_reverse")
        check(out[row], np.vstack([np.hstack([ahead, behind[::-1]]), np.zeros((4 - n, 6))]))
        check(last[:, row], [ahead[-1], behind[-1]])


def test_adam_resumed_from_a_checkpoint_continues_the_same_run(tmp_path):
    """Optimizer: state and settings after load."""
    grads = np.array([[1.0, -2.0], [0.5, 3.0], [-4.0, 0.25], [2.0, 1.0]])
    expected, m, v = np.array([1.0, -1.0]), 0, 0
    for t, g in enumerate(grads, start=1):
        m, v = 0.6 * m + 0.4 * g, 0.8 * v + 0.2 * g * g
        expected = expected - 0.1 * (m / (1 - 0.6**t)) / (np.sqrt(v / (1 - 0.8**t)) + 1e-8)

    def train(weight, optimizer, some_grads):
        for g in some_grads:
            optimizer.zero_grad()
            (weight * torch.tensor(g)).sum().backward()
            optimizer.step()

    before = leaf([1, -1])
    first = torch.optim.Adam([before], lr=0.1, betas=(0.6, 0.8))
    train(before, first, grads[:2])
    torch.save(first.state_dict(), tmp_path / "adam.pt")
    after = leaf(before.tolist())
    second = torch.optim.Adam([after])  # default settings; the saved ones must win
    second.load_state_dict(torch.load(tmp_path / "adam.pt"))
    train(after, second, grads[2:])
    check(after, expected)


@in_own_process
def test_a_very_deep_graph_can_be_dropped_and_differentiated():
    """Stack overflow: freeing a long chain of operations."""
    x = leaf([1.0])

    def chain():
        y = x
        for _ in range(100_000):
            y = y + x
        return y

    unused = chain()
    check(unused, [100_001])
    del unused
    chain().sum().backward()
    check(x.grad, [100_001])


@pytest.mark.skipif(sys.platform != "linux", reason="reads resident memory the Linux way")
@in_own_process
def test_forward_passes_without_backward_do_not_pile_up_memory():
    """Memory growth: graphs that are never differentiated."""

    def resident_mb():
        with open("/proc/self/statm") as numbers:
            return int(numbers.read().split()[1]) * os.sysconf("SC_PAGE_SIZE") / 2**20

    torch.set_num_threads(1)
    gc.disable()  # freeing must not wait for the cycle collector
    model = nn.Sequential(nn.Linear(2, 1024), nn.Tanh(), nn.Linear(1024, 1))
    x = torch.ones(512, 2)
    for _ in range(10):
        model(x).sum().item()
    start = resident_mb()
    for _ in range(150):  # each graph holds at least 2 MB
        score = model(x).sum()
        assert score.requires_grad and np.isfinite(score.item())
    assert resident_mb() - start < 64


def heavy_work(scale):
    square = torch.full((256, 256), float(scale))
    return ((square @ torch.ones(256, 256)) / 256).double().mean()


class HeavyItems(torch.utils.data.Dataset):
    def __len__(self):
        return 6

    def __getitem__(self, index):
        return heavy_work(index)


@in_own_process
def test_loader_workers_can_compute_after_the_parent_used_its_threads():
    """Threads and fork: a thread pool inherited by DataLoader workers."""
    torch.set_num_threads(2)
    check(heavy_work(9), 9)
    loader = torch.utils.data.DataLoader(HeavyItems(), batch_size=2, num_workers=2)
    assert [batch.tolist() for batch in loader] == [[0, 1], [2, 3], [4, 5]]
    check(heavy_work(7), 7)


@in_own_process
def test_no_grad_applies_only_to_the_thread_that_entered_it():
    """Threads: gradient mode is per thread."""
    x, tracked = leaf([3.0]), []

    def train():
        y = (x * x).sum()
        tracked.append(y.requires_grad)
        y.backward()

    with torch.no_grad():
        other = threading.Thread(target=train)
        other.start()
        other.join()
        assert not (x * x).requires_grad
    assert tracked == [True]
    check(x.grad, [6])


def test_non_contiguous_tensors_survive_save_and_load(tmp_path):
    """Checkpoint: non-contiguous tensors."""
    grid = np.arange(12.0).reshape(3, 4)
    t = torch.tensor(grid)
    views = {"expanded": t[1].expand(5, 4), "turned": t.t(), "stepped": t[1:, 1::2]}
    torch.save(views, tmp_path / "views.pt")
    loaded = torch.load(tmp_path / "views.pt")
    check(loaded["expanded"], np.tile(grid[1], (5, 1)))
    check(loaded["turned"], grid.T)
    check(loaded["stepped"], grid[1:, 1::2])


@in_own_process
def test_flipped_numpy_array_is_refused_or_read_in_the_right_order():
    """NumPy interop: negative strides."""
    flipped = np.arange(6.0).reshape(2, 3)[::-1, ::-1]
    for convert in (torch.from_numpy, torch.as_tensor, torch.tensor):
        check(convert(flipped.copy()), [[5, 4, 3], [2, 1, 0]])
        try:
            result = convert(flipped)
        except ValueError as error:
            assert "stride" in str(error)
        else:
            check(result, [[5, 4, 3], [2, 1, 0]])
