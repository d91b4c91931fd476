//! The accuracy of float functions, from denormals to infinity.

use crate::support::{Array, OfOne, OfTwo, check_within, rounded, run_everywhere};
use rushlight_base::primitive::{BinaryOp, Immediate, UnaryOp};
use rushlight_base::{DType, Primitive};
use std::f64::consts::{FRAC_1_SQRT_2, PI};

const SPECIAL: [f64; 14] =
    [0.0, 0.5, 1.0, 1.5, 2.0, 3.0, 88.7, 103.5, 709.7, 744.5, 1e-45, 5e-324, f64::INFINITY, f64::NAN];

fn specials() -> impl Iterator<Item = f64> {
    SPECIAL.into_iter().flat_map(|x| [x, -x])
}

/// Numbers of every size that `dtype` has, and many of moderate size.
fn samples(dtype: DType, seed: u64) -> Vec<f64> {
    let (low, high) = if dtype == DType::F32 { (-149.0, 128.0) } else { (-1074.0, 1024.0) };
    let uniform = |low, high| Array::uniform(DType::F64, &[450], seed, low, high).values.into_iter();
    let sizes = uniform(low, high)
        .chain(uniform(-10.0, 18.0))
        .map(f64::exp2)
        .chain(uniform(0.0, 1.0))
        .chain(uniform(0.0, 11.0));
    sizes.flat_map(|x| [x, -x]).collect()
}

fn check_ulps(primitive: Primitive<'_>, inputs: &[Option<&Array>], expected: &[f64], ulps: f64) {
    let dtype = inputs[0].unwrap().dtype;
    let (epsilon, least) = if dtype == DType::F32 { (f32::EPSILON.into(), 1.5e-45) } else { (f64::EPSILON, 5e-324) };
    for (level, results) in
        run_everywhere(primitive, inputs, &[Some(&Array::zeros(dtype, &[expected.len()]))]).iter().enumerate()
    {
        for (i, (got, &exact)) in results[0].values.iter().copied().zip(expected).enumerate() {
            let want = rounded(exact, dtype);
            let close = want.is_finite() && (got - exact).abs() <= ulps * (epsilon * exact.abs()).max(least);
            assert!(
                (got.is_nan() && want.is_nan())
                    || ((got == want || close) && got.is_sign_negative() == want.is_sign_negative()),
                "{primitive:?} in {dtype} at level {level} of {:?} is {got:e}, not {want:e}",
                inputs.iter().flatten().map(|input| input.values[i]).collect::<Vec<_>>()
            );
        }
    }
}

#[test]
fn unary_functions_are_within_a_few_ulps() {
    use UnaryOp::*;
    let table: &[(UnaryOp, OfOne, f64)] = &[
        (Neg, |x| -x, 0.0),
        (Abs, f64::abs, 0.0),
        (Sign, |x| if x.abs() > 0.0 { x.signum() } else { 0.0 }, 0.0),
        (Floor, f64::floor, 0.0),
        (Ceil, f64::ceil, 0.0),
        (Round, f64::round_ties_even, 0.0),
        (Trunc, f64::trunc, 0.0),
        (Reciprocal, f64::recip, 0.0),
        (Sqrt, f64::sqrt, 0.0),
        (Rsqrt, |x| x.sqrt().recip(), 1.0),
        (Exp, libm::exp, 1.5),
        (Exp2, libm::exp2, 1.5),
        (Expm1, libm::expm1, 2.0),
        (Log, libm::log, 1.5),
        (Log2, libm::log2, 2.0),
        (Log10, libm::log10, 2.0),
        (Log1p, libm::log1p, 2.0),
        (Sin, libm::sin, 1.5),
        (Cos, libm::cos, 1.5),
        (Tan, libm::tan, 3.0),
        (Asin, libm::asin, 3.0),
        (Acos, libm::acos, 3.0),
        (Atan, libm::atan, 2.0),
        (Sinh, libm::sinh, 3.0),
        (Cosh, libm::cosh, 3.0),
        (Tanh, libm::tanh, 2.5),
        (Asinh, libm::asinh, 3.0),
        (Acosh, |x| if x < 1.0 { f64::NAN } else { libm::acosh(x) }, 3.0),
        (Atanh, libm::atanh, 3.0),
        (Erf, libm::erf, 2.0),
        (Erfc, libm::erfc, 4.0),
        (Lgamma, libm::lgamma, 1.0),
    ];
    for dtype in [DType::F32, DType::F64] {
        let values: Vec<_> = samples(dtype, 1).into_iter().chain(specials()).collect();
        let x = Array::of(dtype, &[values.len()], values);
        for &(op, exact, ulps) in table {
            check_ulps(
                Primitive::Unary(op),
                &[Some(&x)],
                &x.values.iter().copied().map(exact).collect::<Vec<_>>(),
                ulps,
            );
        }
    }
}

