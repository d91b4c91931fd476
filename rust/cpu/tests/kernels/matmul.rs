use crate::support::{Array, Random, check, check_within, indices, run, tolerance};
use rushlight_base::{Backend, Buffer, Buffers, DType, Primitive};
use rushlight_cpu::Cpu;

/// A batch of matrices that is row-major, column-major, spaced out or repeated.
fn operand(random: &mut Random, dtype: DType, shape: [usize; 4]) -> Array {
    let array = random.array(dtype, &shape);
    match random.between(0, 9) {
        0..=3 => array,
        4..=6 => array.laid_out(&[0, 1, 3, 2], 1),
        7 => array.laid_out(&[2, 1, 0, 3], random.between(1, 2)),
        _ => array.repeated(random.between(0, 3)),
    }
}

fn check_matmul(random: &mut Random, dtype: DType, [outer, inner, m, k, n]: [usize; 5]) {
    let (a, b) = (operand(random, dtype, [outer, inner, m, k]), operand(random, dtype, [outer, inner, k, n]));
    let addend = (random.between(0, 1) == 1).then(|| operand(random, dtype, [outer, inner, m, n]));
    let values = indices([outer * inner, m, n]).enumerate().map(|(at, [batch, row, column])| {
        let term = |term| a.values[(batch * m + row) * k + term] * b.values[(batch * k + term) * n + column];
        (0..k).map(term).sum::<f64>() + addend.as_ref().map_or(0.0, |addend| addend.values[at])
    });
    let y = Array::new(dtype, &[outer, inner, m, n], values.collect());
    check(Primitive::MatMul, &[Some(&a), Some(&b), addend.as_ref()], &[Some(&y)]);
}

#[test]
fn small_matmuls_in_every_layout() {
    let mut random = Random(1);
    for _ in 0..600 {
        let mut size = || random.pick(&[1, 1, 2, 3, 5, 8, 13, 16, 17, 33, 64, 70]);
        let (m, k, n) = (size(), size(), size());
        let (dtype, outer, inner) = (
            random.pick(&[DType::F32, DType::F32, DType::F64, DType::I64, DType::BF16, DType::F16]),
            random.between(1, 2),
            random.between(1, 3),
        );
        check_matmul(&mut random, dtype, [outer, inner, m, k, n]);
    }
}

#[test]
fn matmuls_of_several_blocks() {
    let mut random = Random(2);
    let sizes =
        [[530, 35, 67], [19, 300, 1100], [67, 530, 270], [1, 1500, 333], [333, 1500, 1], [3, 9001, 5], [40, 4200, 33]];
    for [m, k, n] in sizes.into_iter().chain([[1, 300_001, 1]]) {
        for dtype in [DType::F32, DType::F32, DType::F64, DType::BF16] {
            check_matmul(&mut random, dtype, [1, 1 + usize::from(m == 3), m, k, n]);
        }
    }
}

#[test]
fn tall_matmuls_of_an_odd_number_of_chains() {
    let mut random = Random(3);
    for [m, k, n] in [[403, 530, 70], [199, 1030, 83], [401, 70, 150]] {
        for dtype in [DType::F32, DType::F32, DType::F64, DType::BF16] {
            check_matmul(&mut random, dtype, [1, 1, m, k, n]);
        }
    }
}

#[test]
fn packed_matmuls_with_edges_in_every_layout() {
    let mut random = Random(5);
    for _ in 0..40 {
        let (m, n) = (random.pick(&[97, 102, 131, 200]), random.pick(&[33, 48, 130, 263]));
        let (k, dtype) = (random.pick(&[1, 3, 30, 67, 515]), random.pick(&[DType::F32, DType::BF16, DType::F16]));
        check_matmul(&mut random, dtype, [1, 1, m, k, n]);
    }
}

