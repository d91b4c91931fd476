//! What happens to a layer's sums on their way to memory, while they are still in cache.

use crate::math::{gelu_tanh_gate, quick_gelu, ramp, sigmoid, tanh};
use crate::number::{for_vectors, with_stored};
use crate::simd::{Simd, Stored, Vector, with_simd};
use rushlight_base::{Buffer, DType};

/// The vectors that GELU takes at once.
const TOGETHER: usize = 4;

/// An element-wise function that a layer can apply to its own results. Each lets NaN through.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Activation {
    Relu,
    Clamp { low: f32, high: f32 },
    LeakyRelu { slope: f32 },
    Gelu,
    GeluTanh,
    Silu,
    Sigmoid,
    Tanh,
    Hardswish,
    Hardsigmoid,
}

impl Activation {
    /// The lower and the upper bound, if the function does nothing but clamp. A tile can do that in registers.
    #[inline]
    pub fn bounds(self) -> Option<[f32; 2]> {
        match self {
            Activation::Relu => Some([0.0, f32::INFINITY]),
            Activation::Clamp { low, high } => Some([low, high]),
            _ => None,
        }
    }

    /// Each call compiles every function, so kernels leave all but clamping to [`Output::finish`].
    #[inline(always)]
    fn apply<V: Vector<Elem = f32>>(self, x: V) -> V {
        match self {
            Activation::Relu => V::zero().max(x),
            Activation::Clamp { low, high } => clamp(x, [V::splat(low), V::splat(high)]),
            Activation::LeakyRelu { slope } => V::select(x.gt(V::zero()), x, x * V::splat(slope)),
            Activation::Gelu => quick_gelu([x])[0],
            Activation::GeluTanh => x * gelu_tanh_gate(x),
            Activation::Silu => x * sigmoid(x),
            Activation::Sigmoid => sigmoid(x),
            Activation::Tanh => tanh(x),
            Activation::Hardswish => x * ramp(x),
            Activation::Hardsigmoid => ramp(x),
        }
    }

    /// Applies the function to rows of float32. Each side is a first element and the distance between rows.
    ///
    /// # Safety
    /// Both sides have those rows and columns. They are the same, or do not overlap.
    #[inline(never)]
    pub(crate) unsafe fn apply_to_rows(
        self,
        (source, source_pitch): (*const f32, usize),
        (target, target_pitch): (*mut f32, usize),
        [rows, columns]: [usize; 2],
    ) {
        // SAFETY: the caller's promise.
        with_simd!(S => unsafe {
            type V = <S as Simd>::F32;
            let (source, source_pitch, target, target_pitch, columns) = (source, source_pitch, target, target_pitch, columns);
            let whole = if self == Activation::Gelu { columns - columns % (TOGETHER * V::LANES) } else { 0 };
            for row in 0..if whole > 0 { rows } else { 0 } {
                for at in (0..whole).step_by(TOGETHER * V::LANES) {
                    let x = source.add(row * source_pitch + at).cast::<[V; TOGETHER]>().read_unaligned();
                    target.add(row * target_pitch + at).cast::<[V; TOGETHER]>().write_unaligned(quick_gelu(x));
                }
            }
            macro_rules! each_in_its_own_loop {
                ($($pattern:pat),*) => {
                    match self {
                        $(activation @ $pattern => for row in 0..rows {
                            let (from, to) = (source.add(row * source_pitch), target.add(row * target_pitch));
                            let mut at = whole;
                            while at < columns {
                                let x = V::load_first(from.add(at), columns - at);
                                activation.apply(x).store_first(to.add(at), columns - at);
                                at += V::LANES;
                            }
                        })*
                    }
                };
            }
            use Activation::*;
            each_in_its_own_loop!(
                Relu, Clamp { .. }, LeakyRelu { .. }, Gelu, GeluTanh, Silu, Sigmoid, Tanh, Hardswish, Hardsigmoid
            )
        })
    }
}

/// The operands' order lets NaN through.
#[inline(always)]
pub(crate) fn clamp<V: Vector>(x: V, [low, high]: [V; 2]) -> V {
    high.min(low.max(x))
}

