use crate::support::*;
use rushlight_base::primitive::{Activation, BinaryOp, Comparison, Immediate, MaskSpec, UnaryOp};
use rushlight_base::{DType, Primitive, Scalar};

/// One dtype of each size.
const SIZES: &[DType] = &[DType::U8, DType::F16, DType::F32, DType::I64];
const SHAPES: &[&[usize]] = &[&[], &[1], &[5], &[17], &[4099], &[3, 32], &[7, 1, 19], &[2, 3, 2, 3, 2, 2, 3, 2]];

fn vector_of_extremes(dtype: DType) -> Array {
    let values = extremes(dtype);
    Array::of(dtype, &[values.len()], values)
}

/// Every pair of extremes, as a column and a row that are broadcast.
fn pairs_of_extremes(dtype: DType, keeps: impl Fn(&Scalar) -> bool) -> [Array; 2] {
    let left = vector_of_extremes(dtype).values;
    let right: Vec<_> = left.iter().copied().filter(keeps).collect();
    let shape = [left.len(), right.len()];
    [Array::of(dtype, &[shape[0], 1], left), Array::of(dtype, &[shape[1]], right)].map(|array| array.expanded(&shape))
}

fn like(x: &Array) -> Array {
    Array::blank(x.dtype, &x.layout.shape)
}

/// Small results count too, down to where the dtype runs out of digits.
fn relatively(dtype: DType, wanted: f64) -> f64 {
    let least_normal = match dtype {
        DType::F16 => 6.2e-5,
        DType::F64 => f64::MIN_POSITIVE,
        _ => f32::MIN_POSITIVE.into(),
    };
    tolerance(dtype) * wanted.abs().max(least_normal)
}

#[test]
fn fills_and_copies_follow_any_strides() {
    require_device!();
    for (&dtype, shape) in SIZES.iter().flat_map(|dtype| SHAPES.iter().map(move |shape| (dtype, shape))) {
        for y in Array::blank(dtype, shape).arrangements() {
            for value in [Scalar::Int(0), Scalar::Float(-3.5)] {
                check(Primitive::Fill(value), &[], &[&y], 0.0);
            }
            for x in Array::random(dtype, shape, 1).arrangements() {
                check(Primitive::Copy, &[&x], &[&y], 0.0);
            }
        }
    }
    let zero = run(Primitive::Fill(Scalar::Float(-0.0)), &[], &[Some(&Array::blank(DType::BF16, &[3]))]);
    assert!(zero[0].numbers().iter().all(|zero| zero.is_sign_negative()));
}

#[test]
fn transposed_copies_cover_partial_tiles() {
    require_device!();
    for &dtype in SIZES {
        for (shape, order) in [([1, 70, 13], [0, 2, 1]), ([3, 33, 65], [0, 2, 1]), ([67, 2, 32], [2, 1, 0])] {
            let x = Array::random(dtype, &shape, 2);
            check(Primitive::Copy, &[&x.clone().laid_out(&order, 1)], &[&like(&x)], 0.0);
            check(Primitive::Copy, &[&x], &[&like(&x).laid_out(&order, 1).misaligned()], 0.0);
        }
    }
}

#[test]
fn conversions_round_wrap_and_saturate_as_on_the_cpu() {
    require_device!();
    for (&from, &to) in DType::WITH_KERNELS.iter().flat_map(|from| DType::WITH_KERNELS.iter().map(move |to| (from, to)))
    {
        let x = vector_of_extremes(from);
        if from != to {
            check(Primitive::Copy, &[&x], &[&Array::blank(to, &x.layout.shape)], 0.0);
        }
    }
    for &half in &FLOATS[2..] {
        // Exact ties, and their neighbours.
        let near_ties = (0..6000).map(|i| f32::from_bits(0x3f80_0000 + (i / 3) * 0x1000 + i % 3 - 1));
        check(Primitive::Copy, &[&Array::of(DType::F32, &[6000], near_ties)], &[&Array::blank(half, &[6000])], 0.0);
    }
    for dtype in some_of(&[DType::I64, DType::F64, DType::U8, DType::F16, DType::BF16, DType::F32], 0) {
        for (start, step) in [(Scalar::Int(i64::MAX - 9), Scalar::Int(3)), (Scalar::Float(-7.3), Scalar::Float(0.1))] {
            check(Primitive::Arange { start, step }, &[], &[&Array::blank(dtype, &[1031])], 0.0);
        }
    }
}