#[test]
fn a_long_sum_keeps_its_precision() {
    let k = 1 << 21;
    let tenths = |shape: &[usize]| Array::new(DType::F32, shape, vec![0.1; k]);
    let y = run(
        Primitive::MatMul,
        &[Some(&tenths(&[1, k])), Some(&tenths(&[k, 1]))],
        &[Some(&Array::zeros(DType::F32, &[1, 1]))],
    );
    assert!((y.unwrap()[0].values[0] / (0.01 * k as f64) - 1.0).abs() < 1e-5);
}

#[test]
fn the_addend_may_be_the_output() {
    for (m, k, n) in [(2, 300, 2), (40, 300, 3), (40, 300, 48)] {
        let (mut ones, mut y) = (vec![1f32; k * m.max(n)], (0..m * n).map(|at| at as f32).collect::<Vec<_>>());
        let layouts = [([m, k], [k, 1]), ([k, n], [1, k]), ([m, n], [n, 1])];
        let addresses = [ones.as_mut_ptr(), ones.as_mut_ptr(), y.as_mut_ptr()];
        let buffers = [0, 1, 2].map(|at| {
            Some(Buffer {
                address: addresses[at].cast(),
                dtype: DType::F32,
                shape: &layouts[at].0,
                strides: &layouts[at].1,
            })
        });
        // SAFETY: the vectors hold those matrices.
        unsafe { Cpu.run(&Primitive::MatMul, Buffers(&buffers), Buffers(&buffers[2..])) }.unwrap();
        assert!(y.iter().enumerate().all(|(at, &value)| value == (at + k) as f32));
    }
}

#[test]
fn few_rows_against_a_large_matrix_in_every_float() {
    let mut random = Random(4);
    let sizes =
        [[1, 577, 67], [2, 33, 531], [3, 2100, 35], [4, 260, 129], [5, 70, 1000], [7, 400, 157], [14, 410, 283]];
    for [m, k, n] in sizes.into_iter().chain([[1, 40, 4500], [300, 65, 1], [190, 200, 3]]) {
        for (dtype, order) in
            [DType::F32, DType::BF16, DType::F16].into_iter().flat_map(|d| [(d, [0, 1, 2]), (d, [0, 2, 1])])
        {
            let count = if m == 4 { 5 } else { 1 };
            let mut array = |shape: [usize; 3]| Array::of(dtype, &shape, random.array(dtype, &shape).values);
            let (a, b, addend) = (array([count, m, k]), array([count, k, n]), array([count, m, n]));
            let (a, b) = (if m % 2 == 0 { a.laid_out(&order, 1) } else { a }, b.laid_out(&order, 1));
            let addend = random.pick(&[None, Some(1), Some(2)]).map(|dim| addend.repeated(dim));
            let values = indices([count, m, n]).enumerate().map(|(at, [batch, row, column])| {
                let term = |term| a.values[(batch * m + row) * k + term] * b.values[(batch * k + term) * n + column];
                (0..k).map(term).sum::<f64>() + addend.as_ref().map_or(0.0, |addend| addend.values[at])
            });
            let (inputs, y) =
                ([Some(&a), Some(&b), addend.as_ref()], Array::new(dtype, &[count, m, n], values.collect()));
            check_within(Primitive::MatMul, &inputs, &[Some(&y)], &[&y.values], tolerance(dtype));
        }
    }
}

#[test]
fn narrow_integers_wrap() {
    for dtype in [DType::U8, DType::I8, DType::I16, DType::I32] {
        for [m, k, n] in [[131, 5, 35], [6, 259, 9], [3, 40, 1]] {
            let [a, b] = [[m, k], [k, n]].map(|shape| Array::uniform(dtype, &shape, 1, 0.0, 127.0));
            let sum =
                |[i, j]: [usize; 2]| (0..k).map(|at| (a.values[i * k + at] * b.values[at * n + j]) as i64).sum::<i64>();
            let y = Array::of(dtype, &[m, n], indices([m, n]).map(sum));
            check(Primitive::MatMul, &[Some(&a), Some(&b)], &[Some(&y)]);
        }
    }
}
