use crate::support::*;
use rushlight_base::primitive::Combine;
use rushlight_base::{DType, ErrorKind, Primitive};

const MERGES: [Option<Combine>; 5] =
    [None, Some(Combine::Sum), Some(Combine::Product), Some(Combine::Max), Some(Combine::Min)];

fn indices(shape: &[usize], size: usize) -> Array {
    Array::uniform(DType::I64, shape, 1, 0.0, size as f64)
}

fn resized(shape: &[usize], dim: usize, size: usize) -> Vec<usize> {
    (0..shape.len()).map(|other| if other == dim { size } else { shape[other] }).collect()
}

/// Indices of this shape: all different, in another layout, shared by whole entries, and shared along one dimension.
fn index_arrangements(shape: &[usize], dim: usize, size: usize) -> [Array; 4] {
    let [usual, .., reversed] = indices(shape, size).arrangements();
    let entries = indices(&resized(&vec![1; shape.len()], dim, shape[dim]), size).expanded(shape);
    [usual, reversed, entries, indices(&resized(shape, shape.len() - 1, 1), size).expanded(shape)]
}

#[test]
fn gathers_follow_any_strides() {
    require_device!();
    for dtype in [DType::U8, DType::BF16, DType::F32, DType::I64] {
        for (shape, dim) in [(&[45][..], 0), (&[9, 32], 0), (&[9, 32], 1), (&[3, 7, 13], 1)] {
            for x in Array::random(dtype, &resized(shape, dim, 11), 2).arrangements() {
                for index in index_arrangements(shape, dim, 11) {
                    check(Primitive::Gather { dim }, &[&x, &index], &[&Array::blank(dtype, shape)], 0.0);
                }
            }
        }
    }
}

#[test]
fn scatters_write_in_the_order_of_positions() {
    require_device!();
    // Lines that are searched, and lines that are sorted.
    for (shape, dim) in [(&[1][..], 0), (&[9, 8], 0), (&[9, 1], 1), (&[70, 12], 0), (&[5, 70], 1), (&[3, 40, 7], 1)] {
        let sources = Array::random(DType::F32, shape, 3).arrangements();
        for (turn, y) in Array::random(DType::F32, &resized(shape, dim, 11), 4).arrangements().iter().enumerate() {
            for (index, source) in index_arrangements(shape, dim, 11).iter().zip(sources.iter().cycle().skip(2 * turn))
            {
                for combine in [None, Some(Combine::Sum)] {
                    check(Primitive::Scatter { dim, combine }, &[index, source], &[y], 0.0);
                }
            }
        }
    }
}

#[test]
fn frequent_indices_are_merged_in_chunks() {
    require_device!();
    for (shape, dim, size) in [(&[5000][..], 0, 3), (&[700, 10], 0, 4), (&[2, 512], 1, 1), (&[2, 900, 4], 1, 50)] {
        let (source, y) =
            (Array::random(DType::I64, shape, 5), Array::random(DType::I64, &resized(shape, dim, size), 6));
        for index in index_arrangements(shape, dim, size) {
            for combine in [None, Some(Combine::Sum), Some(Combine::Min)] {
                check(Primitive::Scatter { dim, combine }, &[&index, &source], &[&y], 0.0);
            }
        }
    }
}

#[test]
fn scatters_merge_in_every_dtype() {
    require_device!();
    for dtype in some_of(DType::WITH_KERNELS, 6).into_iter().chain([DType::F32, DType::I8]) {
        let (index, special) = (indices(&[60, 2], 25), Array::of(dtype, &[60, 2], extremes(dtype).into_iter().cycle()));
        for combine in MERGES {
            let canonical = dtype == DType::Bool && matches!(combine, Some(Combine::Max | Combine::Min));
            let source = if canonical { Array::uniform(dtype, &[60, 2], 7, 0.0, 2.0) } else { special.clone() };
            let y = Array::uniform(dtype, &[25, 2], 8, 0.0, 2.0);
            check(Primitive::Scatter { dim: 0, combine }, &[&index, &source], &[&y], 0.0);
        }
    }
    // A bfloat16 total would stop at 256.
    let (ones, y) = (Array::of(DType::BF16, &[1000], [1; 1000]), Array::of(DType::BF16, &[1], [0]));
    check(Primitive::Scatter { dim: 0, combine: Some(Combine::Sum) }, &[&indices(&[1000], 1), &ones], &[&y], 0.0);
}

#[test]
fn an_index_out_of_range_is_an_error_and_touches_nothing() {
    require_device!();
    for (n, stray) in [(3, 5), (3, -6), (600, 1 << 32), (600, i64::MIN)] {
        let index = Array::of(DType::I64, &[n], (0..n).map(|at| if at == 1 { stray } else { 2 }));
        let (table, values) = (Array::of(DType::F32, &[5], [0; 5]), Array::of(DType::F32, &[n], vec![1; n]));
        let scatter = Primitive::Scatter { dim: 0, combine: Some(Combine::Sum) };
        for (primitive, inputs, y) in [
            (Primitive::WrapIndex { dim: 0, size: 5 }, [Some(&index), None], &Array::blank(DType::I64, &[n])),
            (Primitive::Gather { dim: 0 }, [Some(&table), Some(&index)], &values),
            (scatter, [Some(&index), Some(&values)], &table),
        ] {
            let (results, outcome) = run_on(Some(gpu()), primitive, &inputs, &[Some(y)]);
            let error = outcome.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Index && error.to_string().contains(&format!("index {stray} ")),
                "{error}"
            );
            if primitive.updates_outputs() {
                assert_eq!(results[0].numbers(), [0.0, 0.0, n as f64 - 1.0, 0.0, 0.0]);
            }
        }
    }
    let index = Array::of(DType::I64, &[10], -5..5);
    check(Primitive::WrapIndex { dim: 0, size: 5 }, &[&index], &[&Array::blank(DType::I64, &[10])], 0.0);
}

#[test]
fn nonzero_lists_positions_and_checks_their_count() {
    require_device!();
    for (n, high) in [(1, 200.0), (33, 3.0), (1024, 3.0), (1025, 1.05), (9001, 2.0)] {
        let x = Array::uniform(DType::Bool, &[n], 9, 0.0, high);
        let count = x.values.iter().filter(|value| value.to_bool()).count();
        check(Primitive::Nonzero, &[&x], &[&Array::blank(DType::I64, &[count])], 0.0);
        for wrong in [count - 1, count + 1].into_iter().filter(|&wrong| wrong > 0) {
            let (_, outcome) =
                run_on(Some(gpu()), Primitive::Nonzero, &[Some(&x)], &[Some(&Array::blank(DType::I64, &[wrong]))]);
            assert!(outcome.unwrap_err().to_string().contains("the mask changed"));
        }
    }
}
