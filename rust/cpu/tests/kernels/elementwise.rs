//! Strides, dtypes and masks.

use crate::support::{Array, OfTwo, check_within, rounded, run, run_everywhere, tolerance};
use half::{bf16, f16};
use rushlight_base::primitive::{BinaryOp, Combine, Comparison, Immediate, MaskSpec, UnaryOp};
use rushlight_base::{Backend, Buffer, Buffers, DType, ErrorKind, Primitive, Scalar};
use rushlight_cpu::Cpu;

const SHAPES: [&[usize]; 9] =
    [&[], &[1, 17], &[4, 4], &[9, 21], &[3, 5, 2, 2], &[700, 3], &[3, 700], &[2, 37, 41], &[131, 259]];

#[test]
fn copies_and_fills_reach_every_element_of_any_layout() {
    for (shape, dtype) in
        SHAPES.into_iter().flat_map(|shape| [DType::U8, DType::F16, DType::F32, DType::I64].map(|dtype| (shape, dtype)))
    {
        let x = Array::uniform(dtype, shape, 1, 0.0, 200.0);
        let (sources, targets) = (x.arrangements(), Array::zeros(dtype, shape).arrangements());
        for (from, to) in [(0, 0), (1, 0), (2, 0), (3, 1), (0, 2)] {
            check_within(Primitive::Copy, &[Some(&sources[from])], &[Some(&targets[to])], &[&x.values], 0.0);
        }
        check_within(Primitive::Fill(7.into()), &[], &[Some(&targets[1])], &[&vec![7.0; x.values.len()]], 0.0);
    }
}

#[test]
fn casts_agree_with_elements() {
    let edges =
        [0.0, -0.0, 0.5, -1.5, 255.9, 65519.0, 65520.0, 3e-8, 6.1e-5, 3e9, 1e30, -1e30, f64::INFINITY, f64::NAN];
    let values = Array::uniform(DType::F64, &[126], 2, -400.0, 400.0).values;
    for &from in DType::WITH_KERNELS {
        let x = Array::of(from, &[4, 35], values.iter().copied().chain(edges)).arrangements();
        for &to in DType::WITH_KERNELS {
            let cast = |&x: &f64| if from.is_float() { rounded(x, to) } else { rounded(x as i64, to) };
            let (y, expected): (_, Vec<_>) =
                (Array::zeros(to, &[4, 35]).arrangements(), x[0].values.iter().map(cast).collect());
            for (source, target) in [(0, 0), (2, 0), (0, 1)] {
                check_within(Primitive::Copy, &[Some(&x[source])], &[Some(&y[target])], &[&expected], 0.0);
            }
        }
    }
}

#[test]
fn sixteen_bit_floats_round_to_nearest_even() {
    let widen: [fn(u16) -> f32; 2] = [|bits| f16::from_bits(bits).to_f32(), |bits| bf16::from_bits(bits).to_f32()];
    for (dtype, widen) in [DType::F16, DType::BF16].into_iter().zip(widen) {
        let ties = (0..u16::MAX).map(|bits| widen(bits).midpoint(widen(bits + 1)));
        let x = Array::of(DType::F32, &[3 * 0xffff], ties.flat_map(|tie| [tie.next_down(), tie, tie.next_up()]));
        let y = Array::of(dtype, &x.shape, x.values.clone());
        check_within(Primitive::Copy, &[Some(&x)], &[Some(&y)], &[&y.values], 0.0);
        check_within(Primitive::Copy, &[Some(&y)], &[Some(&x)], &[&y.values], 0.0);
    }
}

