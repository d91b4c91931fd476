use crate::matmul::quarters;
use crate::support::*;
use rushlight_base::primitive::{CHANNELS_LAST, ConvSpec};
use rushlight_base::{Backend, DType, Primitive};
use rushlight_cuda::settings::{CONV_TF32, CUDNN, set_warning_handler, with_scratch_limit};
use std::sync::Mutex;

#[derive(Clone, Copy)]
struct Case {
    x: [usize; 5],
    outputs: usize,
    kernel: [usize; 3],
    spec: ConvSpec,
}

/// A flat layer whose settings are the same along both axes.
fn flat([n, c, h, w]: [usize; 4], outputs: usize, [side, stride, padding, dilation, groups]: [usize; 5]) -> Case {
    let [stride, dilation] = [stride, dilation].map(|step| [1, step, step]);
    let spec = ConvSpec { stride, padding: [0, padding, padding], dilation, groups };
    Case { x: [n, c, 1, h, w], outputs, kernel: [1, side, side], spec }
}

fn solid(channels: usize, outputs: usize, groups: usize) -> Case {
    let spec = ConvSpec { stride: [2, 1, 3], padding: [1, 2, 0], dilation: [1, 2, 1], groups };
    Case { x: [2, channels, 5, 4, 9], outputs, kernel: [3, 2, 2], spec }
}

impl Case {
    /// `x`, the weight, the bias and `y`.
    fn arrays(&self, dtype: DType) -> [Array; 4] {
        let Case { x, outputs, kernel, spec } = *self;
        let size = |dim: usize| {
            (x[dim + 2] + 2 * spec.padding[dim] - (kernel[dim] - 1) * spec.dilation[dim] - 1) / spec.stride[dim] + 1
        };
        let (weight, y) =
            ([&[outputs, x[1] / spec.groups], &kernel[..]].concat(), [x[0], outputs, size(0), size(1), size(2)]);
        [quarters(dtype, &x, 1), quarters(dtype, &weight, 2), quarters(dtype, &[outputs], 3), quarters(dtype, &y, 4)]
    }

    fn check(&self, dtype: DType) {
        self.check_within(dtype, 1.0);
    }

    fn check_within(&self, dtype: DType, slack: f64) {
        let ([x, weight, bias, y], spec) = (self.arrays(dtype), self.spec);
        let blank = |like: &Array| Array::blank(dtype, &like.layout.shape);
        check(Primitive::Conv(spec), &[&x, &weight, &bias], &[&blank(&y)], slack);
        check(Primitive::Conv(spec), &[&x.clone().misaligned(), &weight], &[&blank(&y).misaligned()], slack);
        check(Primitive::ConvInputGrad(spec), &[&y, &weight], &[&blank(&x)], slack);
        check(Primitive::ConvWeightGrad(spec), &[&y, &x], &[&blank(&weight)], slack);
    }
}

fn wide_cases() -> Vec<Case> {
    vec![
        flat([3, 3, 7, 9], 5, [3, 1, 1, 1, 1]),
        flat([2, 1, 13, 11], 4, [5, 2, 3, 1, 1]),
        flat([2, 8, 9, 8], 10, [3, 2, 2, 2, 2]),
        flat([1, 4, 11, 11], 3, [2, 3, 0, 1, 1]),
        flat([5, 6, 3, 3], 7, [3, 1, 0, 1, 1]),
        flat([2, 3, 1, 1], 2, [3, 5, 4, 1, 1]),
        // Large images, of which each is its own product. The second has a weight gradient in several parts.
        flat([3, 2, 12, 12], 3, [3, 1, 1, 1, 1]),
        flat([3, 2, 20, 21], 3, [2, 1, 0, 1, 1]),
        // 1×1, on large and on small images, strided, and in groups.
        flat([3, 5, 12, 12], 6, [1, 1, 0, 1, 1]),
        flat([3, 5, 3, 5], 6, [1, 1, 0, 1, 1]),
        flat([2, 5, 7, 6], 6, [1, 2, 0, 1, 1]),
        flat([2, 8, 12, 12], 8, [1, 1, 0, 1, 2]),
        solid(3, 4, 1),
        solid(8, 8, 2),
    ]
}

#[test]
fn wide_layers_agree_with_the_cpu() {
    require_device!();
    for dtype in some_of(FLOATS, 1) {
        wide_cases().iter().for_each(|case| case.check(dtype));
    }
}

