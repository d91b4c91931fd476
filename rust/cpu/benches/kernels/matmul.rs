use crate::harness::{Array, Bench, Work};
use rushlight_base::{DType, Primitive};

/// Each operand's layout, `n` for row-major and `t` for column-major, and the batch, m, k and n.
const CASES: &[(&str, [usize; 4])] = &[
    ("nn", [1, 4, 4, 4]),
    ("nt", [1, 32, 64, 64]),
    ("tn", [1, 64, 32, 64]),
    ("nt", [1, 64, 320, 50]),
    ("nt", [1, 64, 784, 512]),
    ("nn", [1, 64, 512, 512]),
    ("tn", [1, 512, 64, 784]),
    ("nt", [1, 64, 9216, 128]),
    ("nn", [1, 64, 128, 9216]),
    ("tn", [1, 128, 64, 9216]),
    ("nt", [1, 1024, 256, 1024]),
    ("nn", [1, 1024, 1024, 256]),
    ("tn", [1, 1024, 1024, 256]),
    ("nt", [1, 1024, 256, 4096]),
    ("tn", [1, 4096, 1024, 256]),
    ("nt", [1, 700, 512, 2048]),
    ("tn", [1, 2048, 700, 512]),
    ("nn", [1, 2048, 2048, 2048]),
    ("nt", [1, 1, 1024, 1024]),
    ("nn", [1, 1, 1024, 1024]),
    ("nt", [1, 1, 1 << 20, 1]),
    ("nt", [32, 128, 64, 128]),
    ("nn", [4096, 4, 4, 4]),
];

pub fn run(bench: &Bench) {
    let singles = CASES.iter().map(|&case| (DType::F32, case));
    for (dtype, (layouts, [batch, m, k, n])) in singles.chain([(DType::F64, ("nn", [1, 1024, 1024, 1024]))]) {
        let name = format!("matmul {dtype} {layouts} {batch} x {m}x{k}x{n}");
        if bench.wants(&name) {
            let [a, b] = [(0, m, k), (1, k, n)].map(|(operand, rows, columns)| {
                let order = if &layouts[operand..=operand] == "t" { [0, 2, 1] } else { [0, 1, 2] };
                Array::new(dtype, &[batch, rows, columns]).in_order(&order)
            });
            let (y, work) = (Array::new(dtype, &[batch, m, n]), Work::MultiplyAdds(batch * m * k * n));
            bench.time(&name, work, Primitive::MatMul, &[Some(&a), Some(&b)], &[Some(&y)]);
        }
    }
}
