//! The kernels against naive loops: at each level that the machine has, and in the shapes of those that it may lack.

use super::dot::{Plain, at_dot_level};
use super::linear::linear_with;
use super::*;
use crate::packed::{Activation, Epilogue};
use crate::simd::{Level, with_level};
use rushlight_base::primitive::{ConvSpec, GROUP, PANEL, Sliding};
use rushlight_base::{Buffer, Buffers, Element, Layout};

/// Evaluates `$body` with `$dot` naming each register in turn: the real ones, and models of AVX-512, AVX-VNNI and NEON.
macro_rules! with_each_dot {
    ($dot:ident => $body:expr) => {{
        for level in Level::supported() {
            // SAFETY: the level is a supported one.
            unsafe { with_level(level, || at_dot_level!($dot => $body)) }
        }
        with_each_dot!($dot => $body; Plain<16, 4, 0>, Plain<8, 2, 0>, Plain<4, 4, 128>);
    }};
    ($dot:ident => $body:expr; $($model:ty),*) => {$({
        type $dot = $model;
        // SAFETY: the tests pass what the kernels ask for.
        unsafe { $body }
    })*};
}

struct Array<T>(Vec<T>, Layout);

impl<T: Element> Array<T> {
    fn new(shape: &[usize], mut value: impl FnMut(usize) -> T) -> Self {
        Array((0..shape.iter().product()).map(&mut value).collect(), Layout::contiguous(shape))
    }

    fn input(&self) -> Buffer<'_> {
        Buffer {
            address: self.0.as_ptr().cast_mut().cast(),
            dtype: T::DTYPE,
            shape: &self.1.shape,
            strides: &self.1.strides,
        }
    }

    fn output(&mut self) -> Buffer<'_> {
        let address = self.0.as_mut_ptr().cast();
        Buffer { address, ..self.input() }
    }
}

struct Random(u64);

impl Random {
    fn below(&mut self, end: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % end
    }

    fn float(&mut self) -> f32 {
        self.below(1 << 16) as f32 / 32768.0 - 1.0
    }
}

/// What a block stands for once it is rounded.
fn rounded(block: &[f32]) -> Vec<f64> {
    let pair = |index: usize| block.iter().skip(2 * index).take(2).map(|x| x.abs()).sum::<f32>();
    let runs = [0, 1, 8, 9].map(|first| (pair(first) + pair(first + 2)) + (pair(first + 4) + pair(first + 6)));
    let bounds = (0..16).map(|index| pair(index) * (1.0 / 127.0)).chain(runs.map(|run| run * (1.0 / 251.0)));
    let scale = bounds.fold(f32::MIN_POSITIVE, f32::max);
    block.iter().map(|x| f64::from((x * (1.0 / scale)).round_ties_even()) * f64::from(scale)).collect()
}

#[test]
fn a_linear_layer_sums_exactly_even_at_the_extremes() {
    let mut random = Random(1);
    let sizes: [[usize; 3]; 8] =
        [[1, 1, 1], [1, 70, 100], [2, 16, 32], [3, 33, 31], [8, 130, 65], [13, 17, 200], [101, 40, 96], [5, 64, 600]];
    for (turn, [rows, outputs, length]) in sizes.into_iter().flat_map(|size| [size; 4]).enumerate() {
        let (bits, is_extreme, panels, blocks) =
            ([8, 4][turn % 2], turn % 4 >= 2, outputs.div_ceil(PANEL), length.div_ceil(GROUP));
        let values = Array::new(&[panels, blocks, bits, PANEL, 4], |at| {
            if is_extreme { [0, 255][at / 4 % 2] } else { random.below(256) as u8 }
        });
        let multipliers = Array::new(&[panels, blocks, PANEL], |_| random.below(256) as i8);
        let multipliers = (turn % 3 > 0).then_some(&multipliers);
        let [scales, bias] = [0; 2].map(|_| Array::new(&[outputs], |_| random.float()));
        let residual = Array::new(&[rows, outputs], |_| random.float());
        // The extremes have one sign, and reach the limit of a pair or of a run.
        let x = Array::new(&[rows, length], |at| match at / length % 2 {
            _ if !is_extreme => random.float(),
            0 => -1.0 - 0.02 * random.float(),
            _ => {
                if at % length % 16 < 2 {
                    1.0 + 0.1 * random.float()
                } else {
                    0.0
                }
            }
        });
        let weight = |output: usize, at: usize| {
            let (block, step) = (output / PANEL * blocks + at / GROUP, at % GROUP / 4);
            let byte = values.0[((block * bits + step * bits / 8) * PANEL + output % PANEL) * 4 + at % 4];
            let integer =
                if bits == 8 { f32::from(byte) - 128.0 } else { f32::from(byte >> (step % 2 * 4) & 15) - 8.0 };
            integer * (multipliers.map_or(1.0, |all| all.0[block * PANEL + output % PANEL].into()) * scales.0[output])
        };
        let inputs = [
            Some(x.input()),
            Some(values.input()),
            multipliers.map(Array::input),
            Some(scales.input()),
            Some(bias.input()),
        ];

        let mut wide = Array::new(&[outputs, length], |_| f32::NAN);
        // SAFETY: the buffers are as the primitive describes them.
        unsafe { dequantize(Buffers(&inputs[1..4]), &wide.output()) }.unwrap();
        assert_eq!(wide.0, Array::new(&[outputs, length], |at| weight(at / length, at % length)).0);

        let rounded: Vec<_> = x.0.chunks(length).flat_map(|row| row.chunks(GROUP).flat_map(rounded)).collect();
        let expected = (0..rows * outputs).map(|at| {
            let terms = rounded[at / outputs * length..].iter().zip(&wide.0[at % outputs * length..][..length]);
            let terms = terms.map(|(x, &weight)| x * f64::from(weight));
            let sum = terms.clone().sum::<f64>() + f64::from(bias.0[at % outputs] + residual.0[at]);
            (sum.max(0.0), 1e-6 * (1.0 + terms.map(f64::abs).sum::<f64>()))
        });
        let expected: Vec<_> = expected.collect();
        let epilogue = Epilogue { residual: Some(residual.input()), activation: Some(Activation::Relu) };
        with_each_dot!(D => {
            let mut y = Array::new(&[rows, outputs], |_| f32::NAN);
            linear_with::<D>(Buffers(&inputs), &y.output(), &epilogue).unwrap();
            for (&found, (wanted, allowed)) in y.0.iter().zip(&expected) {
                assert!((f64::from(found) - wanted).abs() <= *allowed, "{found} for {wanted}, turn {turn}, {}", std::any::type_name::<D>());
            }
        });
    }
}

