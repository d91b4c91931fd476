//! Formulas and norms over lists of arrays. All functions here require what their primitive's description says.

use crate::elementwise::{binary, copy, fill, unary};
use crate::math::maximum;
use crate::memory::Workspace;
use crate::number::{for_vectors, read, with_types, write};
use crate::simd::{BFloat16, Half, Real, Stored, Vector, with_simd};
use crate::strided::GRAIN;
use crate::threads::parallel_for;
use rushlight_base::primitive::{BinaryOp, Formula, Immediate, Norm};
use rushlight_base::{Buffer, Buffers, Result, Scalar};
use std::ops::Range;

/// The elements in one short sum of a norm.
const RUN: usize = 2048;

/// Evaluates `$body` at the current level, with the element and the vector of any float dtype.
macro_rules! with_floats {
    ($dtype:expr, $type:ident, $vector:ident => $body:expr) => {
        with_types!($dtype, $type => with_simd!(S => {
            type $vector = <<$type as Stored>::Wide as Real>::Vec<S>;
            $body
        }); F32 f32, F64 f64, BF16 BFloat16, F16 Half)
    };
}

pub(crate) unsafe fn foreach(formula: Formula, numbers: &[f64], inputs: Buffers, outputs: Buffers) -> Result<()> {
    // SAFETY: the caller's promise, which covers what each of these kernels requires.
    unsafe {
        let scale = inputs.optional(0).map_or(1.0, |scale| read(scale.address, scale.dtype).to_f64());
        for (job, number) in numbers.iter().enumerate().filter(|(job, _)| outputs[*job].numel() > 0) {
            let (own, y, s) = (Buffers(&inputs.0[1 + 3 * job..]), &outputs[job], number * scale);
            let immediate = own.optional(1).is_none().then_some(Immediate::Right(Scalar::Float(s)));
            match formula {
                Formula::Zero => fill(Scalar::Int(0), y),
                Formula::Copy => copy(&own[0], y),
                Formula::Unary(op) => unary(op, &own[0], y)?,
                Formula::Binary(op) => binary(op, immediate, own, y)?,
                Formula::AddScaled if immediate.is_some() => binary(BinaryOp::Add, immediate, own, y)?,
                Formula::AddScaled => binary(BinaryOp::AddScaled(Scalar::Float(s)), None, own, y)?,
                Formula::AddProduct | Formula::AddQuotient | Formula::Lerp => parallel_for(
                    y.numel(),
                    GRAIN,
                    |range| with_floats!(y.dtype, T, V => of_three::<T, V>(formula, s, own, y, range)),
                ),
            }
        }
    }
    Ok(())
}

#[inline(always)]
unsafe fn of_three<T, V>(formula: Formula, s: f64, inputs: Buffers, y: &Buffer, range: Range<usize>)
where
    T: Stored<Wide = V::Elem>,
    V: Vector,
{
    let start = |array: &Buffer| array.ptr::<T>().wrapping_add(range.start);
    let (a, b, c, y, s) = (start(&inputs[0]), start(&inputs[1]), inputs.optional(2).map(start), start(y), V::of(s));
    // SAFETY: the arrays have no gaps, and the counts keep every access within the range.
    unsafe {
        for_vectors!(V, range.len(), |at, count| {
            let (a, b): (V, V) = (T::load_first(a.add(at), count), T::load_first(b.add(at), count));
            let c = if let Some(c) = c { T::load_first(c.add(at), count) } else { s };
            let result = match formula {
                Formula::AddProduct => (b * c).mul_add(s, a),
                Formula::AddQuotient => (b / c).mul_add(s, a),
                _ => {
                    let near_start = c.abs().lt(V::of(0.5));
                    (b - a).mul_add(V::select(near_start, c, c - V::of(1.0)), V::select(near_start, a, b))
                }
            };
            T::store_first(result, y.add(at), count);
        });
    }
}

pub(crate) unsafe fn norms(norm: Norm, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let mut starts = vec![0];
    (0..inputs.0.len()).for_each(|job| starts.push(starts[job] + inputs[job].numel().div_ceil(RUN)));
    let parts = Workspace::<f64>::new(starts[inputs.0.len()])?;
    parallel_for(parts.len(), 4 * GRAIN / RUN, |range| {
        for part in range {
            let job = starts.partition_point(|&start| start <= part) - 1;
            let (x, first) = (&inputs[job], (part - starts[job]) * RUN);
            let len = RUN.min(x.numel() - first);
            // SAFETY: the run lies in `x`, which has no gaps, and no other task has this part.
            unsafe {
                let value = with_floats!(x.dtype, T, V => of_run::<T, V>(norm, x.ptr::<T>().add(first), len));
                parts.ptr().add(part).write(value);
            }
        }
    });
    for (job, y) in outputs.0.iter().flatten().enumerate() {
        let own = if outputs.0.len() == 1 { &parts[..] } else { &parts[starts[job]..starts[job + 1]] };
        let value = own.iter().fold(0.0, |total: f64, &part| match norm {
            Norm::Infinity if total.is_nan() || total >= part => total,
            Norm::Infinity => part,
            _ => total + part,
        });
        // SAFETY: `y` is one element.
        unsafe { write(y.address, y.dtype, Scalar::Float(if norm == Norm::Two { value.sqrt() } else { value })) };
    }
    Ok(())
}

#[inline(always)]
unsafe fn of_run<T: Stored<Wide = V::Elem>, V: Vector>(norm: Norm, x: *const T, len: usize) -> f64 {
    // Several totals take turns, so that no addition waits for the one before it.
    let mut totals = [V::zero(); 4];
    for_vectors!(V, len, |at, count| {
        // SAFETY: the caller promises `len` elements.
        let (x, [total, second, third, fourth]): (V, _) = (unsafe { T::load_first(x.add(at), count) }, totals);
        let total = match norm {
            Norm::One => total + x.abs(),
            Norm::Two => x.mul_add(x, total),
            Norm::Infinity => maximum(total, x.abs()),
        };
        totals = [second, third, fourth, total];
    });
    let [a, b, c, d] = totals;
    match norm {
        Norm::Infinity => maximum(maximum(a, b), maximum(c, d)).reduce(maximum),
        _ => ((a + b) + (c + d)).sum(),
    }
    .to_f64()
}