#[test]
fn bfloat16_arithmetic_rounds_once() {
    let table: [(_, OfTwo); 3] =
        [(BinaryOp::Add, |a, b| a + b), (BinaryOp::Sub, |a, b| a - b), (BinaryOp::Mul, |a, b| a * b)];
    // Every number, with a neighbour, a tie for it, and one far off.
    for offset in [1, 0xfc00, 0x9e37] {
        let numbers = |offset: u16| (0..=u16::MAX).map(move |bits| bf16::from_bits(bits.wrapping_add(offset)).to_f64());
        let [a, b] = [0, offset].map(|offset| Array::of(DType::BF16, &[65_531], numbers(offset)));
        for (op, exact) in table {
            let round = |(&a, &b): (&f64, &f64)| bf16::from_f32(exact(a, b) as f32).to_f64();
            let expected: Vec<_> = a.values.iter().zip(&b.values).map(round).collect();
            check_within(Primitive::Binary(op, None), &[Some(&a), Some(&b)], &[Some(&a)], &[&expected], 0.0);
        }
    }
}

#[test]
fn an_elements_bits_depend_on_neither_strides_nor_place() {
    let primitive = Primitive::Binary(BinaryOp::GeluBackward, None);
    for (shape, dtype) in SHAPES.into_iter().flat_map(|shape| [(shape, DType::F32), (shape, DType::BF16)]) {
        let [a, b] = [1, 2].map(|seed| Array::uniform(dtype, shape, seed, -3.0, 3.0).arrangements());
        let y = Array::zeros(dtype, shape).arrangements();
        let results = [[0, 0, 0], [2, 0, 0], [1, 3, 2], [0, 2, 1]].map(|[i, j, k]| {
            let levels = run_everywhere(primitive, &[Some(&a[i]), Some(&b[j])], &[Some(&y[k])]);
            levels.iter().map(|results| results[0].values.clone()).collect::<Vec<_>>()
        });
        assert!(results.iter().all(|result| *result == results[0]), "{shape:?}");
    }
}

#[test]
fn operands_broadcast_along_any_dimensions() {
    for (shape, dtype) in
        [([5, 3, 70], DType::F32), ([90, 7, 3], DType::F64), ([3, 50, 300], DType::F16), ([4, 9, 33], DType::I16)]
    {
        for pattern in 0..8 {
            let small: Vec<_> = (0..3).map(|dim| if pattern >> dim & 1 == 1 { 1 } else { shape[dim] }).collect();
            let (a, b) = (
                Array::uniform(dtype, &shape, 1, -9.0, 9.0),
                Array::uniform(dtype, &small, 2, -9.0, 9.0).expanded(&shape),
            );
            let expected: Vec<_> = a.values.iter().copied().zip(b.values.clone()).map(|(a, b)| a + 3.0 * b).collect();
            let primitive = Primitive::Binary(BinaryOp::AddScaled(3.into()), None);
            check_within(primitive, &[Some(&a), Some(&b)], &[Some(&a)], &[&expected], tolerance(dtype));
        }
    }
}

/// Both arrays, or for a function of one element the first.
fn operands<'a>(primitive: Primitive<'_>, a: &'a Array, b: &'a Array) -> [Option<&'a Array>; 2] {
    [Some(a), (!matches!(primitive, Primitive::Unary(_))).then_some(b)]
}

