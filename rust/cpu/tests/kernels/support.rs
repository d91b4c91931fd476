//! Arrays, seeded numbers, and the check that every kernel goes through.

use parking_lot::Mutex;
use rushlight_base::{Backend, Buffer, Buffers, DType, Layout, Primitive, Result};
use rushlight_cpu::{Cpu, Level, set_num_threads, with_level};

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
            _ if dtype.is_float() => f64::from(self.next() as f32 / (1 << 30) as f32 - 1.0),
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

    pub fn zeros(dtype: DType, shape: &[usize]) -> Array {
        Array::new(dtype, shape, vec![0.0; shape.iter().product()])
    }

    /// Lays the dimensions out in `order`, outermost first, with `spacing` between neighbouring elements.
    pub fn laid_out(mut self, order: &[usize], spacing: usize) -> Array {
        self.strides = Layout::in_order(&self.shape, order).strides.iter().map(|stride| stride * spacing).collect();
        self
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

    fn offsets(&self) -> Vec<usize> {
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
        // SAFETY: a fresh mapping, whose last page is closed.
        let base = unsafe {
            let (access, kind) = (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
            let base = libc::mmap(std::ptr::null_mut(), open + PAGE, access, kind, -1, 0);
            assert_eq!(libc::mprotect(base.add(open), PAGE, libc::PROT_NONE), 0);
            base.cast::<u8>()
        };
        let stored =
            Stored { array, offsets, mapping: (base, open + PAGE), start: base.wrapping_add(open - bytes), bytes };
        stored.spoil();
        for (&offset, &value) in stored.offsets.iter().zip(&array.values) {
            // SAFETY: the offsets lie within the memory.
            unsafe {
                match array.dtype {
                    DType::F32 => *stored.start.cast::<f32>().add(offset) = value as f32,
                    DType::F64 => *stored.start.cast::<f64>().add(offset) = value,
                    DType::I64 => *stored.start.cast::<i64>().add(offset) = value as i64,
                    DType::U8 | DType::Bool => *stored.start.add(offset) = value as u8,
                    other => panic!("arrays of {other} are not offered"),
                }
            }
        }
        stored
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
            match self.array.dtype {
                DType::F32 => f64::from(*self.start.cast::<f32>().add(offset)),
                DType::F64 => *self.start.cast::<f64>().add(offset),
                DType::I64 => *self.start.cast::<i64>().add(offset) as f64,
                _ => f64::from(*self.start.add(offset)),
            }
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
        unsafe { libc::munmap(self.mapping.0.cast(), self.mapping.1) };
    }
}

fn store<'a>(arrays: &[Option<&'a Array>]) -> Vec<Option<Stored<'a>>> {
    arrays.iter().map(|array| array.map(Stored::new)).collect()
}

fn launch(primitive: &Primitive<'_>, inputs: &[Option<Stored<'_>>], outputs: &[Option<Stored<'_>>]) -> Result<()> {
    outputs.iter().flatten().for_each(Stored::spoil);
    let [inputs, outputs] =
        [inputs, outputs].map(|all| all.iter().map(|one| one.as_ref().map(Stored::buffer)).collect::<Vec<_>>());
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

/// Checks that at every SIMD level the outputs are the `expected` ones, with the same bits on any number of threads.
/// An expected array whose values were cleared may hold anything.
pub fn check(primitive: Primitive<'_>, inputs: &[Option<&Array>], expected: &[Option<&Array>]) {
    let layouts: Vec<_> = inputs.iter().flatten().map(|array| (array.dtype, &array.shape, &array.strides)).collect();
    let (inputs, outputs) = (store(inputs), Level::supported().into_iter().map(|level| (level, store(expected))));
    let outputs: Vec<_> = outputs.collect();
    let case = |level| format!("{primitive:?} of {layouts:?} at {level:?}");
    let (_guard, mut first_bits) = (THREAD_COUNT.lock(), Vec::new());
    for threads in [1, 2, 3, 8] {
        set_num_threads(threads);
        for (index, (level, outputs)) in outputs.iter().enumerate() {
            // SAFETY: the level is a supported one.
            unsafe { with_level(*level, || launch(&primitive, &inputs, outputs)) }.expect("the kernel succeeds");
            let bits: Vec<_> = outputs.iter().flatten().map(|output| output.bits().to_vec()).collect();
            if threads > 1 {
                assert!(bits == first_bits[index], "{} changes on {threads} threads", case(*level));
                continue;
            }
            first_bits.push(bits);
            for (position, output) in outputs.iter().flatten().enumerate() {
                if let Some(fault) = difference(&output.read(), output.array) {
                    panic!("{}: output {position} {fault}", case(*level));
                }
            }
        }
    }
}

/// Floats may be off by some roundings of the largest expected value.
fn difference(found: &Array, expected: &Array) -> Option<String> {
    let scale =
        expected.values.iter().filter(|value| value.is_finite()).fold(1.0, |scale, value| value.abs().max(scale));
    let tolerance = match expected.dtype {
        DType::F32 => 4e-6 * scale,
        DType::F64 => 1e-12 * scale,
        _ => 0.0,
    };
    let agree = |a: f64, b: f64| a == b || (a - b).abs() <= tolerance || (a.is_nan() && b.is_nan());
    let at = found.values.iter().zip(&expected.values).position(|(&found, &expected)| !agree(found, expected))?;
    Some(format!("has {} at {at}, not {}", found.values[at], expected.values[at]))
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
