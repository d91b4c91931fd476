//! Convolution on cuDNN 9, for those who opt in.
//!
//! Methods come from cuDNN's heuristics, never from timing, and only repeatable ones are taken. So runs still repeat.
//! Winograd's and the FFT methods are left out: they let an input leak through a zero weight, and can change the sign of
//! a sum of non-negative terms. The host could not tell where that matters without waiting for the device.

use super::{Layer, Outcome, Pass, probe};
use crate::Gpu;
use crate::foreign::Status;
use crate::settings::{CONV_TF32, scratch_limit};
use cudarc::cudnn::sys::{self, cudnnDataType_t, cudnnHandle_t, cudnnMathType_t};
use parking_lot::Mutex;
use rushlight_base::{Buffer, DType, ErrorKind, Layout, Result};
use std::collections::HashMap;
use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::LazyLock;

/// Inputs of ever-changing shapes must not make the table of methods grow for ever.
const MOST_METHODS: usize = 4096;

/// The device, the pass, the dtype, TF32, the shapes of `x` and the weight, and the strides, padding and dilation.
type Key = (u16, Pass, DType, bool, [[usize; 5]; 2], [[usize; 3]; 3]);

/// The device and dtype of each check that cuDNN has passed.
static CHECKED: Mutex<Vec<(u16, DType)>> = Mutex::new(Vec::new());
static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

/// Locked throughout a call, since a handle is for one thread at a time.
#[derive(Default)]
struct State {
    /// By device and stream. They are never destroyed.
    handles: HashMap<(u16, usize), usize>,
    methods: HashMap<Key, Option<Method>>,
}

#[derive(Clone, Copy)]
struct Method {
    algorithm: usize,
    math: cudnnMathType_t,
    workspace: usize,
}

/// The layout of all three `cudnnConvolution…AlgoPerf_t`, with plain numbers, since a newer library may answer values
/// that cudarc's enums lack.
#[derive(Clone, Copy, Default)]
#[repr(C)]
struct Suggestion {
    algorithm: u32,
    status: u32,
    time: f32,
    memory: usize,
    is_deterministic: u32,
    math: u32,
    reserved: [i32; 3],
}

const _: () = assert!(size_of::<Suggestion>() == size_of::<sys::cudnnConvolutionFwdAlgoPerf_t>());

/// The first values of an enum, in order, so that a number finds its value.
macro_rules! in_order {
    ($name:ident: $type:ident = $($value:ident)*) => {
        const $name: &[sys::$type] = &[$(sys::$type::$value),*];
        const _: () = {
            let mut number = 0;
            while number < $name.len() {
                assert!($name[number] as usize == number);
                number += 1;
            }
        };
    };
}

in_order!(FORWARD: cudnnConvolutionFwdAlgo_t =
    CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_GEMM CUDNN_CONVOLUTION_FWD_ALGO_IMPLICIT_PRECOMP_GEMM
    CUDNN_CONVOLUTION_FWD_ALGO_GEMM CUDNN_CONVOLUTION_FWD_ALGO_DIRECT);
in_order!(INPUT_GRAD: cudnnConvolutionBwdDataAlgo_t =
    CUDNN_CONVOLUTION_BWD_DATA_ALGO_0 CUDNN_CONVOLUTION_BWD_DATA_ALGO_1);
in_order!(WEIGHT_GRAD: cudnnConvolutionBwdFilterAlgo_t =
    CUDNN_CONVOLUTION_BWD_FILTER_ALGO_0 CUDNN_CONVOLUTION_BWD_FILTER_ALGO_1);

/// As `call!`, but answers false for the statuses that mean "not supported".
macro_rules! supported {
    ($name:ident($($argument:expr),* $(,)?)) => {
        call_for!(cudnn::$name($($argument),*)).and_then(|status| match status.number() {
            3000..4000 => Ok(false),
            _ => status.check(stringify!($name)).map(|()| true),
        })
    };
}

/// Runs a pass, after checking cuDNN against our kernels if this is its first use for the device and dtype.
pub unsafe fn run_checked(gpu: &Gpu, layer: &Layer, pass: Pass) -> Result<Outcome> {
    let subject @ (_, dtype) = (gpu.index(), layer.dtype());
    if dtype == DType::BF16 && gpu.capability() < (8, 0) {
        return Ok(Outcome::Declined);
    }
    // SAFETY: the caller promises its layer, and the check its own.
    let run = |layer: &Layer, pass| match unsafe { run(gpu, layer, pass) } {
        Ok(true) => Ok(Outcome::Done),
        Err(error) if error.kind() != ErrorKind::OutOfMemory => Ok(Outcome::Failed(error.to_string())),
        // Our own kernels may need less memory.
        _ => Ok(Outcome::Declined),
    };
    if !CHECKED.lock().contains(&subject) {
        match probe::check(gpu, dtype, &run)? {
            Outcome::Done => CHECKED.lock().push(subject),
            other => return Ok(other),
        }
    }
    run(layer, pass)
}

