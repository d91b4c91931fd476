//! Transforms of real signals.
//!
//! A signal of even length is read as a complex one of half the length, and one pass untangles the result. One of odd
//! length becomes a complex signal of the same length. The `realfft` crate does the same. With the copy that it needs,
//! since it overwrites its input, it took 1.5 and 1.7 times as long at 400 and 1,024 points, and 0.9 times at 65,536.

use crate::lines::padded;
use crate::plan::{Float, Plan};
use rustfft::num_complex::Complex;

/// What happens to the half spectrum, on its way in or out.
#[derive(Clone, Copy)]
pub struct Factors<T> {
    /// For the first bin, and the last of a signal of even length.
    pub single: T,
    /// For the others.
    pub paired: T,
    pub conjugates: bool,
}

impl<T: Float> Factors<T> {
    fn sign(self) -> T {
        T::of(if self.conjugates { -1.0 } else { 1.0 })
    }

    fn apply(self, bin: Complex<T>) -> Complex<T> {
        Complex::new(bin.re * self.paired, bin.im * self.paired * self.sign())
    }
}

fn real<T: Float>(value: T) -> Complex<T> {
    Complex::new(value, T::zero())
}

/// Takes `length` elements from the front, and leaves the rest aligned.
fn take<'a, E>(scratch: &mut &'a mut [E], length: usize) -> &'a mut [E] {
    &mut scratch.split_off_mut(..padded::<E>(length)).expect("the plan counts all scratch memory")[..length]
}

pub fn to_half<T: Float>(
    plan: &Plan<T>,
    factors: Factors<T>,
    signal: &[T],
    half: &mut [Complex<T>],
    mut scratch: &mut [Complex<T>],
) {
    let length = plan.fft.len();
    let spectrum = take(&mut scratch, length);
    if signal.len() == length {
        let widened = take(&mut scratch, length);
        widened.iter_mut().zip(signal).for_each(|(wide, &value)| *wide = real(value));
        plan.fft.process_immutable_with_scratch(widened, spectrum, scratch);
        half.iter_mut().zip(&*spectrum).for_each(|(bin, &value)| *bin = factors.apply(value));
        half[0] = real(spectrum[0].re * factors.single);
        return;
    }
    // SAFETY: a complex number is two real ones with their alignment, and the length is what the signal holds.
    let packed = unsafe { std::slice::from_raw_parts(signal.as_ptr().cast(), signal.len() / 2) };
    plan.fft.process_immutable_with_scratch(packed, spectrum, scratch);
    let scale = factors.paired * T::of(0.5);
    untangle(&plan.twiddles, &spectrum[1..], &mut half[1..length], T::one(), [scale, scale * factors.sign()]);
    half[0] = real((spectrum[0].re + spectrum[0].im) * factors.single);
    half[length] = real((spectrum[0].re - spectrum[0].im) * factors.single);
}

/// Ignores the imaginary parts that the spectrum of a real signal cannot have.
pub fn from_half<T: Float>(
    plan: &Plan<T>,
    factors: Factors<T>,
    half: &[Complex<T>],
    signal: &mut [T],
    mut scratch: &mut [Complex<T>],
) {
    let length = plan.fft.len();
    let spectrum = take(&mut scratch, length);
    if signal.len() == length {
        spectrum[0] = real(half[0].re * factors.single);
        for (place, &bin) in half.iter().enumerate().skip(1) {
            spectrum[place] = factors.apply(bin);
            spectrum[length - place] = spectrum[place].conj();
        }
        let widened = take(&mut scratch, length);
        plan.fft.process_immutable_with_scratch(spectrum, widened, scratch);
        signal.iter_mut().zip(widened).for_each(|(value, wide)| *value = wide.re);
        return;
    }
    let (first, last) = (half[0].re, half[length].re);
    spectrum[0] = Complex::new(first + last, first - last).scale(factors.single);
    untangle(&plan.twiddles, &half[1..length], &mut spectrum[1..], factors.sign(), [factors.paired; 2]);
    // SAFETY: as in `to_half`.
    let packed = unsafe { std::slice::from_raw_parts_mut(signal.as_mut_ptr().cast(), signal.len() / 2) };
    plan.fft.process_immutable_with_scratch(spectrum, packed, scratch);
}

/// Between the half spectrum and that of the packed signal, either way, for all bins but those at the ends.
///
/// With `a` a bin, `b` the conjugate of the bin as far from the other end, and `t` the twiddle, the two become
/// `(a + b) + t (a - b)` and the conjugate of `(a + b) - t (a - b)`. `sign` multiplies the source's imaginary parts, and
/// `scales` the two parts of the target. No product is fused, so each instruction set gives the same bits.
fn untangle<T: Float>(
    twiddles: &[Vec<T>; 2],
    source: &[Complex<T>],
    target: &mut [Complex<T>],
    sign: T,
    scales: [T; 2],
) {
    let pairs = source.len() / 2;
    let (front, rest) = target.split_at_mut(pairs);
    let (middle, back) = rest.split_at_mut(source.len() % 2);
    if let [bin] = middle {
        let Complex { re, im } = source[pairs];
        *bin = Complex::new((re + re) * scales[0], -(im + im) * sign * scales[1]);
    }
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: the processor has the feature.
        return unsafe { untangle_with_avx2(twiddles, source, front, back, sign, scales) };
    }
    untangle_pairs(twiddles, source, front, back, sign, scales)
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn untangle_with_avx2<T: Float>(
    twiddles: &[Vec<T>; 2],
    source: &[Complex<T>],
    front: &mut [Complex<T>],
    back: &mut [Complex<T>],
    sign: T,
    scales: [T; 2],
) {
    untangle_pairs(twiddles, source, front, back, sign, scales)
}

/// The compiler vectorises this, since it sees that all slices have one length and that none overlaps another.
#[inline(always)]
fn untangle_pairs<T: Float>(
    [real_parts, imaginary_parts]: &[Vec<T>; 2],
    source: &[Complex<T>],
    front: &mut [Complex<T>],
    back: &mut [Complex<T>],
    sign: T,
    [real_scale, imaginary_scale]: [T; 2],
) {
    let pairs = front.len();
    let (first, last) = (&source[..pairs], &source[source.len() - pairs..][..pairs]);
    let twiddles = real_parts.iter().zip(imaginary_parts);
    let bins = first.iter().zip(last.iter().rev()).zip(front.iter_mut().zip(back[..pairs].iter_mut().rev()));
    for (((a, b), (low, high)), (&re, &im)) in bins.zip(twiddles) {
        let sum = Complex::new(a.re + b.re, (a.im - b.im) * sign);
        let turned = Complex::new(re, im) * Complex::new(a.re - b.re, (a.im + b.im) * sign);
        *low = Complex::new((sum.re + turned.re) * real_scale, (sum.im + turned.im) * imaginary_scale);
        *high = Complex::new((sum.re - turned.re) * real_scale, (turned.im - sum.im) * imaginary_scale);
    }
}
