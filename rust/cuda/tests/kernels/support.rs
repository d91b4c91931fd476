//! Arrays, and the comparison with the CPU back end that every kernel goes through.

use half::{bf16, f16};
use rushlight_base::{Backend, Buffer, Buffers, DType, Element, Layout, Primitive, Result, Scalar};
use rushlight_cpu::Cpu;
use rushlight_cuda::{Gpu, libraries};
use std::io::Write;
use std::sync::{Mutex, MutexGuard, PoisonError};

pub const FLOATS: &[DType] = &[DType::F32, DType::F64, DType::F16, DType::BF16];
pub const INTEGERS: &[DType] = &[DType::I64, DType::U8, DType::I8, DType::I16, DType::I32];

/// Keeps the device for this test, or ends the test if there is none.
macro_rules! require_device {
    () => {
        let Some(_alone) = $crate::support::reserve_device() else { return };
    };
}

/// One test at a time has the device, since a fault goes to whoever synchronises next.
pub fn reserve_device() -> Option<MutexGuard<'static, ()>> {
    static DEVICE: Mutex<()> = Mutex::new(());
    libraries::use_virtual_environment();
    if let Err(error) = rushlight_cuda::gpu(0) {
        assert!(std::env::var_os("RUSHLIGHT_CUDA_SIM").is_none(), "the simulator has no device: {error}");
        // The test harness would hide `eprintln!`.
        let _ = writeln!(std::io::stderr(), "skipped: there is no CUDA device, and rust/cuda-sim/run simulates one");
        return None;
    }
    Some(DEVICE.lock().unwrap_or_else(PoisonError::into_inner))
}

pub fn gpu() -> &'static Gpu {
    rushlight_cuda::gpu(0).expect("the test requires a device")
}

/// The first of `dtypes` and one other, which `turn` chooses. With `RUSHLIGHT_TEST_EVERY_DTYPE`, all.
pub fn some_of(dtypes: &[DType], turn: usize) -> Vec<DType> {
    if dtypes.len() <= 2 || std::env::var_os("RUSHLIGHT_TEST_EVERY_DTYPE").is_some() {
        return dtypes.to_vec();
    }
    vec![dtypes[0], dtypes[1 + turn % (dtypes.len() - 1)]]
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

/// Evaluates `$body` with `$type` naming a dtype's element. A bool is any byte.
macro_rules! with_element {
    ($dtype:expr, $type:ident => $body:expr) => {
        with_element!($dtype, $type => $body; Bool u8, U8 u8, I8 i8, I16 i16, I32 i32, I64 i64, F16 f16, BF16 bf16, F32 f32, F64 f64)
    };
    ($dtype:expr, $type:ident => $body:expr; $($variant:ident $element:ty),*) => {
        match $dtype {
            $(DType::$variant => { type $type = $element; $body })*
            other => panic!("arrays of {other} are not offered"),
        }
    };
}

/// Values in row-major order, and how a kernel is to see them.
#[derive(Clone)]
pub struct Array {
    pub dtype: DType,
    pub layout: Layout,
    /// Empty for an output, whose memory starts as bytes of 0xff.
    pub values: Vec<Scalar>,
}

impl Array {
    /// An output.
    pub fn blank(dtype: DType, shape: &[usize]) -> Array {
        Array { dtype, layout: Layout::contiguous(shape), values: Vec::new() }
    }

    /// As many of `values` as the shape has room for, rounded to `dtype`.
    pub fn of(dtype: DType, shape: &[usize], values: impl IntoIterator<Item = impl Into<Scalar>>) -> Array {
        let (count, values) = (shape.iter().product(), values.into_iter().map(Into::into));
        let values: Vec<_> =
            with_element!(dtype, T => values.take(count).map(|x| T::from_scalar(x).to_scalar()).collect());
        assert_eq!(values.len(), count);
        Array { values, ..Array::blank(dtype, shape) }
    }

    /// Seeded values in `low..high`. Integers are rounded down.
    pub fn uniform(dtype: DType, shape: &[usize], seed: u64, low: f64, high: f64) -> Array {
        let mut state = seed.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        let next = || {
            state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            let value = low + (high - low) * (state >> 11) as f64 / 2f64.powi(53);
            if dtype.is_float() { value } else { value.floor() }
        };
        Array::of(dtype, shape, std::iter::repeat_with(next))
    }

    /// Seeded floats in `[-1, 1)`, small integers, or bools of any byte.
    pub fn random(dtype: DType, shape: &[usize], seed: u64) -> Array {
        match dtype {
            DType::Bool => Array::uniform(dtype, shape, seed, 0.0, 3.0),
            _ if dtype.is_float() => Array::uniform(dtype, shape, seed, -1.0, 1.0),
            _ => Array::uniform(dtype, shape, seed, -20.0, 20.0),
        }
    }

    /// Lays the dimensions out in `order`, outermost first, with `spacing` between neighbouring elements.
    pub fn laid_out(mut self, order: &[usize], spacing: usize) -> Array {
        self.layout = Layout::in_order(&self.layout.shape, order);
        self.layout.strides.iter_mut().for_each(|stride| *stride *= spacing);
        self
    }

    /// Starts one element into its memory, so that no vector is aligned.
    pub fn misaligned(mut self) -> Array {
        self.layout.offset = 1;
        self
    }

    /// The same values: contiguous, misaligned, with gaps, and with the dimensions in reverse order.
    pub fn arrangements(&self) -> [Array; 4] {
        let usual: Vec<_> = (0..self.layout.shape.len()).collect();
        let (reversed, this): (Vec<_>, _) = (usual.iter().rev().copied().collect(), || self.clone());
        [this(), this().misaligned(), this().laid_out(&usual, 3), this().laid_out(&reversed, 1)]
    }

    /// Broadcasts a contiguous array.
    pub fn expanded(&self, shape: &[usize]) -> Array {
        let layout = Layout { shape: shape.into(), strides: self.layout.broadcast_strides(shape), offset: 0 };
        let values = offsets(&layout).into_iter().map(|offset| self.values[offset]).collect();
        Array { dtype: self.dtype, layout, values }
    }

    pub fn numbers(&self) -> Vec<f64> {
        self.values.iter().map(|value| value.to_f64()).collect()
    }

    fn bytes(&self) -> Vec<u8> {
        let mut bytes = vec![0xff; (self.layout.offset + self.layout.span()) * self.dtype.size()];
        with_element!(self.dtype, T => for (offset, &value) in offsets(&self.layout).into_iter().zip(&self.values) {
            bytes[offset * size_of::<T>()..][..size_of::<T>()].copy_from_slice(&T::from_scalar(value).to_le_bytes());
        });
        bytes
    }

    /// This array with the values in `bytes`. Nothing between its elements may have been written.
    fn holding(&self, mut bytes: Vec<u8>) -> Array {
        let values = with_element!(self.dtype, T => offsets(&self.layout).into_iter().map(|offset| {
            let element = bytes[offset * size_of::<T>()..].first_chunk_mut().unwrap();
            T::from_le_bytes(std::mem::replace(element, [0xff; size_of::<T>()])).to_scalar()
        }).collect());
        assert!(bytes.iter().all(|&byte| byte == 0xff), "a kernel wrote between the elements of {self:?}");
        Array { values, dtype: self.dtype, layout: self.layout.clone() }
    }
}

impl std::fmt::Debug for Array {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?} by {:?} from {}", self.dtype, self.layout.shape, self.layout.strides, self.layout.offset)
    }
}