/// Whether cuDNN can describe the layer. It has 32-bit sizes, wants aligned arrays, and derives the output's size.
fn is_describable(layer: &Layer) -> bool {
    let Layer { x, weight, y, sliding, .. } = *layer;
    let fits = |array: &Buffer| array.numel() <= i32::MAX as usize && array.address.addr().is_multiple_of(16);
    let is_usual = |dim: usize| {
        let (stride, dilation) = (sliding.stride[dim], sliding.dilation[dim]);
        let room = (x.shape[dim + 2] + 2 * sliding.padding[dim]).checked_sub((sliding.kernel[dim] - 1) * dilation + 1);
        stride.max(dilation) <= i32::MAX as usize && room.is_some_and(|room| room / stride + 1 == y.shape[dim + 2])
    };
    [x, weight, y].iter().all(fits) && (0..3).all(is_usual)
}

/// Answers whether cuDNN took the pass.
unsafe fn run(gpu: &Gpu, layer: &Layer, pass: Pass) -> Result<bool> {
    if !is_describable(layer) {
        return Ok(false);
    }
    let (Layer { x, weight, sliding, .. }, mut state) = (*layer, STATE.lock());
    let (handle, descriptors, tf32) = (state.handle(gpu)?, Descriptors::new(layer)?, CONV_TF32.get());
    let shapes = [x, weight].map(|array| std::array::from_fn(|dim| array.shape[dim]));
    let key = (gpu.index(), pass, x.dtype, tf32, shapes, [sliding.stride, sliding.padding, sliding.dilation]);
    if !state.methods.contains_key(&key) {
        if state.methods.len() >= MOST_METHODS {
            state.methods.clear();
        }
        let limit = scratch_limit().max(2 * (x.numel() + layer.y.numel()) * x.dtype.size());
        let math = match x.dtype {
            DType::F32 if !tf32 => cudnnMathType_t::CUDNN_FMA_MATH,
            DType::F16 | DType::BF16 => cudnnMathType_t::CUDNN_TENSOR_OP_MATH,
            // For float32, this allows TF32.
            _ => cudnnMathType_t::CUDNN_DEFAULT_MATH,
        };
        // SAFETY: the handle is live, and its context is current.
        let method = unsafe { descriptors.choose(handle, pass, math, limit) }?;
        state.methods.insert(key, method);
    }
    let Some(method) = state.methods[&key] else { return Ok(false) };
    // SAFETY: the caller promises the arrays, which the descriptors describe.
    let done = unsafe { descriptors.convolve(gpu, handle, layer, pass, method) }?;
    if !done {
        state.methods.insert(key, None);
    }
    Ok(done)
}

impl State {
    fn handle(&mut self, gpu: &Gpu) -> Result<cudnnHandle_t> {
        let (key, mut handle) = ((gpu.index(), gpu.stream() as usize), null_mut());
        if let Some(&known) = self.handles.get(&key) {
            return Ok(known as cudnnHandle_t);
        }
        // SAFETY: the device's context is current, and streams are never destroyed.
        unsafe {
            call!(cudnn::cudnnCreate(&mut handle))?;
            call!(cudnn::cudnnSetStream(handle, gpu.stream().cast()))?;
        }
        self.handles.insert(key, handle as usize);
        Ok(handle)
    }
}

struct Descriptors {
    x: sys::cudnnTensorDescriptor_t,
    w: sys::cudnnFilterDescriptor_t,
    y: sys::cudnnTensorDescriptor_t,
    conv: sys::cudnnConvolutionDescriptor_t,
}

