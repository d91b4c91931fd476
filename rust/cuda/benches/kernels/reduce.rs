use crate::harness::Bench;
use rushlight_base::primitive::{Combine, ScanOp};
use rushlight_base::{DType, Primitive};

pub fn run(bench: &Bench) {
    let many = |size| bench.many(size);
    // A shape, and its reduced dimensions.
    let cases: [([usize; 3], &[usize]); 7] = [
        ([1, 1, many(1 << 26)], &[2]),
        ([1, many(1 << 16), 1024], &[2]),
        ([1, many(1 << 16), 1024], &[1]),
        ([1, many(1 << 22), 10], &[2]),
        ([1, many(1 << 24), 3], &[1]),
        ([many(256), 64, 3136], &[0, 2]),
        ([many(512), 2048, 49], &[0, 2]),
    ];
    for (shape, dims) in cases {
        let kept = [0, 1, 2].map(|dim| if dims.contains(&dim) { 1 } else { shape[dim] });
        let name = |what: &str| format!("reduce {shape:?} along {dims:?} {what}");
        for dtype in [DType::F32, DType::BF16] {
            let (x, y) = (bench.array(dtype, &shape), bench.array(dtype, &kept));
            bench.stream(
                &name(&format!("sum {dtype}")),
                Primitive::Reduce { op: Combine::Sum, divisor: 1.0 },
                &[&x],
                &[&y],
            );
        }
        if let &[dim] = dims {
            let (x, index) = (bench.floats(&shape), bench.indices(&kept, 1));
            bench.stream(&name("argmax"), Primitive::ArgReduce { dim, largest: true }, &[&x], &[&index]);
        }
    }
    for shape in [[1, many(1 << 26), 1], [many(1 << 16), 1024, 1], [1, many(1 << 16), 1024]] {
        let [x, y] = [(); 2].map(|()| bench.floats(&shape));
        bench.stream(&format!("scan {shape:?}"), Primitive::Scan(ScanOp::Sum), &[&x], &[&y]);
    }
    for [rows, n, k] in [[1, many(1 << 24), many(1 << 24)], [many(1 << 14), 1000, 1000], [many(256), 50_000, 50]] {
        let (x, index) = (bench.floats(&[rows, n]), bench.indices(&[rows, k], 1));
        bench.stream(&format!("sort {rows}x{n}, first {k}"), Primitive::Sort { descending: true }, &[&x], &[&index]);
    }
}