#[test]
fn integers_wrap_and_divide_as_python_does() {
    use BinaryOp::*;
    fn floor(a: i128, b: i128) -> i128 {
        (a * b.signum()).div_euclid(b.abs())
    }
    let table: &[(BinaryOp, OfTwo<i128>)] = &[
        (Add, |a, b| a + b),
        (Sub, |a, b| a - b),
        (Mul, |a, b| a * b),
        (FloorDivide, floor),
        (Remainder, |a, b| a - floor(a, b) * b),
        (TruncDivide, |a, b| a / b),
        (Fmod, |a, b| a % b),
        (Pow, |a, b| if b < 0 && a.abs() != 1 { 0 } else { a.wrapping_pow(b.unsigned_abs() as u32) }),
        (Maximum, i128::max),
        (Minimum, i128::min),
        (BitwiseAnd, |a, b| a & b),
        (BitwiseOr, |a, b| a | b),
        (BitwiseXor, |a, b| a ^ b),
        (ShiftLeft, |a, b| if (0..64).contains(&b) { a << b } else { 0 }),
        (ShiftRight, |a, b| a >> if (0..64).contains(&b) { b } else { 64 }),
    ];
    for dtype in [DType::U8, DType::I8, DType::I16, DType::I32, DType::I64] {
        let (min, max) = dtype.integer_range().map(|(min, max)| (min as i64, max as i64)).unwrap();
        let pairs = [min, max, 0, 1, -1, 7, -7, 100]
            .into_iter()
            .flat_map(|a| [1, -1, 2, -3, 8, 31, 32, 63, 64].map(|b| (a, b)));
        let (a, b) = (
            Array::of(dtype, &[72], pairs.clone().map(|pair| pair.0)),
            Array::of(dtype, &[72], pairs.map(|pair| pair.1)),
        );
        let compare = |primitive, exact: &dyn Fn(i128, i128) -> i128| {
            let exact = a.values.iter().zip(&b.values).map(|(&a, &b)| exact((a as i64).into(), b as i128) as i64);
            check_within(
                primitive,
                &operands(primitive, &a, &b),
                &[Some(&a)],
                &[&Array::of(dtype, &[72], exact).values],
                0.0,
            );
        };
        table.iter().for_each(|(op, exact)| compare(Primitive::Binary(*op, None), exact));
        compare(Primitive::Unary(UnaryOp::Neg), &|a, _| -a);
        compare(Primitive::Unary(UnaryOp::Abs), &|a, _| a.abs());
        compare(Primitive::Unary(UnaryOp::Sign), &|a, _| a.signum());
        compare(Primitive::Unary(UnaryOp::BitwiseNot), &|a, _| !a);
        let by_zero = run(Primitive::Binary(Remainder, None), &[Some(&b), Some(&a)], &[Some(&a)]);
        assert!(by_zero.is_err_and(|error| error.kind() == ErrorKind::Runtime));
    }
}

#[test]
fn any_byte_but_zero_is_true() {
    let [mut a, mut b] = [[0, 0, 2, 255], [0, 4, 0, 1]].map(|bytes| Array::of(DType::U8, &[4], bytes));
    (a.dtype, b.dtype) = (DType::Bool, DType::Bool);
    for (primitive, expected) in [
        (Primitive::Unary(UnaryOp::BitwiseNot), [1.0, 1.0, 0.0, 0.0]),
        (Primitive::Binary(BinaryOp::BitwiseAnd, None), [0.0, 0.0, 0.0, 1.0]),
        (Primitive::Binary(BinaryOp::BitwiseOr, None), [0.0, 1.0, 1.0, 1.0]),
        (Primitive::Binary(BinaryOp::BitwiseXor, None), [0.0, 1.0, 1.0, 0.0]),
        (Primitive::Compare(Comparison::Eq, None), [1.0, 0.0, 0.0, 1.0]),
    ] {
        check_within(primitive, &operands(primitive, &a, &b), &[Some(&a)], &[&expected], 0.0);
    }
}

#[test]
fn comparisons_feed_selection_in_every_dtype() {
    for &dtype in DType::WITH_KERNELS {
        let [a, b] =
            [1, 2].map(|seed| Array::uniform(dtype, &[9, 23], seed, 0.0, 4.0).laid_out(&[1, 0], seed as usize));
        let (mask, bound) = (Array::zeros(DType::Bool, &[9, 23]), Scalar::Float(a.values[0]));
        for (how, holds) in [
            (Comparison::Eq, f64::eq as fn(&f64, &f64) -> bool),
            (Comparison::Ne, f64::ne),
            (Comparison::Lt, f64::lt),
            (Comparison::Le, f64::le),
        ] {
            let expected: Vec<_> = a.values.iter().map(|a| f64::from(holds(&bound.to_f64(), a))).collect();
            check_within(
                Primitive::Compare(how, Some(Immediate::Left(bound))),
                &[Some(&a)],
                &[Some(&mask)],
                &[&expected],
                0.0,
            );
        }
        let less = run(Primitive::Compare(Comparison::Lt, None), &[Some(&a), Some(&b)], &[Some(&mask)]).unwrap();
        let least: Vec<_> = a.values.iter().copied().zip(b.values.clone()).map(|(a, b)| a.min(b)).collect();
        check_within(Primitive::Where, &[Some(&less[0]), Some(&a), Some(&b)], &[Some(&b)], &[&least], 0.0);
    }
}