#[test]
fn a_convolution_sums_exactly_and_applies_its_fusion() {
    let mut random = Random(2);
    for turn in 0..90 {
        let (groups, channels, outputs) = match turn % 5 {
            0 => ([2, 16, 21, 80][random.below(4)], 1, 1),
            1 => (2 + random.below(2), [1, 3, 8][random.below(3)], 1 + random.below(20)),
            _ => (1, [1, 3, 8, 16, 21][random.below(5)], [1, 16, 24, 50, 70][random.below(5)]),
        };
        let mut setting = |least: usize, choices| [least, least + random.below(choices), least + random.below(choices)];
        let (kernel, spec) = match turn % 7 {
            0 | 1 => ([1; 3], ConvSpec { stride: [1; 3], padding: [0; 3], dilation: [1; 3], groups }),
            2 | 3 => ([1, 3, 3], ConvSpec { stride: setting(1, 2), padding: [0, 1, 1], dilation: [1; 3], groups }),
            _ => (
                setting(1, 4),
                ConvSpec { stride: setting(1, 3), padding: setting(0, 4), dilation: setting(1, 2), groups },
            ),
        };
        let size = [1 + random.below(2), 7 + random.below(10), 7 + random.below(10)];
        let results = |dim: usize| {
            (size[dim] + 2 * spec.padding[dim] - (kernel[dim] - 1) * spec.dilation[dim] - 1) / spec.stride[dim] + 1
        };
        let (all, shape) = (groups * outputs, [size[0], results(1), results(2), groups * outputs]);
        // Weights of one sign, just within and just past what each tile can add in 16 bits.
        let (bound, is_extreme) = ([32, 33, 64, 65, 127][random.below(5)], random.below(2) == 0);
        let weight = Array::new(&[all, channels, kernel[1], kernel[2]], |_| {
            if is_extreme {
                bound as i8 * [1, -1][turn % 2]
            } else {
                (random.below(2 * bound + 1) as i32 - bound as i32) as i8
            }
        });
        let pitch = groups * channels + random.below(2);
        let x = Array::new(
            &[size[0], size[1], size[2], pitch],
            |_| if is_extreme { 255 - random.below(2) } else { random.below(256) } as u8,
        );
        let input = Quantizer { scale: 1.0, zero_point: random.below(256) as u8 };
        let sums = Array::new(&shape, |at| {
            let (output, column, row, image) =
                (at % all, at / all % shape[2], at / all / shape[2] % shape[1], at / all / shape[2] / shape[1]);
            let filter = weight.0.chunks(weight.0.len() / all).nth(output).unwrap();
            let terms = filter.iter().enumerate().filter_map(|(index, &weight)| {
                let place = |dim: usize, result: usize, tap: usize| {
                    (result * spec.stride[dim] + tap * spec.dilation[dim])
                        .checked_sub(spec.padding[dim])
                        .filter(|&at| at < size[dim])
                };
                let (down, across) =
                    (place(1, row, index / kernel[2] % kernel[1])?, place(2, column, index % kernel[2])?);
                let channel = output / outputs * channels + index / kernel[2] / kernel[1];
                let byte = x.0[((image * size[1] + down) * size[2] + across) * pitch + channel];
                Some((i32::from(byte) - i32::from(input.zero_point)) * i32::from(weight))
            });
            terms.sum::<i32>() as f32
        });
        // SAFETY: the weight and the vectors fit each other.
        let layer =
            |scales: &[f32], bias| unsafe { Convolution::new(&weight.input(), scales, bias, &spec, input) }.unwrap();
        let plain = layer(&vec![1.0; all], None);
        assert_eq!(plain.unpack(), weight.0);
        with_each_dot!(D => {
            let mut y = Array::new(&shape, |_| f32::NAN);
            plain.run_with::<D>(&x.input(), None, &plain.finish(Fusion::default()), &y.output()).unwrap();
            assert!(y.0 == sums.0, "turn {turn}, {}", std::any::type_name::<D>());
        });

        let largest = sums.0.iter().fold(1.0, |largest, sum| sum.abs().max(largest));
        let [scales, bias] = [3.0 / largest, 1.0].map(|size| Array::new(&[all], |_| size * random.float()));
        let (bytes, quantizer) =
            (Array::new(&shape, |_| random.below(256) as u8), Quantizer { scale: 0.015, zero_point: 90 });
        let floats = Array::new(&shape, |at| (f32::from(bytes.0[at]) - 90.0) * 0.015);
        let residual = [None, Some(bytes.input()), Some(floats.input())][turn % 3];
        let (activation, function): (_, fn(f32) -> f32) = match random.below(3) {
            0 => (None, |x| x),
            1 => (Some(Activation::Clamp { low: -0.5, high: 1.0 }), |x| x.clamp(-0.5, 1.0)),
            _ => (Some(Activation::Tanh), f32::tanh),
        };
        let fusion = Fusion { residual: (turn % 3 == 1).then_some(quantizer), activation, output: None };
        let layer = layer(&scales.0, Some(&bias.0));
        let [to_floats, to_bytes] = [None, Some(quantizer)].map(|output| layer.finish(Fusion { output, ..fusion }));
        for level in Level::supported() {
            let (mut y, mut q) = (Array::new(&shape, |_| f32::NAN), Array::new(&shape, |_| 7u8));
            // SAFETY: the level is a supported one, and the buffers are as the fusions say.
            unsafe {
                with_level(level, || layer.run(&x.input(), residual.as_ref(), &to_floats, &|_| false, &y.output()))
                    .unwrap();
                with_level(level, || layer.run(&x.input(), residual.as_ref(), &to_bytes, &|_| false, &q.output()))
                    .unwrap();
            }
            for (at, sum) in sums.0.iter().enumerate() {
                let wanted =
                    function(sum * scales.0[at % all] + bias.0[at % all] + residual.map_or(0.0, |_| floats.0[at]));
                assert!((y.0[at] - wanted).abs() < 1e-5, "turn {turn} at {level:?}");
                assert!(
                    (f32::from(q.0[at]) - (wanted / 0.015 + 90.0).clamp(0.0, 255.0)).abs() < 0.501,
                    "turn {turn} at {level:?}"
                );
            }
        }
    }
}

