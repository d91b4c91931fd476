//! Generators, and tensors drawn from them.

use super::copy::MemoryFormat;
use super::create::{blank, blank_like};
use crate::autograd::{Call, without_derivative};
use crate::registry::Sizes;
use crate::{DType, Device, Result, Tensor};
use parking_lot::Mutex;
use rushlight_base::primitive::Distribution;
use rushlight_base::{GeneratorState, Layout, Primitive};
use std::hash::BuildHasher;
use std::sync::{Arc, LazyLock};

operations! {
    /// Numbers drawn uniformly from `[0, 1)`.
    [FUNCTION | FACTORY | OUT | RANDOM] rand(size: Sizes; generator: Option<&Generator> = None, dtype: Option<DType> = None, device: Option<Device> = None)
        => blank(size, dtype, device)?.drawn(UNIT_INTERVAL, generator);
    /// Numbers drawn from the standard normal distribution.
    [FUNCTION | FACTORY | OUT | RANDOM] randn(size: Sizes; generator: Option<&Generator> = None, dtype: Option<DType> = None, device: Option<Device> = None)
        => blank(size, dtype, device)?.drawn(STANDARD_NORMAL, generator);
    /// `rand`, shaped and laid out as `input`.
    [FUNCTION | FACTORY | NO_DERIVATIVE | RANDOM] rand_like(input: &Tensor; generator: Option<&Generator> = None, dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => blank_like(input, dtype, device, memory_format)?.drawn(UNIT_INTERVAL, generator);
    /// `randn`, shaped and laid out as `input`.
    [FUNCTION | FACTORY | NO_DERIVATIVE | RANDOM] randn_like(input: &Tensor; generator: Option<&Generator> = None, dtype: Option<DType> = None, device: Option<Device> = None, memory_format: Option<MemoryFormat> = None)
        => blank_like(input, dtype, device, memory_format)?.drawn(STANDARD_NORMAL, generator);
    /// The numbers from 0 to `n - 1` in random order.
    [FUNCTION | FACTORY | OUT | RANDOM] randperm(n: i64; generator: Option<&Generator> = None, dtype: Option<DType> = None, device: Option<Device> = None) => {
        let dtype = dtype.unwrap_or(DType::I64);
        ensure!(n <= 0 || n - 1 <= largest_exact(dtype), Runtime, "{dtype} cannot hold every number below {n}");
        blank(Sizes(&[n]), Some(DType::I64), device)?.drawn(Distribution::Permutation, generator)?.to_dtype(dtype)
    };
    /// Fills the tensor with numbers drawn uniformly from `[from, to)`.
    [METHOD | IN_PLACE | RANDOM] uniform_(input: &Tensor, from: f64 = 0.0, to: f64 = 1.0; generator: Option<&Generator> = None) => {
        ensure!(from <= to && (to - from).is_finite(), Runtime, "[{from}, {to}) is not a finite range");
        [from, to, to - from].into_iter().try_for_each(|value| crate::promotion::checked_scalar(value.into(), input.require_inexact()?).map(drop))?;
        input.redraw(Distribution::Uniform { low: from, high: to }, generator)
    };
    /// Fills the tensor with numbers drawn from a normal distribution.
    [METHOD | IN_PLACE | RANDOM] normal_(input: &Tensor, mean: f64 = 0.0, std: f64 = 1.0; generator: Option<&Generator> = None) => {
        ensure!(std >= 0.0, Runtime, "std cannot be {std}");
        input.redraw(Distribution::Normal { mean, std }, generator)
    };
    /// Fills the tensor with numbers whose density is `lambd * exp(-lambd * x)`.
    [METHOD | IN_PLACE | RANDOM] exponential_(input: &Tensor, lambd: f64 = 1.0; generator: Option<&Generator> = None) => {
        ensure!(lambd > 0.0, Runtime, "lambd must be positive, not {lambd}");
        input.redraw(Distribution::Exponential { rate: lambd }, generator)
    };
    /// Fills the tensor with whole numbers drawn uniformly from `[from, to)`: by default, from 0 to the most that it holds exactly.
    [METHOD | IN_PLACE | RANDOM] random_(input: &Tensor, from: i64, to: Option<i64>; generator: Option<&Generator> = None) => input.random_(from, to, generator);
    [METHOD | IN_PLACE | RANDOM] random_(input: &Tensor, to: Option<i64> = None; generator: Option<&Generator> = None) => input.random_(0, to, generator);
    /// 1 with the chance that `input` holds at each place, else 0.
    [INTERNAL | NO_DERIVATIVE | RANDOM] bernoulli(input: &Tensor; generator: Option<&Generator> = None) => input.draw_with(Distribution::Bernoulli, generator);
    /// Counts drawn from Poisson distributions whose rates `input` holds.
    [FUNCTION | NO_DERIVATIVE | RANDOM] poisson(input: &Tensor, generator: Option<&Generator> = None) => input.draw_with(Distribution::Poisson, generator);
    /// Numbers drawn from gamma distributions of unit scale, whose shapes `input` holds.
    [INTERNAL | NO_DERIVATIVE | RANDOM] standard_gamma(input: &Tensor; generator: Option<&Generator> = None) => input.draw_with(Distribution::Gamma, generator);
}

const UNIT_INTERVAL: Distribution = Distribution::Uniform { low: 0.0, high: 1.0 };
const STANDARD_NORMAL: Distribution = Distribution::Normal { mean: 0.0, std: 1.0 };

/// A stream of random numbers. Clones share it.
#[derive(Clone)]
pub struct Generator(Arc<Mutex<GeneratorState>>, Device);

/// The seed for a GPU's default generator if one has been set, and those made so far.
static GPU_DEFAULTS: Mutex<(Option<u64>, Vec<Generator>)> = Mutex::new((None, Vec::new()));

impl Generator {
    /// A stream that starts from `seed`.
    pub fn new(seed: u64) -> Generator {
        Generator::on(Device::Cpu, seed)
    }

    /// A stream for tensors on `device`. A GPU draws one key from it for each operation.
    pub fn on(device: Device, seed: u64) -> Generator {
        Generator(Arc::new(Mutex::new(GeneratorState::new(seed))), device)
    }

    /// The device that it was made for.
    pub fn device(&self) -> Device {
        self.1
    }

    /// The stream that operations on `device` use unless given another.
    pub fn default_on(device: Device) -> Generator {
        if device.is_host() {
            return Generator::default_cpu().clone();
        }
        if !device.holds_values() {
            return Generator::on(device, 0);
        }
        let (seed, made) = &mut *GPU_DEFAULTS.lock();
        made.iter().find(|generator| generator.1 == device).cloned().unwrap_or_else(|| {
            made.push(Generator::on(device, seed.unwrap_or_else(Generator::unpredictable_seed)));
            made[made.len() - 1].clone()
        })
    }

    /// Seeds the default stream of every GPU, without touching the driver.
    pub fn seed_gpus(seed: u64) {
        let mut defaults = GPU_DEFAULTS.lock();
        defaults.0 = Some(seed);
        defaults.1.iter().for_each(|generator| generator.set_seed(seed));
    }

    /// The stream that operations use unless given another. Until it is seeded, it differs from run to run.
    pub fn default_cpu() -> &'static Generator {
        static DEFAULT: LazyLock<Generator> = LazyLock::new(|| Generator::new(Generator::unpredictable_seed()));
        &DEFAULT
    }

    /// A seed from the system's randomness.
    pub fn unpredictable_seed() -> u64 {
        std::hash::RandomState::new().hash_one((std::process::id(), std::time::SystemTime::now()))
    }

    /// Starts again from `seed`.
    pub fn set_seed(&self, seed: u64) {
        *self.0.lock() = GeneratorState::new(seed);
    }

    /// The seed that it last started from.
    pub fn seed(&self) -> u64 {
        self.0.lock().seed()
    }

    /// The whole state, as a uint8 vector.
    pub fn state(&self) -> Result<Tensor> {
        let bytes = self.0.lock().to_bytes();
        Tensor::from_slice(&bytes, &[bytes.len()])
    }

    /// Goes back to a [`state`](Generator::state).
    pub fn set_state(&self, state: &Tensor) -> Result<()> {
        ensure!(state.dtype() == DType::U8, Type, "a generator state is a uint8 tensor, not {}", state.describe());
        *self.0.lock() = GeneratorState::from_bytes(&state.to_vec()?)?;
        Ok(())
    }

    fn serving(device: Device, chosen: Option<&Generator>) -> Result<Generator> {
        let Some(chosen) = chosen else { return Ok(Generator::default_on(device)) };
        // Without values nothing is drawn, so any generator will do.
        let serves = chosen.1.kind() == device.kind() || !device.holds_values();
        ensure!(serves, Runtime, "the argument 'generator' is on {}, but the tensor is on {device}", chosen.1);
        Ok(chosen.clone())
    }

    /// The next 32 bits.
    pub fn next_u32(&self) -> u32 {
        self.0.lock().next_u32()
    }

    pub(super) fn next_u64(&self) -> u64 {
        self.0.lock().next_u64()
    }
}

