use crate::harness::{Array, Bench};
use rushlight_base::primitive::ConvSpec;
use rushlight_cpu::packed::{Activation, Conv, Epilogue, Linear};

/// Rows, inputs and outputs.
const LINEAR: &[[usize; 3]] = &[[1, 2048, 1000], [8, 768, 3072], [128, 384, 1536], [128, 3072, 768], [2048, 768, 2304]];

/// Images, inputs, outputs, side, kernel, stride and groups.
const CONV: &[[usize; 7]] = &[
    [1, 3, 64, 224, 7, 2, 1],
    [1, 3, 768, 224, 16, 16, 1],
    [1, 16, 96, 112, 1, 1, 1],
    [1, 64, 256, 56, 1, 1, 1],
    [1, 2048, 512, 7, 1, 1, 1],
    [1, 128, 128, 56, 3, 2, 1],
    [1, 64, 64, 56, 3, 1, 1],
    [1, 256, 256, 14, 3, 1, 1],
    [1, 512, 512, 7, 3, 1, 1],
    [16, 512, 512, 7, 3, 1, 1],
    [1, 128, 128, 56, 3, 1, 32],
    [1, 144, 144, 56, 3, 1, 144],
    [1, 96, 96, 112, 3, 2, 96],
    [1, 384, 384, 14, 7, 1, 384],
];

/// Rates count the direct method's products, so Winograd's method can pass 100%.
pub fn run(bench: &Bench) {
    let epilogue = Epilogue { residual: None, activation: Some(Activation::Relu) };
    for &[m, k, n] in LINEAR {
        let name = format!("packed linear {m} x {k}>{n}");
        if bench.wants(&name) {
            let [x, weight, y] = [[m, k], [n, k], [m, n]].map(|shape| Array::floats(&shape));
            // SAFETY: the arrays are those of the layer.
            unsafe {
                let layer = Linear::pack(&weight.buffer(), None).expect("there is memory");
                bench.time_products(&name, m * k * n, || layer.run(&x.buffer(), &epilogue, &y.buffer()));
            }
        }
    }
    for &[images, inputs, outputs, side, kernel, stride, groups] in CONV {
        let name = format!("packed conv {images} x {inputs}>{outputs} @{side} k{kernel} s{stride} g{groups}");
        if bench.wants(&name) {
            let (padding, result) = (kernel % 2 * (kernel / 2), side / stride);
            let spec =
                ConvSpec { stride: [1, stride, stride], padding: [0, padding, padding], dilation: [1; 3], groups };
            // A network's first layer gets planes.
            let order = if inputs == 3 { [0, 1, 2, 3] } else { [0, 2, 3, 1] };
            let x = Array::floats(&[images, inputs, side, side]).in_order(&order);
            let weight = Array::floats(&[outputs, inputs / groups, kernel, kernel]);
            let y = Array::floats(&[images, outputs, result, result]).in_order(&[0, 2, 3, 1]);
            let products = images * result * result * weight.buffer().numel();
            // SAFETY: the arrays are those of the layer.
            unsafe {
                let layer = Conv::pack(&spec, &weight.buffer(), None).expect("there is memory");
                bench.time_products(&name, products, || layer.run(&x.buffer(), &epilogue, &y.buffer()));
            }
        }
    }
}
