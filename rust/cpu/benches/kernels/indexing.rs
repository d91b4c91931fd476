use crate::harness::{Array, Bench, Work};
use parking_lot::Mutex;
use rushlight_base::primitive::{Combine, Distribution};
use rushlight_base::{DType, GeneratorState, Primitive};

pub fn run(bench: &Bench) {
    let state = Mutex::new(GeneratorState::new(0));
    // The table's rows and columns, how many are picked, and whether a whole row has one index.
    for (rows, cols, picked, whole) in [(4096, 256, 1024, true), (200_000, 16, 8192, true), (512, 512, 512, false)] {
        let index = Array::new(DType::I64, &[picked, if whole { 1 } else { cols }]);
        index.fill_with(Primitive::Random(Distribution::Integers { low: 0, count: rows as u64 }, &state));
        let (index, table, values) =
            (index.expanded(&[picked, cols]), Array::floats(&[rows, cols]), Array::floats(&[picked, cols]));
        let name =
            |what| format!("indexing {picked} {} of {rows}x{cols} {what}", if whole { "rows" } else { "mixed rows" });
        let work = Work::Moved(2 * 4 * picked * cols);
        bench.time(
            &name("gather"),
            work,
            Primitive::Gather { dim: 0 },
            &[Some(&table), Some(&index)],
            &[Some(&values)],
        );
        let add = Primitive::Scatter { dim: 0, combine: Some(Combine::Sum) };
        bench.time(&name("scatter"), work, add, &[Some(&index), Some(&values)], &[Some(&table)]);
    }
    let y = Array::floats(&[1 << 20]);
    bench.stream(
        "random uniform",
        Primitive::Random(Distribution::Uniform { low: 0.0, high: 1.0 }, &state),
        &[],
        &[&y],
    );
    bench.stream("random normal", Primitive::Random(Distribution::Normal { mean: 0.0, std: 1.0 }, &state), &[], &[&y]);
}
