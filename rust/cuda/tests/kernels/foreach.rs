use crate::support::*;
use rushlight_base::primitive::{BinaryOp, Formula, Norm, UnaryOp};
use rushlight_base::{DType, Primitive};

/// Arrays of no block, of part of a run, of several blocks, unaligned, and in another order.
fn list(dtype: DType, seed: u64) -> Vec<Array> {
    let array = |shape: &[usize]| Array::uniform(dtype, shape, seed, 0.1, 0.9);
    vec![array(&[0]), array(&[3]), array(&[9001]), array(&[1030]).misaligned(), array(&[4, 5]).laid_out(&[1, 0], 1)]
}

fn check_formula(formula: Formula, [from, to]: [DType; 2], operands: usize, scale: Option<&Array>) {
    let (lists, results) = ([1, 2, 3].map(|seed| list(from, seed)), list(to, 4));
    let own = |job: usize| lists.iter().enumerate().map(move |(slot, list)| (slot < operands).then_some(&list[job]));
    let inputs: Vec<_> = [scale].into_iter().chain((0..5).flat_map(own)).collect();
    let in_place = operands == 2 && from == to;
    let outputs: Vec<_> = if in_place { &lists[0] } else { &results }.iter().map(Some).collect();
    check_within(Primitive::Foreach(formula, &[1.0, 0.25, 0.75, -2.0, 0.5]), &inputs, &outputs, 1.0);
}

#[test]
fn formulas_agree_with_the_cpu() {
    require_device!();
    let is_thorough = std::env::var_os("RUSHLIGHT_TEST_EVERY_DTYPE").is_some();
    let unary = if is_thorough { Formula::UNARY } else { &[UnaryOp::Sqrt, UnaryOp::Sin] };
    let binary = if is_thorough { Formula::BINARY } else { &[BinaryOp::Div, BinaryOp::Pow] };
    let others = [Formula::Zero, Formula::AddScaled, Formula::AddProduct, Formula::AddQuotient, Formula::Lerp];
    let formulas = unary.iter().map(|&op| Formula::Unary(op)).chain(binary.iter().map(|&op| Formula::Binary(op)));
    for formula in formulas.chain(others) {
        for dtype in some_of(FLOATS, 2) {
            let (scale, [fewest, most]) = (Array::of(crate::norms::wide(dtype), &[], [0.7]), formula.operands());
            check_formula(formula, [dtype; 2], fewest, Some(&scale));
            check_formula(formula, [dtype; 2], most, None);
        }
    }
    for from in some_of(FLOATS, 0) {
        some_of(FLOATS, 1).into_iter().for_each(|to| check_formula(Formula::Copy, [from, to], 1, None));
    }
}

#[test]
fn norms_agree_with_the_cpu() {
    require_device!();
    for dtype in some_of(FLOATS, 2) {
        for special in [0.0, f64::NEG_INFINITY, f64::NAN] {
            let mut arrays = list(dtype, 1);
            arrays.push(Array::random(dtype, &[40_001], 2));
            arrays[5].values[20_000] = special.into();
            let results = vec![Array::blank(dtype, &[]); arrays.len()];
            let [inputs, outputs] = [&arrays, &results].map(|all| all.iter().collect::<Vec<_>>());
            for norm in [Norm::One, Norm::Two, Norm::Infinity] {
                check(Primitive::Norms(norm), &inputs, &outputs, 1.0);
                check(Primitive::Norms(norm), &inputs, &outputs[..1], 1.0);
                check(Primitive::Norms(norm), &inputs[..1], &outputs[..1], 0.0);
            }
        }
    }
}
