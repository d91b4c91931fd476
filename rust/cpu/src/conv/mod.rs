//! Convolution and its two gradients. Each call takes the method whose estimated cost is the lowest for its shape.
//!
//! No method builds the whole im2col matrix. Those that have channels in the vectors' lanes, and the plain GEMM, read and
//! write `channels_last` arrays where they lie. Those that have pixels in the lanes are for contiguous arrays only.
//!
//! The methods are `planar` (pixels in the lanes, for few channels), `wide` (channels in the lanes), `winograd` (3×3
//! kernels) and a plain GEMM (1×1 kernels). Depthwise layers have a channel in each lane, except 3×3 ones with wide
//! rows, which take `stencil`. An input gradient may also take `col2im`.
//!
//! Every method copies a block of its input and collects a block of its results. 16-bit floats are widened and rounded
//! on those two ways, and the rest is float32. Where the processor has a dot product of bfloat16 pairs, `wide` and the
//! GEMMs pair the terms as they copy them.

mod col2im;
mod depthwise;
mod geometry;
mod integer;
mod parts;
mod patch;
mod planar;
mod stencil;
mod transposer;
mod wide;
mod winograd;

use crate::gemm::{Gemm, Matrix, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::number::with_float;
use crate::simd::Stored;
use crate::threads::{Shared, parallel_for};
use col2im::Col2Im;
use depthwise::Depthwise;
use geometry::Pass;
use planar::Planar;
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, Buffers, DType, Result};
use stencil::Stencil;
use wide::{Wide, WideWeightGrad};
use winograd::Winograd;

/// The cost of setting up a pass, in the time of a vector multiply-add.
const PHASE_COST: usize = 10_000;

/// The arrays of a [`Pass`].
#[derive(Clone, Copy)]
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

/// A small operand as it is computed with: where it lies, or a copy if it has 16 bits.
struct Widened<T: Stored> {
    start: Shared<T::Wide>,
    _copy: Option<Workspace<T::Wide>>,
}

impl<T: Stored> Widened<T> {
    /// # Safety
    /// `len` elements are readable.
    unsafe fn new(source: Shared<T>, len: usize) -> Result<Self> {
        if !T::IS_NARROW {
            return Ok(Widened { start: Shared(source.0.cast()), _copy: None });
        }
        let copy = Workspace::new(len)?;
        // SAFETY: the caller's promise.
        unsafe { Matrix::by_rows(source.0, 0).copy_to(1, len, copy.ptr(), 0) };
        Ok(Widened { start: Shared(copy.ptr()), _copy: Some(copy) })
    }

    /// # Safety
    /// The operands are those of the pass.
    unsafe fn bias(pass: &Pass, operands: &Operands<T>) -> Result<Option<Self>> {
        // SAFETY: the caller's promise.
        operands.bias.map(|bias| unsafe { Self::new(bias, pass.groups * pass.outputs) }).transpose()
    }

    /// The elements from `first` on, as a row that repeats.
    fn row(&self, first: usize) -> Matrix<T::Wide> {
        Matrix::by_rows(self.start.at(first), 0)
    }
}

/// Runs `Primitive::Conv`.
pub(crate) unsafe fn conv(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let buffers @ [x, weight, y] = [&inputs[0], &inputs[1], &outputs[0]];
    let (pass, bias) = (Pass::new(spec, x, weight, y).without_idle_taps(), inputs.optional(2));
    // SAFETY: the pass describes these buffers.
    unsafe {
        match y.dtype {
            DType::I64 => integer::convolve(&pass, &Operands::new(buffers, bias)),
            dtype => {
                with_float!(dtype, T => {
                    let (method, _) = Method::<T>::choose(&pass);
                    method.run(&pass, &Operands::new(buffers, bias), &mut None)?
                })
            }
        }
    }
    Ok(())
}

