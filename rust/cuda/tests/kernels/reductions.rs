use crate::support::*;
use rushlight_base::primitive::{Combine, ScanOp};
use rushlight_base::{DType, Primitive, Scalar};

const SUM: Primitive = Primitive::Reduce { op: Combine::Sum, divisor: 1.0 };
/// Float32 first, so that it is always among those tested.
const DTYPES: &[DType] = {
    use DType::*;
    &[F32, I64, BF16, Bool, F64, I8, F16, U8, I16, I32]
};

/// Shapes, and what they are reduced to: short and long, along and across memory, in one launch and in two.
const CASES: &[[&[usize]; 2]] = &[
    [&[], &[]],
    [&[5, 1], &[5, 1]],
    [&[1001], &[1]],
    [&[70_003], &[1]],
    [&[301, 3], &[301, 1]],
    [&[9, 130], &[9, 1]],
    [&[3, 2052], &[3, 1]],
    [&[3, 1100], &[1, 1100]],
    [&[70, 36], &[1, 36]],
    [&[9001, 3], &[1, 3]],
    [&[600, 132], &[1, 132]],
    [&[4, 33, 8], &[4, 1, 8]],
    [&[6, 5, 49], &[1, 5, 1]],
    [&[2, 3, 2, 2, 2, 2, 2, 2, 2, 2, 3, 2], &[2, 1, 2, 1, 2, 1, 2, 1, 2, 1, 3, 1]],
];

/// Few distinct values, so that there are ties, with some extremes among them.
fn with_extremes(dtype: DType, shape: &[usize], every: usize) -> Array {
    let (ties, special) = (Array::uniform(DType::I64, shape, 1, -9.0, 9.0), extremes(dtype));
    let value =
        |(at, tie): (usize, &Scalar)| if at % every == 1 { special[at / every * 7 % special.len()] } else { *tie };
    Array::of(dtype, shape, ties.values.iter().enumerate().map(value))
}

#[test]
fn reductions_cover_every_shape_and_layout() {
    require_device!();
    for &[shape, kept] in CASES {
        // Sums of small whole numbers are exact in any order.
        let (x, index) = (Array::uniform(DType::I64, shape, 2, -50.0, 50.0), Array::blank(DType::I64, kept));
        let reduced: Vec<_> = (0..shape.len()).filter(|&dim| shape[dim] != kept[dim]).collect();
        for x in Array::of(DType::F32, shape, x.values.clone()).arrangements() {
            check(SUM, &[&x], &[&Array::blank(DType::F32, kept)], 0.0);
            if let [dim] = reduced[..] {
                check(Primitive::ArgReduce { dim, largest: true }, &[&x], &[&index], 0.0);
            }
        }
        check(SUM, &[&x], &[&index], 0.0);
        check(SUM, &[&Array::random(DType::Bool, shape, 3)], &[&index], 0.0);
    }
    let repeated = Array::random(DType::I64, &[7, 1], 4).expanded(&[3, 7, 40]);
    for kept in [[1, 1, 1], [3, 1, 40], [1, 7, 1]] {
        check(SUM, &[&repeated], &[&Array::blank(DType::I64, &kept)], 0.0);
    }
}

#[test]
fn reductions_agree_in_every_dtype() {
    require_device!();
    let shape = [37, 41];
    for (dim, kept) in [[1, 41], [37, 1]].iter().enumerate() {
        for dtype in some_of(DTYPES, 1).into_iter().chain([DType::I64, DType::Bool]) {
            let (x, ordinary) = (with_extremes(dtype, &shape, 23), Array::uniform(dtype, &shape, 5, 0.5, 1.6));
            let total = Array::blank(if dtype.is_float() { dtype } else { DType::I64 }, kept);
            for (op, divisor) in [(Combine::Sum, 3.0), (Combine::Product, 1.0)] {
                check(
                    Primitive::Reduce { op, divisor },
                    &[if dtype.is_float() { &ordinary } else { &x }],
                    &[&total],
                    1.0,
                );
            }
            for (op, largest) in [(Combine::Max, true), (Combine::Min, false)] {
                // A bool's extreme is 0 or 1, whatever its byte.
                let x = if dtype == DType::Bool { Array::uniform(dtype, &shape, 6, 0.97, 2.0) } else { x.clone() };
                check(Primitive::Reduce { op, divisor: 1.0 }, &[&x], &[&Array::blank(dtype, kept)], 0.0);
                check(Primitive::ArgReduce { dim, largest }, &[&x], &[&Array::blank(DType::I64, kept)], 0.0);
            }
        }
    }
    let least = Array::of(DType::I64, &[300], std::iter::repeat(i64::MIN));
    check(Primitive::ArgReduce { dim: 0, largest: true }, &[&least], &[&Array::blank(DType::I64, &[1])], 0.0);
    let infinities = Array::of(DType::F32, &[2, 2], [f64::INFINITY, 1.0, f64::INFINITY, f64::NEG_INFINITY]);
    check(SUM, &[&infinities], &[&Array::blank(DType::F32, &[2, 1])], 0.0);
}

