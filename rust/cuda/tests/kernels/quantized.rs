use crate::support::*;
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{DType, Primitive};

const INPUTS: &[DType] = &[DType::F32, DType::F16, DType::BF16];

#[test]
fn quantised_matrices_agree_with_the_cpu() {
    require_device!();
    for (turn, bits) in [8, 4].into_iter().enumerate() {
        let (outputs, length) = (19, 549);
        let values = Array::uniform(DType::U8, &[2, 18, bits, 16, 4], 1, 0.0, 256.0);
        let multipliers = Array::uniform(DType::I8, &[2, 18, 16], 2, -128.0, 128.0);
        let [scales, bias] = [1e-6, 1.0].map(|size| Array::uniform(DType::F32, &[outputs], 3, -size, size));
        let index = Array::of(DType::I64, &[3], [18i64, 0, 7]);
        for dtype in some_of(INPUTS, turn) {
            check(
                Primitive::Dequantize,
                &[&values, &multipliers, &scales],
                &[&Array::blank(dtype, &[outputs, length])],
                1.0,
            );
            check(
                Primitive::Dequantize,
                &[&values, &multipliers, &scales, &index],
                &[&Array::blank(dtype, &[3, length])],
                1.0,
            );
            // The CPU rounds its input, but one element in a block loses nothing by that.
            let sparse =
                (0..5 * length).map(|at| if at % length % 32 == at / length * 7 { (at % 9) as f64 / 8.0 } else { 0.0 });
            let (x, y) = (Array::of(dtype, &[5, length], sparse), Array::blank(dtype, &[5, outputs]));
            check(Primitive::QuantizedLinear, &[&x, &values, &multipliers, &scales, &bias], &[&y], 4.0);
        }
    }
}

#[test]
fn a_quantised_convolution_agrees_with_the_cpu() {
    require_device!();
    let spec = ConvSpec { stride: [1, 2, 1], padding: [0, 1, 1], dilation: [1; 3], groups: 2 };
    let weight = Array::uniform(DType::I8, &[6, 2, 3, 3], 1, -128.0, 128.0);
    let [scales, bias] = [1e-3, 1.0].map(|size| Array::uniform(DType::F32, &[6], 2, -size, size));
    let (scale, zero_point) = (Array::of(DType::F32, &[], [1.0 / 128.0]), Array::of(DType::U8, &[], [100i64]));
    for dtype in some_of(INPUTS, 0) {
        let x = Array::random(dtype, &[2, 4, 5, 6], 3);
        let y = Array::blank(dtype, &[2, 6, 3, 6]).laid_out(&[0, 2, 3, 1], 1);
        for x in [x.clone(), x.laid_out(&[0, 2, 3, 1], 1)] {
            check(Primitive::QuantizedConv(spec), &[&x, &weight, &scales, &scale, &zero_point, &bias], &[&y], 4.0);
        }
    }
}
