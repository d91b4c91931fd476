//! Which family runs which primitive.

use crate::families::{copy, elementwise, indexing, masks, random, reduce, scan, scatter, sort, update};
use crate::{Gpu, linalg};
use rushlight_base::{Buffers, Primitive, Result};

/// # Safety
/// As for `Backend::run`, with the device's context current.
pub(crate) unsafe fn run(gpu: &Gpu, primitive: &Primitive, inputs: Buffers, outputs: Buffers) -> Result<()> {
    use Primitive::*;
    // SAFETY: each kernel requires what its primitive describes, which the caller promises.
    unsafe {
        match *primitive {
            // Element-wise, reductions and indexing.
            Fill(value) => copy::fill(gpu, value, &outputs[0]),
            Copy => copy::copy(gpu, &inputs[0], &outputs[0]),
            Arange { start, step } => copy::arange(gpu, start, step, &outputs[0]),
            Unary(op) => elementwise::unary(gpu, op, &inputs[0], &outputs[0]),
            Binary(op, immediate) => elementwise::binary(gpu, op, immediate, inputs, &outputs[0]),
            Compare(how, immediate) => elementwise::compare(gpu, how, immediate, inputs, &outputs[0]),
            Where => elementwise::select(gpu, inputs, &outputs[0]),
            Rectify { slope } => masks::rectify(gpu, slope, &inputs[0], &outputs[0], &outputs[1]),
            ApplyMask { set, clear } => masks::apply_mask(gpu, [set, clear], &inputs[0], &inputs[1], &outputs[0]),
            RandomMask(spec) => masks::random_mask(gpu, spec, &outputs[0]),
            Random(kind, state) => random::random(gpu, kind, state, inputs.optional(0), &outputs[0]),
            Reduce { op, divisor } => reduce::reduce(gpu, op, divisor, &inputs[0], &outputs[0]),
            ArgReduce { largest, .. } => reduce::arg_reduce(gpu, largest, &inputs[0], &outputs[0]),
            Scan(op) => scan::scan(gpu, op, &inputs[0], &outputs[0]),
            Sort { descending } => sort::sort(gpu, descending, &inputs[0], &outputs[0]),
            SearchSorted { right } => sort::search_sorted(gpu, right, &inputs[0], &inputs[1], &outputs[0]),
            Nonzero => indexing::nonzero(gpu, &inputs[0], &outputs[0]),
            WrapIndex { dim, size } => indexing::wrap_index(gpu, dim, size, &inputs[0], &outputs[0]),
            Gather { dim } => indexing::gather(gpu, dim, &inputs[0], &inputs[1], &outputs[0]),
            Scatter { dim, combine } => scatter::scatter(gpu, dim, combine, &inputs[0], &inputs[1], &outputs[0]),
            Update(updates) => update::update(gpu, updates, inputs, outputs),
            Qr | Cholesky | SolveTriangular { .. } | Svd => linalg::run_on_host(gpu, primitive, inputs, outputs),

            // Products and layers.
            _ => bail!(NotImplemented, "{primitive:?} has no CUDA kernel"),
        }
    }
}
