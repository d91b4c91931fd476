//! Products with sparse matrices.

use crate::support::{Array, Random, check, indices};
use rushlight_base::{DType, Primitive};

/// The tables of a matrix of `m` rows and `n` columns. Some rows are empty, and columns repeat.
fn matrix(dtype: DType, m: usize, n: usize) -> [Array; 3] {
    let (mut random, mut starts) = (Random(m as u64), vec![0]);
    (0..m).for_each(|row| starts.push(starts[row] + random.pick(&[0, 1, 5, 30])));
    let count = starts[m] as usize;
    [
        Array::of(DType::I64, &[m + 1], starts.into_iter().map(|start: i64| start)),
        Array::uniform(DType::I64, &[count], 1, 0.0, n as f64),
        Array::uniform(dtype, &[count], 2, -1.0, 1.0),
    ]
}

/// Each entry of a row, with its column and value.
fn terms([starts, columns, values]: &[Array; 3], row: usize) -> impl Iterator<Item = (usize, usize, f64)> {
    (starts.values[row] as usize..starts.values[row + 1] as usize)
        .map(|entry| (entry, columns.values[entry] as usize, values.values[entry]))
}

#[test]
fn products_sum_each_row() {
    for dtype in [DType::F32, DType::F64] {
        for [outer, m, n, inner] in
            [[1, 3000, 9, 1], [11, 7, 5, 1], [2, 5, 7, 3], [21, 50, 70, 3], [1, 90, 40, 64], [2, 9, 6, 247]]
        {
            let (tables, x) = (matrix(dtype, m, n), Array::uniform(dtype, &[outer, n, inner], 3, -1.0, 1.0));
            let sum = |[plane, row, at]: [usize; 3]| -> f64 {
                terms(&tables, row).map(|(_, column, value)| value * x.values[(plane * n + column) * inner + at]).sum()
            };
            let y = Array::of(dtype, &[outer, m, inner], indices([outer, m, inner]).map(sum));
            check(Primitive::SparseMatMul, &[&x, &tables[0], &tables[1], &tables[2]].map(Some), &[Some(&y)]);
        }
    }
}

#[test]
fn bytes_are_rounded_and_held() {
    for [outer, m, n, inner] in [[1, 9, 5, 1], [21, 50, 70, 3], [2, 9, 6, 1100]] {
        let (mut tables, x) = (matrix(DType::F32, m, n), Array::uniform(DType::U8, &[outer, n, inner], 3, 0.0, 256.0));
        // Quarters keep the sums exact.
        tables[2].values.iter_mut().for_each(|value| *value = (*value * 4.0).round() / 4.0);
        let byte = |[plane, row, at]: [usize; 3]| {
            let terms =
                terms(&tables, row).map(|(_, column, value)| value * x.values[(plane * n + column) * inner + at]);
            (terms.sum::<f64>() + 0.5).floor().clamp(0.0, 255.0)
        };
        let y = Array::of(DType::U8, &[outer, m, inner], indices([outer, m, inner]).map(byte));
        check(Primitive::SparseMatMul, &[&x, &tables[0], &tables[1], &tables[2]].map(Some), &[Some(&y)]);
    }
}

#[test]
fn extremes_take_the_first_winner() {
    for (largest, [m, n, k]) in [(true, [9, 4, 1]), (false, [9, 4, 19]), (true, [150, 30, 67])] {
        let (mut tables, mut x) = (matrix(DType::F32, m, n), Array::uniform(DType::F32, &[n, k], 3, -1.0, 1.0));
        // The products are exact, and tie.
        tables[2].values.iter_mut().for_each(|value| *value = value.signum());
        x.values[0] = f64::NAN;
        let winner = |[row, at]: [usize; 2]| {
            let terms = terms(&tables, row).map(|(entry, column, value)| (value * x.values[column * k + at], entry));
            let beats =
                |new: f64, old: f64| !old.is_nan() && (new.is_nan() || if largest { new > old } else { new < old });
            terms
                .reduce(|old, new| if beats(new.0, old.0) { new } else { old })
                .unwrap_or((0.0, tables[1].values.len()))
        };
        let y = Array::of(DType::F32, &[m, k], indices([m, k]).map(|place| winner(place).0));
        let winners = Array::of(DType::I64, &[m, k], indices([m, k]).map(|place| winner(place).1 as i64));
        let inputs = [&x, &tables[0], &tables[1], &tables[2]].map(Some);
        check(Primitive::SparseExtreme { largest }, &inputs, &[Some(&y), Some(&winners)]);
        check(Primitive::SparseExtreme { largest }, &inputs, &[Some(&y), None]);
    }
}

#[test]
fn dots_pair_the_named_rows() {
    for dtype in [DType::F32, DType::F64] {
        for [count, k] in [[5, 0], [9, 3], [700, 64], [30, 131]] {
            let [a, b] = [4, 7].map(|size| Array::uniform(dtype, &[size, k], size as u64, -1.0, 1.0));
            let [rows, columns] = [4, 7].map(|size| Array::uniform(DType::I64, &[count], size, 0.0, size as f64));
            let dot = |(&row, &column): (&f64, &f64)| -> f64 {
                (0..k).map(|at| a.values[row as usize * k + at] * b.values[column as usize * k + at]).sum()
            };
            let y = Array::of(dtype, &[count], rows.values.iter().zip(&columns.values).map(dot));
            check(Primitive::SampledDots, &[&a, &b, &rows, &columns].map(Some), &[Some(&y)]);
        }
    }
}
