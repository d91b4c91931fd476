//! Which family runs which primitive.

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
            Qr | Cholesky | SolveTriangular { .. } | Svd => linalg::run_on_host(gpu, primitive, inputs, outputs),

            // Products and layers.
            _ => bail!(NotImplemented, "{primitive:?} has no CUDA kernel"),
        }
    }
}
