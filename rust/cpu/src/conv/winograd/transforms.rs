//! The linear maps of Winograd's method, and the loop that applies one to many squares.

use crate::gemm::Rows;
use crate::simd::{Real, Vector, with_simd};
use std::array::from_fn;

/// A linear map from `FROM` to `TO` values, to be applied along both sides of a square.
pub(super) trait Transform<const FROM: usize, const TO: usize> {
    fn apply<V: Vector>(values: [V; FROM]) -> [V; TO];
}

macro_rules! transforms {
    ($($(#[$doc:meta])* $name:ident: $from:literal -> $to:literal, |$values:pat_param| $result:expr;)*) => {$(
        $(#[$doc])*
        pub(super) struct $name;

        impl Transform<$from, $to> for $name {
            #[inline(always)]
            fn apply<V: Vector>($values: [V; $from]) -> [V; $to] {
                $result
            }
        }
    )*};
}

transforms! {
    /// `Bᵀ`.
    Inputs: 4 -> 4, |[a, b, c, d]| [a - c, b + c, c - b, d - b];
    /// `G`.
    Weights: 3 -> 4, |[a, b, c]| [a, (a + c + b) * V::of(0.5), (a + c - b) * V::of(0.5), c];
    /// `Aᵀ`.
    Outputs: 4 -> 2, |[a, b, c, d]| [a + b + c, b - c + d];
    /// `A`.
    OutputGradients: 2 -> 4, |[a, b]| [a, a + b, a - b, b];
    /// `Gᵀ`.
    WeightGradients: 4 -> 3, |[a, b, c, d]| [a + (b + c) * V::of(0.5), (b - c) * V::of(0.5), d + (b + c) * V::of(0.5)];
}

/// Squares whose elements are rows of channels. An element lies at its square's offset plus its own.
#[derive(Clone, Copy)]
pub(super) struct Squares<'a, T> {
    pub start: *mut T,
    pub squares: Rows<'a>,
    pub elements: Rows<'a>,
}

impl<T> Squares<'_, T> {
    /// `[elements, squares, pitch]`, with the elements `stride` apart.
    pub fn by_element(start: *mut T, stride: usize, pitch: usize) -> Self {
        Squares { start, squares: Rows::Every(pitch), elements: Rows::Every(stride) }
    }
}

/// Transforms `count` squares, and adds `bias` to every element. A transform to results answers false if one of them
/// may not be finite.
///
/// # Safety
/// The squares are valid for `channels` in whole vectors, and the bias for exactly that many.
#[inline(never)]
#[allow(clippy::needless_range_loop)]
pub(super) unsafe fn transform<T: Real, M: Transform<FROM, TO>, const FROM: usize, const TO: usize>(
    _: M,
    source: Squares<'_, T>,
    target: Squares<'_, T>,
    [count, channels]: [usize; 2],
    bias: Option<*const T>,
) -> bool {
    let reads: [[usize; FROM]; FROM] = from_fn(|row| from_fn(|column| source.elements.offset(row * FROM + column)));
    let writes: [[usize; TO]; TO] = from_fn(|row| from_fn(|column| target.elements.offset(row * TO + column)));
    // SAFETY: the caller's promise.
    with_simd!(S => unsafe {
        let zero = T::Vec::<S>::zero();
        let mut total = zero;
        for square in 0..count {
            let from = source.start.add(source.squares.offset(square));
            let to = target.start.add(target.squares.offset(square));
            let mut at = 0;
            while at < channels {
                let mut halfway = [[zero; FROM]; TO];
                for column in 0..FROM {
                    let mut values = [zero; FROM];
                    for row in 0..FROM {
                        values[row] = Vector::load(from.add(at + reads[row][column]));
                    }
                    let values = M::apply(values);
                    for row in 0..TO {
                        halfway[row][column] = values[row];
                    }
                }
                let mut sum = zero;
                for row in 0..TO {
                    let values = M::apply(halfway[row]);
                    for column in 0..TO {
                        let value = match bias {
                            Some(bias) if TO == 2 => values[column] + Vector::load_first(bias.add(at), channels - at),
                            _ => values[column],
                        };
                        value.store(to.add(at + writes[row][column]));
                        sum = sum + value;
                    }
                }
                if TO < FROM {
                    total = total + Vector::select(T::Vec::<S>::first(channels - at), sum, zero);
                }
                at += T::Vec::<S>::LANES;
            }
        }
        total.sum().to_f64().is_finite()
    })
}

/// The distance between points of `size` elements. It is an odd number of cache lines, lest all share a cache set.
pub(super) fn point_stride(size: usize) -> usize {
    (size.div_ceil(16) | 1) * 16
}
