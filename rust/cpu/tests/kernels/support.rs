//! Arrays, seeded numbers, and the check that every kernel goes through.

use half::{bf16, f16};
use parking_lot::Mutex;
use rushlight_base::{Backend, Buffer, Buffers, DType, Element, Layout, Primitive, Result, Scalar};
use rushlight_cpu::{Cpu, Level, set_num_threads, with_level};

#[allow(dead_code)]
#[path = "../../src/memory/os.rs"]
mod os;

/// Evaluates `$body` with `$type` naming a dtype's element. A bool is any byte.
macro_rules! with_element {
    ($dtype:expr, $type:ident => $body:expr) => {
        with_element!($dtype, $type => $body; Bool u8, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($variant:ident $element:ty),*) => {
        match $dtype {
            $(DType::$variant => {
                type $type = $element;
                $body
            })*
            other => panic!("arrays of {other} are not offered"),
        }
    };
}

/// `value` as an array of `dtype` would hold it.
pub fn rounded(value: impl Into<Scalar>, dtype: DType) -> f64 {
    let value = if dtype == DType::Bool { value.into().to_bool().into() } else { value.into() };
    with_element!(dtype, T => T::from_scalar(value).to_scalar().to_f64())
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

/// Naive functions to compare with.
pub type OfOne = fn(f64) -> f64;
pub type OfTwo<T = f64> = fn(T, T) -> T;

/// A seeded stream of numbers.
pub struct Random(pub u64);

impl Random {
    fn next(&mut self) -> u64 {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        self.0 >> 33
    }

    /// Both ends are included.
    pub fn between(&mut self, low: usize, high: usize) -> usize {
        low + self.next() as usize % (high - low + 1)
    }

    pub fn pick<T: Copy>(&mut self, choices: &[T]) -> T {
        choices[self.between(0, choices.len() - 1)]
    }

    /// Floats in `[-1, 1)`, or small integers.
    pub fn array(&mut self, dtype: DType, shape: &[usize]) -> Array {
        let mut value = || match dtype {
            DType::Bool => self.between(0, 3).min(1) as f64,
            _ if dtype.is_float() => rounded(f64::from(self.next() as f32 / (1 << 30) as f32 - 1.0), dtype),
            _ => self.between(0, 40) as f64 - 20.0,
        };
        Array::new(dtype, shape, (0..shape.iter().product()).map(|_| value()).collect())
    }
}

/// Values in row-major order, and how a kernel is to see them.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub shape: Vec<usize>,
    pub strides: Vec<usize>,
    pub values: Vec<f64>,
}

impl Array {
    pub fn new(dtype: DType, shape: &[usize], values: Vec<f64>) -> Array {
        assert_eq!(values.len(), shape.iter().product::<usize>());
        Array { dtype, shape: shape.to_vec(), strides: Layout::contiguous(shape).strides.to_vec(), values }
    }

    /// As many of `values` as the shape has room for, rounded to `dtype`.
    pub fn of(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<Scalar>>) -> Array {
        let values = values.into_iter().take(shape.iter().product());
        Array::new(dtype, shape, values.map(|value| rounded(value, dtype)).collect())
    }

    /// Seeded values in `low..high`.
    pub fn uniform(dtype: DType, shape: &[usize], seed: u64, low: f64, high: f64) -> Array {
        let mut random = Random(seed.wrapping_mul(0x9e37_79b9_7f4a_7c15));
        Array::of(dtype, shape, std::iter::repeat_with(|| low + (high - low) * random.next() as f64 / 2f64.powi(31)))
    }

    pub fn zeros(dtype: DType, shape: &[usize]) -> Array {
        Array::new(dtype, shape, vec![0.0; shape.iter().product()])
    }

    /// Lays the dimensions out in `order`, outermost first, with `spacing` between neighbouring elements.
    pub fn laid_out(mut self, order: &[usize], spacing: usize) -> Array {
        self.strides = Layout::in_order(&self.shape, order).strides.iter().map(|stride| stride * spacing).collect();
        self
    }

    /// The same values: contiguous, with gaps, in reverse order of dimensions, and with the last two swapped.
    pub fn arrangements(&self) -> [Array; 4] {
        let rank = self.shape.len();
        let (usual, reversed): (Vec<_>, Vec<_>) = ((0..rank).collect(), (0..rank).rev().collect());
        let mut swapped = usual.clone();
        swapped[rank.saturating_sub(2)..].reverse();
        [(&usual, 1), (&usual, 3), (&reversed, 1), (&swapped, 1)]
            .map(|(order, spacing)| self.clone().laid_out(order, spacing))
    }

    /// Broadcasts a contiguous array.
    pub fn expanded(&self, shape: &[usize]) -> Array {
        let strides = Layout::contiguous(&self.shape).broadcast_strides(shape).to_vec();
        let mut wide = Array { dtype: self.dtype, shape: shape.to_vec(), strides, values: Vec::new() };
        wide.values = wide.offsets().into_iter().map(|offset| self.values[offset]).collect();
        wide
    }

    /// Repeats the first slice along `dim`, with a stride of 0.
    pub fn repeated(mut self, dim: usize) -> Array {
        let inner: usize = self.shape[dim + 1..].iter().product();
        for at in 0..self.values.len() {
            self.values[at] = self.values[at - at / inner % self.shape[dim] * inner];
        }
        self.strides[dim] = 0;
        self
    }

    pub fn offsets(&self) -> Vec<usize> {
        self.shape.iter().zip(&self.strides).fold(vec![0], |offsets, (&size, &stride)| {
            offsets.iter().flat_map(|offset| (0..size).map(move |index| offset + index * stride)).collect()
        })
    }
}

/// An array's elements, in memory that ends at a page which cannot be touched.
struct Stored<'a> {
    array: &'a Array,
    offsets: Vec<usize>,
    mapping: (*mut u8, usize),
    start: *mut u8,
    bytes: usize,
}

