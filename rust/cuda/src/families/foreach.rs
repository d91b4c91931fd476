//! Formulas and norms over lists of arrays: one launch, or two for norms, however long the list is.
//!
//! All functions here require what their primitive's description says.

use crate::kernel::{FLOATS, c_type};
use crate::teams::address;
use crate::walk::working_bits;
use crate::{Gpu, Grid, Kernel};
use rushlight_base::primitive::{BinaryOp, Formula, Norm};
use rushlight_base::{Buffers, Result};

/// The formulas that `foreach.cu` adds to the base crate's rows.
const OWN_ROWS: &[&str] = &["Zero", "Square", "AddTimes", "AddProduct", "AddQuotient", "Blend"];

/// Any conversion, and for each dtype every formula.
macro_rules! instances {
    ($($type:literal)*) => {
        &[
            &[FLOATS, FLOATS, &["Same"]],
            $(
                &[&[$type], &[$type], OWN_ROWS],
                &[&[$type], &[$type], Formula::UNARY_NAMES],
                &[&[$type], &[$type], Formula::BINARY_NAMES],
            )*
        ]
    };
}

pub static FORMULA: Kernel =
    Kernel::new(source!("foreach"), "foreach_formula", instances!("float" "double" "f16" "bf16"));
pub static NORM_PARTS: Kernel = Kernel::new(source!("foreach"), "norm_parts", &[&[FLOATS]]);
pub static NORM_TOTALS: Kernel = Kernel::new(source!("foreach"), "norm_totals", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&FORMULA, &NORM_PARTS, &NORM_TOTALS];

const THREADS: usize = 256;
/// The elements of a block: its threads, times their rounds, times their runs.
const FORMULA_BLOCK: usize = THREADS * 4 * 4;
const NORM_BLOCK: usize = THREADS * 16 * 4;

#[derive(Clone, Copy)]
#[repr(C)]
struct FormulaJob {
    y: *mut u8,
    inputs: [*mut u8; 3],
    n: usize,
    first_block: usize,
    number: u64,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct NormJob {
    array: *mut u8,
    n: usize,
    first_block: usize,
}

/// `exponent` is the number of all jobs, if the host knows it and it is their second operand.
fn row(formula: Formula, exponent: Option<f64>) -> &'static str {
    match (formula, exponent) {
        (Formula::Binary(BinaryOp::Pow), Some(2.0)) => "Square",
        (Formula::Binary(BinaryOp::Pow), Some(0.5)) => "Sqrt",
        (Formula::Binary(BinaryOp::Pow), Some(-0.5)) => "Rsqrt",
        (Formula::Binary(op), _) => op.name(),
        (Formula::Unary(op), _) => op.name(),
        (Formula::Zero, _) => "Zero",
        (Formula::Copy, _) => "Same",
        (Formula::AddScaled, _) => "AddTimes",
        (Formula::AddProduct, _) => "AddProduct",
        (Formula::AddQuotient, _) => "AddQuotient",
        (Formula::Lerp, _) => "Blend",
    }
}

pub unsafe fn foreach(gpu: &Gpu, formula: Formula, numbers: &[f64], inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (to, scale) = (outputs[0].dtype, address(inputs, 0));
    let (from, mut jobs, mut blocks) = (inputs.optional(1).map_or(to, |a| a.dtype), Vec::new(), 0);
    for (job, &number) in numbers.iter().enumerate().filter(|(job, _)| outputs[*job].numel() > 0) {
        let (y, n, number) = (outputs[job].address, outputs[job].numel(), working_bits(number, from));
        let inputs = [1, 2, 3].map(|slot| address(inputs, 3 * job + slot));
        jobs.push(FormulaJob { y, inputs, n, first_block: blocks, number });
        blocks += n.div_ceil(FORMULA_BLOCK);
    }
    let is_shared = |job: usize| numbers[job] == numbers[0] && inputs.optional(3 * job + 2).is_none();
    let row = row(formula, (scale.is_null() && (0..numbers.len()).all(is_shared)).then_some(numbers[0]));
    let (table, grid) = (gpu.upload(&jobs)?, Grid::new(blocks, THREADS));
    // SAFETY: the caller's promise, and each job's blocks cover its arrays.
    unsafe { launch!(gpu, FORMULA[c_type(to), c_type(from), row], grid, [table.address(), scale, jobs.len() as i32]) }
}

pub unsafe fn norms(gpu: &Gpu, norm: Norm, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (mut jobs, mut results, mut blocks) = (Vec::new(), Vec::new(), 0);
    for (job, x) in inputs.0.iter().flatten().enumerate() {
        let own = x.numel().div_ceil(NORM_BLOCK);
        jobs.extend((own > 0).then_some(NormJob { array: x.address, n: x.numel(), first_block: blocks }));
        results.extend(outputs.optional(job).map(|y| NormJob { array: y.address, n: own, first_block: blocks }));
        blocks += own;
    }
    if let [together] = &mut results[..] {
        together.n = blocks;
    }
    let (name, count) = (c_type(outputs[0].dtype), jobs.len());
    let (table, parts) = (gpu.upload(&[&jobs[..], &results].concat())?, gpu.workspace(8 * blocks)?);
    let (table, parts, norm) = (table.address(), parts.address(), norm as i32);
    // SAFETY: the caller's promise. Each block has a part, and the results follow the jobs in the table.
    unsafe {
        launch!(gpu, NORM_PARTS[name], Grid::new(blocks, THREADS), [parts, table, count as i32, norm])?;
        let grid = Grid::new(results.len(), THREADS);
        launch!(gpu, NORM_TOTALS[name], grid, [table.add(count * size_of::<NormJob>()), parts, norm])
    }
}