impl Descriptors {
    fn new(layer: &Layer) -> Result<Descriptors> {
        let Layer { x, weight, y, sliding, groups, .. } = *layer;
        // Flat layers are described in two dimensions, for which cuDNN has the most methods.
        let first = usize::from([x, weight, y].iter().all(|array| array.shape[2] == 1) && sliding.padding[0] == 0);
        let ints = |numbers: &[usize]| numbers.iter().map(|&number| number as i32).collect::<Vec<_>>();
        let shape = |array: Buffer| [&array.shape[..2], &array.shape[2 + first..]].concat();
        let (data, sums) = match x.dtype {
            DType::F16 => (cudnnDataType_t::CUDNN_DATA_HALF, cudnnDataType_t::CUDNN_DATA_FLOAT),
            DType::BF16 => (cudnnDataType_t::CUDNN_DATA_BFLOAT16, cudnnDataType_t::CUDNN_DATA_FLOAT),
            DType::F32 => (cudnnDataType_t::CUDNN_DATA_FLOAT, cudnnDataType_t::CUDNN_DATA_FLOAT),
            _ => (cudnnDataType_t::CUDNN_DATA_DOUBLE, cudnnDataType_t::CUDNN_DATA_DOUBLE),
        };
        let [padding, stride, dilation] =
            [sliding.padding, sliding.stride, sliding.dilation].map(|all| ints(&all[first..]));
        let (rank, mut made) =
            (5 - first as i32, Descriptors { x: null_mut(), w: null_mut(), y: null_mut(), conv: null_mut() });
        // SAFETY: each array has as many numbers as the call is told, and cuDNN copies them.
        unsafe {
            for (descriptor, shape) in [(&mut made.x, shape(x)), (&mut made.y, shape(y))] {
                let (sizes, strides) = (ints(&shape), ints(&Layout::contiguous(&shape).strides));
                call!(cudnn::cudnnCreateTensorDescriptor(&raw mut *descriptor))?;
                call!(cudnn::cudnnSetTensorNdDescriptor(*descriptor, data, rank, sizes.as_ptr(), strides.as_ptr()))?;
            }
            let (format, sizes) = (sys::cudnnTensorFormat_t::CUDNN_TENSOR_NCHW, ints(&shape(weight)));
            call!(cudnn::cudnnCreateFilterDescriptor(&mut made.w))?;
            call!(cudnn::cudnnSetFilterNdDescriptor(made.w, data, format, rank, sizes.as_ptr()))?;
            let [padding, stride, dilation] = [&padding, &stride, &dilation].map(|numbers| numbers.as_ptr());
            let mode = sys::cudnnConvolutionMode_t::CUDNN_CROSS_CORRELATION;
            call!(cudnn::cudnnCreateConvolutionDescriptor(&mut made.conv))?;
            call!(cudnn::cudnnSetConvolutionNdDescriptor(made.conv, rank - 2, padding, stride, dilation, mode, sums))?;
            call!(cudnn::cudnnSetConvolutionGroupCount(made.conv, groups as i32))?;
        }
        Ok(made)
    }

    /// The best suggestion that repeats, rounds no more than `math` allows, and needs at most `limit` bytes.
    #[rustfmt::skip]
    unsafe fn choose(
        &self, handle: cudnnHandle_t, pass: Pass, math: cudnnMathType_t, limit: usize,
    ) -> Result<Option<Method>> {
        use cudnnMathType_t::*;
        const MOST: i32 = 16;
        let (mut suggestions, mut count) = ([Suggestion::default(); MOST as usize], 0);
        let (&Descriptors { x, w, y, conv }, list) = (self, suggestions.as_mut_ptr());
        // SAFETY: the descriptors are live, and the list has room for `MOST`.
        unsafe {
            call!(cudnn::cudnnSetConvolutionMathType(conv, math))?;
            let listed = match pass {
                Pass::Forward => supported!(
                    cudnnGetConvolutionForwardAlgorithm_v7(handle, x, w, conv, y, MOST, &mut count, list.cast())),
                Pass::InputGrad => supported!(
                    cudnnGetConvolutionBackwardDataAlgorithm_v7(handle, w, y, conv, x, MOST, &mut count, list.cast())),
                Pass::WeightGrad => supported!(cudnnGetConvolutionBackwardFilterAlgorithm_v7(
                    handle, x, y, conv, w, MOST, &mut count, list.cast())),
            }?;
            for suggestion in suggestions.iter().take(if listed { count as usize } else { 0 }) {
                let math = match (math, suggestion.math) {
                    _ if suggestion.status != 0 || suggestion.is_deterministic != 1 => continue,
                    (CUDNN_FMA_MATH, 0 | 3) | (_, 3) => CUDNN_FMA_MATH,
                    (_, 0) => CUDNN_DEFAULT_MATH,
                    (CUDNN_DEFAULT_MATH | CUDNN_TENSOR_OP_MATH, 1) => CUDNN_TENSOR_OP_MATH,
                    _ => continue,
                };
                call!(cudnn::cudnnSetConvolutionMathType(conv, math))?;
                let (algorithm, mut bytes) = (suggestion.algorithm as usize, 0);
                let usable = match pass {
                    Pass::Forward if algorithm < FORWARD.len() => supported!(
                        cudnnGetConvolutionForwardWorkspaceSize(
                            handle, x, w, conv, y, FORWARD[algorithm], &mut bytes))?,
                    Pass::InputGrad if algorithm < INPUT_GRAD.len() => supported!(
                        cudnnGetConvolutionBackwardDataWorkspaceSize(
                            handle, w, y, conv, x, INPUT_GRAD[algorithm], &mut bytes))?,
                    Pass::WeightGrad if algorithm < WEIGHT_GRAD.len() => supported!(
                        cudnnGetConvolutionBackwardFilterWorkspaceSize(
                            handle, x, y, conv, w, WEIGHT_GRAD[algorithm], &mut bytes))?,
                    _ => false,
                };
                if usable && bytes <= limit {
                    return Ok(Some(Method { algorithm, math, workspace: bytes }));
                }
            }
        }
        Ok(None)
    }

