use crate::support::*;
use rushlight_base::{DType, Primitive};
use rushlight_cuda::settings::MATMUL_TF32;

/// Multiples of a quarter, whose sums of products are exact in float32, with or without TF32.
pub fn quarters(dtype: DType, shape: &[usize], seed: u64) -> Array {
    let whole = Array::uniform(DType::I64, shape, seed, -4.0, 5.0).numbers();
    Array::of(dtype, shape, whole.into_iter().map(|value| if dtype.is_float() { value / 4.0 } else { value }))
}

fn check_matmul(a: &Array, b: &Array, addend: Option<&Array>) {
    let (left, right) = (&a.layout.shape, &b.layout.shape);
    let y = Array::blank(a.dtype, &[&left[..left.len() - 1], &right[right.len() - 1..]].concat());
    check_within(Primitive::MatMul, &[Some(a), Some(b), addend], &[Some(&y)], 0.0);
}

#[test]
fn matmuls_read_any_strides() {
    require_device!();
    for dtype in [FLOATS, &[DType::I64]].concat() {
        for [m, k, n] in [[1, 1, 1], [1, 9, 1], [5, 1, 3], [1, 6, 7], [7, 6, 1], [35, 67, 33]] {
            for a in quarters(dtype, &[m, k], 1).arrangements() {
                for b in quarters(dtype, &[k, n], 2).arrangements() {
                    check_matmul(&a, &b, None);
                }
            }
            let (a, b) = (quarters(dtype, &[m, k], 1), quarters(dtype, &[k, n], 2));
            check_matmul(&quarters(dtype, &[1, 1], 3).expanded(&[m, k]), &b, None);
            check_matmul(&a, &quarters(dtype, &[1, n], 3).expanded(&[k, n]), None);
            for shape in [[1, n], [m, 1], [m, n]] {
                check_matmul(&a, &b, Some(&quarters(dtype, &shape, 4).expanded(&[m, n])));
            }
            let y = quarters(dtype, &[m, n], 5);
            check(Primitive::MatMul, &[&a, &b, &y], &[&y], 0.0);
        }
    }
}

#[test]
fn batches_broadcast() {
    require_device!();
    for dtype in [DType::F32, DType::BF16, DType::I64] {
        let operands = |rows: usize, columns: usize, seed: u64| {
            let shape = [2, 3, rows, columns];
            let spread =
                |[outer, inner]: [usize; 2]| quarters(dtype, &[outer, inner, rows, columns], seed).expanded(&shape);
            let reordered = |order: [usize; 4]| quarters(dtype, &shape, seed).laid_out(&order, 1);
            let rows_repeat = quarters(dtype, &[1, 1, 1, columns], seed).expanded(&shape);
            let usual = [[2, 3], [1, 3], [2, 1], [1, 1]].map(spread).into_iter();
            usual.chain([[0, 2, 1, 3], [0, 1, 3, 2], [2, 0, 1, 3]].map(reordered)).chain([rows_repeat])
        };
        for a in operands(4, 5, 1) {
            operands(5, 6, 2).for_each(|b| check_matmul(&a, &b, None));
            check_matmul(&a, &quarters(dtype, &[2, 3, 5, 6], 2), operands(4, 6, 3).nth(1).as_ref());
        }
    }
}

#[test]
fn integer_matmuls_wrap() {
    require_device!();
    let values = || extremes(DType::I64).into_iter().cycle();
    check_matmul(&Array::of(DType::I64, &[5, 7], values()), &Array::of(DType::I64, &[7, 4], values()), None);
}

#[test]
fn sums_of_16_bit_floats_are_made_in_float32() {
    require_device!();
    for dtype in [DType::F16, DType::BF16] {
        let ones = |shape: &[usize]| Array::of(dtype, shape, std::iter::repeat(1.0));
        check_matmul(&ones(&[2, 8192]), &ones(&[8192, 2]), None);
    }
}

#[test]
fn tf32_waits_for_its_switch() {
    require_device!();
    let a = Array::of(DType::F32, &[64, 64], std::iter::repeat(1.0 + 2f64.powi(-14)));
    let b = Array::of(DType::F32, &[64, 64], std::iter::repeat(1.0));
    check_matmul(&a, &b, None);
    MATMUL_TF32.set(true);
    let rounded = run(Primitive::MatMul, &[Some(&a), Some(&b)], &[Some(&Array::blank(DType::F32, &[64, 64]))]);
    MATMUL_TF32.set(false);
    if gpu().capability() < (8, 0) {
        return assert!(rounded[0].numbers().iter().all(|&sum| sum == 64.0 + 2f64.powi(-8)), "this GPU has no TF32");
    }
    // Real cuBLAS may round, and need not.
    let may_be_exact = std::env::var_os("RUSHLIGHT_CUDA_SIM").is_none();
    assert!(rounded[0].numbers().iter().all(|&sum| sum == 64.0 || (may_be_exact && sum == 64.0 + 2f64.powi(-8))));
}

#[test]
fn a_bias_goes_with_any_transposition() {
    require_device!();
    for dtype in FLOATS.iter().copied() {
        for [m, k, n] in [[1, 8, 16], [6, 10, 4], [40, 64, 24]] {
            let bias = quarters(dtype, &[1, n], 3).expanded(&[m, n]);
            for a in quarters(dtype, &[m, k], 1).arrangements() {
                quarters(dtype, &[k, n], 2).arrangements().iter().for_each(|b| check_matmul(&a, b, Some(&bias)));
            }
        }
        let (a, b) = (quarters(dtype, &[3, 4, 8], 1), quarters(dtype, &[1, 8, 6], 2).expanded(&[3, 8, 6]));
        check_matmul(&a, &b, Some(&quarters(dtype, &[1, 1, 6], 3).expanded(&[3, 4, 6])));
    }
}
