//! Plans, and a cache of the most recently used.

use parking_lot::Mutex;
use rushlight_base::{Result, error};
use rushlight_cpu::simd_level;
use rustfft::{Fft, FftDirection, FftNum, FftPlanner, FftPlannerScalar};
use std::f64::consts::TAU;
use std::sync::Arc;

/// Bounds for each precision's cache. A plan that alone is larger is made for each call.
const CACHED_PLANS: usize = 64;
const CACHED_BYTES: usize = 64 << 20;

/// The most recently used comes last. A fork from Python waits for running operations, so it never finds this locked.
type Cache<T> = Mutex<Vec<(Key, Arc<Plan<T>>)>>;

/// Float32 or float64.
pub trait Float: FftNum + Default {
    fn of(value: f64) -> Self;
    fn cache() -> &'static Cache<Self>;
}

macro_rules! float {
    ($type:ty) => {
        impl Float for $type {
            #[inline(always)]
            fn of(value: f64) -> Self {
                value as $type
            }

            fn cache() -> &'static Cache<Self> {
                static CACHE: Cache<$type> = Mutex::new(Vec::new());
                &CACHE
            }
        }
    };
}

float!(f32);
float!(f64);

#[derive(Clone, Copy, PartialEq)]
pub struct Key {
    points: usize,
    is_real: bool,
    inverse: bool,
    is_scalar: bool,
}

pub struct Plan<T> {
    /// For a real signal of even length, this has half the points.
    pub fft: Arc<dyn Fft<T>>,
    /// For such a signal, the real and the imaginary parts of the factors in `real::untangle`.
    pub twiddles: [Vec<T>; 2],
    /// How many complex numbers of scratch memory a signal needs.
    pub scratch: usize,
    bytes: usize,
}

impl<T: Float> Plan<T> {
    pub fn complex(points: usize, inverse: bool) -> Result<Arc<Self>> {
        Self::cached(points, false, inverse)
    }

    pub fn real(points: usize, inverse: bool) -> Result<Arc<Self>> {
        Self::cached(points, true, inverse)
    }

    fn cached(points: usize, is_real: bool, inverse: bool) -> Result<Arc<Self>> {
        let key = Key { points, is_real, inverse, is_scalar: simd_level()? == "scalar" };
        let mut cache = T::cache().lock();
        if let Some(place) = cache.iter().rposition(|(other, _)| *other == key) {
            cache[place..].rotate_left(1);
            return Ok(cache[cache.len() - 1].1.clone());
        }
        drop(cache);
        let plan = Arc::new(Self::new(key)?);
        if plan.bytes <= CACHED_BYTES {
            let mut cache = T::cache().lock();
            cache.push((key, plan.clone()));
            while cache.len() > CACHED_PLANS || cache.iter().map(|(_, plan)| plan.bytes).sum::<usize>() > CACHED_BYTES {
                cache.remove(0);
            }
        }
        Ok(plan)
    }

    fn new(Key { points, is_real, inverse, is_scalar }: Key) -> Result<Self> {
        let is_halved = is_real && points.is_multiple_of(2);
        let length = if is_halved { points / 2 } else { points };
        // At most this many complex numbers for each point. A large prime factor needs a longer transform inside.
        let tables = if has_only_small_factors(length) { 3 } else { 12 };
        let bytes = length.saturating_mul(tables * 2 * size_of::<T>());
        if bytes > CACHED_BYTES && !can_allocate(bytes) {
            return Err(error!(OutOfMemory, "there is no memory for the tables of a transform of {points} points"));
        }
        // A planner builds on the plans that it has made, so a shared one would make the bits depend on earlier calls.
        let direction = if inverse { FftDirection::Inverse } else { FftDirection::Forward };
        let fft = match is_scalar {
            true => FftPlannerScalar::new().plan_fft(length, direction),
            false => FftPlanner::new().plan_fft(length, direction),
        };
        let twiddle = |bin: usize| {
            let (sin, cos) = (TAU * bin as f64 / points as f64).sin_cos();
            (T::of(-sin), T::of(if inverse { cos } else { -cos }))
        };
        let (real, imaginary) = (1..if is_halved { length.div_ceil(2) } else { 0 }).map(twiddle).unzip();
        let copies = if is_halved { 1 } else { 2 * usize::from(is_real) };
        let scratch = copies * crate::lines::padded::<[T; 2]>(length) + fft.get_immutable_scratch_len();
        Ok(Plan { fft, twiddles: [real, imaginary], scratch, bytes })
    }
}

/// The planner aborts the process if it gets no memory, so this asks first in a way that can fail.
fn can_allocate(bytes: usize) -> bool {
    let mut block = Vec::<u8>::new();
    let is_granted = block.try_reserve_exact(bytes).is_ok();
    // The compiler may remove an allocation that nothing uses.
    std::hint::black_box(block);
    is_granted
}

fn has_only_small_factors(mut length: usize) -> bool {
    for factor in [2, 3, 5, 7] {
        while length.is_multiple_of(factor) {
            length /= factor;
        }
    }
    length == 1
}
