//! Arrays for tests, and a way to run a primitive at every SIMD level and on several thread counts.

use crate::simd::{Level, with_level};
use crate::{Cpu, number, set_num_threads};
use parking_lot::Mutex;
use rushlight_base::{Backend, Buffer, Buffers, DType, GeneratorState, Layout, Primitive, Result, Scalar};

/// What memory holds before anything is written. As a float it is huge, so that reading it shows.
const UNWRITTEN: u8 = 0x7b;

#[derive(Clone, PartialEq)]
pub struct Array {
    memory: Vec<u64>,
    pub dtype: DType,
    pub layout: Layout,
}

impl Array {
    fn with_layout(dtype: DType, layout: Layout) -> Array {
        let words = ((layout.offset + layout.span()) * dtype.size()).div_ceil(8) + 8;
        Array { memory: vec![u64::from_ne_bytes([UNWRITTEN; 8]); words], dtype, layout }
    }

    /// Contiguous, and not aligned for any vector.
    pub fn empty(dtype: DType, shape: &[usize]) -> Array {
        Array::with_layout(dtype, Layout { offset: 1, ..Layout::contiguous(shape) })
    }

    pub fn new(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<Scalar>>) -> Array {
        Array::empty(dtype, shape).holding(values)
    }

    /// Seeded values in `low..high`.
    pub fn random(dtype: DType, shape: &[usize], seed: u64, low: f64, high: f64) -> Array {
        let mut state = GeneratorState::new(seed);
        let draw = || low + (high - low) * f64::from(state.next_u32()) / 2f64.powi(32);
        Array::new(dtype, shape, std::iter::repeat_with(draw))
    }

    fn holding(mut self, values: impl IntoIterator<Item = impl Into<Scalar>>) -> Array {
        let start = self.memory.as_mut_ptr().cast::<u8>();
        for (offset, value) in self.offsets().into_iter().zip(values) {
            // SAFETY: the memory covers the layout.
            unsafe { number::write(start.add(offset * self.dtype.size()), self.dtype, value.into()) };
        }
        self
    }

    /// The same values, with the dimensions in memory in `order`, and every `step`-th place used.
    pub fn rearranged(&self, order: &[usize], step: usize) -> Array {
        let mut layout = Layout::in_order(&self.layout.shape, order);
        layout.strides.iter_mut().for_each(|stride| *stride *= step);
        Array::with_layout(self.dtype, layout).holding(self.scalars())
    }

    /// The same values, contiguous, with gaps, in reverse order of dimensions, and with the last two swapped.
    pub fn arrangements(&self) -> [Array; 4] {
        let rank = self.layout.shape.len();
        let (usual, reversed): (Vec<_>, Vec<_>) = ((0..rank).collect(), (0..rank).rev().collect());
        let mut swapped = usual.clone();
        swapped[rank.saturating_sub(2)..].reverse();
        [(&usual, 1), (&usual, 3), (&reversed, 1), (&swapped, 1)].map(|(order, step)| self.rearranged(order, step))
    }

    pub fn expanded(&self, shape: &[usize]) -> Array {
        let layout = Layout { shape: shape.into(), strides: self.layout.broadcast_strides(shape), ..self.layout };
        Array { layout, ..self.clone() }
    }

    /// Where the elements are, in row-major order.
    pub fn offsets(&self) -> Vec<usize> {
        let dims = self.layout.shape.iter().zip(&self.layout.strides);
        dims.fold(vec![self.layout.offset], |starts, (&size, &stride)| {
            starts.iter().flat_map(|start| (0..size).map(move |i| start + i * stride)).collect()
        })
    }

    pub fn scalars(&self) -> Vec<Scalar> {
        let start = self.memory.as_ptr().cast::<u8>();
        // SAFETY: the memory covers the layout.
        let read = |offset: usize| unsafe { number::read(start.add(offset * self.dtype.size()), self.dtype) };
        self.offsets().into_iter().map(read).collect()
    }

    pub fn values(&self) -> Vec<f64> {
        self.scalars().into_iter().map(Scalar::to_f64).collect()
    }

