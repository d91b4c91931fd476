"""Fourier transforms beside NumPy's, and the promises that need no oracle."""

import itertools
import math
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest

import rushlight as rl
from rushlight import fft, jit
from rushlight.autograd import gradcheck, gradgradcheck
from rushlight.signal import windows

TAKES_COMPLEX = {"fft": True, "ifft": True, "rfft": False, "irfft": True, "hfft": True, "ihfft": False}
# Each of the planner's methods: single butterflies, mixed radices, and Rader's and Bluestein's for primes.
LENGTHS = [*range(1, 41), 64, 97, 100, 194, 243, 400, 719, 1024, 1438, 2310, 4099, 65536]


@pytest.fixture
def threads():
    before = rl.get_num_threads()
    yield rl.set_num_threads
    rl.set_num_threads(before)


def signal(name, *shape, dtype=rl.float64):
    return rl.randn(shape, dtype=dtype.to_complex() if TAKES_COMPLEX[name] else dtype)


def array(x):
    return x.detach().cpu().numpy()


def assert_as_numpy(name, x, n, dim=-1, norm=None):
    ours = array(getattr(fft, name)(x, n, dim, norm))
    wide = array(x).astype(complex if x.is_complex() else float)
    wanted = getattr(numpy.fft, name)(wide, n, dim, norm)
    assert ours.shape == wanted.shape
    bound = 20 * rl.finfo(x.dtype.to_real()).eps * numpy.abs(wanted).max()
    assert numpy.abs(ours - wanted).max() <= bound, (x.shape, x.stride(), n, dim)


@pytest.mark.any_device
@pytest.mark.parametrize("dtype", [rl.float32, rl.float64])
@pytest.mark.parametrize("name", TAKES_COMPLEX)
def test_each_length_is_accurate(name, dtype):
    for n, norm in zip(LENGTHS, itertools.cycle((None, "ortho", "forward"))):
        assert_as_numpy(name, signal(name, 2, n, dtype=dtype), n, norm=norm)
    assert_as_numpy(name, rl.randn(3, 30, dtype=dtype), 37)


def layouts(x):
    """Tensors with the values of `x`."""
    yield x
    yield rl.stack([x, x], -1)[..., 1]
    yield rl.cat([x, x], 1)[:, : x.shape[1]]
    for order in ((2, 1, 0), (1, 0, 2), (0, 2, 1)):
        yield x.permute(order).contiguous().permute(order)


@pytest.mark.any_device
@pytest.mark.parametrize("name", TAKES_COMPLEX)
def test_any_dimension_with_any_strides_is_cut_or_padded(name):
    x = signal(name, 5, 19, 37, dtype=rl.float32)
    for dim, n in itertools.product(range(3), (None, 4, 50)):
        assert_as_numpy(name, x, n, dim)
        assert_as_numpy(name, x[:1, :, :1].expand(x.shape), n, dim)
        assert len({array(getattr(fft, name)(same, n, dim)).tobytes() for same in layouts(x)}) == 1


@pytest.mark.parametrize("name", TAKES_COMPLEX)
def test_bits_depend_on_neither_threads_nor_batch_nor_earlier_calls(name, threads):
    function = getattr(fft, name)
    for n in (6, 97, 400, 1024):
        x = signal(name, 131, n, dtype=rl.float32)
        alone = rl.stack([function(row) for row in x])
        for other in range(500, 570):  # more plans than the cache keeps
            function(x[0], other)
        for count in (1, 2, 3, 8):
            threads(count)
            assert rl.equal(function(x), alone) and rl.equal(function(x.T.contiguous(), dim=0).T, alone)


def test_threads_and_a_forked_child_share_the_plans():
    x = rl.randn(64, 512)
    lengths = range(300, 400)
    with ThreadPoolExecutor(4) as pool:
        results = pool.map(lambda n: fft.rfft(x, n), lengths)
        child = os.fork()
        if not child:
            os._exit(int(not rl.allclose(fft.irfft(fft.rfft(x)), x, atol=1e-5)))
        assert all(rl.equal(result, fft.rfft(x, n)) for n, result in zip(lengths, results, strict=True))
    assert os.waitpid(child, 0)[1] == 0


