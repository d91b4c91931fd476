//! Optimizer steps: one launch for all parameters of a dtype, which finds them in a table.

use crate::kernel::{FLOATS, c_type};
use crate::walk::working_bits;
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{Rule, Update};
use rushlight_base::{Buffer, Buffers, DType, Result};
use std::ops::Range;

pub static UPDATE: Kernel = Kernel::new(source!("update"), "update", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&UPDATE];

const THREADS: usize = 256;
const ROUNDS: usize = 4;

#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Job {
    gradient: usize,
    arrays: [usize; 4],
    n: usize,
    /// This parameter has the blocks from here to the next one's.
    first_block: usize,
    weight_decay: u64,
    shrink: u64,
    rate: u64,
    eps: u64,
    first: [u64; 2],
    second: [u64; 2],
    m_rate: u64,
    g_rate: u64,
    root_scale: u64,
    rule: i32,
    maximize: i32,
    variant: i32,
    fresh: i32,
}

impl Job {
    /// Without its arrays. The rules are numbered as in the kernel.
    fn new(update: &Update, dtype: DType) -> Job {
        let bits = |number: f64| working_bits(number, dtype);
        let decay = |keep: f64| [keep, 1.0 - keep].map(bits);
        let (weight_decay, shrink) = (bits(update.weight_decay), bits(update.shrink));
        let job = Job { weight_decay, shrink, maximize: update.maximize.into(), ..Job::default() };
        match update.rule {
            Rule::Sgd { lr, momentum, dampening, nesterov, first: fresh } => {
                let first = [momentum, 1.0 - dampening].map(bits);
                Job { rule: 0, rate: bits(lr), first, variant: nesterov.into(), fresh: fresh.into(), ..job }
            }
            Rule::Adam { beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive } => {
                let [rate, eps, m_rate, g_rate, root_scale] = [1.0, eps, m_rate, g_rate, root_scale].map(bits);
                let (first, second, variant) = (decay(beta1), decay(beta2), adaptive.into());
                Job { rule: 1, rate, eps, first, second, m_rate, g_rate, root_scale, variant, ..job }
            }
            Rule::Adamax { beta1, beta2, eps, rate } => {
                Job { rule: 2, rate: bits(rate), eps: bits(eps), first: decay(beta1), second: decay(beta2), ..job }
            }
            Rule::Adadelta { lr, rho, eps } => {
                Job { rule: 3, rate: bits(lr), eps: bits(eps), first: decay(rho), ..job }
            }
            Rule::Adagrad { rate, eps } => Job { rule: 4, rate: bits(rate), eps: bits(eps), ..job },
            Rule::RmsProp { lr, alpha, eps, momentum } => {
                Job { rule: 5, rate: bits(lr), eps: bits(eps), first: decay(alpha), second: decay(momentum), ..job }
            }
        }
    }
}

/// # Safety
/// The buffers are as [`Update`] describes.
pub unsafe fn update(gpu: &Gpu, updates: &[Update], inputs: Buffers, outputs: Buffers) -> Result<()> {
    let run = |members: Range<usize>| {
        for dtype in [DType::F32, DType::BF16, DType::F16, DType::F64] {
            let (mut jobs, mut blocks, run) = (Vec::new(), 0, if dtype == DType::F64 { 2 } else { 4 });
            for i in members.clone().filter(|&i| inputs[i].dtype == dtype && inputs[i].numel() > 0) {
                let arrays = [0, 1, 2, 3].map(|slot| outputs.optional(4 * i + slot).map_or(0, |x| x.address as usize));
                let (gradient, n) = (inputs[i].address as usize, inputs[i].numel());
                jobs.push(Job { gradient, arrays, n, first_block: blocks, ..Job::new(&updates[i], dtype) });
                blocks += n.div_ceil(THREADS * ROUNDS * run);
            }
            if !jobs.is_empty() {
                let (table, grid) = (gpu.upload(&jobs)?, Grid::new(blocks, THREADS));
                // SAFETY: the caller's promise, and no two of these jobs write the same memory.
                unsafe { launch!(gpu, UPDATE[c_type(dtype)], grid, [table.address(), jobs.len() as i32]) }?;
            }
        }
        Ok(())
    };
    // Updates of one parameter happen in order, so a launch ends before a parameter that it has already.
    let (mut start, mut ends_by_start) = (0, std::collections::BTreeMap::new());
    for i in 0..updates.len() {
        let span = bytes_of(&outputs[4 * i]);
        if span.is_empty() {
            continue;
        }
        if ends_by_start.range(..span.end).next_back().is_some_and(|(_, &end)| end > span.start) {
            run(start..i)?;
            ends_by_start.clear();
            start = i;
        }
        ends_by_start.insert(span.start, span.end);
    }
    run(start..updates.len())
}

fn bytes_of(parameter: &Buffer) -> Range<usize> {
    parameter.address as usize..parameter.address as usize + parameter.numel() * parameter.dtype.size()
}