#[test]
fn unary_operations_agree_on_extremes() {
    use UnaryOp::*;
    require_device!();
    let relative = [
        Neg, Abs, Sign, Floor, Ceil, Round, Trunc, Reciprocal, Sqrt, Rsqrt, Exp, Exp2, Expm1, Log, Log2, Log10, Log1p,
        Sin, Cos, Tan, Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh, Erf, Erfc, Erfinv, Sigmoid,
    ];
    let absolute = [Lgamma, Polygamma(0), Polygamma(1), Polygamma(4), Silu, Gelu, GeluTanh];
    for (turn, op) in relative.into_iter().chain(absolute).enumerate() {
        for dtype in some_of(FLOATS, turn) {
            for x in [vector_of_extremes(dtype), Array::uniform(dtype, &[301], 3, -4.0, 4.0)] {
                match absolute.contains(&op) {
                    true => check(Primitive::Unary(op), &[&x], &[&like(&x)], 1.0),
                    false => check_by(Primitive::Unary(op), &[Some(&x)], &[Some(&like(&x))], relatively),
                }
            }
        }
    }
    for (turn, op) in [Neg, Abs, Sign, BitwiseNot].into_iter().enumerate() {
        for x in some_of(INTEGERS, turn).into_iter().map(vector_of_extremes) {
            check(Primitive::Unary(op), &[&x], &[&x], 0.0);
        }
    }
    let flags = Array::random(DType::Bool, &[77], 4);
    check(Primitive::Unary(BitwiseNot), &[&flags], &[&like(&flags)], 0.0);
}

#[test]
fn binary_operations_agree_on_extreme_floats() {
    use BinaryOp::*;
    require_device!();
    let exact = [
        Add,
        Sub,
        AddScaled((-0.3).into()),
        Mul,
        Div,
        FloorDivide,
        TruncDivide,
        Remainder,
        Fmod,
        Maximum,
        Minimum,
        CopySign,
        Nextafter,
        Prelu,
    ];
    let close = [Pow, Atan2, Hypot, TanhBackward, SigmoidBackward];
    let slopes = [SiluBackward, GeluBackward, GeluTanhBackward];
    for (turn, op) in exact.into_iter().chain(close).chain(slopes).enumerate() {
        for dtype in some_of(FLOATS, turn) {
            let ([mut a, b], primitive) = (pairs_of_extremes(dtype, |_| true), Primitive::Binary(op, None));
            let y = like(&a);
            if exact.contains(&op) {
                check(primitive, &[&a, &b], &[&y], 0.0);
            } else if close.contains(&op) {
                check_by(primitive, &[Some(&a), Some(&b)], &[Some(&y)], relatively);
            } else {
                a = Array::random(dtype, &a.layout.shape, 5);
                check(primitive, &[&a, &b], &[&y], 1.0);
            }
        }
    }
}

#[test]
fn binary_operations_agree_on_extreme_integers() {
    use BinaryOp::*;
    require_device!();
    let dividing = [FloorDivide, TruncDivide, Remainder, Fmod];
    let others = [
        Add,
        Sub,
        AddScaled((-3).into()),
        Mul,
        Pow,
        Maximum,
        Minimum,
        BitwiseAnd,
        BitwiseOr,
        BitwiseXor,
        ShiftLeft,
        ShiftRight,
    ];
    for (turn, op) in dividing.into_iter().chain(others).enumerate() {
        for dtype in some_of(INTEGERS, turn) {
            let [a, b] = pairs_of_extremes(dtype, |b| b.to_bool() || !dividing.contains(&op));
            check(Primitive::Binary(op, None), &[&a, &b], &[&like(&a)], 0.0);
        }
    }
    let [a, b] = [6, 7].map(|seed| Array::random(DType::Bool, &[99], seed));
    for op in [BitwiseAnd, BitwiseOr, BitwiseXor] {
        check(Primitive::Binary(op, None), &[&a, &b], &[&like(&a)], 0.0);
    }
}

#[test]
fn a_division_by_zero_is_an_error_and_leaves_the_element() {
    require_device!();
    let (a, b) = (Array::of(DType::I64, &[2], [7, 9]), Array::of(DType::I64, &[2], [0, 2]));
    let by_number = Primitive::Binary(BinaryOp::Remainder, Some(Immediate::Right(0.into())));
    for (primitive, b) in [(Primitive::Binary(BinaryOp::Remainder, None), Some(&b)), (by_number, None)] {
        let (results, outcome) = run_on(Some(gpu()), primitive, &[Some(&a), b], &[Some(&a)]);
        assert!(outcome.unwrap_err().to_string().contains("ZeroDivisionError"));
        assert_eq!(results[0].numbers()[0], 7.0);
    }
}