#[test]
fn arange_counts_in_int64_or_float64() {
    let steps: Vec<_> = (0..40_001).map(|i| 5.0 - 3.0 * f64::from(i)).collect();
    for (start, dtype) in [(Scalar::Int(5), DType::I32), (Scalar::Float(5.0), DType::F32)] {
        check_within(
            Primitive::Arange { start, step: (-3).into() },
            &[],
            &[Some(&Array::zeros(dtype, &[40_001]))],
            &[&steps],
            0.0,
        );
    }
    // Float64 would lose the low bits.
    let primitive = Primitive::Arange { start: Scalar::Int((1 << 62) + 1), step: 1.into() };
    check_within(primitive, &[], &[Some(&Array::zeros(DType::I32, &[2]))], &[&[1.0, 2.0]], 0.0);
}

fn packed(bits: impl Iterator<Item = bool>) -> Vec<f64> {
    let bits: Vec<_> = bits.collect();
    let byte = |i| (0..8).map(|bit| f64::from(bits.get(8 * i + bit) == Some(&true)) * f64::from(1 << bit)).sum();
    (0..bits.len().div_ceil(64) * 8).map(byte).collect()
}

#[test]
fn masks_hold_a_bit_for_each_element() {
    for (n, dtype) in [(3, DType::F32), (64, DType::F64), (40_077, DType::F32), (4133, DType::BF16)] {
        let values =
            [f64::NAN, f64::NEG_INFINITY, 0.0].into_iter().chain(Array::uniform(dtype, &[n], 1, -1.0, 1.0).values);
        let (x, mask) = (Array::of(dtype, &[n], values), Array::zeros(DType::U8, &[n.div_ceil(64) * 8]));
        for slope in [0.0, 0.25] {
            let passes = |x: f64| x > 0.0 || (slope == 0.0 && x.is_nan());
            let y: Vec<_> = x
                .values
                .clone()
                .into_iter()
                .map(|x| {
                    if passes(x) {
                        x
                    } else if slope == 0.0 {
                        0.0
                    } else {
                        slope * x
                    }
                })
                .collect();
            let bits = packed(x.values.iter().copied().map(passes));
            check_within(Primitive::Rectify { slope }, &[Some(&x)], &[Some(&x), Some(&mask)], &[&y, &bits], 0.0);
            let mask = Array::of(DType::U8, &[bits.len()], bits);
            check_within(
                Primitive::ApplyMask { set: 1.0, clear: (slope != 0.0).then_some(slope) },
                &[Some(&x), Some(&mask)],
                &[Some(&x)],
                &[&y],
                0.0,
            );
        }
        let spec = MaskSpec::new(0x1234_5678_9abc, 0.3);
        let bits = packed((0..n.next_multiple_of(64) as u64).map(|position| spec.keeps(position)));
        check_within(Primitive::RandomMask(spec), &[], &[Some(&mask)], &[&bits], 0.0);
    }
}

#[test]
fn counts_pass_two_to_the_thirty_second() {
    let (mut ones, mut total, n) = (vec![1f32; 1 << 16], 0f32, (1 << 16) + 1);
    let x = Buffer { address: ones.as_mut_ptr().cast(), dtype: DType::F32, shape: &[n, 1 << 16], strides: &[0, 1] };
    let y = Buffer { address: (&raw mut total).cast(), dtype: DType::F32, shape: &[1, 1], strides: &[1, 1] };
    let sum = Primitive::Reduce { op: Combine::Sum, divisor: 1.0 };
    // SAFETY: the buffers describe the variables.
    unsafe { Cpu.run(&sum, Buffers(&[Some(x)]), Buffers(&[Some(y)])).unwrap() };
    assert_eq!(total, (n << 16) as f32);
}
