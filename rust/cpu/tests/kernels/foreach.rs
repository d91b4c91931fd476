//! Formulas and norms over lists of arrays.

use crate::support::{Array, check_within, tolerance};
use rushlight_base::primitive::{Formula, Norm};
use rushlight_base::{DType, Primitive};

const DTYPES: [DType; 4] = [DType::F32, DType::F64, DType::BF16, DType::F16];

fn list(dtype: DType, seed: u64) -> Vec<Array> {
    [1, 37, 140_003].map(|n| Array::uniform(dtype, &[n], seed, 0.25, 1.0)).into()
}

#[test]
fn formulas_of_three() {
    type Naive = fn([f64; 3], f64) -> f64;
    let formulas: [(Formula, usize, Naive); 4] = [
        (Formula::AddProduct, 3, |[a, b, c], s| a + s * b * c),
        (Formula::AddQuotient, 3, |[a, b, c], s| a + s * b / c),
        (Formula::Lerp, 3, |[a, b, c], _| a + c * (b - a)),
        (Formula::Lerp, 2, |[a, b, _], s| a + s * (b - a)),
    ];
    for dtype in DTYPES {
        let (lists, numbers) = ([1, 2, 3].map(|seed| list(dtype, seed)), [0.25, 0.75, -0.5]);
        for (formula, operands, naive) in formulas {
            let (mut inputs, mut expected) = (vec![None], Vec::new());
            for (job, s) in numbers.into_iter().enumerate() {
                let own = lists.each_ref().map(|list| &list[job]);
                inputs.extend((0..3).map(|slot| (slot < operands).then_some(own[slot])));
                let value = |at: usize| naive(own.map(|array| array.values[at]), s);
                expected.push((0..own[0].values.len()).map(value).collect::<Vec<_>>());
            }
            let (results, expected) = (list(dtype, 4), expected.iter().map(Vec::as_slice).collect::<Vec<_>>());
            let outputs: Vec<_> = results.iter().map(Some).collect();
            check_within(Primitive::Foreach(formula, &numbers), &inputs, &outputs, &expected, tolerance(dtype));
        }
    }
}

#[test]
fn norms_of_each_and_of_all() {
    for dtype in DTYPES {
        let arrays = [0, 1, 37, 140_003].map(|n| Array::uniform(dtype, &[n], 1, -0.5, 0.25));
        let (inputs, results) = (arrays.each_ref().map(Some), [(); 4].map(|()| Array::zeros(dtype, &[])));
        for norm in [Norm::One, Norm::Two, Norm::Infinity] {
            let naive = |arrays: &[Array]| {
                let sizes = arrays.iter().flat_map(|array| &array.values).map(|value| value.abs());
                match norm {
                    Norm::One => [sizes.sum()],
                    Norm::Two => [sizes.map(|size| size * size).sum::<f64>().sqrt()],
                    Norm::Infinity => [sizes.fold(0.0, f64::max)],
                }
            };
            let (each, outputs) = ([0, 1, 2, 3].map(|job| naive(&arrays[job..=job])), results.each_ref().map(Some));
            let each = each.each_ref().map(|own| &own[..]);
            check_within(Primitive::Norms(norm), &inputs, &outputs, &each, tolerance(dtype));
            check_within(Primitive::Norms(norm), &inputs, &outputs[..1], &[&naive(&arrays)], tolerance(dtype));
        }
    }
}
