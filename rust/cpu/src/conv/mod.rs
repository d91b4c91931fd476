//! Convolution and its two gradients. Each call takes the method whose estimated cost is the lowest for its shape.

mod depthwise;
mod geometry;
mod integer;
mod patch;
mod planar;
mod transposer;
mod wide;
mod winograd;

use crate::gemm::{Matrix, Product, TASK_COST, Tiles, add_parts};
use crate::memory::Workspace;
use crate::simd::Real;
use crate::threads::{Shared, parallel_for};
use depthwise::Depthwise;
use geometry::Pass;
use planar::Planar;
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, Buffers, DType, Result, bail};
use wide::{Wide, WideWeightGrad};
use winograd::Winograd;

/// The arrays of a [`Pass`].
struct Operands<T> {
    source: Shared<T>,
    weight: Shared<T>,
    bias: Option<Shared<T>>,
    target: Shared<T>,
}

impl<T: Copy> Operands<T> {
    fn new([source, weight, target]: [&Buffer<'_>; 3], bias: Option<&Buffer<'_>>) -> Self {
        let share = |buffer: &Buffer<'_>| Shared(buffer.ptr());
        Operands { source: share(source), weight: share(weight), bias: bias.map(share), target: share(target) }
    }

    /// The biases from output `first` on, as a row that repeats.
    fn bias(&self, first: usize) -> Option<Matrix<T>> {
        self.bias.map(|bias| Matrix::by_rows(bias.at(first), 0))
    }
}

/// Runs `Primitive::Conv`.
pub(crate) unsafe fn conv(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (x, weight, y) = (&inputs[0], &inputs[1], &outputs[0]);
    // SAFETY: the pass describes these buffers.
    unsafe { run(&[Pass::new(spec, x, weight, y).without_idle_taps()], [x, weight, y], inputs.optional(2)) }
}

/// Runs `Primitive::ConvInputGrad`.
pub(crate) unsafe fn input_grad(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let (dy, weight, dx) = (&inputs[0], &inputs[1], &outputs[0]);
    // SAFETY: the passes describe these buffers.
    unsafe { run(&Pass::new(spec, dx, weight, dy).phases(), [dy, weight, dx], None) }
}

/// Runs `Primitive::ConvWeightGrad`.
pub(crate) unsafe fn weight_grad(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let buffers @ [x, dweight, dy] = [&inputs[1], &outputs[0], &inputs[0]];
    let pass = Pass::new(spec, x, dweight, dy);
    // SAFETY: the pass describes these buffers.
    unsafe {
        match dweight.dtype {
            DType::F32 => return float_weight_grad::<f32>(&pass, &Operands::new(buffers, None)),
            DType::F64 => return float_weight_grad::<f64>(&pass, &Operands::new(buffers, None)),
            DType::I64 => integer::weight_grad(&pass, &Operands::new(buffers, None)),
            other => bail!(NotImplemented, "there is no convolution for {other}"),
        }
    }
    Ok(())
}

/// Runs passes that write disjoint places of the target, and clears the places that none writes.
unsafe fn run(passes: &[Pass], buffers: [&Buffer<'_>; 3], bias: Option<&Buffer<'_>>) -> Result<()> {
    let target = buffers[2];
    let plane: usize = target.shape[2..].iter().product();
    if target.dtype == DType::I64 || passes.iter().map(Pass::pixels).sum::<usize>() < plane {
        let bytes = Shared(target.address);
        parallel_for(target.numel() * target.dtype.size(), 4 * TASK_COST, |range| {
            // SAFETY: the target is contiguous, and the ranges are disjoint.
            unsafe { bytes.at(range.start).write_bytes(0, range.len()) }
        });
    }
    // SAFETY: the caller promises that the passes describe the buffers.
    unsafe {
        match target.dtype {
            DType::F32 => return run_floats::<f32>(passes, &Operands::new(buffers, bias)),
            DType::F64 => return run_floats::<f64>(passes, &Operands::new(buffers, bias)),
            DType::I64 => {
                if let Some(bias) = bias {
                    let planes = std::slice::from_raw_parts_mut(target.ptr::<i64>(), target.numel()).chunks_mut(plane);
                    planes
                        .enumerate()
                        .for_each(|(index, plane)| plane.fill(*bias.ptr::<i64>().add(index % bias.numel())));
                }
                passes.iter().for_each(|pass| integer::accumulate(pass, &Operands::new(buffers, None)));
            }
            other => bail!(NotImplemented, "there is no convolution for {other}"),
        }
    }
    Ok(())
}

unsafe fn run_floats<T: Real>(passes: &[Pass], operands: &Operands<T>) -> Result<()> {
    let mut packed = None;
    for pass in passes {
        // SAFETY: the caller promises that the passes describe the operands.
        unsafe {
            if let Some(depthwise) = Depthwise::new::<T>(pass) {
                depthwise.run(operands)?;
                continue;
            }
            if pass.is_pointwise() && pointwise(pass, operands)? {
                continue;
            }
            let (planar, wide) = (Planar::new(pass), Wide::new(pass));
            if let Some(winograd) =
                Winograd::new(pass).filter(|winograd| winograd.cost() < planar.cost().min(wide.cost()))
            {
                winograd.run(operands)?;
                continue;
            }
            if planar.cost() <= wide.cost() {
                planar.run(operands)?;
                continue;
            }
            if packed.is_none() {
                packed = Some(wide::pack_weights(pass, operands.weight)?);
            }
            wide.run(operands, packed.as_deref().unwrap_or_default())?;
        }
    }
    Ok(())
}

/// Runs a pointwise pass as plain matrix products, if their rows would fill the vectors.
unsafe fn pointwise<T: Real>(pass: &Pass, operands: &Operands<T>) -> Result<bool> {
    let ((row, column), pixels) = (pass.weight_strides(), pass.pixels());
    let (weight, addend) = (Matrix { start: operands.weight.0, row, column }, operands.bias(0));
    let (x, y, k) = (operands.source.0, operands.target.0, pass.inputs);
    if pixels == 1 && pass.groups == 1 {
        let (a, c) = (Matrix::by_rows(x, k), Matrix::by_rows(y, pass.outputs));
        // SAFETY: each image is one row.
        unsafe { Product { m: pass.images, k, n: pass.outputs, a, b: weight.transposed(), addend, c }.run()? };
    } else if pixels >= 64 && 20 * Tiles::<T>::current().padded(pixels) <= 21 * pixels {
        let (b, addend, c) = (Matrix::by_rows(x, pixels), addend.map(Matrix::transposed), Matrix::by_rows(y, pixels));
        let offsets = |index: usize| {
            let group = index % pass.groups;
            [group * pass.group_weights(), index * k * pixels, group * pass.outputs]
        };
        let product = Product { m: pass.outputs, k, n: pixels, a: weight, b, addend, c };
        // SAFETY: each group of each image is one product.
        unsafe { product.run_batch(pass.images * pass.groups, &offsets)? };
    } else {
        return Ok(false);
    }
    Ok(true)
}

unsafe fn float_weight_grad<T: Real>(pass: &Pass, operands: &Operands<T>) -> Result<()> {
    // SAFETY: the caller promises that the pass describes the operands.
    unsafe {
        if pass.is_pointwise() && pass.pixels() == 1 && pass.groups == 1 {
            let (m, n) = (pass.outputs, pass.inputs);
            let (a, b) = (Matrix::by_rows(operands.target.0, m).transposed(), Matrix::by_rows(operands.source.0, n));
            return Product { m, k: pass.images, n, a, b, addend: None, c: Matrix::by_rows(operands.weight.0, n) }
                .run();
        }
        if let Some(depthwise) = Depthwise::new::<T>(pass) {
            return depthwise.weight_grad(operands);
        }
        let (planar, wide) = (Planar::new(pass), WideWeightGrad::new(pass));
        let direct = planar.weight_grad_cost().min(wide.cost());
        if let Some(winograd) = Winograd::new(pass).filter(|winograd| winograd.weight_grad_cost() < direct) {
            return winograd.weight_grad(operands);
        }
        if planar.weight_grad_cost() <= wide.cost() { planar.weight_grad(operands) } else { wide.run(operands) }
    }
}

/// Weight gradients of parts of the batch. Their number follows from the shape alone, and they are added in order.
struct WeightParts<T: Copy> {
    count: usize,
    size: usize,
    first: Shared<T>,
    others: Workspace<T>,
}

impl<T: Real> WeightParts<T> {
    fn new(pass: &Pass, operands: &Operands<T>, wanted: usize) -> Result<Self> {
        let size = pass.groups * pass.group_weights();
        let count = 1 << wanted.min((1 << 20) / size).max(1).ilog2();
        Ok(WeightParts { count, size, first: operands.weight, others: Workspace::new((count - 1) * size)? })
    }

    fn part(&self, index: usize) -> *mut T {
        if index == 0 { self.first.0 } else { self.others.ptr().wrapping_add((index - 1) * self.size) }
    }

    /// # Safety
    /// Every part has been written.
    unsafe fn add_up(self) {
        if self.count > 1 {
            // SAFETY: the parts are arrays of one size.
            unsafe { add_parts(self.first.0, self.others.ptr(), self.count - 1, self.size) }
        }
    }
}