/// Runs `Primitive::ConvInputGrad`.
pub(crate) unsafe fn input_grad(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let buffers @ [dy, weight, dx] = [&inputs[0], &inputs[1], &outputs[0]];
    let forward = Pass::new(spec, dx, weight, dy);
    // SAFETY: the pass and its phases describe these buffers.
    unsafe {
        if dx.dtype != DType::I64 {
            return with_float!(dx.dtype, T => float_input_grad::<T>(&forward, &Operands::new(buffers, None)));
        }
        dx.ptr::<i64>().write_bytes(0, dx.numel());
        forward.phases().iter().for_each(|phase| integer::convolve(phase, &Operands::new(buffers, None)));
    }
    Ok(())
}

/// Runs `Primitive::ConvWeightGrad`.
pub(crate) unsafe fn weight_grad(spec: &ConvSpec, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
    let buffers @ [x, dweight, dy] = [&inputs[1], &outputs[0], &inputs[0]];
    let pass = Pass::new(spec, x, dweight, dy);
    // SAFETY: the pass describes these buffers.
    unsafe {
        match dweight.dtype {
            DType::I64 => integer::weight_grad(&pass, &Operands::new(buffers, None)),
            dtype => with_float!(dtype, T => float_weight_grad::<T>(&pass, &Operands::new(buffers, None))?),
        }
    }
    Ok(())
}

