//! The one way from tensors down to a back end.

use crate::autograd::is_grad_enabled;
use crate::{DType, Device, Result, Tensor, watch};
use rushlight_base::layout::{dims, same_dims};
use rushlight_base::{Backend, Buffer, Buffers, Dims, Layout, Primitive};
use std::panic::Location;
use std::sync::LazyLock;
use std::sync::atomic::Ordering::Relaxed;

/// As many as fit on the stack in `launch`.
const FEW_BUFFERS: usize = 8;

/// The back end that serves `device`.
#[inline]
pub fn backend(device: Device) -> Result<&'static dyn Backend> {
    match device {
        Device::Cpu => Ok(&rushlight_cpu::Cpu),
        Device::Cuda(index) => crate::gpu::backend(index),
        Device::Meta => Ok(&crate::meta::Meta),
        _ => bail!(Runtime, "device {device} is not available"),
    }
}

/// A tensor as a primitive sees it.
pub(crate) struct Argument<'a> {
    tensor: &'a Tensor,
    /// Replaces the tensor's own shape and strides.
    seen_as: Option<(&'a [usize], Dims)>,
}

impl Tensor {
    /// This tensor repeated to `shape`, into which it broadcasts.
    #[inline]
    pub(crate) fn spread<'a>(&'a self, shape: &'a [usize]) -> Option<Argument<'a>> {
        let seen_as = (!same_dims(self.shape(), shape)).then(|| (shape, self.layout().broadcast_strides(shape)));
        Some(Argument { tensor: self, seen_as })
    }

    /// A view with one entry of each dimension along which the elements repeat.
    pub(crate) fn without_repeats(&self) -> Result<Tensor> {
        let mut once = self.layout().clone();
        for (size, &stride) in once.shape.iter_mut().zip(self.strides()) {
            *size = if stride == 0 { 1.min(*size) } else { *size };
        }
        self.with_layout(once)
    }

    /// This contiguous tensor with another shape of as many elements.
    #[inline]
    pub(crate) fn shaped<'a>(&'a self, shape: &'a [usize]) -> Option<Argument<'a>> {
        assert!(
            self.is_contiguous() && self.numel() == shape.iter().product::<usize>(),
            "{self:?} cannot be seen as {shape:?}"
        );
        Some(Argument { tensor: self, seen_as: Some((shape, Layout::contiguous(shape).strides)) })
    }

    /// This matrix transposed, which gives it `shape`.
    #[inline]
    pub(crate) fn turned<'a>(&'a self, shape: &'a [usize; 2]) -> Option<Argument<'a>> {
        assert!(same_dims(self.shape(), &[shape[1], shape[0]]), "{self:?} cannot be seen as {shape:?}");
        Some(Argument { tensor: self, seen_as: Some((shape, dims(&[self.strides()[1], self.strides()[0]]))) })
    }

    /// As `shaped`, with the new dimensions lying in memory in `order`.
    pub(crate) fn shaped_in_order<'a>(&'a self, shape: &'a [usize], order: &[usize]) -> Option<Argument<'a>> {
        Some(Argument { seen_as: Some((shape, Layout::in_order(shape, order).strides)), ..self.shaped(shape)? })
    }
}

pub(crate) trait IntoArgument<'a> {
    fn into_argument(self) -> Option<Argument<'a>>;
}

impl<'a> IntoArgument<'a> for &'a Tensor {
    #[inline]
    fn into_argument(self) -> Option<Argument<'a>> {
        Some(Argument { tensor: self, seen_as: None })
    }
}

impl<'a> IntoArgument<'a> for Option<&'a Tensor> {
    fn into_argument(self) -> Option<Argument<'a>> {
        self?.into_argument()
    }
}

impl<'a> IntoArgument<'a> for &'a Option<Tensor> {
    fn into_argument(self) -> Option<Argument<'a>> {
        self.as_ref().into_argument()
    }
}

impl<'a> IntoArgument<'a> for Option<Argument<'a>> {
    #[inline]
    fn into_argument(self) -> Option<Argument<'a>> {
        self
    }
}