#[test]
fn a_long_sum_is_accurate_and_does_not_depend_on_its_address() {
    require_device!();
    let (x, y) = (Array::uniform(DType::F32, &[300_001], 7, 100.0, 101.0), Array::blank(DType::F32, &[1]));
    check(SUM, &[&x], &[&y], 0.05);
    let [first, second] = [x.clone(), x.misaligned()].map(|x| run(SUM, &[Some(&x)], &[Some(&y)]).remove(0).values);
    assert_eq!(first, second);
}

#[test]
fn scans_cover_short_and_long_lines() {
    require_device!();
    for shape in [[1, 1, 1], [70, 5, 1], [5, 37, 1], [3, 300, 1], [2, 9001, 1], [1, 4500, 2], [2, 19, 33], [2, 1300, 9]]
    {
        let (x, index) = (Array::random(DType::I64, &shape, 8), Array::blank(DType::I64, &shape));
        check(Primitive::Scan(ScanOp::Sum), &[&x], &[&index.clone().misaligned()], 0.0);
        check(Primitive::Scan(ScanOp::ArgMax), &[&with_extremes(DType::F32, &shape, 211)], &[&index], 0.0);
    }
}

#[test]
fn scans_agree_in_every_dtype() {
    use ScanOp::*;
    require_device!();
    let shape = [6, 150, 1];
    for (turn, op) in [Sum, Product, LogSumExp, ArgMax, ArgMin].into_iter().enumerate() {
        for dtype in some_of(FLOATS, turn).into_iter().chain((op != LogSumExp).then_some(DType::I64)) {
            let y = Array::blank(if matches!(op, ArgMax | ArgMin) { DType::I64 } else { dtype }, &shape);
            let mut x = Array::uniform(dtype, &shape, 9, 0.4, if dtype.is_float() { 1.7 } else { 1e9 });
            for (line, value) in [f64::NAN, f64::INFINITY, f64::NEG_INFINITY, 0.0].into_iter().enumerate() {
                x.values[150 * line + 33 * line] = value.into();
            }
            check(Primitive::Scan(op), &[&x], &[&y], 1.0);
        }
    }
    // Each later stretch of this product overflows by itself.
    let x = Array::of(DType::F32, &[1, 5000, 1], 0..5000);
    check(Primitive::Scan(Product), &[&x], &[&Array::blank(DType::F32, &[1, 5000, 1])], 0.0);
}

#[test]
fn sorts_are_stable_at_every_length() {
    require_device!();
    let short = [[70, 1, 1], [70, 9, 9], [33, 10, 4], [5, 100, 100], [2, 2304, 2304], [3, 500, 1]];
    for [rows, n, k] in short.into_iter().chain([[2, 2305, 2305], [1, 11_600, 11_600], [2, 7000, 20], [1, 9300, 3000]])
    {
        for (dtype, descending) in [(DType::F32, true), (DType::F64, false)] {
            let (x, index) = (with_extremes(dtype, &[rows, n], 5), Array::blank(DType::I64, &[rows, k]));
            check(Primitive::Sort { descending }, &[&x], &[&index], 0.0);
        }
    }
    for (&dtype, descending) in DType::WITH_KERNELS.iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        let index = Array::blank(DType::I64, &[2, 150]);
        check(Primitive::Sort { descending }, &[&with_extremes(dtype, &[2, 150], 2)], &[&index], 0.0);
    }
}

#[test]
fn searches_count_what_lies_below() {
    require_device!();
    for dtype in some_of(FLOATS, 1).into_iter().chain([DType::I64]) {
        for n in [0, 1, 2, 77] {
            let mut sorted = with_extremes(dtype, &[3, n], 2);
            let key = |value: &Scalar| if value.to_f64().is_nan() { f64::NAN } else { value.to_f64() };
            for row in sorted.values.chunks_mut(n.max(1)) {
                row.sort_by(|a, b| key(a).total_cmp(&key(b)).then(a.to_i64().cmp(&b.to_i64())));
            }
            for right in [false, true] {
                let (x, index) = (with_extremes(dtype, &[3, 90], 2), Array::blank(DType::I64, &[3, 90]));
                check(Primitive::SearchSorted { right }, &[&sorted, &x], &[&index], 0.0);
            }
        }
    }
}