/// How to compute a pass.
#[allow(clippy::large_enum_variant)]
enum Method<'a, T: Stored> {
    /// One GEMM, in which each pixel is a row.
    Linear,
    /// A GEMM for each image and group.
    Pointwise,
    Stencil(Stencil),
    Depthwise(Depthwise),
    Planar(Planar<'a, T>),
    Wide(Wide<'a, T>),
    Winograd(Winograd<'a, T>),
}

impl<'a, T: Stored> Method<'a, T> {
    /// The best method and its cost for one group, which is given as 0 if no other need be considered.
    fn choose(pass: &'a Pass) -> (Self, usize) {
        let pixels = pass.pixels();
        if let Some(stencil) = Stencil::new::<T::Wide>(pass) {
            return (Method::Stencil(stencil), 0);
        } else if let Some(depthwise) = Depthwise::new::<T::Wide>(pass) {
            return (Method::Depthwise(depthwise), 0);
        } else if pass.is_linear() {
            return (Method::Linear, 0);
        } else if pass.is_pointwise()
            && !pass.channels_last
            && pixels >= 64
            && 20 * Tiles::<T::Wide>::current().padded(pixels) <= 21 * pixels
        {
            return (Method::Pointwise, 0);
        }
        let (direct, direct_cost) = Method::direct(pass);
        match Winograd::new(pass).map(|winograd| (winograd.cost(), winograd)) {
            Some((cost, winograd)) if cost < direct_cost => (Method::Winograd(winograd), cost),
            _ => (direct, direct_cost),
        }
    }

    /// The cheaper of the two methods that take any shape, and add up each product as it is.
    fn direct(pass: &'a Pass) -> (Self, usize) {
        let (planar, wide) = (Planar::new(pass), Wide::new(pass));
        let (planar_cost, wide_cost) = (if pass.channels_last { usize::MAX } else { planar.cost() }, wide.cost());
        if planar_cost <= wide_cost { (Method::Planar(planar), planar_cost) } else { (Method::Wide(wide), wide_cost) }
    }

    /// `packed` keeps the weights of the wide method from one phase to the next.
    unsafe fn run(&self, pass: &Pass, operands: &Operands<T>, packed: &mut Option<Workspace<T::Wide>>) -> Result<()> {
        let ((row, column), pixels, k) = (pass.weight_strides(), pass.pixels(), pass.inputs);
        let (weight, addend) = (Matrix { start: operands.weight.0, row, column }, operands.bias(0));
        let matrices = |x, y| (Matrix::by_rows(operands.source.0, x), Matrix::by_rows(operands.target.0, y));
        // SAFETY: the caller promises that the pass describes the operands.
        unsafe {
            match self {
                Method::Linear => {
                    let (a, c) = matrices(k, pass.outputs);
                    Gemm { m: pass.images * pixels, k, n: pass.outputs, a, b: weight.transposed(), addend, c }.run()
                }
                Method::Pointwise => {
                    let ((b, c), addend) = (matrices(pixels, pixels), addend.map(Matrix::transposed));
                    let gemm = Gemm { m: pass.outputs, k, n: pixels, a: weight, b, addend, c };
                    gemm.run_batch(pass.images * pass.groups, &|index| {
                        let group = index % pass.groups;
                        [group * pass.group_weights(), index * k * pixels, group * pass.outputs]
                    })
                }
                Method::Stencil(stencil) => stencil.run(operands),
                Method::Depthwise(depthwise) => depthwise.run(operands),
                Method::Planar(planar) => planar.run(operands),
                Method::Wide(wide) => match packed {
                    Some(packed) => wide.run(operands, packed),
                    None => wide.run(operands, packed.insert(wide::pack_weights(pass, operands.weight)?)),
                },
                Method::Winograd(winograd) => winograd::convolve(winograd, operands),
            }
        }
    }
}

unsafe fn float_input_grad<T: Stored>(forward: &Pass, operands: &Operands<T>) -> Result<()> {
    if let Some(stencil) = Stencil::new::<T::Wide>(forward) {
        // SAFETY: the caller's promise.
        return unsafe { stencil.input_grad(operands) };
    }
    let (phases, col2im, mut packed) = (forward.phases(), Col2Im::<T>::new(forward), None);
    let methods: Vec<_> = phases.iter().map(Method::choose).collect();
    let total = |&(_, cost): &(_, usize)| if cost == 0 { 0 } else { forward.groups * cost + PHASE_COST };
    if !forward.channels_last && forward.groups * col2im.cost() < methods.iter().map(total).sum() {
        // SAFETY: the caller's promise.
        return unsafe { col2im.run(operands) };
    }
    if phases.iter().map(Pass::pixels).sum::<usize>() < forward.source_plane() {
        parallel_for(forward.source_offset(forward.images, 0), TASK_COST, |range| {
            // SAFETY: the ranges are disjoint parts of the input's gradient.
            unsafe { operands.target.at(range.start).write_bytes(0, range.len()) }
        });
    }
    // SAFETY: the caller's promise.
    phases.iter().zip(&methods).try_for_each(|(phase, (method, _))| unsafe { method.run(phase, operands, &mut packed) })
}

unsafe fn float_weight_grad<T: Stored>(pass: &Pass, operands: &Operands<T>) -> Result<()> {
    // SAFETY: the caller promises that the pass describes the operands.
    unsafe {
        if let Some(stencil) = Stencil::new::<T::Wide>(pass) {
            return stencil.weight_grad(operands);
        } else if let Some(depthwise) = Depthwise::new::<T::Wide>(pass) {
            return depthwise.weight_grad(operands);
        } else if pass.is_linear() {
            let (m, n) = (pass.outputs, pass.inputs);
            let (a, b) = (Matrix::by_rows(operands.target.0, m).transposed(), Matrix::by_rows(operands.source.0, n));
            return Gemm {
                m,
                k: pass.images * pass.pixels(),
                n,
                a,
                b,
                addend: None,
                c: Matrix::by_rows(operands.weight.0, n),
            }
            .run();
        }
        let paired = WideWeightGrad::<T>::of_image_pairs(pass);
        let (planar, wide) = (Planar::new(pass), WideWeightGrad::new(pass, paired.as_ref()));
        let (planar_cost, wide_cost) =
            (if pass.channels_last { usize::MAX } else { planar.weight_grad_cost() }, wide.cost());
        if let Some(winograd) = Winograd::new(pass)
            && winograd.weight_grad_cost() < planar_cost.min(wide_cost)
            && winograd::try_weight_grad(&winograd, operands)?
        {
            return Ok(());
        }
        if planar_cost <= wide_cost { planar.weight_grad(operands) } else { wide.run(operands) }
    }
}
