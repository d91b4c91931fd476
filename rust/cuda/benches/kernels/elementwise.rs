use crate::harness::{Bench, Work};
use rushlight_base::primitive::{BinaryOp, Comparison, Distribution, MaskSpec, Rule, UnaryOp, Update};
use rushlight_base::{DType, Primitive};

pub fn run(bench: &Bench) {
    let shape = [bench.many(1 << 16), 1024];
    let (flags, mask) = (bench.array(DType::Bool, &shape), bench.array(DType::U8, &[shape[0] * shape[1] / 8]));
    for dtype in [DType::F32, DType::BF16] {
        let ([a, b, y], name) = ([(); 3].map(|()| bench.array(dtype, &shape)), |what: &str| format!("{what} {dtype}"));
        let add = Primitive::Binary(BinaryOp::Add, None);
        bench.stream(&name("fill"), Primitive::Fill(1.into()), &[], &[&y]);
        bench.stream(&name("copy"), Primitive::Copy, &[&a], &[&y]);
        bench.stream(
            &name("copy transposed"),
            Primitive::Copy,
            &[&bench.array(dtype, &shape).in_order(&[1, 0])],
            &[&y],
        );
        bench.stream(&name("copy float16 to"), Primitive::Copy, &[&bench.array(DType::F16, &shape)], &[&y]);
        for op in [UnaryOp::Exp, UnaryOp::Gelu, UnaryOp::Sin] {
            bench.stream(&name(&format!("unary {op:?}")), Primitive::Unary(op), &[&a], &[&y]);
        }
        bench.stream(&name("binary add"), add, &[&a, &b], &[&y]);
        for (what, from) in [("binary add a row", [1, shape[1]]), ("binary add a column", [shape[0], 1])] {
            bench.stream(&name(what), add, &[&a, &bench.array(dtype, &from).expanded(&shape)], &[&y]);
        }
        bench.stream(&name("compare"), Primitive::Compare(Comparison::Lt, None), &[&a, &b], &[&flags]);
        bench.stream(&name("where"), Primitive::Where, &[&flags, &a, &b], &[&y]);
        bench.stream(&name("mask rectify"), Primitive::Rectify { slope: 0.0 }, &[&a], &[&y, &mask]);
        bench.stream(&name("mask apply"), Primitive::ApplyMask { set: 2.0, clear: Some(0.0) }, &[&a, &mask], &[&y]);
        let normal = Distribution::Normal { mean: 0.0, std: 1.0 };
        bench.stream(&name("random normal"), Primitive::Random(normal, &bench.generator), &[], &[&y]);
    }
    bench.stream("mask random", Primitive::RandomMask(MaskSpec::new(1, 0.9)), &[], &[&mask]);

    let rule =
        Rule::Adam { beta1: 0.9, beta2: 0.999, eps: 1e-8, m_rate: 1e-3, g_rate: 0.0, root_scale: 1.0, adaptive: true };
    let positive = Distribution::Uniform { low: 0.1, high: 1.0 };
    for (count, n) in [(16, bench.many(1 << 21)), (300, bench.many(1 << 12))] {
        let arrays: Vec<_> = (0..count).map(|_| [(); 4].map(|()| bench.drawn(positive, DType::F32, &[n]))).collect();
        let inputs: Vec<_> = arrays.iter().map(|[gradient, ..]| Some(gradient)).collect();
        let outputs: Vec<_> = arrays.iter().flat_map(|[_, p, m, v]| [Some(p), Some(m), Some(v), None]).collect();
        let updates = vec![Update { rule, maximize: false, weight_decay: 0.0, shrink: 1.0 }; count];
        let name = format!("update Adam, {count} parameters of {n}");
        bench.time(&name, Work::Moved(7 * 4 * count * n), Primitive::Update(&updates), &inputs, &outputs);
    }
}
