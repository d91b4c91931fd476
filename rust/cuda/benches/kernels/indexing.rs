use crate::harness::{Bench, Work};
use rushlight_base::primitive::{Combine, Distribution};
use rushlight_base::{DType, Primitive};

pub fn run(bench: &Bench) {
    let add = Primitive::Scatter { dim: 0, combine: Some(Combine::Sum) };
    // A table's rows, how many are chosen, and their width.
    for (size, n, width) in [(50_000, 1 << 15, 1024), (4, 1 << 15, 1024), (1 << 24, 1 << 24, 1), (16, 1 << 24, 1)] {
        let (size, shape) = (bench.many(size), [bench.many(n), width]);
        let (table, rows) = (bench.floats(&[size, width]), bench.floats(&shape));
        let (index, bytes) = (bench.indices(&[shape[0], 1], size).expanded(&shape), 4 * shape[0] * width);
        let name = |what: &str| format!("{what} {} rows of {width}, among {size}", shape[0]);
        let (inputs, gather) = ([Some(&table), Some(&index)], Primitive::Gather { dim: 0 });
        bench.time(&name("gather"), Work::Moved(2 * bytes), gather, &inputs, &[Some(&rows)]);
        bench.time(&name("scatter"), Work::Moved(3 * bytes), add, &[Some(&index), Some(&rows)], &[Some(&table)]);
    }
    let n = bench.many(1 << 24);
    let all_true = bench.drawn(Distribution::Integers { low: 1, count: 1 }, DType::Bool, &[n]);
    bench.stream("nonzero", Primitive::Nonzero, &[&all_true], &[&bench.indices(&[n], 1)]);
}
