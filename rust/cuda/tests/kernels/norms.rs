use crate::support::*;
use rushlight_base::{DType, Primitive};

/// The dtype of a layer's statistics.
pub fn wide(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

/// Runs a backward pass with each choice of `dx`, `dweight` and `dbias` that takes another path.
fn check_gradients(primitive: Primitive, inputs: &[Option<&Array>], dx: &Array, terms: usize) {
    let [dweight, dbias] = [(); 2].map(|()| Array::blank(wide(dx.dtype), &dx.layout.shape[1..2]));
    let (dx, dweight, dbias) = (Some(dx), Some(&dweight), Some(&dbias));
    for outputs in [[dx, dweight, dbias], [dx, None, None], [None, None, dbias]] {
        check_within(primitive, inputs, &outputs, 1.0 + (terms as f64).sqrt() / 16.0);
    }
}

#[test]
fn row_norms_agree_with_the_cpu() {
    require_device!();
    for dtype in some_of(FLOATS, 2) {
        for shape @ [rows, n] in [[3, 1], [300, 5], [9, 64], [5, 771], [2, 9001]] {
            let (x, dy) = (Array::uniform(dtype, &shape, 1, -1.0, 3.0), Array::random(dtype, &shape, 2));
            let [weight, bias] = [3, 4].map(|seed| Array::random(wide(dtype), &[n], seed));
            let [mean, scale] = [(); 2].map(|()| Array::blank(wide(dtype), &[rows]));
            let (y, shifted) = (Array::blank(dtype, &shape), x.clone().misaligned());
            for (centered, x, weight, bias) in
                [(true, &x, Some(&weight), Some(&bias)), (true, &shifted, None, None), (false, &x, Some(&weight), None)]
            {
                let (norm, inputs) = (Primitive::RowNorm { eps: 1e-2, centered }, [Some(x), weight, bias]);
                let outputs = [&y, &mean, &scale].map(Some);
                check_within(norm, &inputs, &outputs, 1.0);
                let saved = expected(norm, &inputs, &outputs);
                let inputs = [Some(&dy), Some(x), Some(&saved[1]), Some(&saved[2]), weight];
                check_gradients(Primitive::RowNormBackward { centered }, &inputs, &y, rows);
            }
        }
    }
}

#[test]
fn channel_norms_agree_with_the_cpu() {
    require_device!();
    for dtype in some_of(FLOATS, 1) {
        // Short runs, in one band and in several, and then long ones.
        for shape @ [n, c, l] in [[1, 1, 1], [6, 37, 1], [300, 3, 5], [3, 5, 49], [2, 6, 64], [3, 2, 6001]] {
            let (x, dy) = (Array::uniform(dtype, &shape, 1, -1.0, 3.0), Array::random(dtype, &shape, 2));
            let [weight, bias] = [3, 4].map(|seed| Array::random(wide(dtype), &[c], seed));
            let ([mean, variance], y) =
                ([(); 2].map(|()| Array::blank(wide(dtype), &[c])), Array::blank(dtype, &shape));
            check(Primitive::ChannelStats, &[&x], &[&mean, &variance], 1.0);
            if n * l > 1 {
                let running = [5, 6].map(|seed| Array::uniform(wide(dtype), &[c], seed, 0.5, 2.0));
                let outputs = [&mean, &variance, &running[0], &running[1]];
                check(Primitive::RunningStats { momentum: 0.3 }, &[&x], &outputs, 1.0);
            }
            let saved = expected(Primitive::ChannelStats, &[Some(&x)], &[Some(&mean), Some(&variance)]);
            let (mean, variance, eps) = (&saved[0], &saved[1], 1e-2);
            check(Primitive::ChannelNorm { eps }, &[&x, mean, variance, &weight, &bias], &[&y], 1.0);
            check(Primitive::ChannelNorm { eps }, &[&x.clone().misaligned(), mean, variance], &[&y], 1.0);
            let (given, half) = (Some(&weight), if c % 2 == 0 { c / 2 } else { c });
            for (own_stats, weight, dx) in
                [(Some(1), given, &dy), (Some(1), None, &y), (None, given, &y), (Some(half), given, &y)]
            {
                let inputs = [Some(&dy), Some(&x), Some(mean), Some(variance), weight];
                check_gradients(Primitive::ChannelNormBackward { eps, own_stats }, &inputs, dx, n * l);
            }
        }
    }
}

#[test]
fn statistics_survive_a_large_mean_an_outlier_and_infinity() {
    require_device!();
    let relative = |_, wanted: f64| 1e-5 * wanted.abs();
    for shape @ [_, c, _] in [[500, 2, 1], [4, 2, 700]] {
        let [mean, variance] = [(); 2].map(|()| Array::blank(DType::F32, &[c]));
        for first in [1e4, 0.0, f64::INFINITY, f64::NAN] {
            let mut x = Array::uniform(DType::F32, &shape, 1, 1e4, 1e4 + 0.1);
            x.values[0] = first.into();
            check_by(Primitive::ChannelStats, &[Some(&x)], &[Some(&mean), Some(&variance)], relative);
        }
    }
    let (x, y) = (Array::uniform(DType::F32, &[3, 700], 1, 1e4, 1e4 + 0.1), Array::blank(DType::F32, &[3, 700]));
    let [mean, scale] = [(); 2].map(|()| Array::blank(DType::F32, &[3]));
    check(Primitive::RowNorm { eps: 0.0, centered: true }, &[&x], &[&y, &mean, &scale], 1.0);
}