/// `launch!(primitive, [inputs] => [outputs])`, in the order of the primitive's description.
macro_rules! launch {
    ($primitive:expr, [$($input:expr),*] => [$($output:expr),*]) => {
        $crate::dispatch::launch(
            &$primitive,
            &[$($crate::dispatch::IntoArgument::into_argument($input)),*],
            &[$($crate::dispatch::IntoArgument::into_argument($output)),*],
        )
    };
}

/// Runs a primitive. The calling operation has checked all that the primitive's description asks for.
#[track_caller]
pub(crate) fn launch(primitive: &Primitive, inputs: &[Option<Argument>], outputs: &[Option<Argument>]) -> Result<()> {
    let has_elements = |output: &&Argument| output.tensor.numel() != 0;
    let Some(first) = outputs.iter().filter_map(Option::as_ref).find(has_elements) else { return Ok(()) };
    let device = first.tensor.device();
    let (mut special, count) = (None, inputs.len() + outputs.len());
    let (mut few, mut many);
    let buffers = if count <= FEW_BUFFERS {
        few = [None; FEW_BUFFERS];
        &mut few[..count]
    } else {
        many = vec![None; count];
        &mut many[..]
    };
    let (for_inputs, for_outputs) = buffers.split_at_mut(inputs.len());
    describe(inputs, for_inputs, device, &mut special)?;
    describe(outputs, for_outputs, device, &mut special)?;
    // Inside a `Call` recording is off. Anywhere else, this launch would cut the graph in silence.
    if is_grad_enabled()
        && outputs.iter().flatten().any(|output| output.tensor.dtype().is_differentiable())
        && inputs.iter().flatten().any(|input| input.tensor.requires_grad())
    {
        bail!(NotImplemented, "the primitive {primitive:?} has no derivative");
    }
    let backend = backend(device)?;
    if let Some(dtype) = special {
        if dtype.has_kernels() {
            if !backend.takes_half(primitive, dtype) {
                return launch_in_float32(primitive, inputs, outputs);
            }
        } else if dtype.is_complex() {
            // A plain number is aligned only as its parts are.
            let fits = |buffer: &Buffer| buffer.dtype == dtype && buffer.address.addr().is_multiple_of(dtype.size());
            if dtype == DType::C32 || !buffers.iter().flatten().all(fits) || !backend.takes_complex(primitive) {
                return crate::complex::run(primitive, dtype, &as_tensors(inputs, outputs)?, inputs.len());
            }
        } else if !matches!(primitive, Primitive::ConvertFloat8) {
            return crate::storage_dtypes::run(primitive, dtype, &as_tensors(inputs, outputs)?, inputs.len());
        }
    }
    let arguments = [inputs, outputs];
    let (inputs, outputs) = buffers.split_at(inputs.len());
    if watch::INTEREST.load(Relaxed) != 0 {
        inspect(primitive, device, Buffers(inputs), Buffers(outputs), arguments);
    }
    // SAFETY: each buffer lies in a storage on this device that its tensor keeps alive during the call, and the
    // operations in `ops` check shapes, dtypes and overlap before they launch.
    unsafe { backend.run(primitive, Buffers(inputs), Buffers(outputs)) }
}

/// Fills `buffers`, and notes in `special` a dtype for which kernels may be missing.
#[inline(always)]
fn describe<'a>(
    arguments: &'a [Option<Argument>],
    buffers: &mut [Option<Buffer<'a>>],
    device: Device,
    special: &mut Option<DType>,
) -> Result<()> {
    for (argument, buffer) in arguments.iter().zip(buffers) {
        let Some(Argument { tensor, seen_as }) = argument else { continue };
        if tensor.device() != device {
            return Err(misplaced(tensor, device));
        }
        let dtype = tensor.dtype();
        // A complex dtype outranks all others, and one with no kernels a 16-bit float.
        if dtype.may_lack_kernels() && (special.is_none_or(DType::has_kernels) || dtype.is_complex()) {
            *special = Some(dtype);
        }
        let (shape, strides) = match seen_as {
            Some((shape, strides)) => (*shape, &strides[..]),
            None => (tensor.shape(), tensor.strides()),
        };
        *buffer = Some(Buffer { address: tensor.location()?, dtype, shape, strides });
    }
    Ok(())
}

