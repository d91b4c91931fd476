//! Discrete Fourier transforms along one dimension of a strided array in host memory.
//!
//! `rustfft` transforms one contiguous complex signal. This crate adds real signals (`real.rs`), a cache of plans
//! (`plan.rs`), and batches with any strides (`lines.rs`). Each signal goes alone through one plan, so its bits depend
//! neither on the number of threads, nor on its strides, nor on its place in a batch.

mod lines;
mod plan;
mod real;

use lines::{Job, each_line};
use plan::{Float, Plan};
use real::Factors;
use rushlight_base::{Buffer, DType, Result};
use rustfft::num_complex::Complex;

/// What a transform takes and gives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind {
    /// Complex numbers on both sides.
    Complex,
    /// From real numbers to the whole spectrum.
    RealToWhole,
    /// From real numbers to the first `points / 2 + 1` bins, whose conjugates the others are.
    RealToHalf,
    /// From those bins to real numbers.
    HalfToReal,
}

/// A transform. An input or output of another length than its own is cut short, or continued with zeros.
#[derive(Clone, Copy, Debug)]
pub struct Transform {
    pub kind: Kind,
    /// The length of the signal, at least 1.
    pub points: usize,
    /// Whether the exponent is positive.
    pub inverse: bool,
    /// Multiplies the result.
    pub scale: f64,
    /// In a half spectrum, also multiplies each bin that stands for two. Adjoints need that.
    pub paired_scale: f64,
}

impl Transform {
    /// How many elements it takes, and how many it gives.
    pub fn lengths(&self) -> [usize; 2] {
        match self.kind {
            Kind::Complex | Kind::RealToWhole => [self.points; 2],
            Kind::RealToHalf => [self.points, self.points / 2 + 1],
            Kind::HalfToReal => [self.points / 2 + 1, self.points],
        }
    }

    /// Transforms along `dim`.
    ///
    /// # Safety
    /// Both buffers are valid host memory, and their shapes differ only at `dim`. The output has elements, and overlaps
    /// neither itself nor the input. Each is real or complex as the kind says, both in single or in double precision.
    pub unsafe fn run(&self, input: &Buffer, output: &Buffer, dim: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match input.dtype.to_real() {
                DType::F32 => self.run_in::<f32>(input, output, dim),
                _ => self.run_in::<f64>(input, output, dim),
            }
        }
    }

    /// # Safety
    /// As for `run`, with the precision of `T`.
    unsafe fn run_in<T: Float>(&self, input: &Buffer, output: &Buffer, dim: usize) -> Result<()> {
        let (points, scale) = (self.points, T::of(self.scale));
        let plan = match self.kind {
            Kind::Complex => Plan::<T>::complex(points, self.inverse),
            kind => Plan::<T>::real(points, kind == Kind::HalfToReal),
        }?;
        let factors = Factors {
            single: scale,
            paired: T::of(self.scale * self.paired_scale),
            conjugates: self.inverse != (self.kind == Kind::HalfToReal),
        };
        let job = Job { input, output, dim, lengths: self.lengths(), scratch: plan.scratch };
        // SAFETY: the caller's promise, by which the elements have the types that each closure takes.
        unsafe {
            match self.kind {
                Kind::Complex => each_line(&job, &|signal, spectrum: &mut [Complex<T>], scratch| {
                    plan.fft.process_immutable_with_scratch(signal, spectrum, scratch);
                    if self.scale != 1.0 {
                        spectrum.iter_mut().for_each(|bin| *bin = bin.scale(scale));
                    }
                }),
                Kind::RealToWhole => each_line(&job, &|signal, spectrum: &mut [Complex<T>], scratch| {
                    let (half, rest) = spectrum.split_at_mut(points / 2 + 1);
                    real::to_half(&plan, factors, signal, half, scratch);
                    rest.iter_mut().rev().zip(&half[1..]).for_each(|(bin, mirror)| *bin = mirror.conj());
                }),
                Kind::RealToHalf => {
                    each_line(&job, &|signal, half, scratch| real::to_half(&plan, factors, signal, half, scratch))
                }
                Kind::HalfToReal => {
                    each_line(&job, &|half, signal, scratch| real::from_half(&plan, factors, half, signal, scratch))
                }
            }
        }
    }
}