const PAGE: usize = 1 << 16;

impl<'a> Stored<'a> {
    fn new(array: &'a Array) -> Self {
        let offsets = array.offsets();
        let bytes = offsets.iter().max().map_or(0, |last| last + 1) * array.dtype.size();
        let open = bytes.next_multiple_of(PAGE);
        let base = os::reserve(open + PAGE).expect("there are addresses left");
        // SAFETY: the pages were just reserved. The last stays closed.
        let is_usable = open == 0 || unsafe { os::commit(base, open) };
        assert!(is_usable);
        let base = base as *mut u8;
        let stored =
            Stored { array, offsets, mapping: (base, open + PAGE), start: base.wrapping_add(open - bytes), bytes };
        stored.spoil();
        stored.write();
        stored
    }

    fn write(&self) {
        with_element!(self.array.dtype, T => for (&offset, &value) in self.offsets.iter().zip(&self.array.values) {
            // SAFETY: the offsets lie within the memory.
            unsafe { *self.start.cast::<T>().add(offset) = T::from_scalar(value.into()) };
        })
    }

    fn is_spoilt_between_elements(&self) -> bool {
        let (mut bytes, size) = (self.bits().to_vec(), self.array.dtype.size());
        self.offsets.iter().for_each(|offset| bytes[offset * size..][..size].fill(0xff));
        bytes.iter().all(|&byte| byte == 0xff)
    }

    /// Makes every float NaN.
    fn spoil(&self) {
        // SAFETY: those bytes are this array's.
        unsafe { self.start.write_bytes(0xff, self.bytes) }
    }

    fn bits(&self) -> &[u8] {
        // SAFETY: those bytes are this array's.
        unsafe { std::slice::from_raw_parts(self.start, self.bytes) }
    }

    fn read(&self) -> Array {
        // SAFETY: the offsets lie within the memory.
        let value = |&offset: &usize| unsafe {
            with_element!(self.array.dtype, T => (*self.start.cast::<T>().add(offset)).to_scalar().to_f64())
        };
        Array::new(self.array.dtype, &self.array.shape, self.offsets.iter().map(value).collect())
    }

