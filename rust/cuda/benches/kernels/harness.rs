//! Arrays on the device, timing by events, and the report.

use parking_lot::Mutex;
use rushlight_base::primitive::Distribution;
use rushlight_base::{Backend, Buffer, Buffers, DType, GeneratorState, Layout, Primitive, Result};
use rushlight_cuda::{Event, Gpu, Workspace, libraries};

pub struct Array {
    memory: Workspace<'static>,
    dtype: DType,
    layout: Layout,
}

impl Array {
    /// Lays the dimensions out in `order`, outermost first.
    pub fn in_order(self, order: &[usize]) -> Array {
        Array { layout: Layout::in_order(&self.layout.shape, order), ..self }
    }

    pub fn expanded(self, shape: &[usize]) -> Array {
        Array {
            layout: Layout { shape: shape.into(), strides: self.layout.broadcast_strides(shape), offset: 0 },
            ..self
        }
    }

    fn buffer(&self) -> Buffer<'_> {
        let (address, Layout { shape, strides, .. }) = (self.memory.address(), &self.layout);
        Buffer { address, dtype: self.dtype, shape, strides }
    }
}

/// What a case is measured in.
#[derive(Clone, Copy)]
pub enum Work {
    MultiplyAdds(usize),
    /// The bytes of all its arrays.
    Bytes,
    /// So many bytes, where an array is touched in part, or twice.
    Moved(usize),
}

pub struct Bench {
    gpu: &'static Gpu,
    pub generator: Mutex<GeneratorState>,
    words: Vec<String>,
    /// The simulator only shows that the cases run.
    is_simulated: bool,
    /// Of a large copy, in bytes read and written a second.
    bandwidth: f64,
}

impl Bench {
    pub fn from_arguments() -> Result<Bench> {
        libraries::use_virtual_environment();
        let gpu = rushlight_cuda::gpu(0)?;
        libraries::NVRTC.load()?;
        let words = std::env::args().skip(1).filter(|word| !word.starts_with('-')).collect();
        let (generator, is_simulated) =
            (Mutex::new(GeneratorState::new(0)), std::env::var_os("RUSHLIGHT_CUDA_SIM").is_some());
        let mut bench = Bench { gpu, generator, words, is_simulated, bandwidth: 0.0 };
        let bytes = bench.many(1 << 29);
        let (from, to) = (gpu.workspace(bytes)?, gpu.workspace(bytes)?);
        // SAFETY: both blocks have that many bytes.
        let seconds = bench.seconds(|| unsafe { gpu.copy_from_device(to.address(), gpu, from.address(), bytes) })?;
        bench.bandwidth = 2.0 * bytes as f64 / seconds;
        match is_simulated {
            true => println!("The simulator runs each case once, at a small size, and times nothing."),
            false => println!("{}: a large copy moves {:.0} GB/s", gpu.properties().name, bench.bandwidth / 1e9),
        }
        Ok(bench)
    }

    /// A size that fills a GPU, which the simulator could not get through.
    pub fn many(&self, size: usize) -> usize {
        if self.is_simulated { size.div_ceil(1024) } else { size }
    }

    /// Floats in `[-1, 1)`, and otherwise zeros and ones.
    pub fn array(&self, dtype: DType, shape: &[usize]) -> Array {
        let floats = Distribution::Uniform { low: -1.0, high: 1.0 };
        self.drawn(if dtype.is_float() { floats } else { Distribution::Integers { low: 0, count: 2 } }, dtype, shape)
    }

    pub fn floats(&self, shape: &[usize]) -> Array {
        self.array(DType::F32, shape)
    }

    pub fn indices(&self, shape: &[usize], size: usize) -> Array {
        self.drawn(Distribution::Integers { low: 0, count: size as u64 }, DType::I64, shape)
    }

    pub fn drawn(&self, distribution: Distribution, dtype: DType, shape: &[usize]) -> Array {
        let layout = Layout::contiguous(shape);
        let memory = self.gpu.workspace(layout.numel() * dtype.size()).expect("there is memory for the benchmark");
        let array = Array { memory, dtype, layout };
        let (draw, outputs) = (Primitive::Random(distribution, &self.generator), [Some(array.buffer())]);
        // SAFETY: the array is contiguous.
        unsafe { self.gpu.run(&draw, Buffers(&[]), Buffers(&outputs)) }.expect("the kernel succeeds");
        array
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
        primitive: Primitive,
        inputs: &[Option<&Array>],
        outputs: &[Option<&Array>],
    ) {
        if !self.words.is_empty() && !self.words.iter().any(|word| name.contains(word)) {
            return;
        }
        let [read, written] =
            [inputs, outputs].map(|all| all.iter().map(|one| one.map(Array::buffer)).collect::<Vec<_>>());
        // SAFETY: the cases pass what their primitives describe.
        let seconds = self.seconds(|| unsafe { self.gpu.run(&primitive, Buffers(&read), Buffers(&written)) });
        let seconds = seconds.unwrap_or_else(|error| panic!("{name}: {error}"));
        let moving = |bytes: usize| {
            let rate = bytes as f64 / seconds;
            format!("{:>8.0} GB/s {:>4.0}%", rate / 1e9, 100.0 * rate / self.bandwidth)
        };
        let rate = match work {
            _ if self.is_simulated => return println!("{name:<58} ran"),
            Work::MultiplyAdds(count) => format!("{:>8.0} GFLOP/s", 2e-9 * count as f64 / seconds),
            Work::Moved(bytes) => moving(bytes),
            Work::Bytes => {
                moving(inputs.iter().chain(outputs).flatten().map(|x| x.layout.span() * x.dtype.size()).sum())
            }
        };
        println!("{name:<58} {:>10.1} us {rate}", seconds * 1e6);
    }

    /// The best time of a call, in rounds of about 10 ms. The first call compiles the kernel.
    fn seconds(&self, call: impl Fn() -> Result<()>) -> Result<f64> {
        let round = |calls: usize| -> Result<f64> {
            let (start, end) = (Event::new(0, true, false)?, Event::new(0, true, false)?);
            start.record(self.gpu.current_stream())?;
            (0..calls).try_for_each(|_| call())?;
            end.record(self.gpu.current_stream())?;
            self.gpu.synchronize()?;
            Ok(f64::from(start.milliseconds_until(&end)?) / 1e3 / calls as f64)
        };
        let first = round(1)?;
        if self.is_simulated {
            return Ok(first);
        }
        let calls = (0.01 / round(1)?).clamp(1.0, 1e3) as usize;
        (0..5).try_fold(first, |best, _| Ok(best.min(round(calls)?)))
    }
}