#[cold]
fn misplaced(tensor: &Tensor, device: Device) -> crate::Error {
    error!(Runtime, "{} is on {}, not on {device}", tensor.describe(), tensor.device())
}

#[cold]
#[inline(never)]
#[track_caller]
fn inspect(
    primitive: &Primitive,
    device: Device,
    inputs: Buffers,
    outputs: Buffers,
    arguments: [&[Option<Argument>]; 2],
) {
    // Without values no kernel runs, and all buffers would seem to overlap.
    if device.holds_values() {
        check_contract(primitive, inputs, outputs);
    }
    if let Some(listener) = crate::capture::listener() {
        let tensors: Vec<_> = arguments.into_iter().flatten().map(|own| own.as_ref().map(|own| own.tensor)).collect();
        (listener.launched)(primitive, [inputs, outputs], &tensors);
    }
    watch::launched(primitive, [inputs, outputs], Location::caller());
}

/// A breach is a bug in an operation, so it panics: an error could pass for the one that a test of bad input expects.
#[cold]
fn check_contract(primitive: &Primitive, inputs: Buffers, outputs: Buffers) {
    static IS_WANTED: LazyLock<bool> = LazyLock::new(|| {
        cfg!(debug_assertions) || std::env::var_os("RUSHLIGHT_CHECK_CONTRACTS").is_some_and(|value| value == "1")
    });
    if !*IS_WANTED {
        watch::INTEREST.fetch_and(!watch::CONTRACTS, Relaxed);
    } else if let Err(breach) = primitive.check(inputs, outputs) {
        panic!("{breach}");
    }
}

/// The inputs and then the outputs, each laid out as the primitive sees it, and with no history.
#[cold]
fn as_tensors(inputs: &[Option<Argument>], outputs: &[Option<Argument>]) -> Result<Vec<Option<Tensor>>> {
    let as_tensor = |Argument { tensor, seen_as }: &Argument| match seen_as {
        Some((shape, strides)) => {
            tensor.with_layout(Layout { shape: (*shape).into(), strides: strides.clone(), ..tensor.layout().clone() })
        }
        None => Ok(tensor.detach()),
    };
    inputs.iter().chain(outputs).map(|argument| argument.as_ref().map(as_tensor).transpose()).collect()
}

#[cold]
fn launch_in_float32(primitive: &Primitive, inputs: &[Option<Argument>], outputs: &[Option<Argument>]) -> Result<()> {
    let (originals, mut stand_ins) = (as_tensors(inputs, outputs)?, Vec::new());
    for (position, original) in originals.iter().enumerate() {
        let mut stand_in = original.clone();
        if let Some(half) = original.as_ref().filter(|tensor| tensor.dtype().is_half()) {
            // An operand that is repeated along a dimension is widened once.
            let once = if position < inputs.len() { half.without_repeats()? } else { half.clone() };
            let wide = half.empty_as(once.shape(), DType::F32)?;
            if position < inputs.len() || primitive.updates_outputs() {
                launch!(Primitive::Copy, [&once] => [&wide])?;
            }
            stand_in = Some(if wide.shape() == half.shape() { wide } else { wide.expand_to(half.shape())? });
        }
        stand_ins.push(stand_in);
    }
    let arguments: Vec<_> = stand_ins.iter().map(IntoArgument::into_argument).collect();
    launch(primitive, &arguments[..inputs.len()], &arguments[inputs.len()..])?;
    for (original, stand_in) in originals.iter().zip(&stand_ins).skip(inputs.len()) {
        if original.as_ref().is_some_and(|tensor| tensor.dtype().is_half()) {
            launch!(Primitive::Copy, [stand_in] => [original])?;
        }
    }
    Ok(())
}