    fn is_untouched_between_elements(&self) -> bool {
        let mut bytes: Vec<u8> = self.memory.iter().flat_map(|word| word.to_ne_bytes()).collect();
        let size = self.dtype.size();
        self.offsets().into_iter().for_each(|offset| bytes[offset * size..][..size].fill(UNWRITTEN));
        bytes.iter().all(|&byte| byte == UNWRITTEN)
    }

    fn buffer_at(&self, memory: *const u64) -> Buffer<'_> {
        let address = memory.cast::<u8>().cast_mut().wrapping_add(self.layout.offset * self.dtype.size());
        Buffer { address, dtype: self.dtype, shape: &self.layout.shape, strides: &self.layout.strides }
    }
}

/// Runs `primitive` once, on copies of `outputs`, and answers those that are present.
pub fn run(primitive: Primitive<'_>, inputs: &[Option<&Array>], outputs: &[Option<&Array>]) -> Result<Vec<Array>> {
    let mut results: Vec<Array> = outputs.iter().flatten().map(|&array| array.clone()).collect();
    let mut memories = results.iter_mut().map(|array| array.memory.as_mut_ptr());
    let outputs: Vec<_> = outputs.iter().map(|array| Some((*array)?.buffer_at(memories.next()?))).collect();
    let inputs: Vec<_> = inputs.iter().map(|array| array.map(|array| array.buffer_at(array.memory.as_ptr()))).collect();
    // SAFETY: tests pass what the primitive describes.
    unsafe { Cpu.run(&primitive, Buffers(&inputs), Buffers(&outputs)) }?;
    Ok(results)
}

/// The results at each SIMD level. Checks that nothing else was written, and that the thread count changes no bit.
pub fn run_everywhere(
    primitive: Primitive<'_>,
    inputs: &[Option<&Array>],
    outputs: &[Option<&Array>],
) -> Vec<Vec<Array>> {
    static THREAD_COUNT: Mutex<()> = Mutex::new(());
    let _alone = THREAD_COUNT.lock();
    // SAFETY: the processor has the level.
    let at = |level| unsafe { with_level(level, || run(primitive, inputs, outputs).unwrap()) };
    set_num_threads(1);
    let results: Vec<_> = Level::supported().into_iter().map(at).collect();
    assert!(results.iter().flatten().all(Array::is_untouched_between_elements), "{primitive:?} wrote outside");
    if inputs.iter().chain(outputs).flatten().any(|array| array.layout.numel() > 4000) {
        for threads in [2, 3, 8] {
            set_num_threads(threads);
            assert!(at(Level::supported()[0]) == results[0], "{primitive:?} differs on {threads} threads");
        }
    }
    results
}

/// Checks every output everywhere, to within `tolerance` times the expected size plus one.
#[track_caller]
pub fn check(
    primitive: Primitive<'_>,
    inputs: &[Option<&Array>],
    outputs: &[Option<&Array>],
    expected: &[&[f64]],
    tolerance: f64,
) {
    for (level, results) in Level::supported().into_iter().zip(run_everywhere(primitive, inputs, outputs)) {
        assert_eq!(results.len(), expected.len());
        for (output, (result, expected)) in results.iter().zip(expected).enumerate() {
            assert_eq!(result.layout.numel(), expected.len());
            for (i, (got, &want)) in result.values().into_iter().zip(*expected).enumerate() {
                let close = want.is_finite() && (got - want).abs() <= tolerance * (1.0 + want.abs());
                assert!(
                    got == want || close || (got.is_nan() && want.is_nan()),
                    "{primitive:?} at {level:?} on {:?}: output {output} has {got} at {i}, not {want}",
                    inputs.iter().flatten().map(|array| (array.dtype, &array.layout)).collect::<Vec<_>>()
                );
            }
        }
    }
}

/// What a few roundings in `dtype` may cost.
pub fn tolerance(dtype: DType) -> f64 {
    match dtype {
        DType::BF16 => 8e-3,
        DType::F16 => 1e-3,
        DType::F32 => 1e-5,
        DType::F64 => 1e-12,
        _ => 0.0,
    }
}