#[test]
fn images_are_rounded_from_either_format_and_pooled() {
    let (mut random, quantizer) = (Random(3), Quantizer { scale: 0.005, zero_point: 77 });
    let cases =
        [[1, 2], [3, 4], [5, 6], [16, 16], [37, 37]].into_iter().flat_map(|sizes| [(sizes, false), (sizes, true)]);
    for (([channels, pitch], is_planar), level) in
        cases.flat_map(|case| Level::supported().into_iter().map(move |level| (case, level)))
    {
        let mut x = Array::new(&[3, channels, 5, 7], |_| random.float());
        x.1 = Layout::in_order(&x.1.shape, if is_planar { &[0, 1, 2, 3] } else { &[0, 2, 3, 1] });
        x.0[2 * channels * 35 - 1] = if is_planar { f32::NAN } else { f32::NEG_INFINITY };
        let (mut y, mut pooled, mut spoilt) =
            (Array::new(&[3, 5, 7, pitch], |_| 1u8), Array::new(&[3, 3, 4, pitch], |_| 255u8), [9; 3]);
        let window = Sliding { kernel: [1, 3, 2], stride: [1, 2, 2], padding: [0, 1, 1], dilation: [1, 1, 2] };
        // SAFETY: the level is a supported one, and the buffers fit each other.
        unsafe {
            with_level(level, || quantize_images(&x.input(), quantizer, &y.output(), spoilt.as_mut_ptr()));
            with_level(level, || max_pool(&y.input(), &window, &pooled.output()));
        }
        assert_eq!(spoilt, [0, 1, 0]);
        for (at, &byte) in y.0.iter().enumerate().filter(|(at, _)| at % pitch < channels && at / pitch / 35 != 1) {
            let value =
                x.0[at / pitch / 35 * channels * 35 + at % pitch * x.1.strides[1] + at / pitch % 35 * x.1.strides[3]];
            assert_eq!(byte, ((value / 0.005).round_ties_even() + 77.0) as u8);
        }
        for (at, &byte) in pooled.0.iter().enumerate() {
            let (image, row, column) = (at / pitch / 12, at / pitch / 4 % 3, at / pitch % 4);
            let taps = (0..35usize)
                .filter(|pixel| (pixel / 7).abs_diff(2 * row) <= 1 && (pixel % 7).abs_diff(2 * column) == 1);
            assert_eq!(Some(byte), taps.map(|pixel| y.0[(image * 35 + pixel) * pitch + at % pitch]).max());
        }
    }
}
