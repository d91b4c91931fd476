use crate::harness::{Array, Bench};
use rushlight_base::primitive::{Combine, ScanOp};
use rushlight_base::{DType, Primitive};

/// A shape, and the one that it is reduced to.
const CASES: &[[[usize; 3]; 2]] = &[
    [[1, 4, 4], [1, 1, 1]],
    [[1, 64, 512], [1, 1, 512]],
    [[1, 1024, 1024], [1, 1, 1]],
    [[1, 1024, 1024], [1, 1, 1024]],
    [[1, 1024, 1024], [1, 1024, 1]],
    [[1, 100_000, 10], [1, 100_000, 1]],
    [[1, 300_000, 3], [1, 1, 3]],
    [[64, 32, 676], [1, 32, 1]],
    [[16, 1024, 49], [1, 1024, 1]],
];

pub fn run(bench: &Bench) {
    for [shape, kept] in CASES {
        let (x, y, name) =
            (Array::floats(shape), Array::floats(kept), |what| format!("reduce {shape:?} to {kept:?} {what}"));
        bench.stream(&name("sum"), Primitive::Reduce { op: Combine::Sum, divisor: 1.0 }, &[&x], &[&y]);
        bench.stream(&name("max"), Primitive::Reduce { op: Combine::Max, divisor: 1.0 }, &[&x], &[&y]);
        if let [dim] = (0..3).filter(|&dim| shape[dim] != kept[dim]).collect::<Vec<_>>()[..] {
            bench.stream(
                &name("argmax"),
                Primitive::ArgReduce { dim, largest: true },
                &[&x],
                &[&Array::new(DType::I64, kept)],
            );
        }
    }
    for shape in [[1024, 1024, 1], [1, 1024, 1024]] {
        bench.stream(
            &format!("scan {shape:?}"),
            Primitive::Scan(ScanOp::Sum),
            &[&Array::floats(&shape)],
            &[&Array::floats(&shape)],
        );
    }
    for [rows, n, k] in [[1, 1 << 18, 1 << 18], [256, 1000, 1000], [256, 1000, 5], [8, 50_000, 50]] {
        let (x, index) = (Array::floats(&[rows, n]), Array::new(DType::I64, &[rows, k]));
        bench.stream(&format!("sort {rows}x{n}, first {k}"), Primitive::Sort { descending: true }, &[&x], &[&index]);
    }
}