    #[rustfmt::skip]
    unsafe fn convolve(
        &self, gpu: &Gpu, handle: cudnnHandle_t, layer: &Layer, pass: Pass, method: Method,
    ) -> Result<bool> {
        let (Method { algorithm, math, workspace: bytes }, conv) = (method, self.conv);
        let workspace = gpu.workspace(bytes)?;
        let [x, w, y, room] = [layer.x.address, layer.weight.address, layer.y.address, workspace.address()]
            .map(|address| address.cast::<c_void>());
        // The factors are doubles for float64, and floats otherwise.
        static DOUBLES: [f64; 2] = [0.0, 1.0];
        static SINGLES: [f32; 2] = [0.0, 1.0];
        let factor = |is_one: bool| match layer.dtype() {
            DType::F64 => (&raw const DOUBLES[usize::from(is_one)]).cast::<c_void>(),
            _ => (&raw const SINGLES[usize::from(is_one)]).cast(),
        };
        // SAFETY: the caller promises the arrays, and the workspace has the size that cuDNN asked for.
        unsafe {
            let (alpha, beta) = (factor(true), factor(layer.start_from_bias(gpu)?));
            call!(cudnn::cudnnSetConvolutionMathType(conv, math))?;
            match pass {
                Pass::Forward => supported!(cudnnConvolutionForward(
                    handle, alpha, self.x, x, self.w, w, conv, FORWARD[algorithm], room, bytes, beta, self.y, y)),
                Pass::InputGrad => supported!(cudnnConvolutionBackwardData(
                    handle, alpha, self.w, w, self.y, y, conv, INPUT_GRAD[algorithm], room, bytes, beta, self.x, x)),
                Pass::WeightGrad => supported!(cudnnConvolutionBackwardFilter(
                    handle, alpha, self.x, x, self.y, y, conv, WEIGHT_GRAD[algorithm], room, bytes, beta, self.w, w)),
            }
        }
    }
}

impl Drop for Descriptors {
    fn drop(&mut self) {
        // SAFETY: those that are not null are live, and are not used again.
        unsafe {
            for tensor in [self.x, self.y].into_iter().filter(|tensor| !tensor.is_null()) {
                let _ = call!(cudnn::cudnnDestroyTensorDescriptor(tensor));
            }
            if !self.w.is_null() {
                let _ = call!(cudnn::cudnnDestroyFilterDescriptor(self.w));
            }
            if !self.conv.is_null() {
                let _ = call!(cudnn::cudnnDestroyConvolutionDescriptor(self.conv));
            }
        }
    }
}

/// Descriptors need no GPU, so the real library can confirm that it reads them as we mean them.
#[test]
fn cudnn_derives_our_shapes_from_the_descriptors() {
    crate::libraries::use_virtual_environment();
    if crate::libraries::CUDNN.load().is_err() {
        return eprintln!("skipped: cuDNN was not found");
    }
    for dtype in [DType::F16, DType::BF16, DType::F32, DType::F64] {
        for (spec, shapes) in &probe::LAYERS {
            let arrays = shapes.each_ref().map(|shape| Buffer { address: null_mut(), dtype, shape, strides: &[] });
            let layer = Layer::new(spec, arrays, null_mut()).unwrap();
            assert!(is_describable(&layer));
            let expected: Vec<_> = shapes[2].iter().filter(|&&size| size > 1).map(|&size| size as i32).collect();
            let (made, mut derived) = (Descriptors::new(&layer).unwrap(), vec![0; expected.len()]);
            let (rank, sizes) = (derived.len() as i32, derived.as_mut_ptr());
            // SAFETY: the descriptors are live, and there is room for `rank` sizes.
            unsafe { call!(cudnn::cudnnGetConvolutionNdForwardOutputDim(made.conv, made.x, made.w, rank, sizes)) }
                .unwrap();
            assert_eq!(derived, expected);
        }
    }
}
