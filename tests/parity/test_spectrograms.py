"""The settings of `stft`, `istft` and the windows that PyTorch's operator samples leave out."""

import itertools

import numpy
import pytest

import rushlight as rl
from arrays import assert_strictly_close

torch = pytest.importorskip("torch", reason="PyTorch is not installed")
pytestmark = pytest.mark.filterwarnings("ignore::UserWarning")


def drawn(*shape, is_complex=False):
    parts = numpy.random.default_rng(shape).uniform(0.5, 1.5, (2, *shape))
    return parts[0] + 1j * parts[1] if is_complex else parts[0]


def outcome(lib, name, arrays, settings):
    """The result and the gradients, or the class of the error."""
    tensors = {key: lib.tensor(value, requires_grad=True) for key, value in arrays.items()}
    try:
        result = getattr(lib, name)(**tensors, **settings)
    except RuntimeError as error:
        return type(error)
    loss = (result * lib.tensor(drawn(*result.shape, is_complex=result.is_complex()))).real.sum()
    return [own.detach().resolve_conj().numpy() for own in (result, *lib.autograd.grad(loss, [*tensors.values()]))]


def assert_agree(name, arrays, **settings):
    ours, theirs = (outcome(lib, name, arrays, settings) for lib in (rl, torch))
    if isinstance(ours, type) or isinstance(theirs, type):
        assert ours is theirs, settings
        return
    for found, wanted in zip(ours, theirs, strict=True):
        assert_strictly_close(found, wanted, 1e-9, 1e-9, err_msg=str(settings))


PADDINGS = [
    *({"pad_mode": mode} for mode in ("reflect", "constant", "replicate", "circular")),
    *({"center": False, "align_to_window": aligned} for aligned in (None, False, True)),
]
SIZES = [(8, 3, 8), (9, 2, 5), (8, 1, 4), (2, 1, 2)]


@pytest.mark.parametrize("padding", PADDINGS, ids=str)
def test_stft(padding):
    for (n_fft, hop, width), kind, onesided in itertools.product(SIZES, range(3), (None, False, True)):
        arrays = {"input": drawn(2, 23, is_complex=kind == 1), "window": drawn(width, is_complex=kind == 2)}
        settings = {"n_fft": n_fft, "hop_length": hop, "win_length": width, "onesided": onesided}
        assert_agree("stft", arrays, **settings, **padding, normalized=hop == 2, return_complex=hop != 1)
    assert_agree("stft", {"input": drawn(23)}, n_fft=8, win_length=6, return_complex=True, **padding)


@pytest.mark.parametrize("length", [None, 7, 40])
@pytest.mark.parametrize("center", [False, True])
def test_istft(center, length):
    for (n_fft, hop, width), is_half, kind in itertools.product([*SIZES, (8, 2, 5)], (False, True), range(3)):
        bins = n_fft // 2 + 1 if is_half else n_fft
        arrays = {"input": drawn(2, bins, 6, is_complex=True), "window": drawn(width, is_complex=kind == 2)}
        settings = {"n_fft": n_fft, "hop_length": hop, "win_length": width, "center": center, "length": length}
        assert_agree("istft", arrays, **settings, normalized=hop == 2, return_complex=kind > 0)


@pytest.mark.parametrize("name", rl.signal.windows.__all__)
def test_windows(name):
    settings = {
        "exponential": {"tau": 2.5},
        "gaussian": {"std": 1.5},
        "general_cosine": {"a": [0.7, 0.2, 0.4]},
        "general_hamming": {"alpha": 0.3},
        "kaiser": {"beta": 5.0},
    }.get(name, {})
    for length, sym in itertools.product((0, 1, 2, 3, 8, 9), (False, True)):
        ours, theirs = (
            getattr(lib.signal.windows, name)(length, sym=sym, dtype=lib.float64, **settings).numpy()
            for lib in (rl, torch)
        )
        assert_strictly_close(ours, theirs, 1e-7, 1e-12)
