//! Softmax, the likelihood loss and the norms.

use crate::support::{Array, check_within, run, tolerance};
use rushlight_base::primitive::{LossSpec, Reduction};
use rushlight_base::{DType, ErrorKind, Primitive};

const REALS: [DType; 2] = [DType::F32, DType::F64];

/// The sums of `term(i)` over `0..len`, by `owner(i)`.
fn sums(len: usize, owner: impl Fn(usize) -> usize, term: impl Fn(usize) -> f64) -> Vec<f64> {
    let mut sums = vec![0.0; owner(len - 1) + 1];
    (0..len).for_each(|i| sums[owner(i)] += term(i));
    sums
}

fn each(len: usize, value: impl Fn(usize) -> f64) -> Vec<f64> {
    (0..len).map(value).collect()
}

#[test]
fn softmax_and_its_gradient_follow_their_formulas() {
    for shape @ [_, n, inner] in [[1, 1, 1], [300, 10, 1], [5, 2500, 1], [3, 21, 5], [2, 40, 301]] {
        for (dtype, log) in REALS.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
            let (x, dy) =
                (Array::uniform(dtype, &shape, 1, 995.0, 1005.0), Array::uniform(dtype, &shape, 2, -1.0, 1.0));
            let (xs, dys, line) = (x.values.clone(), dy.values.clone(), |i| i / inner / n * inner + i % inner);
            let totals = sums(xs.len(), line, |i| (xs[i] - 1000.0).exp());
            let chances = each(xs.len(), |i| (xs[i] - 1000.0).exp() / totals[line(i)]);
            let y = each(xs.len(), |i| if log { chances[i].ln() } else { chances[i] });
            check_within(Primitive::Softmax { log }, &[Some(&x)], &[Some(&x)], &[&y], tolerance(dtype) / 10.0);
            let dots = sums(xs.len(), line, |i| if log { dys[i] } else { dys[i] * chances[i] });
            let dx = each(xs.len(), |i| {
                if log { dys[i] - chances[i] * dots[line(i)] } else { chances[i] * (dys[i] - dots[line(i)]) }
            });
            let y = Array::of(dtype, &shape, y);
            check_within(
                Primitive::SoftmaxBackward { log },
                &[Some(&dy), Some(&y)],
                &[Some(&x)],
                &[&dx],
                tolerance(dtype),
            );
        }
    }
}

#[test]
fn softmax_keeps_masks_and_nans() {
    let (masked, nan) = (f64::NEG_INFINITY, f64::NAN);
    let x = Array::of(DType::F32, &[3, 2, 1], [masked, 3.0, nan, 1.0, masked, masked]);
    check_within(Primitive::Softmax { log: false }, &[Some(&x)], &[Some(&x)], &[&[0.0, 1.0, nan, nan, nan, nan]], 0.0);
    check_within(
        Primitive::Softmax { log: true },
        &[Some(&x)],
        &[Some(&x)],
        &[&[masked, 0.0, nan, nan, nan, nan]],
        0.0,
    );
}

#[test]
fn the_likelihood_loss_weighs_ignores_and_checks_targets() {
    let floats = |shape: &[usize], values: &[f64]| Array::of(DType::F32, shape, values.iter().copied());
    let (x, weight, total) =
        (floats(&[3, 2], &[-1.0, -2.0, -3.0, -4.0, -5.0, -6.0]), floats(&[2], &[1.0, 3.0]), floats(&[], &[4.0]));
    let target = Array::of(DType::I64, &[3], [1, -100, 0]);
    for (reduction, shape, loss, scale) in [
        (Reduction::None, &[3][..], &[6.0, 0.0, 5.0][..], 2.0),
        (Reduction::Sum, &[], &[11.0], 2.0),
        (Reduction::Mean, &[], &[2.75], 0.5),
    ] {
        let (spec, dloss) = (LossSpec { reduction, ignore_index: -100 }, floats(shape, &[2.0; 3]));
        let (inputs, outputs) = ([Some(&x), Some(&target), Some(&weight)], [Some(&dloss), Some(&total)]);
        check_within(Primitive::NllLoss(spec), &inputs, &outputs, &[loss, &[4.0]], 0.0);
        let dx = [0.0, -3.0 * scale, 0.0, 0.0, -scale, 0.0];
        check_within(
            Primitive::NllLossBackward(spec),
            &[Some(&dloss), Some(&target), Some(&weight), Some(&total)],
            &[Some(&x)],
            &[&dx],
            0.0,
        );
        let strict = run(Primitive::NllLoss(LossSpec { ignore_index: 0, ..spec }), &inputs, &outputs);
        assert!(strict.is_err_and(|error| error.kind() == ErrorKind::Index));
    }
}

/// A norm by its formulas. Element `i` has the statistics of `group(i)`, and the weight and bias of `feature(i)`.
struct Norm {
    /// `x`, `dy`, `weight` and `bias`.
    inputs: [Array; 4],
    mean: Vec<f64>,
    variance: Vec<f64>,
    y: Vec<f64>,
    /// Of `x`, `weight` and `bias`.
    gradients: [Vec<f64>; 3],
    /// `x`'s gradient when the statistics are given.
    scaled: Vec<f64>,
}

const EPS: f64 = 1e-3;