#[test]
fn chunks_give_the_same_results() {
    require_device!();
    for dtype in some_of(FLOATS, 1) {
        for limit in [1, 6000, 30_000] {
            with_scratch_limit(limit, || wide_cases().iter().for_each(|case| case.check(dtype)));
        }
    }
}

#[test]
fn depthwise_narrow_and_integer_layers_agree_with_the_cpu() {
    require_device!();
    let cases = [
        flat([2, 5, 7, 9], 5, [3, 1, 1, 1, 5]),
        flat([2, 3, 9, 8], 6, [3, 2, 1, 1, 3]),
        flat([1, 3, 9, 8], 3, [3, 1, 2, 2, 3]),
        flat([2, 2, 8, 9], 2, [5, 1, 2, 1, 2]),
        flat([2, 6, 6, 7], 4, [2, 3, 1, 2, 2]),
        flat([3, 2, 40, 41], 2, [3, 1, 1, 1, 2]),
        flat([1, 1, 1, 1], 1, [1, 1, 0, 1, 1]),
        solid(4, 6, 2),
    ];
    for dtype in [some_of(FLOATS, 2), vec![DType::I64]].concat() {
        cases.iter().for_each(|case| case.check(dtype));
    }
    wide_cases().iter().for_each(|case| case.check(DType::I64));
}

#[test]
fn scratch_memory_is_bounded() {
    require_device!();
    const LIMIT: usize = 64 << 10;
    // Unfolded whole, the input would take 800 KiB.
    let case = flat([2, 4, 32, 32], 2, [5, 1, 2, 1, 1]);
    let ([x, weight, _, y], spec) = (case.arrays(DType::F32), case.spec);
    let arrays = 4 * (x.values.len() + weight.values.len() + y.values.len());
    for (primitive, first, second, made) in [
        (Primitive::Conv(spec), &x, &weight, &y),
        (Primitive::ConvInputGrad(spec), &y, &weight, &x),
        (Primitive::ConvWeightGrad(spec), &y, &x, &weight),
    ] {
        gpu().reset_peak();
        let before = gpu().memory_stats().live_bytes;
        with_scratch_limit(LIMIT, || {
            check(primitive, &[first, second], &[&Array::blank(DType::F32, &made.layout.shape)], 1.0)
        });
        let scratch = gpu().memory_stats().peak_bytes - before - arrays;
        assert!(scratch <= LIMIT + LIMIT / 8, "{primitive:?} took {scratch} bytes");
    }
}

/// The simulator has no cuDNN. A real GPU may have it, and must then pass without a warning.
#[test]
fn cudnn_is_right_or_gives_way_with_one_warning() {
    require_device!();
    static WARNINGS: Mutex<Vec<String>> = Mutex::new(Vec::new());
    set_warning_handler(|message| WARNINGS.lock().unwrap().push(message.into()));
    CUDNN.set(true);
    CONV_TF32.set(false);
    for dtype in some_of(FLOATS, 1) {
        // Winograd's and Fourier's methods round on the way.
        wide_cases().iter().for_each(|case| case.check_within(dtype, 16.0));
    }
    CONV_TF32.set(true);
    let (stayed_on, warnings) = (CUDNN.get(), WARNINGS.lock().unwrap());
    CUDNN.set(false);
    if rushlight_cuda::libraries::CUDNN.load().is_ok() && std::env::var_os("RUSHLIGHT_CUDA_SIM").is_none() {
        assert!(stayed_on && warnings.is_empty(), "{warnings:?}");
    } else {
        assert!(!stayed_on && matches!(&warnings[..], [only] if only.contains("own kernels")), "{warnings:?}");
    }
}

#[test]
fn images_may_have_their_channels_last() {
    require_device!();
    for case in [flat([2, 4, 7, 6], 6, [3, 1, 1, 1, 1]), flat([2, 1, 7, 6], 3, [3, 2, 1, 1, 1]), solid(4, 4, 4)] {
        let [x, weight, bias, y] = case.arrays(DType::F32);
        let blank = |like: &Array| Array::blank(like.dtype, &like.layout.shape);
        let [dx, result, x, y] = [blank(&x), blank(&y), x, y].map(|array| array.laid_out(&CHANNELS_LAST, 1));
        check(Primitive::Conv(case.spec), &[&x, &weight, &bias], &[&result], 1.0);
        check(Primitive::ConvInputGrad(case.spec), &[&y, &weight], &[&dx], 1.0);
        check(Primitive::ConvWeightGrad(case.spec), &[&y, &x], &[&blank(&weight)], 1.0);
    }
}
