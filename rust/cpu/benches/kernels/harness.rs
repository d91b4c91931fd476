//! Arrays, timing and the report.

use rushlight_base::{Backend, Buffer, Buffers, DType, Layout, Primitive};
use rushlight_cpu::{Cpu, num_threads, peak, simd_level};
use std::ptr::NonNull;
use std::time::{Duration, Instant};

/// A dense array from the back end's allocator.
pub struct Array {
    address: NonNull<u8>,
    dtype: DType,
    layout: Layout,
}

impl Array {
    /// Float32 and float64 hold values in `[-1, 1)`. Other dtypes hold zeros.
    pub fn new(dtype: DType, shape: &[usize]) -> Array {
        let layout = Layout::contiguous(shape);
        let address = Cpu.allocate(layout.numel() * dtype.size()).expect("there is memory for the benchmark");
        for at in 0..layout.numel() {
            let value = ((at as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 40) as f32 / (1 << 23) as f32 - 1.0;
            // SAFETY: the element lies within the block.
            unsafe {
                match dtype {
                    DType::F32 => address.cast().add(at).write(value),
                    DType::F64 => address.cast().add(at).write(f64::from(value)),
                    _ => address.add(at * dtype.size()).write_bytes(0, dtype.size()),
                }
            }
        }
        Array { address, dtype, layout }
    }

    pub fn floats(shape: &[usize]) -> Array {
        Array::new(DType::F32, shape)
    }

    /// Lays the dimensions out in `order`, outermost first.
    pub fn in_order(mut self, order: &[usize]) -> Array {
        self.layout = Layout::in_order(&self.layout.shape, order);
        self
    }

    pub fn expanded(mut self, shape: &[usize]) -> Array {
        self.layout = Layout { shape: shape.into(), strides: self.layout.broadcast_strides(shape), offset: 0 };
        self
    }

    /// Runs a primitive that has no inputs.
    pub fn fill_with(&self, primitive: Primitive<'_>) {
        // SAFETY: the cases pass what their primitives describe.
        unsafe { Cpu.run(&primitive, Buffers(&[]), Buffers(&[Some(self.buffer())])) }.expect("the kernel succeeds")
    }

    pub fn buffer(&self) -> Buffer<'_> {
        Buffer {
            address: self.address.as_ptr(),
            dtype: self.dtype,
            shape: &self.layout.shape,
            strides: &self.layout.strides,
        }
    }

    fn bytes(&self) -> usize {
        self.layout.span() * self.dtype.size()
    }
}

impl Drop for Array {
    fn drop(&mut self) {
        // SAFETY: `new` allocated the block with this size.
        unsafe { Cpu.release(self.address, self.bytes()) }
    }
}

/// What a case is measured in.
#[derive(Clone, Copy)]
pub enum Work {
    MultiplyAdds(usize),
    /// The bytes of all its arrays.
    Bytes,
    /// So many bytes, where only a part of some array is touched.
    Moved(usize),
}

pub struct Bench {
    words: Vec<String>,
    flops: f64,
    bandwidth: f64,
}

impl Bench {
    pub fn from_arguments() -> Bench {
        let words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        let level = simd_level().unwrap_or_else(|error| panic!("{error}"));
        let flops = 2.0 * peak::multiply_adds() as f64 / seconds(|| _ = peak::multiply_adds());
        let mut memory = vec![1u8; 8 << 20];
        let bandwidth = memory.len() as f64 / seconds(|| peak::copy_half(&mut memory));
        let threads = num_threads();
        println!(
            "{level}, {threads} threads: float32 peak {:.0} GFLOP/s, 4 MB copy {:.0} GB/s",
            flops / 1e9,
            bandwidth / 1e9
        );
        Bench { words, flops, bandwidth }
    }

    /// Whether a case is to run. Ask before making large arrays.
    pub fn wants(&self, name: &str) -> bool {
        self.words.is_empty() || self.words.iter().any(|word| name.contains(word))
    }

    /// Times a kernel that passes over all of its arrays.
    pub fn stream(&self, name: &str, primitive: Primitive<'_>, inputs: &[&Array], outputs: &[&Array]) {
        let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().copied().map(Some).collect::<Vec<_>>());
        self.time(name, Work::Bytes, primitive, &inputs, &outputs)
    }

    pub fn time(
        &self,
        name: &str,
        work: Work,
        primitive: Primitive<'_>,
        inputs: &[Option<&Array>],
        outputs: &[Option<&Array>],
    ) {
        if !self.wants(name) {
            return;
        }
        let arrays = || inputs.iter().chain(outputs).flatten();
        let (amount, peak, unit) = match work {
            Work::MultiplyAdds(count) => {
                let is_double = arrays().any(|array| array.dtype == DType::F64);
                (2 * count, if is_double { self.flops / 2.0 } else { self.flops }, "GFLOP/s")
            }
            Work::Moved(bytes) => (bytes, self.bandwidth, "GB/s"),
            Work::Bytes => (arrays().map(|array| array.bytes()).sum(), self.bandwidth, "GB/s"),
        };
        let [inputs, outputs] =
            [inputs, outputs].map(|all| all.iter().map(|one| one.map(Array::buffer)).collect::<Vec<_>>());
        let time = seconds(|| {
            // SAFETY: the cases pass what their primitives describe.
            unsafe { Cpu.run(&primitive, Buffers(&inputs), Buffers(&outputs)) }.expect("the kernel succeeds")
        });
        report(name, time, amount, peak, unit);
    }

    /// Times a kernel that is no primitive, and does so many float32 multiply-adds.
    pub fn time_products(&self, name: &str, count: usize, kernel: impl Fn() -> rushlight_base::Result<()>) {
        report(name, seconds(|| kernel().expect("the kernel succeeds")), 2 * count, self.flops, "GFLOP/s");
    }
}

fn report(name: &str, time: f64, amount: usize, peak: f64, unit: &str) {
    let rate = amount as f64 / time;
    println!("{name:<58} {:>10.3} us {:>7.1} {unit:<7} {:>4.0}%", time * 1e6, rate / 1e9, 100.0 * rate / peak);
}

/// The best time of a call, which is the least disturbed by other programs. `BENCH_MILLISECONDS` sets how long to try.
fn seconds(mut call: impl FnMut()) -> f64 {
    let mut round = |calls: u32| {
        let start = Instant::now();
        (0..calls).for_each(|_| call());
        start.elapsed().as_secs_f64() / f64::from(calls)
    };
    let budget = std::env::var("BENCH_MILLISECONDS").ok().and_then(|text| text.parse().ok()).unwrap_or(25);
    let mut best = round(1).min(round(1));
    let (calls, start) = ((1e-4 / best).clamp(1.0, 1e3) as u32, Instant::now());
    while start.elapsed() < Duration::from_millis(budget) {
        best = best.min(round(calls));
    }
    best
}