/// Makes the random numbers that follow repeatable. On the CPU they are those that PyTorch gives for this seed.
pub fn manual_seed(seed: u64) {
    Generator::default_cpu().set_seed(seed);
    Generator::seed_gpus(seed);
}

/// The largest whole number up to which `dtype` holds them all.
fn largest_exact(dtype: DType) -> i64 {
    match dtype.float_format() {
        Some(format) => 2 << format.mantissa_bits,
        None => dtype.integer_range().map_or(0, |(_, high)| high as i64),
    }
}

impl Tensor {
    /// Numbers drawn uniformly from `[0, 1)`.
    pub fn rand(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        Tensor::empty(shape, dtype, device)?.drawn(UNIT_INTERVAL, None)
    }

    /// Numbers drawn from the standard normal distribution.
    pub fn randn(shape: &[usize], dtype: DType, device: Device) -> Result<Tensor> {
        Tensor::empty(shape, dtype, device)?.drawn(STANDARD_NORMAL, None)
    }

    /// Fills a dense tensor in the order of its memory.
    fn draw(
        &self,
        distribution: Distribution,
        parameter: Option<&Tensor>,
        generator: Option<&Generator>,
    ) -> Result<()> {
        if !matches!(distribution, Distribution::Integers { .. } | Distribution::Permutation) {
            self.require_inexact()?;
        }
        let flat = self.with_layout(Layout { offset: self.storage_offset(), ..Layout::contiguous(&[self.numel()]) })?;
        let state = &Generator::serving(self.device(), generator)?.0;
        launch!(Primitive::Random(distribution, state), [parameter.and_then(|parameter| parameter.shaped(flat.shape()))] => [&flat])
    }