    fn buffer(&self) -> Buffer<'a> {
        Buffer { address: self.start, dtype: self.array.dtype, shape: &self.array.shape, strides: &self.array.strides }
    }
}

impl Drop for Stored<'_> {
    fn drop(&mut self) {
        // SAFETY: the mapping is this array's alone.
        unsafe { os::unreserve(self.mapping.0 as usize, self.mapping.1) };
    }
}

fn store<'a>(arrays: &[Option<&'a Array>]) -> Vec<Option<Stored<'a>>> {
    arrays.iter().map(|array| array.map(Stored::new)).collect()
}

fn launch(primitive: &Primitive<'_>, inputs: &[Option<Stored<'_>>], outputs: &[Option<Stored<'_>>]) -> Result<()> {
    outputs.iter().flatten().for_each(if primitive.updates_outputs() { Stored::write } else { Stored::spoil });
    let [inputs, outputs] =
        [inputs, outputs].map(|all| all.iter().map(|one| one.as_ref().map(Stored::buffer)).collect::<Vec<_>>());
    primitive.check(Buffers(&inputs), Buffers(&outputs)).unwrap();
    // SAFETY: the tests pass what the primitives describe.
    unsafe { Cpu.run(primitive, Buffers(&inputs), Buffers(&outputs)) }
}

/// Runs a primitive once, and returns those outputs that are present. `outputs` gives their shapes and dtypes.
pub fn run(primitive: Primitive<'_>, inputs: &[Option<&Array>], outputs: &[Option<&Array>]) -> Result<Vec<Array>> {
    let outputs = store(outputs);
    launch(&primitive, &store(inputs), &outputs)?;
    Ok(outputs.iter().flatten().map(Stored::read).collect())
}

/// Holds the thread count still for one test at a time.
pub static THREAD_COUNT: Mutex<()> = Mutex::new(());

/// The outputs that are present, at each SIMD level. Checks that nothing between their elements was written, and that
/// their bits are the same on any number of threads.
pub fn run_everywhere(
    primitive: Primitive<'_>,
    inputs: &[Option<&Array>],
    outputs: &[Option<&Array>],
) -> Vec<Vec<Array>> {
    let is_tiny = inputs.iter().chain(outputs).flatten().all(|array| array.values.len() < 256);
    let (stored, levels) = (store(inputs), Level::supported());
    let outputs: Vec<_> = levels.iter().map(|_| store(outputs)).collect();
    let (_guard, mut first_bits, mut results) = (THREAD_COUNT.lock(), Vec::new(), Vec::new());
    for &threads in &[1, 2, 3, 8][..if is_tiny { 1 } else { 4 }] {
        set_num_threads(threads);
        for (index, (&level, outputs)) in levels.iter().zip(&outputs).enumerate() {
            // SAFETY: the level is a supported one.
            unsafe { with_level(level, || launch(&primitive, &stored, outputs)) }.expect("the kernel succeeds");
            let present = || outputs.iter().flatten();
            let bits: Vec<_> = present().map(|output| output.bits().to_vec()).collect();
            if threads > 1 {
                assert!(bits == first_bits[index], "{} changes on {threads} threads", case(&primitive, inputs, level));
                continue;
            }
            assert!(present().all(Stored::is_spoilt_between_elements), "{} strays", case(&primitive, inputs, level));
            first_bits.push(bits);
            results.push(present().map(Stored::read).collect());
        }
    }
    results
}

fn case(primitive: &Primitive<'_>, inputs: &[Option<&Array>], level: Level) -> String {
    let layouts: Vec<_> = inputs.iter().flatten().map(|array| (array.dtype, &array.shape, &array.strides)).collect();
    format!("{primitive:?} of {layouts:?} at {level:?}")
}

