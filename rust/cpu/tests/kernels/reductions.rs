//! Reductions, scans and sorts.

use crate::support::{Array, check_within, tolerance};
use rushlight_base::primitive::{Combine, ScanOp};
use rushlight_base::{DType, Primitive};
use std::cmp::Ordering;

const SHAPES: [[usize; 3]; 7] =
    [[1, 1, 1], [3, 4, 5], [5, 19, 49], [9000, 2, 3], [2, 2, 17_001], [67, 1, 1100], [30, 70, 17]];

/// The elements that each element of an array of `kept` stands for.
fn groups(x: &Array, kept: &[usize]) -> Vec<Vec<f64>> {
    let mut groups = vec![Vec::new(); kept.iter().product()];
    let owners = Array::zeros(DType::U8, kept).expanded(&x.shape);
    owners.offsets().into_iter().zip(x.values.clone()).for_each(|(at, value)| groups[at].push(value));
    groups
}

fn nan_last(a: &f64, b: &f64) -> Ordering {
    a.partial_cmp(b).unwrap_or(a.is_nan().cmp(&b.is_nan()))
}

/// Few distinct values, both zeros, and now and then a NaN.
fn with_ties(dtype: DType, shape: &[usize]) -> Array {
    let values = Array::uniform(DType::F64, shape, 7, -30.0, 30.0).values;
    Array::of(dtype, shape, values.into_iter().map(|x| if x > 29.9 { f64::NAN } else { x.round() }))
}

fn check_reduce(op: Combine, x: &Array, kept: &[usize]) {
    let merge = |a: f64, b: f64| match op {
        _ if a.is_nan() || b.is_nan() => f64::NAN,
        Combine::Sum => a + b,
        Combine::Product => a * b,
        Combine::Max => a.max(b),
        Combine::Min => a.min(b),
    };
    let divisor = if op == Combine::Sum && x.dtype.is_float() { 3.0 } else { 1.0 };
    let expected: Vec<_> =
        groups(x, kept).into_iter().map(|group| group.into_iter().reduce(merge).unwrap() / divisor).collect();
    let widens = matches!(op, Combine::Sum | Combine::Product) && !x.dtype.is_float();
    let y = Array::zeros(if widens { DType::I64 } else { x.dtype }, kept);
    check_within(Primitive::Reduce { op, divisor }, &[Some(x)], &[Some(&y)], &[&expected], tolerance(x.dtype));
}

#[test]
fn sums_run_over_any_dimensions_of_any_layout() {
    for shape in SHAPES {
        let x = Array::uniform(DType::F32, &shape, 1, 0.0, 1.0).arrangements();
        let repeated = Array::uniform(DType::F64, &[shape[0], 1, 1], 2, 0.0, 1.0).expanded(&shape);
        for pattern in 0..8 {
            let kept = [0, 1, 2].map(|dim| if pattern >> dim & 1 == 1 { 1 } else { shape[dim] });
            [&x[0], &x[1 + pattern % 3], &repeated].into_iter().for_each(|x| check_reduce(Combine::Sum, x, &kept));
        }
    }
}

#[test]
fn every_dtype_reduces_in_every_way() {
    for &dtype in DType::WITH_KERNELS {
        for kept in [[1, 1], [21, 1], [1, 37]] {
            [Combine::Sum, Combine::Max, Combine::Min]
                .into_iter()
                .for_each(|op| check_reduce(op, &with_ties(dtype, &[21, 37]), &kept));
            let factors = (0..).map(|i| if i % 61 == 0 { 2 } else { 1 });
            check_reduce(Combine::Product, &Array::of(dtype, &[21, 37], factors), &kept);
        }
        check_reduce(Combine::Max, &Array::uniform(dtype, &[3000, 20], 3, 0.0, 99.0), &[1, 20]);
    }
}

#[test]
fn a_long_float32_sum_does_not_drift() {
    let x = Array::of(DType::F32, &[1, 512], [0.1; 512]).expanded(&[4000, 512]);
    for (kept, count) in [([1, 1], 512.0 * 4000.0), ([1, 512], 4000.0)] {
        let primitive = Primitive::Reduce { op: Combine::Sum, divisor: count };
        check_within(primitive, &[Some(&x)], &[Some(&Array::zeros(DType::F32, &kept))], &[&vec![0.1; kept[1]]], 1e-7);
    }
}