#[test]
fn whole_logarithms_are_exact() {
    for dtype in [DType::F32, DType::F64] {
        for (op, base) in [(UnaryOp::Log2, 2f64), (UnaryOp::Log10, 10.0)] {
            let powers: Vec<_> = (0..11).map(f64::from).collect();
            check_ulps(
                Primitive::Unary(op),
                &[Some(&Array::of(dtype, &[11], (0..11).map(|i| base.powi(i))))],
                &powers,
                0.0,
            );
        }
    }
}

#[test]
fn binary_functions_are_within_a_few_ulps() {
    use BinaryOp::*;
    let table: &[(BinaryOp, OfTwo, f64)] = &[
        (Sub, |a, b| a - b, 0.0),
        (Div, |a, b| a / b, 0.0),
        (Fmod, |a, b| a % b, 0.0),
        (Remainder, |a, b| if (a % b) * b.signum() < 0.0 { a % b + b } else { a % b }, 0.0),
        (Pow, f64::powf, 1.0),
        (Atan2, libm::atan2, 2.5),
        (Hypot, libm::hypot, 1.0),
        (CopySign, f64::copysign, 0.0),
    ];
    for dtype in [DType::F32, DType::F64] {
        let pairs = specials().flat_map(|a| specials().map(move |b| (a, b)));
        let mut others = samples(dtype, 3);
        others.rotate_left(451);
        let (a, b): (Vec<_>, Vec<_>) = samples(dtype, 2).into_iter().zip(others).chain(pairs).unzip();
        let (a, b) = (Array::of(dtype, &[a.len()], a), Array::of(dtype, &[b.len()], b));
        for &(op, exact, ulps) in table {
            let expected: Vec<_> = a.values.iter().copied().zip(b.values.clone()).map(|(a, b)| exact(a, b)).collect();
            check_ulps(Primitive::Binary(op, None), &[Some(&a), Some(&b)], &expected, ulps);
        }
        for power in [1.0, 2.0, 3.0, -1.0, -2.0, 0.5, -0.5, 2.5] {
            let x = Array::uniform(dtype, &[33], 4, 0.0, 9.0);
            let expected: Vec<_> = x.values.iter().copied().map(|x| x.powf(power)).collect();
            check_ulps(Primitive::Binary(Pow, Some(Immediate::Right(power.into()))), &[Some(&x)], &expected, 1.5);
        }
    }
}

#[test]
fn floor_division_floors_the_exact_quotient() {
    let a = Array::of(DType::F64, &[7], [1.0, -7.0, 7.0, -0.0, 1.0, -1.0, f64::INFINITY]);
    let b = Array::of(DType::F64, &[7], [0.1, 2.0, -2.0, 3.0, 0.0, f64::INFINITY, 2.0]);
    let expected = [9.0, -4.0, -4.0, -0.0, f64::INFINITY, -1.0, f64::NAN];
    check_ulps(Primitive::Binary(BinaryOp::FloorDivide, None), &[Some(&a), Some(&b)], &expected, 0.0);
}

