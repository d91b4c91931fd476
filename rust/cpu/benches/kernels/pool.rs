use crate::harness::{Array, Bench, Work};
use rushlight_base::primitive::{AvgPoolSpec, Sliding, Window};
use rushlight_base::{DType, Primitive};

/// Planes, side, kernel, stride and padding.
const CASES: &[[usize; 5]] = &[[4096, 24, 2, 2, 0], [1280, 8, 2, 2, 0], [1024, 64, 3, 2, 1], [16384, 7, 7, 7, 0]];

pub fn run(bench: &Bench) {
    for &[planes, side, kernel, stride, padding] in CASES {
        let names = ["max", "max backward", "mean", "mean backward"]
            .map(|part| format!("pool {planes} @{side} k{kernel} s{stride} {part}"));
        if !names.iter().any(|name| bench.wants(name)) {
            continue;
        }
        let (result, square) = ((side + 2 * padding - kernel) / stride + 1, |size| [1, size, size]);
        let window = Window::Sliding(Sliding {
            kernel: square(kernel),
            stride: square(stride),
            padding: [0, padding, padding],
            dilation: [1; 3],
        });
        let spec = AvgPoolSpec { window, count_padding: true, divisor: None };
        let [x, y] = [side, result].map(|side| Array::floats(&[1, planes, 1, side, side]));
        let position = Array::new(DType::U8, &[1, planes, 1, result, result]);
        bench.time(&names[0], Work::Bytes, Primitive::MaxPool(window), &[Some(&x)], &[Some(&y), Some(&position)]);
        bench.time(
            &names[1],
            Work::Bytes,
            Primitive::MaxPoolBackward(window),
            &[Some(&y), Some(&position)],
            &[Some(&x)],
        );
        bench.time(&names[2], Work::Bytes, Primitive::AvgPool(spec), &[Some(&x)], &[Some(&y)]);
        bench.time(&names[3], Work::Bytes, Primitive::AvgPoolBackward(spec), &[Some(&y)], &[Some(&x)]);
    }
}