#[test]
fn the_first_nan_or_extreme_wins() {
    for (case, shape) in SHAPES.into_iter().cycle().take(DType::WITH_KERNELS.len() + 2).enumerate() {
        let dtype = DType::WITH_KERNELS.get(case).copied().unwrap_or(DType::F32);
        let x = &with_ties(dtype, &shape).arrangements()[case % 4];
        for (dim, largest) in (0..3).flat_map(|dim| [(dim, true), (dim, false)]) {
            let kept = [0, 1, 2].map(|other| if other == dim { 1 } else { shape[other] });
            let winner = |group: Vec<f64>| {
                let best = group.iter().copied().reduce(if largest { f64::max } else { f64::min });
                group.iter().position(|x| x.is_nan()).or(group.iter().position(|&x| Some(x) == best)).unwrap() as f64
            };
            let expected: Vec<_> = groups(x, &kept).into_iter().map(winner).collect();
            check_within(
                Primitive::ArgReduce { dim, largest },
                &[Some(x)],
                &[Some(&Array::zeros(DType::I64, &kept))],
                &[&expected],
                0.0,
            );
        }
    }
}

#[test]
fn scans_equal_reductions_of_each_prefix() {
    type OfPrefix = fn(&[f64]) -> f64;
    let table: &[(ScanOp, OfPrefix)] = &[
        (ScanOp::Sum, |line| line.iter().sum()),
        (ScanOp::Product, |line| line.iter().product()),
        (ScanOp::LogSumExp, |line| line.iter().map(|x| x.exp()).sum::<f64>().ln()),
        (ScanOp::ArgMax, |line| (0..line.len()).max_by(|&i, &j| nan_last(&line[i], &line[j])).unwrap() as f64),
        (ScanOp::ArgMin, |line| (0..line.len()).max_by(|&i, &j| nan_last(&-line[i], &-line[j])).unwrap() as f64),
    ];
    for (shape @ [_, n, inner], dtype) in
        [([1200, 9, 1], DType::F32), ([4, 7, 300], DType::F64), ([3, 5, 2], DType::I64)]
    {
        let x = with_ties(dtype, &shape);
        let values = x.values.clone();
        for &(op, exact) in table.iter().filter(|(op, _)| dtype.is_float() || *op != ScanOp::LogSumExp) {
            let prefix = |i: usize| (0..=i / inner % n).rev().map(|back| values[i - back * inner]).collect::<Vec<_>>();
            let expected: Vec<_> = (0..values.len()).map(|i| exact(&prefix(i))).collect();
            let y =
                Array::zeros(if matches!(op, ScanOp::ArgMax | ScanOp::ArgMin) { DType::I64 } else { dtype }, &shape);
            check_within(Primitive::Scan(op), &[Some(&x)], &[Some(&y)], &[&expected], tolerance(dtype));
        }
    }
}

#[test]
fn sorts_are_stable_for_any_k() {
    let small = DType::WITH_KERNELS.iter().map(|&dtype| (dtype, 3, 200));
    for (dtype, rows, n) in small.chain([(DType::F32, 1, 20_001), (DType::F64, 9, 1500), (DType::F32, 5, 1)]) {
        let x = with_ties(dtype, &[rows, n]);
        for (k, descending) in [(n, false), (n, true), (1, true), (n.min(7), false), (n.div_ceil(2), true)] {
            let first = |row: &[f64]| {
                let mut order: Vec<_> = (0..n).collect();
                order
                    .sort_by(|&i, &j| if descending { nan_last(&row[j], &row[i]) } else { nan_last(&row[i], &row[j]) });
                order.into_iter().take(k).map(|i| i as f64)
            };
            let expected: Vec<_> = x.values.chunks(n).flat_map(first).collect();
            check_within(
                Primitive::Sort { descending },
                &[Some(&x)],
                &[Some(&Array::zeros(DType::I64, &[rows, k]))],
                &[&expected],
                0.0,
            );
        }
    }
}

#[test]
fn a_search_counts_what_is_below() {
    for (dtype, n, right) in
        [(DType::F32, 600, false), (DType::F64, 600, true), (DType::I64, 9, true), (DType::F32, 0, false)]
    {
        let (mut sorted, x) = (with_ties(dtype, &[2, n]).values, with_ties(dtype, &[2, 2100]));
        sorted.chunks_mut(n.max(1)).for_each(|row| row.sort_by(nan_last));
        let bound = if right { Ordering::Greater } else { Ordering::Equal };
        let count = |(i, x): (usize, f64)| {
            sorted[i / 2100 * n..][..n].iter().filter(|value| nan_last(value, &x) < bound).count() as f64
        };
        let expected: Vec<_> = x.values.iter().copied().enumerate().map(count).collect();
        let (sorted, index) = (Array::of(dtype, &[2, n], sorted), Array::zeros(DType::I64, &[2, 2100]));
        check_within(Primitive::SearchSorted { right }, &[Some(&sorted), Some(&x)], &[Some(&index)], &[&expected], 0.0);
    }
}
