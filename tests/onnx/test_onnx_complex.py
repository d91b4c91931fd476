"""ONNX export of Fourier transforms and of the complex tensors between them, with ONNX Runtime as the oracle."""

import pytest

import rushlight as rl
from arrays import assert_strictly_close
from onnx_sessions import exported
from rushlight import fft, nn

pytest.importorskip("onnx")
pytestmark = pytest.mark.filterwarnings("error")


class Spectral(nn.Module):
    """A layer of a Fourier neural operator."""

    def __init__(self):
        super().__init__()
        self.weight = nn.Parameter(rl.randn(3, 3, 4, dtype=rl.complex64))

    def forward(self, x):
        spectrum = fft.rfft(x)
        mixed = rl.zeros_like(spectrum)
        mixed[..., :4] = rl.einsum("bik,iok->bok", spectrum[..., :4], self.weight)
        return fft.irfft(mixed, x.shape[-1])


def spectrogram(x, **settings):
    return rl.stft(x[:, 0], 10, 4, window=rl.hann_window(10), return_complex=True, **settings)


def through_a_view(x):
    spectrum = fft.fft(x)
    spectrum[0].mul_(2)
    return spectrum.real


TRANSFORMS = [
    f"fft.{name}({source}, {settings})"
    for name in ("fft", "ifft", "rfft", "irfft", "hfft", "ihfft")
    for source in (("x",) if name in ("rfft", "ihfft") else ("x", "z"))
    for settings in ("", "7, 1, 'ortho'", "x.shape[2] - 3, norm='forward'")
]
OTHERS = """
    fft.irfft2(fft.rfft2(x.double()) * 2, x.shape[1:])
    fft.fftshift(fft.fftn(x.long())) * fft.fftfreq(x.shape[2])
    spectrogram(x)[..., :-1].abs() ** 2
    spectrogram(x, normalized=True, onesided=False, pad_mode="constant")
    rl.istft(spectrogram(x) * 1j, 10, 4, window=rl.hann_window(10), length=x.shape[2])
    z * z.conj().flip(0) - 2j + x - z.square()
    z / (z.flip(1) + 9) + x / (2 - 1j) + z / 3 + 1 / (z + 9)
    (z @ z.mT).sum(1) + (x.to(z.dtype) @ z.mH).mean(2)
    (1j * x).exp() * rl.polar(x, x) + z.angle() + z.imag
    rl.cat([z, x], 1).where(x[:, :1] > 0, 1j)[:, None, rl.tensor([4, 0])].squeeze(1).to(rl.complex128)
    rl.stack(nn.functional.pad(z, (1, 2)).unbind(1)).flatten(1).clone().add_(1j).mul_(2j)
""".strip().splitlines()


def assert_exports(function, **options):
    rl.manual_seed(0)
    run = exported(function, rl.randn(2, 3, 16), [0, 2], **options)
    for x in (rl.randn(2, 3, 16), rl.randn(1, 3, 21), rl.randn(4, 3, 12)):
        wanted = function(x).detach().numpy()
        assert_strictly_close(run(x)[0], wanted, 0, 1e-5 * abs(wanted).max())


@pytest.mark.parametrize("source", [*TRANSFORMS, *map(str.strip, OTHERS)])
def test_calls_agree_at_other_sizes(source):
    def function(x):
        result = eval(source, {**globals(), "fft": fft, "x": x, "z": rl.complex(x, x.flip(2))})
        return rl.view_as_real(result) if result.is_complex() else result

    assert_exports(function)


@pytest.mark.parametrize("opset", [17, 20])
def test_complex_weights(opset):
    assert_exports(Spectral(), opset_version=opset)


@pytest.mark.parametrize(
    ("function", "options", "said"),
    [
        (fft.fft, {}, "is complex: pass its parts"),
        (lambda x: fft.irfft(x), {"opset_version": 16}, "below opset 17"),
        (lambda x: fft.fft(x).log().real, {}, r"on complex numbers: log at \w+\.py:\d+"),
        (lambda x: fft.fft(x).bool(), {}, "complex numbers"),
        (lambda x: fft.fft(x).add(x, alpha=1j).real, {}, "complex numbers"),
        (through_a_view, {}, "through a view of complex numbers"),
        (Spectral(), {"export_params": False}, "complex weight 'weight'"),
    ],
)
def test_what_cannot_be_exported_says_so(function, options, said):
    with pytest.raises(NotImplementedError, match=said):
        rl.onnx.export(function, rl.randn(2, 3, 16), **options)