impl Norm {
    fn new(
        dtype: DType,
        shape: &[usize],
        centered: bool,
        group: impl Fn(usize) -> usize,
        feature: impl Fn(usize) -> usize,
    ) -> Norm {
        let inputs = [(shape, 1), (shape, 2), (&shape[1..2], 3), (&shape[1..2], 4)]
            .map(|(shape, seed)| Array::uniform(dtype, shape, seed, -1.0, 2.0));
        let ([x, dy, weight, bias], len) =
            (inputs.each_ref().map(|array| array.values.clone()), shape.iter().product());
        let average =
            |term: &dyn Fn(usize) -> f64| sums(len, &group, |i| term(i) * (group(len - 1) + 1) as f64 / len as f64);
        let mean = average(&|i| if centered { x[i] } else { 0.0 });
        let variance = average(&|i| (x[i] - mean[group(i)]).powi(2));
        let scale = |i| 1.0 / (variance[group(i)] + EPS).sqrt();
        let normal = each(len, |i| (x[i] - mean[group(i)]) * scale(i));
        let scaled = each(len, |i| dy[i] * weight[feature(i)] * scale(i));
        let (drift, slope) =
            (average(&|i| if centered { scaled[i] } else { 0.0 }), average(&|i| scaled[i] * normal[i]));
        let dx = each(len, |i| scaled[i] - drift[group(i)] - normal[i] * slope[group(i)]);
        let gradients = [dx, sums(len, &feature, |i| dy[i] * normal[i]), sums(len, &feature, |i| dy[i])];
        Norm {
            y: each(len, |i| normal[i] * weight[feature(i)] + bias[feature(i)]),
            inputs,
            mean,
            variance,
            gradients,
            scaled,
        }
    }
}

#[test]
fn channel_norm_follows_its_formulas() {
    let shapes =
        [[2, 1, 1], [33, 300, 1], [5, 70, 3], [4, 37, 49], [3, 20, 700], [1, 1, 50_001], [9000, 5, 1], [40, 2, 999]];
    for (shape @ [_, c, l], dtype) in shapes.into_iter().flat_map(|shape| REALS.map(|dtype| (shape, dtype))) {
        let Norm { inputs: [x, dy, weight, bias], mean, variance, y, gradients: [dx, dweight, dbias], scaled } =
            Norm::new(dtype, &shape, true, |i| i / l % c, |i| i / l % c);
        check_within(
            Primitive::ChannelStats,
            &[Some(&x)],
            &[Some(&bias), Some(&bias)],
            &[&mean, &variance],
            tolerance(dtype),
        );
        let [mean, variance] = [mean, variance].map(|values| Array::of(dtype, &[c], values));
        check_within(
            Primitive::ChannelNorm { eps: EPS },
            &[&x, &mean, &variance, &weight, &bias].map(Some),
            &[Some(&x)],
            &[&y],
            tolerance(dtype),
        );
        let (inputs, backward) = ([&dy, &x, &mean, &variance, &weight].map(Some), |own_stats| {
            Primitive::ChannelNormBackward { eps: EPS, own_stats }
        });
        check_within(
            backward(Some(1)),
            &inputs,
            &[&x, &bias, &bias].map(Some),
            &[&dx, &dweight, &dbias],
            20.0 * tolerance(dtype),
        );
        check_within(backward(None), &inputs, &[Some(&x), None, None], &[&scaled], tolerance(dtype));
    }
}

#[test]
fn channels_that_share_statistics_share_their_gradient() {
    for (c, l, sharing) in [(12, 1, 3), (700, 3, 7), (90, 49, 5), (120, 700, 6), (4, 20_001, 2), (600, 9, 600)] {
        for dtype in REALS {
            let Norm { inputs: [x, dy, weight, bias], mean, variance, gradients: [dx, dweight, dbias], .. } =
                Norm::new(dtype, &[1, c, l], true, |i| i / l / sharing, |i| i / l);
            let [mean, variance] =
                [mean, variance].map(|values| Array::of(dtype, &[c], (0..c).map(|at| values[at / sharing])));
            check_within(
                Primitive::ChannelNormBackward { eps: EPS, own_stats: Some(sharing) },
                &[&dy, &x, &mean, &variance, &weight].map(Some),
                &[&x, &bias, &bias].map(Some),
                &[&dx, &dweight, &dbias],
                20.0 * tolerance(dtype),
            );
        }
    }
}

#[test]
fn statistics_survive_a_huge_mean() {
    for shape in [[1, 1, 40_000], [20_000, 1, 2]] {
        let (x, out) =
            (Array::of(DType::F32, &shape, (0..).map(|i| 1e7 + f64::from(i % 2 * 2))), Array::zeros(DType::F32, &[1]));
        check_within(Primitive::ChannelStats, &[Some(&x)], &[Some(&out), Some(&out)], &[&[1e7 + 1.0], &[1.0]], 1e-7);
    }
}

#[test]
fn row_norm_follows_its_formulas() {
    for shape @ [rows, n] in [[1, 1], [7, 5], [210, 129], [3, 9001]] {
        for (dtype, centered) in REALS.into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
            let Norm { inputs: [x, dy, weight, bias], mean, variance, y, gradients: [dx, dweight, dbias], .. } =
                Norm::new(dtype, &shape, centered, |i| i / n, |i| i % n);
            let (scale, per_row) = (each(rows, |row| 1.0 / (variance[row] + EPS).sqrt()), Array::zeros(dtype, &[rows]));
            let (forward, outputs) = (Primitive::RowNorm { eps: EPS, centered }, [&x, &per_row, &per_row].map(Some));
            check_within(forward, &[&x, &weight, &bias].map(Some), &outputs, &[&y, &mean, &scale], tolerance(dtype));
            let [mean, scale] = [mean, scale].map(|values| Array::of(dtype, &[rows], values));
            let (inputs, backward) =
                ([&dy, &x, &mean, &scale, &weight].map(Some), Primitive::RowNormBackward { centered });
            check_within(backward, &inputs, &[&x, &bias, &bias].map(Some), &[&dx, &dweight, &dbias], tolerance(dtype));
            check_within(backward, &inputs, &[None, None, Some(&bias)], &[&dbias], tolerance(dtype));
        }
    }
}