@pytest.mark.any_device
@pytest.mark.parametrize("name", TAKES_COMPLEX)
def test_first_and_second_derivatives(name):
    for n, dim, norm in [(None, 0, None), (1, 1, None), (2, 0, "ortho"), (5, 0, "forward"), (8, 1, None), (9, 1, None)]:
        parts = rl.randn(6, 3, 2, dtype=rl.float64, requires_grad=True)

        def function(parts, n=n, dim=dim, norm=norm):
            result = getattr(fft, name)(rl.view_as_complex(parts) if TAKES_COMPLEX[name] else parts, n, dim, norm)
            return (rl.view_as_real(result) if result.is_complex() else result).square()

        assert gradcheck(function, parts) and gradgradcheck(function, parts)


@pytest.mark.any_device
def test_a_spectrogram_and_its_window_have_second_derivatives():
    def function(x, window):
        return rl.istft(x.stft(6, 2, 5, window, return_complex=True) ** 2, 6, 2, 5, window)

    inputs = [(rl.rand(size, dtype=rl.float64) + 0.5).requires_grad_() for size in (9, 5)]
    assert gradcheck(function, inputs) and gradgradcheck(function, inputs)


@pytest.mark.any_device
@pytest.mark.parametrize("name", TAKES_COMPLEX)
def test_empty_inputs(name):
    function = getattr(fft, name)
    batch = signal(name, 0, 8).requires_grad_()
    assert function(batch).shape == (0, function(signal(name, 8)).shape[0])
    assert rl.autograd.grad(function(batch).abs().sum(), batch)[0].shape == (0, 8)
    padded = function(signal(name, 3, 0), 4)
    assert padded.numel() >= 9 and not padded.abs().any()


def test_a_nan_stays_in_its_own_signal():
    x = rl.randn(20, 16)
    x[7, 3] = math.nan
    for spectra in (fft.rfft(x), fft.fft(x.T, dim=0).T):
        assert spectra.abs().isnan().any(1).nonzero().tolist() == [[7]]


@pytest.mark.parametrize(
    ("source", "error", "said"),
    [
        ("fft.fft(x, 0)", RuntimeError, "at least one point, not 0"),
        ("fft.irfft(x[:, :1])", RuntimeError, "at least one point, not 0"),
        ("fft.fftn(x, (-2, 3))", RuntimeError, "at least one point, not -2"),
        ("fft.fft(x, 2**62)", RuntimeError, "large|overflow|many"),
        ("fft.rfft(x, 2**45)", rl.OutOfMemoryError, "allocate|memory"),
        ("fft.irfft(x, 2**63 - 1)", RuntimeError, "large|overflow|many"),
        ("fft.fft(x[0, 0])", IndexError, "0-dim"),
        ("fft.fft2(x[0])", IndexError, "dimension -2"),
        ("fft.fft(x, norm='none')", RuntimeError, "norm must be"),
        ("fft.fftn(x, dim=(), norm='none')", RuntimeError, "norm must be"),
        ("fft.rfft(x + 1j)", TypeError, "real tensor"),
        ("fft.fft(x.half())", NotImplementedError, "float16"),
        ("fft.fft(x.bfloat16())", NotImplementedError, "bfloat16"),
        ("fft.fftn(x, dim=(0, -2))", RuntimeError, "repeated"),
        ("fft.fftn(x, (1, 2, 3))", RuntimeError, "only 2 dimensions"),
        ("fft.fftn(x, (1, 2), 0)", RuntimeError, "2 lengths"),
        ("fft.rfftn(x, dim=())", RuntimeError, "at least one dimension"),
        ("fft.fft(x, out=rl.empty(0))", RuntimeError, "complex"),
        ("fft.fftfreq(-1)", RuntimeError, "negative"),
        ("fft.rfftfreq(4, dtype=rl.int64)", RuntimeError, "floating-point"),
        ("x.stft(8)", RuntimeError, "return_complex"),
        ("x.stft(40, return_complex=True)", RuntimeError, "too wide"),
        ("x.stft(40, center=False, return_complex=True)", RuntimeError, "does not fit"),
        ("x.stft(8, window=x[0], return_complex=True)", RuntimeError, "win_length"),
        ("x.stft(3, return_complex=True)", RuntimeError, "hop_length"),
        ("x.stft(8, pad_mode='edge', return_complex=True)", NotImplementedError, "pad_mode"),
        ("(x + 1j).stft(8, onesided=True)", RuntimeError, "onesided"),
        ("x.istft(8)", TypeError, "complex"),
        ("(x + 1j).istft(10)", RuntimeError, "6 or 10 frequencies, not 5"),
        ("(x + 1j).istft(8, 9)", RuntimeError, "gaps"),
        ("(x + 1j).istft(8, window=rl.hann_window(8), center=False)", RuntimeError, "overlap is zero"),
        ("(x + 1j).istft(8, return_complex=True)", RuntimeError, "onesided"),
        ("windows.hann(-1)", ValueError, "negative"),
        ("windows.cosine(3, dtype=rl.int64)", ValueError, "float32 or float64"),
        ("windows.exponential(3, center=1)", ValueError, "center"),
        ("windows.gaussian(3, std=0)", ValueError, "positive"),
        ("windows.general_cosine(3, a=[])", ValueError, "coefficient"),
    ],
)
def test_bad_input_is_named(source, error, said):
    with pytest.raises(error, match=said):
        eval(source, {"fft": fft, "rl": rl, "windows": windows, "x": rl.randn(5, 16)})