/// `y = activation(product + bias + residual)`.
#[derive(Clone, Copy, Default)]
pub struct Epilogue<'a> {
    /// It has the shape, dtype and strides of `y`, and never overlaps it.
    pub residual: Option<Buffer<'a>>,
    pub activation: Option<Activation>,
}

/// A layer's result as a matrix of float32, bfloat16 or float16, together with its epilogue.
#[derive(Clone, Copy)]
pub struct Output {
    pub(crate) start: *mut u8,
    pub(crate) residual: Option<*const u8>,
    pub(crate) activation: Option<Activation>,
    pub(crate) dtype: DType,
    /// The distance between rows, in elements.
    pub(crate) pitch: usize,
}

// SAFETY: only addresses are shared. Every access through them is unsafe, and answers for races itself.
unsafe impl Sync for Output {}

impl Output {
    pub fn new(y: &Buffer<'_>, pitch: usize, epilogue: &Epilogue<'_>) -> Output {
        let residual = epilogue.residual.map(|residual| residual.address.cast_const());
        Output { start: y.address, residual, activation: epilogue.activation, dtype: y.dtype, pitch }
    }

    /// The part that starts at this row and column.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Output {
        let bytes = (row * self.pitch + column) * self.dtype.size();
        let residual = self.residual.map(|residual| residual.wrapping_add(bytes));
        Output { start: self.start.wrapping_add(bytes), residual, ..self }
    }

    /// Leaves a clamp to the caller, unless a residual has to be added first.
    #[inline]
    pub(crate) fn take_bounds(&mut self) -> Option<[f32; 2]> {
        let bounds = self.activation?.bounds().filter(|_| self.residual.is_none())?;
        self.activation = None;
        Some(bounds)
    }

    /// Adds the residual to float32 sums that hold the bias already, applies the activation, and stores the results,
    /// rounded once. The sums' rows lie `pitch` apart, and are spoilt. A float32 output may hold its own sums.
    ///
    /// # Safety
    /// The sums, the output and the residual have those rows and columns, which no other thread uses.
    pub unsafe fn finish(&self, sums: *mut f32, pitch: usize, size: [usize; 2]) {
        // SAFETY: the caller's promise.
        unsafe {
            if let Some(residual) = self.residual {
                with_stored!(self.dtype, T => add_rows::<T>((residual.cast(), self.pitch), (sums, pitch), size));
            }
            match self.activation {
                Some(activation) if self.dtype == DType::F32 => {
                    return activation.apply_to_rows((sums, pitch), (self.start.cast(), self.pitch), size);
                }
                Some(activation) => activation.apply_to_rows((sums, pitch), (sums, pitch), size),
                None if sums.cast() == self.start => return,
                None => {}
            }
            with_stored!(self.dtype, T => store_rows::<T>((sums, pitch), (self.start.cast(), self.pitch), size))
        }
    }
}

#[inline(never)]
unsafe fn add_rows<T: Stored<Wide = f32>>(
    (source, source_pitch): (*const T, usize),
    (sums, pitch): (*mut f32, usize),
    [rows, columns]: [usize; 2],
) {
    // SAFETY: the caller promises those rows and columns on both sides.
    with_simd!(S => unsafe {
        type V = <S as Simd>::F32;
        for row in 0..rows {
            let (from, to) = (source.add(row * source_pitch), sums.add(row * pitch));
            for_vectors!(V, columns, |at, count| {
                (V::load_first(to.add(at), count) + T::load_first(from.add(at), count)).store_first(to.add(at), count);
            });
        }
    })
}

#[inline(never)]
unsafe fn store_rows<T: Stored<Wide = f32>>(
    (sums, pitch): (*const f32, usize),
    (target, target_pitch): (*mut T, usize),
    [rows, columns]: [usize; 2],
) {
    // SAFETY: the caller promises those rows and columns on both sides.
    with_simd!(S => unsafe {
        type V = <S as Simd>::F32;
        for row in 0..rows {
            let (from, to) = (sums.add(row * pitch), target.add(row * target_pitch));
            for_vectors!(V, columns, |at, count| {
                T::store_first(V::load_first(from.add(at), count), to.add(at), count);
            });
        }
    })
}
