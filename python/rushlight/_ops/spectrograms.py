"""The short-time Fourier transform and its inverse."""

from rushlight import _C
from rushlight._C import Tensor
from rushlight._support.frames import warn
from rushlight._support.tuples import as_integer

from ._common import any_invalid_async, arange_like
from ._define import operation
from ._sizes import always_equal, example_size, sym_min

__all__ = ["istft", "stft"]

# The least sum of squared windows that a sample may be divided by.
_LEAST_OVERLAP = 1e-11


def _lengths(n_fft: int, hop_length: int | None, win_length: int | None) -> tuple[int, int, int]:
    n_fft = as_integer(n_fft)
    hop = n_fft // 4 if hop_length is None else as_integer(hop_length)
    width = n_fft if win_length is None else as_integer(win_length)
    if n_fft <= 0:
        raise RuntimeError(f"n_fft must be positive, not {n_fft}")
    if hop <= 0:
        raise RuntimeError(f"hop_length must be positive, not {hop}")
    if not 0 < width <= n_fft:
        raise RuntimeError(f"win_length must be from 1 to n_fft, which is {n_fft}, not {width}")
    return n_fft, hop, width


def _widened(values: Tensor, added: int) -> Tensor:
    """With zeros on both sides, of which the right gets the odd one."""
    return values if always_equal(added, 0) else _C.constant_pad_nd(values, (added // 2, added - added // 2))


def _full_window(window: Tensor | None, width: int, n_fft: int, input: Tensor) -> Tensor:
    if window is None:
        window = _C.ones(width, dtype=input.dtype.to_real(), device=input.device)
    elif not isinstance(window, Tensor):
        raise TypeError(f"the window must be a tensor, not {type(window).__name__}")
    if window.ndim != 1 or window.shape[0] != width:
        raise RuntimeError(f"the window must be a vector of win_length, which is {width}, not {list(window.shape)}")
    return _widened(window, n_fft - width)


def _extended(signal: Tensor, amount: int, mode: str) -> Tensor:
    """As `nn.functional.pad` at both ends, which for a long signal would spend its time on indices."""
    if mode == "constant":
        return _C.constant_pad_nd(signal, (amount, amount))
    if mode not in ("reflect", "replicate", "circular"):
        raise NotImplementedError(f'pad_mode must be "constant", "reflect", "replicate" or "circular", not {mode!r}')
    length = signal.shape[-1]
    if length < {"reflect": amount + 1, "replicate": 1, "circular": amount}[mode]:
        raise RuntimeError(f"{mode} padding of n_fft // 2, which is {amount}, is too wide for {length} samples")
    if mode == "reflect":
        before, after = (signal.narrow(-1, start, amount).flip(-1) for start in (1, length - 1 - amount))
    elif mode == "replicate":
        before, after = (signal.narrow(-1, start, 1).expand(*signal.shape[:-1], amount) for start in (0, length - 1))
    else:
        before, after = (signal.narrow(-1, start, amount) for start in (length - amount, 0))
    return _C.cat((before, signal, after), -1)


@operation(method=True)
def stft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    pad_mode: str = "reflect",
    normalized: bool = False,
    onesided: bool | None = None,
    return_complex: bool | None = None,
    align_to_window: bool | None = None,
) -> Tensor:
    """The short-time Fourier transform of `([batch,] time)` signals, as `([batch,] frequencies, frames)`.

    Frames have `n_fft` samples, and start `hop_length` apart, by default a quarter of that. Each is multiplied by the
    `window`, which has `win_length` points and lies in its middle. With `center`, the signal is first padded so that
    frame `t` is centred on sample `t * hop_length`. Otherwise the frame starts there, or with `align_to_window`, its
    window does. Real signals give only `n_fft // 2 + 1` frequencies unless `onesided` is false, and they need
    `return_complex`. If that is false, a last dimension holds the real and the imaginary part.
    """
    if not (input.is_floating_point() or input.is_complex()):
        raise NotImplementedError(f"expected a floating-point or complex tensor, not {input.dtype}")
    if input.ndim not in (1, 2):
        raise RuntimeError(f"expected a signal or a batch of them, not shape {list(input.shape)}")
    n_fft, hop, width = _lengths(n_fft, hop_length, win_length)
    weights = None if window is None and always_equal(width, n_fft) else _full_window(window, width, n_fft, input)
    is_complex = input.is_complex() or (weights is not None and weights.is_complex())
    if return_complex is None and not is_complex:
        raise RuntimeError("a real signal needs the return_complex argument: pass return_complex=True")
    if onesided and is_complex:
        raise RuntimeError("the spectrum of a complex signal or window cannot be onesided")
    if center and align_to_window is not None:
        raise RuntimeError("align_to_window can be set only with center=False")
    if center:
        input = _extended(input, n_fft // 2, pad_mode)
    elif align_to_window:
        input = _widened(input, n_fft - width)
    if input.shape[-1] < n_fft:
        raise RuntimeError(f"a frame of n_fft={n_fft} does not fit in {input.shape[-1]} samples")
    frames = input.unfold(-1, n_fft, hop)
    transform = _C.fft_c2c if is_complex or not (onesided or onesided is None) else _C.fft_r2c
    spectra = transform(frames if weights is None else frames * weights, None, -1, "ortho" if normalized else None)
    spectra = spectra.transpose(-1, -2)
    return spectra if return_complex or return_complex is None else _C.view_as_real(spectra)


def _overlap_added(frames: Tensor, hop: int) -> Tensor:
    """The sum of frames that start `hop` apart, with perhaps some zeros after it. A row of samples shares an index."""
    *batch, count, width = frames.shape
    rows = (width + hop - 1) // hop
    if not always_equal(rows * hop, width):
        frames = _C.constant_pad_nd(frames, (0, rows * hop - width))
    places = arange_like(count + rows - 1, frames).unfold(0, rows, 1).flatten()
    sums = _C.zeros((*batch, count + rows - 1, hop), dtype=frames.dtype, device=frames.device)
    return sums.index_add_(-2, places, frames.reshape(*batch, count * rows, hop)).flatten(-2)


@operation(method=True)
def istft(
    input: Tensor,
    n_fft: int,
    hop_length: int | None = None,
    win_length: int | None = None,
    window: Tensor | None = None,
    center: bool = True,
    normalized: bool = False,
    onesided: bool | None = None,
    length: int | None = None,
    return_complex: bool = False,
) -> Tensor:
    """The inverse short-time Fourier transform. The result is trimmed or padded to `length`, if that is given.

    Every sample that is returned must be covered by a non-zero part of some window.
    """
    if not input.is_complex():
        raise TypeError(f"expected a complex tensor, as stft gives with return_complex=True, not {input.dtype}")
    if input.ndim not in (2, 3) or input.shape[-1] == 0:
        raise RuntimeError(
            f"expected ([batch,] frequencies, frames) with at least one frame, not shape {list(input.shape)}"
        )
    n_fft, hop, width = _lengths(n_fft, hop_length, win_length)
    if hop > width:
        raise RuntimeError(f"a hop_length of {hop} leaves gaps between windows of {width} points")
    bins, count = input.shape[-2:]
    weights = _full_window(window, width, n_fft, input)
    if weights.is_complex() and not return_complex:
        raise RuntimeError("a complex window needs return_complex=True")
    # A real result reads only the first half, so it need not be known which was given.
    allowed = (n_fft // 2 + 1,) if onesided else (n_fft,) if onesided is not None else (n_fft // 2 + 1, n_fft)
    if (bins - allowed[0]) * (bins - allowed[-1]) != 0:
        raise RuntimeError(f"n_fft={n_fft} needs {' or '.join(map(str, allowed))} frequencies, not {bins}")
    if return_complex and (onesided or bins != n_fft):
        raise RuntimeError("a onesided spectrum cannot give a complex signal")

    total, start = n_fft + hop * (count - 1), n_fft // 2 if center else 0
    wanted = total - 2 * start if length is None else as_integer(length)
    if wanted <= 0:
        raise RuntimeError(f"the signal would have {wanted} samples")
    transform = _C.fft_c2c if return_complex else _C.fft_c2r
    frames = transform(input.transpose(-1, -2), n_fft, -1, "ortho" if normalized else None, True) * weights
    kept = sym_min(wanted, total - start)
    overlap = _overlap_added((weights * weights).to(frames.dtype).expand(count, n_fft), hop).narrow(-1, start, kept)
    complaint = "the windows' overlap is zero at some samples, which cannot be restored (the NOLA condition)"
    if any_invalid_async(overlap.detach().abs() < _LEAST_OVERLAP, f"istft: {complaint}"):
        raise RuntimeError(complaint)
    if example_size(kept) < example_size(wanted):
        warn(
            f"the frames cover only {example_size(kept)} samples, so the signal is padded with zeros up to length",
            UserWarning,
        )
    signal = _overlap_added(frames, hop).narrow(-1, start, kept) / overlap
    return signal if length is None else _C.constant_pad_nd(signal, (0, wanted - kept))