/// Checks the outputs everywhere. `allowed(output, expected)` is how far a finite value may be off.
#[track_caller]
fn compare(
    primitive: Primitive<'_>,
    inputs: &[Option<&Array>],
    outputs: &[Option<&Array>],
    expected: &[&[f64]],
    allowed: impl Fn(usize, f64) -> f64,
) {
    for (level, results) in Level::supported().into_iter().zip(run_everywhere(primitive, inputs, outputs)) {
        assert_eq!(results.len(), expected.len());
        for (output, (result, expected)) in results.iter().zip(expected).enumerate() {
            assert!(expected.is_empty() || expected.len() == result.values.len());
            for (at, (&found, &wanted)) in result.values.iter().zip(*expected).enumerate() {
                let close = wanted.is_finite() && (found - wanted).abs() <= allowed(output, wanted);
                let agrees = found == wanted || close || (found.is_nan() && wanted.is_nan());
                assert!(
                    agrees,
                    "{}: output {output} has {found} at {at}, not {wanted}",
                    case(&primitive, inputs, level)
                );
            }
        }
    }
}

/// Checks that the outputs are the `expected` ones everywhere. Floats may be off by some roundings of the largest
/// expected value, and 16-bit ones by one rounding of their own as well. An expected array whose values were cleared may hold anything.
#[track_caller]
pub fn check(primitive: Primitive<'_>, inputs: &[Option<&Array>], expected: &[Option<&Array>]) {
    let allowance = |array: &Array| {
        let scale =
            array.values.iter().filter(|value| value.is_finite()).fold(1.0, |scale, value| value.abs().max(scale));
        match array.dtype {
            DType::F32 | DType::BF16 | DType::F16 => 4e-6 * scale,
            DType::F64 => 1e-13 * scale,
            _ => 0.0,
        }
    };
    let (values, allowed): (Vec<_>, Vec<_>) =
        expected.iter().flatten().map(|array| (&array.values[..], allowance(array))).unzip();
    let rounding = |output: usize| match expected.iter().flatten().nth(output).map(|array| array.dtype) {
        Some(DType::BF16) => 1.0 / 256.0,
        Some(DType::F16) => 1.0 / 2048.0,
        _ => 0.0,
    };
    compare(primitive, inputs, expected, &values, |output, wanted| allowed[output] + rounding(output) * wanted.abs());
}

/// Checks that everywhere each value is the `expected` one, to within `tolerance` times its own size plus one.
#[track_caller]
pub fn check_within(
    primitive: Primitive<'_>,
    inputs: &[Option<&Array>],
    outputs: &[Option<&Array>],
    expected: &[&[f64]],
    tolerance: f64,
) {
    compare(primitive, inputs, outputs, expected, |_, wanted| tolerance * (1.0 + wanted.abs()));
}

/// Every index of an array of this shape, in row-major order.
pub fn indices<const N: usize>(shape: [usize; N]) -> impl Iterator<Item = [usize; N]> + Clone {
    (0..shape.iter().product()).map(move |mut flat: usize| {
        let mut index = [0; N];
        for dim in (0..N).rev() {
            (index[dim], flat) = (flat % shape[dim], flat / shape[dim]);
        }
        index
    })
}

/// What `kernel(inputs, output)` writes at each SIMD level, for code that is no primitive. Checks that the bits are the
/// same on any number of threads.
pub fn call_everywhere(inputs: &[&Array], output: &Array, kernel: impl Fn(&[Buffer<'_>], &Buffer<'_>)) -> Vec<Array> {
    let (inputs, output): (Vec<_>, _) = (inputs.iter().map(|array| Stored::new(array)).collect(), Stored::new(output));
    let (buffers, levels): (Vec<_>, _) = (inputs.iter().map(Stored::buffer).collect(), Level::supported());
    let (_guard, mut first_bits, mut results) = (THREAD_COUNT.lock(), Vec::new(), Vec::new());
    for threads in [1, 2, 3, 8] {
        set_num_threads(threads);
        for (index, &level) in levels.iter().enumerate() {
            output.spoil();
            // SAFETY: the level is a supported one.
            unsafe { with_level(level, || kernel(&buffers, &output.buffer())) };
            if threads == 1 {
                first_bits.push(output.bits().to_vec());
                results.push(output.read());
            }
            assert!(output.bits() == first_bits[index], "{:?} changes on {threads} threads", output.array.shape);
        }
    }
    results
}
