use crate::harness::{Array, Bench, Work};
use rushlight_base::Primitive;
use rushlight_base::primitive::ConvSpec;

/// Images, inputs, outputs, side, kernel, stride, padding, dilation and groups.
const CASES: &[[usize; 9]] = &[
    [64, 1, 32, 28, 3, 1, 0, 1, 1],
    [64, 32, 64, 26, 3, 1, 0, 1, 1],
    [64, 1, 10, 28, 5, 1, 0, 1, 1],
    [64, 10, 20, 12, 5, 1, 0, 1, 1],
    [1, 19, 19, 64, 3, 1, 4, 4, 1],
    [16, 3, 64, 128, 7, 2, 3, 1, 1],
    [16, 64, 64, 32, 3, 1, 1, 1, 1],
    [16, 64, 128, 32, 3, 2, 1, 1, 1],
    [16, 128, 128, 16, 3, 1, 1, 1, 1],
    [16, 256, 256, 8, 3, 1, 1, 1, 1],
    [16, 512, 512, 4, 3, 1, 1, 1, 1],
    [8, 512, 512, 7, 3, 1, 1, 1, 1],
    [8, 64, 256, 56, 1, 1, 0, 1, 1],
    [8, 512, 128, 28, 1, 1, 0, 1, 1],
    [8, 256, 1024, 14, 1, 1, 0, 1, 1],
    [8, 2048, 512, 7, 1, 1, 0, 1, 1],
    [8, 512, 1024, 28, 1, 2, 0, 1, 1],
    [4, 3, 192, 128, 16, 16, 0, 1, 1],
    [8, 32, 32, 32, 5, 1, 2, 1, 1],
    [16, 3, 32, 64, 4, 2, 1, 1, 1],
    [16, 32, 64, 32, 4, 2, 1, 1, 1],
    [16, 128, 256, 8, 4, 2, 1, 1, 1],
    [8, 144, 144, 56, 3, 1, 1, 1, 144],
    [8, 576, 576, 14, 3, 1, 1, 1, 576],
];

/// Rates count the direct method's products, so Winograd's method can pass 100%.
pub fn run(bench: &Bench) {
    for &[images, inputs, outputs, side, kernel, stride, padding, dilation, groups] in CASES {
        let layer = format!("{images} x {inputs}>{outputs} @{side} k{kernel} s{stride} d{dilation} g{groups}");
        let names = ["forward", "input grad", "weight grad"].map(|part| format!("conv {layer} {part}"));
        if !names.iter().any(|name| bench.wants(name)) {
            continue;
        }
        let result = (side + 2 * padding - (kernel - 1) * dilation).div_ceil(stride);
        let spec = ConvSpec {
            stride: [1, stride, stride],
            padding: [0, padding, padding],
            dilation: [1, dilation, dilation],
            groups,
        };
        let shapes = [
            [images, inputs, 1, side, side],
            [outputs, inputs / groups, 1, kernel, kernel],
            [images, outputs, 1, result, result],
        ];
        let ([x, weight, dy], [dx, dweight, y]) =
            (shapes.map(|shape| Array::floats(&shape)), shapes.map(|shape| Array::floats(&shape)));
        let work = Work::MultiplyAdds(images * result * result * shapes[1].iter().product::<usize>());
        bench.time(&names[0], work, Primitive::Conv(spec), &[Some(&x), Some(&weight)], &[Some(&y)]);
        bench.time(&names[1], work, Primitive::ConvInputGrad(spec), &[Some(&dy), Some(&weight)], &[Some(&dx)]);
        bench.time(&names[2], work, Primitive::ConvWeightGrad(spec), &[Some(&dy), Some(&x)], &[Some(&dweight)]);
    }
}