fn offsets(layout: &Layout) -> Vec<usize> {
    layout.shape.iter().zip(&layout.strides).fold(vec![layout.offset], |offsets, (&size, &stride)| {
        offsets.iter().flat_map(|offset| (0..size).map(move |index| offset + index * stride)).collect()
    })
}

type Arrays<'a> = &'a [Option<&'a Array>];

/// Runs a primitive on `device`, or on the CPU, and returns the outputs that are present with what went wrong.
/// The very same array given twice is one buffer.
pub fn run_on(device: Option<&Gpu>, primitive: Primitive, inputs: Arrays, outputs: Arrays) -> (Vec<Array>, Result<()>) {
    let backend: &dyn Backend = device.map_or(&Cpu, |gpu| gpu);
    let mut stored: Vec<(&Array, std::ptr::NonNull<u8>, usize)> = Vec::new();
    // SAFETY: each block has its array's bytes, and the tests pass what the primitives describe.
    unsafe {
        for &array in inputs.iter().chain(outputs).flatten() {
            if stored.iter().all(|(other, ..)| !std::ptr::eq(*other, array)) {
                let bytes = array.bytes();
                let block = backend.allocate(bytes.len()).unwrap();
                match device {
                    Some(gpu) => gpu.copy_from_host(block.as_ptr(), bytes.as_ptr(), bytes.len(), false).unwrap(),
                    None => block.as_ptr().copy_from(bytes.as_ptr(), bytes.len()),
                }
                stored.push((array, block, bytes.len()));
            }
        }
        let find = |array: &Array| *stored.iter().find(|(other, ..)| std::ptr::eq(*other, array)).unwrap();
        let buffer = |array: &Option<&Array>| {
            let (Array { dtype, layout, .. }, block, _) = find((*array)?);
            let address = block.as_ptr().wrapping_add(layout.offset * dtype.size());
            Some(Buffer { address, dtype: *dtype, shape: &layout.shape, strides: &layout.strides })
        };
        let (read, written): (Vec<_>, Vec<_>) =
            (inputs.iter().map(buffer).collect(), outputs.iter().map(buffer).collect());
        primitive.check(Buffers(&read), Buffers(&written)).unwrap();
        let outcome = backend.run(&primitive, Buffers(&read), Buffers(&written));
        let outcome = outcome.and(device.map_or(Ok(()), Gpu::synchronize));
        let results = outputs.iter().flatten().map(|array| {
            let (_, block, length) = find(array);
            let mut bytes = vec![0; length];
            match device {
                Some(gpu) => gpu.copy_to_host(bytes.as_mut_ptr(), block.as_ptr(), length, false).unwrap(),
                None => block.as_ptr().copy_to(bytes.as_mut_ptr(), length),
            }
            array.holding(bytes)
        });
        let results = results.collect();
        stored.iter().for_each(|&(_, block, length)| backend.release(block, length));
        (results, outcome)
    }
}

/// The outputs that are present, from the device.
#[track_caller]
pub fn run(primitive: Primitive, inputs: Arrays, outputs: Arrays) -> Vec<Array> {
    let (results, outcome) = run_on(Some(gpu()), primitive, inputs, outputs);
    outcome.unwrap_or_else(|error| panic!("{primitive:?} of {inputs:?}: {error}"));
    results
}

/// The outputs that are present, from the CPU. Where that lacks 16-bit floats it gets float32, which is rounded once.
pub fn expected(primitive: Primitive, inputs: Arrays, outputs: Arrays) -> Vec<Array> {
    let all: Vec<_> = inputs.iter().chain(outputs).copied().collect();
    let widened = |array: &Array| match array.dtype.is_half() && !Cpu.takes_half(&primitive, array.dtype) {
        true => Array { dtype: DType::F32, ..array.clone() },
        false => array.clone(),
    };
    let copies: Vec<_> = all.iter().map(|array| array.map(widened)).collect();
    let first_use = |array: &Array| all.iter().position(|other| other.is_some_and(|other| std::ptr::eq(other, array)));
    let copies: Vec<_> = all.iter().map(|array| copies[first_use((*array)?)?].as_ref()).collect();
    let (results, outcome) = run_on(None, primitive, &copies[..inputs.len()], &copies[inputs.len()..]);
    outcome.unwrap_or_else(|error| panic!("{primitive:?} of {inputs:?} on the CPU: {error}"));
    let rounded = |(result, like): (Array, &&Array)| Array::of(like.dtype, &like.layout.shape, result.values);
    results.into_iter().zip(outputs.iter().flatten()).map(rounded).collect()
}

/// Checks that the device gives the CPU's outputs. `allowed(dtype, expected)` is how far a finite float may be off.
#[track_caller]
pub fn check_by(primitive: Primitive, inputs: Arrays, outputs: Arrays, allowed: impl Fn(DType, f64) -> f64) {
    let results = run(primitive, inputs, outputs).into_iter().zip(expected(primitive, inputs, outputs));
    for (output, (found, wanted)) in results.enumerate() {
        for (at, (&a, &b)) in found.values.iter().zip(&wanted.values).enumerate() {
            let agrees = match (a, b) {
                (Scalar::Float(a), Scalar::Float(b)) => {
                    a == b || (a.is_nan() && b.is_nan()) || (b.is_finite() && (a - b).abs() <= allowed(found.dtype, b))
                }
                _ => a == b,
            };
            let there = || inputs.iter().flatten().filter_map(|x| x.values.get(at)).collect::<Vec<_>>();
            assert!(
                agrees,
                "{primitive:?} of {inputs:?}: output {output} ({found:?}) has {a} at {at}, not {b}. The inputs there: {:?}",
                there()
            );
        }
    }
}

/// Floats may be off by `slack` times the dtype's tolerance, relative to their size plus one. 0 asks for equality.
#[track_caller]
pub fn check_within(primitive: Primitive, inputs: Arrays, outputs: Arrays, slack: f64) {
    check_by(primitive, inputs, outputs, |dtype, wanted| slack * tolerance(dtype) * (1.0 + wanted.abs()));
}

/// `check_within`, for arrays that are all present.
#[track_caller]
pub fn check(primitive: Primitive, inputs: &[&Array], outputs: &[&Array], slack: f64) {
    let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().copied().map(Some).collect::<Vec<_>>());
    check_within(primitive, &inputs, &outputs, slack);
}

/// The values that arithmetic most often gets wrong, and some ordinary ones.
pub fn extremes(dtype: DType) -> Vec<Scalar> {
    let sizes: Vec<Scalar> = match dtype.integer_range().map(|(least, most)| (least as i64, most as i64)) {
        Some((least, most)) => {
            return [0, 1, -1, 2, -2, 3, 7, -7, 8, 31, 32, 63, 64, 100, least, least + 1, most].map(Scalar::Int).into();
        }
        None => [0.0, 1e-320, 1e-42, 3e-6, 0.1, 0.5, 0.999, 1.0, 1.5, 2.0, 2.5, 3.0, 10.0, 20.5, 89.0, 300.7, 65519.0]
            .into_iter()
            .chain([3e9, 1e19, 3e38, 1e300, f64::INFINITY, f64::NAN])
            .map(Scalar::Float)
            .collect(),
    };
    sizes.into_iter().flat_map(|size| [size, Scalar::Float(-size.to_f64())]).collect()
}
