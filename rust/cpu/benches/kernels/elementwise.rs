use crate::harness::{Array, Bench};
use rushlight_base::primitive::{BinaryOp, Comparison, Immediate, MaskSpec, UnaryOp};
use rushlight_base::{DType, Primitive};

pub fn run(bench: &Bench) {
    for side in [4, 256, 1024] {
        let time = |name: &str, primitive, inputs: &[&Array], outputs: &[&Array]| {
            bench.stream(&format!("elementwise {side}x{side} {name}"), primitive, inputs, outputs)
        };
        let (shape, add) = ([side, side], Primitive::Binary(BinaryOp::Add, None));
        let [a, b, y] = [(); 3].map(|()| Array::floats(&shape));
        let [truths, halves, bfloats] = [DType::Bool, DType::F16, DType::BF16].map(|dtype| Array::new(dtype, &shape));
        let (turned, mask) =
            (Array::floats(&shape).in_order(&[1, 0]), Array::new(DType::U8, &[(side * side).div_ceil(64) * 8]));
        time("fill", Primitive::Fill(1.0.into()), &[], &[&y]);
        time("copy", Primitive::Copy, &[&a], &[&y]);
        time("copy transposed", Primitive::Copy, &[&turned], &[&y]);
        time("cast to float16", Primitive::Copy, &[&a], &[&halves]);
        time("cast from bool", Primitive::Copy, &[&truths], &[&y]);
        time("add", add, &[&a, &b], &[&y]);
        time("add bfloat16", add, &[&bfloats, &bfloats], &[&bfloats]);
        time("add transposed", add, &[&a, &turned], &[&y]);
        time("add row", add, &[&a, &Array::floats(&[side]).expanded(&shape)], &[&y]);
        time("add column", add, &[&a, &Array::floats(&[side, 1]).expanded(&shape)], &[&y]);
        time("add number", Primitive::Binary(BinaryOp::Add, Some(Immediate::Right(1.0.into()))), &[&a], &[&y]);
        time("power", Primitive::Binary(BinaryOp::Pow, None), &[&a, &b], &[&y]);
        time("gelu backward", Primitive::Binary(BinaryOp::GeluBackward, None), &[&a, &b], &[&y]);
        time("compare", Primitive::Compare(Comparison::Lt, None), &[&a, &b], &[&truths]);
        time("where", Primitive::Where, &[&truths, &a, &b], &[&y]);
        for op in [UnaryOp::Exp, UnaryOp::Log, UnaryOp::Sin, UnaryOp::Tanh, UnaryOp::Sigmoid, UnaryOp::Gelu] {
            time(&format!("{op:?}").to_lowercase(), Primitive::Unary(op), &[&a], &[&y]);
        }
        time("relu", Primitive::Rectify { slope: 0.0 }, &[&a], &[&y, &mask]);
        time("apply mask", Primitive::ApplyMask { set: 1.0, clear: None }, &[&a, &mask], &[&y]);
        time("dropout mask", Primitive::RandomMask(MaskSpec::new(1, 0.5)), &[], &[&mask]);
    }
}