#[test]
fn activations_and_their_slopes_follow_their_formulas() {
    fn sigmoid(x: f64) -> f64 {
        1.0 / (1.0 + (-x).exp())
    }
    let gelu_tanh = |x: f64| 0.5 * x * (1.0 + ((2.0 / PI).sqrt() * (x + 0.044715 * x.powi(3))).tanh());
    let table: &[(UnaryOp, BinaryOp, OfOne, bool)] = &[
        (UnaryOp::Tanh, BinaryOp::TanhBackward, f64::tanh, true),
        (UnaryOp::Sigmoid, BinaryOp::SigmoidBackward, sigmoid, true),
        (UnaryOp::Silu, BinaryOp::SiluBackward, |x| x * sigmoid(x), false),
        (UnaryOp::Gelu, BinaryOp::GeluBackward, |x| 0.5 * x * libm::erfc(-x * FRAC_1_SQRT_2), false),
        (UnaryOp::GeluTanh, BinaryOp::GeluTanhBackward, gelu_tanh, false),
    ];
    for (dtype, tolerance) in [(DType::F32, 3e-7), (DType::F64, 1e-15)] {
        let values = Array::uniform(dtype, &[299], 5, -8.0, 8.0).values;
        let (x, y) = (Array::of(dtype, &[301], values.into_iter().chain([-200.0, 200.0])), Array::zeros(dtype, &[301]));
        for &(forward, backward, exact, takes_result) in table {
            let results: Vec<_> = x.values.iter().copied().map(exact).collect();
            check_within(Primitive::Unary(forward), &[Some(&x)], &[Some(&y)], &[&results], tolerance);
            let slopes: Vec<_> = x.values.iter().copied().map(|x| (exact(x + 1e-5) - exact(x - 1e-5)) / 1e-5).collect();
            let saved = if takes_result { Array::of(dtype, &[301], results) } else { x.clone() };
            let primitive = Primitive::Binary(backward, Some(Immediate::Left(2.into())));
            check_within(primitive, &[Some(&saved)], &[Some(&y)], &[&slopes], (10.0 * tolerance).max(1e-8));
        }
    }
}

#[test]
fn erfinv_inverts_erf() {
    for dtype in [DType::F32, DType::F64] {
        let edges = [0.0, -0.0, 1.0, -1.0, 2.0, 1e-30, 0.099, 0.9999999, 1.0 - 1e-15];
        let y =
            Array::of(dtype, &[209], Array::uniform(dtype, &[200], 6, -1.0, 1.0).values.iter().copied().chain(edges));
        let solve = |y: f64| match y.abs() {
            0.0 => y,
            1.0 => y * f64::INFINITY,
            size if size > 1.0 => f64::NAN,
            size => {
                let short = |x| if size < 0.5 { libm::erf(x) < size } else { libm::erfc(x) > 1.0 - size };
                let halve = |(low, high): (f64, f64), _| {
                    if short(low.midpoint(high)) { (low.midpoint(high), high) } else { (low, low.midpoint(high)) }
                };
                (0..200).fold((0.0, 7.0), halve).1.copysign(y)
            }
        };
        check_ulps(
            Primitive::Unary(UnaryOp::Erfinv),
            &[Some(&y)],
            &y.values.iter().copied().map(solve).collect::<Vec<_>>(),
            4.0,
        );
    }
}

#[test]
fn polygamma_has_its_known_values() {
    const EULER: f64 = 0.577_215_664_901_532_9;
    const APERY: f64 = 1.202_056_903_159_594_2;
    let (x, half) = (Array::of(DType::F64, &[4], [1.0, 0.5, -0.5, 0.0]), -EULER - 4f64.ln());
    let table = [
        [-EULER, half, half + 2.0, f64::NEG_INFINITY],
        [PI * PI / 6.0, PI * PI / 2.0, PI * PI / 2.0 + 4.0, f64::INFINITY],
        [-2.0 * APERY, -14.0 * APERY, 16.0 - 14.0 * APERY, f64::NEG_INFINITY],
    ];
    for (order, expected) in (0..).zip(table) {
        check_within(Primitive::Unary(UnaryOp::Polygamma(order)), &[Some(&x)], &[Some(&x)], &[&expected], 1e-14);
    }
}
