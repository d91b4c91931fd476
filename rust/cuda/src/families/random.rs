//! Random numbers. Each launch takes one Philox key from the generator, so nothing waits for the device.

use super::sort::sort;
use crate::kernel::{ALL_TYPES, FLOATS, c_type};
use crate::walk::{thread_each, working_bits};
use crate::{Gpu, Kernel};
use parking_lot::Mutex;
use rushlight_base::primitive::Distribution;
use rushlight_base::{Buffer, DType, GeneratorState, Result};

pub static DRAW: Kernel =
    Kernel::new(source!("random"), "draw", &[&[FLOATS, &["Uniform", "Normal", "Exponential", "Bernoulli"]]]);
pub static DRAW_INTEGERS: Kernel = Kernel::new(source!("random"), "draw_integers", &[&[ALL_TYPES]]);
pub static DRAW_SINGLY: Kernel = Kernel::new(source!("random"), "draw_singly", &[&[FLOATS, &["Gamma", "Poisson"]]]);
pub static KERNELS: &[&Kernel] = &[&DRAW, &DRAW_INTEGERS, &DRAW_SINGLY];

/// # Safety
/// The buffers are as `Primitive::Random` describes.
pub unsafe fn random(
    gpu: &Gpu,
    distribution: Distribution,
    state: &Mutex<GeneratorState>,
    parameter: Option<&Buffer>,
    y: &Buffer,
) -> Result<()> {
    let (key, n, element) = (state.lock().next_u64(), y.numel(), c_type(y.dtype));
    let step = if y.is_contiguous() { 1 } else { y.strides[0] };
    let (parameter, faults) = (parameter.map_or(std::ptr::null_mut(), |parameter| parameter.address), gpu.faults());
    // SAFETY: `y` has `n` elements that are `step` apart, and the parameter has as many.
    unsafe {
        let draw = |name, numbers: [f64; 2]| {
            let [a, b] = numbers.map(|number| working_bits(number, y.dtype));
            let grid = thread_each(n.div_ceil(if y.dtype == DType::F64 { 2 } else { 4 }));
            launch!(gpu, DRAW[element, name], grid, [y.address, parameter, n, step, key, a, b, faults])
        };
        let singly = |name| launch!(gpu, DRAW_SINGLY[element, name], thread_each(n), [y.address, parameter, n, step, key, faults]);
        let integers = |to: *mut u8, step: usize, low: i64, count: u64| {
            launch!(gpu, DRAW_INTEGERS[element], thread_each(n.div_ceil(2)), [to, n, step, key, low, count])
        };
        match distribution {
            Distribution::Uniform { low, high } => draw("Uniform", [low, high]),
            Distribution::Normal { mean, std } | Distribution::SerialNormal { mean, std } => {
                draw("Normal", [mean, std])
            }
            Distribution::Exponential { rate } => draw("Exponential", [1.0 / rate, 0.0]),
            Distribution::Bernoulli => draw("Bernoulli", [0.0; 2]),
            Distribution::Gamma => singly("Gamma"),
            Distribution::Poisson => singly("Poisson"),
            Distribution::Integers { low, count } => integers(y.address, step, low, count),
            // The order of 64-bit keys, among which ties are too rare to matter.
            Distribution::Permutation => {
                let keys = gpu.workspace(8 * n)?;
                let order = Buffer { shape: &[1, n], strides: &[n, 1], ..*y };
                integers(keys.address(), 1, 0, 0)?;
                sort(gpu, false, &Buffer { address: keys.address(), ..order }, &order)
            }
        }
    }
}
