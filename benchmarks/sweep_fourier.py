"""The sweep's Fourier transforms."""

from sweep_cases import CASES, operation
from workloads import floats


def transform(name, function, *shape, is_complex=False):
    """`function(torch.fft, input)`, with no gradient."""

    def build(torch):
        x = torch.view_as_complex(floats(torch, *shape, 2)) if is_complex else floats(torch, *shape)
        return lambda: [function(torch.fft, x)]

    CASES[f"fft/{name}"] = build


def spectrogram(name, *shape, is_inverse=False):
    """With Whisper's settings."""

    def build(torch):
        wave, window = floats(torch, *shape), torch.hann_window(400)
        if not is_inverse:
            return lambda: [torch.stft(wave, 400, 160, window=window, return_complex=True)]
        spectra = torch.stft(wave, 400, 160, window=window, return_complex=True)
        return lambda: [torch.istft(spectra, 400, 160, window=window)]

    CASES[f"fft/{name}"] = build


for points, many in ((400, 1000), (1024, 256), (65536, 8)):
    for label, batch in ((f"{points}", ()), (f"{many} of {points}", (many,))):
        transform(f"complex {label}", lambda fft, x: fft.fft(x), *batch, points, is_complex=True)
        transform(f"real {label}", lambda fft, x: fft.rfft(x), *batch, points)
    transform(f"to real {many} of {points}", lambda fft, x: fft.irfft(x), many, points // 2 + 1, is_complex=True)
transform("complex 256x256", lambda fft, x: fft.fft2(x), 256, 256, is_complex=True)
transform("real 256x256", lambda fft, x: fft.rfft2(x), 256, 256)
transform("to real 256x256", lambda fft, x: fft.irfft2(x), 256, 129, is_complex=True)
transform("columns of 1024", lambda fft, x: fft.fft(x, dim=0), 1024, 256, is_complex=True)
transform("prime 64 of 4099", lambda fft, x: fft.fft(x), 64, 4099, is_complex=True)
spectrogram("stft 1 s", 16000)
spectrogram("stft 30 s", 480000)
spectrogram("istft 30 s", 480000, is_inverse=True)
operation("fft/token mixing", lambda torch, x: torch.fft.fftn(x, dim=(1, 2)).real, (4, 128, 256))
operation(
    "fft/long convolution",
    lambda torch, x, taps: torch.fft.irfft(torch.fft.rfft(x, 2048) * torch.fft.rfft(taps, 2048))[..., :1024],
    (4, 64, 1024),
    (64, 1024),
)