@pytest.mark.skipif(sys.platform != "linux", reason="it needs a limit on the address space")
def test_a_plan_without_memory_is_an_error():
    """The result fits in the limit, but the tables for a prime length would not."""
    script = """if True:
        import resource, rushlight as rl
        rl.fft.fft(rl.ones(8))
        used = int(open("/proc/self/statm").read().split()[0]) * resource.getpagesize()
        resource.setrlimit(resource.RLIMIT_AS, (used + 2**29, resource.getrlimit(resource.RLIMIT_AS)[1]))
        rl.fft.fft(rl.ones(8), 2**25 - 39)
    """
    done = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1 and "no memory for the tables" in done.stderr, done.stderr


def test_out_is_resized_and_may_be_the_input():
    x = signal("fft", 4, 6)
    wanted, narrow = fft.fft2(x), rl.empty(0, dtype=rl.complex64)
    assert fft.fft2(x, out=narrow) is narrow and rl.equal(narrow, wanted.to(rl.complex64))
    assert rl.equal(fft.fft2(x, out=x), wanted)
    assert fft.fftfreq(5, 0.5, out=rl.empty(0, dtype=rl.float64)).tolist() == [0, 0.4, 0.8, -0.8, -0.4]


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("mode", ["reflect", "constant", "replicate", "circular"])
def test_a_stored_trace_takes_signals_of_any_length(mode, tmp_path):
    def function(x):
        n, window = x.shape[-1], windows.hamming(16, sym=False)
        spectra = rl.stft(x * windows.nuttall(n), 16, 4, window=window, pad_mode=mode, return_complex=True)
        smooth = fft.irfft(fft.rfft(x, 2 * n, norm="ortho") * (-fft.rfftfreq(2 * n)).exp(), 2 * n)
        whole = fft.fftshift(fft.fftn(x, (3, n + 1)).abs() * fft.fftfreq(n + 1))
        return spectra.abs(), rl.istft(spectra, 16, 4, window=window, length=n), smooth, whole

    jit.save(jit.trace(function, rl.randn(2, 40)), tmp_path / "model")
    traced = jit.load(tmp_path / "model")
    for x in (rl.randn(2, 40), rl.randn(1, 9), rl.randn(5, 131)):
        assert all(rl.equal(ours, wanted) for ours, wanted in zip(traced(x), function(x), strict=True))


@pytest.mark.any_device
def test_only_a_gpu_takes_half_precision(device):
    x = rl.randn(3, 12).half()
    if rl.device(device).type == "cpu":
        with pytest.raises(NotImplementedError, match="float16"):
            fft.rfft(x)
        return
    spectrum = fft.rfft(x)
    assert spectrum.dtype == rl.complex32 and rl.equal(fft.irfft(spectrum), fft.irfft(spectrum.cfloat()).half())
    assert rl.equal(rl.view_as_real(spectrum), rl.view_as_real(fft.rfft(x.float())).half())
