//! Sampling at a grid, distances, polynomials, and the sums of CTC.

use crate::support::*;
use rushlight_base::primitive::{GridSpec, Interpolation, Metric, Outside, Summand};
use rushlight_base::{DType, Primitive};

const REALS: &[DType] = &[DType::F32, DType::F64];

#[test]
fn samples_agree_with_the_cpu() {
    require_device!();
    for turn in 0..9 {
        let spec = GridSpec {
            interpolation: [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic][turn / 3],
            outside: [Outside::Zeros, Outside::Border, Outside::Reflection][turn % 3],
            align_corners: turn % 2 == 0,
        };
        let (dtype, shape) = (REALS[turn % 2], if turn % 5 == 0 { vec![2, 3, 2, 3, 4] } else { vec![2, 3, 5, 4] });
        let (x, dy) = (Array::uniform(dtype, &shape, 1, -1.0, 1.0), Array::uniform(dtype, &[2, 3, 21], 2, -1.0, 1.0));
        let grid = Array::uniform(dtype, &[2, 21, shape.len() - 2], 3, -2.0, 2.0);
        check(Primitive::GridSample(spec), &[&x, &grid], &[&Array::blank(dtype, &[2, 3, 21])], 32.0);
        let outputs = [&Array::blank(dtype, &shape), &Array::blank(dtype, &grid.layout.shape)];
        check(Primitive::GridSampleBackward(spec), &[&dy, &x, &grid], &outputs, 64.0);
    }
}

#[test]
fn distances_agree_with_the_cpu() {
    require_device!();
    for (turn, metric) in [Metric::Manhattan, Metric::Euclidean, Metric::Chebyshev].into_iter().enumerate() {
        let dtype = REALS[turn % 2];
        let [a, b] = [18, 5].map(|rows| Array::uniform(dtype, &[2, rows, 19], rows as u64, -1.0, 1.0));
        for (b, shape) in [(Some(&b), &[2, 18, 5][..]), (None, &[2, 153])] {
            let (blank, dy) = (Array::blank(dtype, shape), Array::uniform(dtype, shape, 3, -1.0, 1.0));
            check_within(Primitive::Distances(metric), &[Some(&a), b], &[Some(&blank)], 4.0);
            let y = expected(Primitive::Distances(metric), &[Some(&a), b], &[Some(&blank)]).remove(0);
            let (inputs, da) = ([Some(&dy), Some(&y), Some(&a), b], Array::blank(dtype, &[2, 18, 19]));
            check_within(Primitive::DistancesBackward(metric), &inputs, &[Some(&da)], 16.0);
        }
    }
}

#[test]
fn polynomials_and_sums_agree_with_the_cpu() {
    require_device!();
    for dtype in some_of(REALS, 0) {
        let (mut x, table) = (Array::uniform(dtype, &[3, 45], 1, -1.0, 1.0), Array::uniform(dtype, &[6], 2, -1.0, 1.0));
        check(Primitive::Polynomial { center: 0.25 }, &[&x, &table], &[&Array::blank(dtype, &[3, 45])], 4.0);
        x.values[7] = f64::NAN.into();
        for summand in [Summand::Square, Summand::UnlessNan] {
            check(Primitive::SumOf(summand), &[&x], &[&Array::blank(dtype, &[3, 1])], 8.0);
        }
    }
    let [x, degrees] = [1.0, 6.0].map(|high| Array::uniform(DType::F64, &[45], 3, 0.0, high));
    let (steps, y) = (Array::uniform(DType::F64, &[4, 4], 4, 1.0, 2.0), Array::blank(DType::F64, &[45]));
    check(Primitive::ThreeTerms, &[&x, &steps], &[&y], 16.0);
    check(Primitive::ThreeTerms, &[&x, &steps, &degrees], &[&y], 16.0);
}

#[test]
fn paths_agree_with_the_cpu() {
    require_device!();
    let states = Array::uniform(DType::I64, &[3, 7], 1, 0.0, 4.0);
    let [frames, labels] = [[6i64, 0, 9], [3, 0, 1]].map(|lengths| Array::of(DType::I64, &[3], lengths));
    for (dtype, backwards) in [(DType::F32, false), (DType::F64, true)] {
        let (x, y) = (Array::uniform(dtype, &[6, 3, 4], 2, -2.0, 0.0), Array::blank(dtype, &[7, 3, 7]));
        check(Primitive::CtcPaths { backwards }, &[&x, &states, &frames, &labels], &[&y], 16.0);
    }
}