#[test]
fn numbers_stand_in_for_either_operand() {
    require_device!();
    for dtype in [DType::F32, DType::BF16, DType::I64, DType::I8] {
        let x = vector_of_extremes(dtype);
        for value in [Scalar::Int(-259), Scalar::Float(0.1), Scalar::Float(f64::NAN)] {
            for side in [Immediate::Left, Immediate::Right] {
                check(Primitive::Binary(BinaryOp::Sub, Some(side(value))), &[&x], &[&like(&x)], 0.0);
                let flags = Array::blank(DType::Bool, &x.layout.shape);
                check(Primitive::Compare(Comparison::Le, Some(side(value))), &[&x], &[&flags], 0.0);
            }
        }
    }
    for (turn, exponent) in [1.0, 2.0, 3.0, -2.0, -1.0, 0.5, -0.5, 2.5].into_iter().enumerate() {
        for x in some_of(FLOATS, turn).into_iter().map(vector_of_extremes) {
            let primitive = Primitive::Binary(BinaryOp::Pow, Some(Immediate::Right(exponent.into())));
            check_by(primitive, &[Some(&x)], &[Some(&like(&x))], relatively);
        }
    }
    let powers = Array::of(DType::F32, &[9], 0..9);
    check(Primitive::Binary(BinaryOp::Pow, Some(Immediate::Left(10.into()))), &[&powers], &[&like(&powers)], 0.0);
}

#[test]
fn comparisons_agree_on_extremes() {
    require_device!();
    for &dtype in DType::WITH_KERNELS {
        let [a, b] = pairs_of_extremes(dtype, |_| true);
        for how in [Comparison::Eq, Comparison::Ne, Comparison::Lt, Comparison::Le] {
            check(Primitive::Compare(how, None), &[&a, &b], &[&Array::blank(DType::Bool, &a.layout.shape)], 0.0);
        }
    }
}

#[test]
fn operands_have_their_own_strides() {
    require_device!();
    for &dtype in SIZES {
        for shape in [[2, 5, 48], [3, 4, 21]] {
            let broadcast =
                [&[shape[2]][..], &[shape[1], 1], &[]].map(|from| Array::random(dtype, from, 8).expanded(&shape));
            let condition = Array::random(DType::Bool, &shape, 9).arrangements();
            for (a, condition) in Array::random(dtype, &shape, 10).arrangements().iter().zip(condition.iter().rev()) {
                for b in &broadcast {
                    check(Primitive::Binary(BinaryOp::Sub, None), &[a, b], &[a], 0.0);
                    check(Primitive::Where, &[condition, b, a], &[&like(a)], 0.0);
                }
            }
        }
    }
}

#[test]
fn masks_have_the_cpus_bits() {
    require_device!();
    for n in [1, 8, 63, 64, 2051] {
        let mask = Array::blank(DType::U8, &[usize::div_ceil(n, 64) * 8]);
        check(Primitive::RandomMask(MaskSpec::new(0x1234_5678_9abc_def0, 0.3)), &[], &[&mask], 0.0);
        for dtype in some_of(FLOATS, 2) {
            let x = Array::of(dtype, &[n], extremes(dtype).into_iter().cycle());
            for (x, factor) in [(&x, 0.0), (&x, 0.01), (&x.clone().misaligned(), 0.0)] {
                check(Primitive::Rectify { slope: factor }, &[x], &[x, &mask], 0.0);
                check(Primitive::Bound { low: -0.5, high: factor.round() }, &[x], &[x, &mask], 0.0);
                let bits = Array::uniform(DType::U8, &mask.layout.shape, 11, 0.0, 256.0);
                for clear in [None, Some(factor)] {
                    check(Primitive::ApplyMask { set: 1.7, clear }, &[x, &bits], &[&like(x)], 0.0);
                }
            }
        }
    }
}

#[test]
fn activations_and_their_slopes() {
    require_device!();
    use Activation::*;
    let (elu, softplus) = (Elu { up: 1.1, down: 1.7, rate: 0.5 }, Softplus { beta: -2.0, threshold: 5.0 });
    for dtype in some_of(FLOATS, 0) {
        let x = Array::of(
            dtype,
            &[2, 41],
            (0..82).map(|step| if step == 7 { f64::NAN } else { f64::from(step - 40) / 4.0 }),
        );
        let (dy, y) = (Array::random(dtype, &[2, 41], 1).laid_out(&[1, 0], 1), like(&x));
        let steps = [Threshold { threshold: 0.5, value: 3.0 }, Shrink { limit: 1.0, by: 1.0 }, Fraction];
        let others = [Huber { delta: 1.5, scale: 2.0 }, NanToNum { nan: 1.0, positive: 2.0, negative: 3.0 }];
        for kind in [Hardsigmoid, Hardswish, elu, softplus, Mish].into_iter().chain(steps).chain(others) {
            check(Primitive::Activate(kind), &[&x], &[&y], 4.0);
            check(Primitive::ActivateBackward(kind), &[&dy, &x], &[&y], 4.0);
        }
    }
}