    fn drawn(self, distribution: Distribution, generator: Option<&Generator>) -> Result<Tensor> {
        self.draw(distribution, None, generator).map(|()| self)
    }

    pub(super) fn draw_with(&self, distribution: Distribution, generator: Option<&Generator>) -> Result<Tensor> {
        let _constant = without_derivative();
        let sample = self.new_empty(self.shape())?;
        sample.draw(distribution, Some(&self.contiguous()?), generator).map(|()| sample)
    }

    fn redraw(&self, distribution: Distribution, generator: Option<&Generator>) -> Result<()> {
        let distribution = match distribution {
            Distribution::Normal { mean, std } if !self.is_contiguous() => Distribution::SerialNormal { mean, std },
            other => other,
        };
        if !self.layout().is_dense() {
            return self.copy_(blank_like(self, None, None, None)?.drawn(distribution, generator)?);
        }
        let call = Call::begin_in_place(&[self])?;
        self.draw(distribution, None, generator)?;
        call.finish_many("RandomBackward0", &[self], |b| grads![b; b.grad()?.new_zeros(b.input_shape(0))?])
    }

    fn random_(&self, low: i64, end: Option<i64>, generator: Option<&Generator>) -> Result<()> {
        let dtype = if end.is_none() { self.require_kernels()? } else { self.dtype() };
        ensure!(end.is_none_or(|end| low < end), Runtime, "from ({low}) must be less than to ({})", end.unwrap_or(0));
        let high = end.map_or(largest_exact(dtype), |end| end - 1);
        let widest = if dtype == DType::F16 { (-65504, 65504) } else { (i128::MIN, i128::MAX) };
        let (least, most) = dtype.integer_range().unwrap_or(widest);
        ensure!(
            least <= low.into() && low <= high && i128::from(high) <= most,
            Runtime,
            "{dtype} cannot hold the numbers from {low} to {high}"
        );
        self.redraw(Distribution::Integers { low, count: high.abs_diff(low).wrapping_add(1) }, generator)
    }
}
