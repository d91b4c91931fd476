use crate::norms::wide;
use crate::support::*;
use rushlight_base::primitive::{LossSpec, Reduction};
use rushlight_base::{DType, ErrorKind, Primitive};

#[test]
fn softmax_takes_rows_and_columns_of_any_length() {
    require_device!();
    // Rows for one thread, part of a warp, a warp, a block, and more than registers hold. Then columns.
    let rows = [[3, 1, 1], [70, 3, 1], [37, 10, 1], [9, 128, 1], [3, 1001, 1], [2, 9001, 1]];
    for dtype in some_of(FLOATS, 1) {
        for shape in rows.into_iter().chain([[2, 5, 37], [1, 1, 300], [3, 70, 11], [1, 2500, 2]]) {
            for log in [false, true] {
                let (x, blank) = (Array::uniform(dtype, &shape, 1, -8.0, 8.0), Array::blank(dtype, &shape));
                // Most chances are tiny, so the bound is relative.
                let allowed = |dtype, wanted: f64| tolerance(dtype) * (wanted.abs() + if log { 1.0 } else { 1e-4 });
                check_by(Primitive::Softmax { log }, &[Some(&x)], &[Some(&blank)], allowed);
                check(Primitive::Softmax { log }, &[&x.clone().misaligned()], &[&blank.clone().misaligned()], 1.0);
                let y = &expected(Primitive::Softmax { log }, &[Some(&x)], &[Some(&blank)])[0];
                let dy = Array::random(dtype, &shape, 2);
                check(Primitive::SoftmaxBackward { log }, &[&dy, y], &[&dy], 1.0);
            }
        }
    }
}

#[test]
fn softmax_treats_infinities_and_nan_as_the_cpu_does() {
    require_device!();
    let (low, high) = (f64::NEG_INFINITY, f64::INFINITY);
    let lines =
        [[low, low, low], [low, 1.0, low], [high, 0.0, 1.0], [1.0, f64::NAN, low], [6e4, -6e4, 6e4], [f64::NAN; 3]];
    for (dtype, log) in some_of(FLOATS, 1).into_iter().flat_map(|dtype| [(dtype, false), (dtype, true)]) {
        for run in [1, 50] {
            let value = |line: usize, at: usize| lines[line][at / run];
            let (n, count) = (3 * run, lines.len());
            let by_rows = Array::of(dtype, &[count, n, 1], (0..count * n).map(|at| value(at / n, at % n)));
            let by_columns = Array::of(dtype, &[1, n, count], (0..count * n).map(|at| value(at % count, at / count)));
            for x in [by_rows, by_columns] {
                check(Primitive::Softmax { log }, &[&x], &[&Array::blank(dtype, &x.layout.shape)], 1.0);
            }
        }
    }
}

#[test]
fn results_do_not_depend_on_alignment() {
    require_device!();
    let (x, y) = (Array::random(DType::F32, &[5, 1000, 1], 1), Array::blank(DType::F32, &[5, 1000, 1]));
    let result = |x: &Array| run(Primitive::Softmax { log: false }, &[Some(x)], &[Some(&y)])[0].numbers();
    assert_eq!(result(&x), result(&x.clone().misaligned()));
}

#[test]
fn losses_weigh_and_ignore_classes() {
    require_device!();
    for dtype in some_of(FLOATS, 2) {
        for scores @ [outer, classes, inner] in [[1, 1, 1], [45, 7, 1], [9000, 3, 1], [3, 5, 37]] {
            let samples = outer * inner;
            let (x, weight) = (Array::random(dtype, &scores, 1), Array::uniform(dtype, &[classes], 2, 0.5, 2.0));
            let target = Array::uniform(DType::I64, &[samples], 3, 0.0, classes as f64);
            for reduction in [Reduction::None, Reduction::Mean, Reduction::Sum] {
                for (weight, ignore_index) in [(None, -100), (Some(&weight), 0)] {
                    let (spec, inputs) = (LossSpec { reduction, ignore_index }, [Some(&x), Some(&target), weight]);
                    let shape = if reduction == Reduction::None { vec![samples] } else { vec![] };
                    let blanks = [Array::blank(dtype, &shape), Array::blank(wide(dtype), &[])];
                    let outputs = blanks.each_ref().map(Some);
                    check_within(Primitive::NllLoss(spec), &inputs, &outputs, 1.0);
                    let (total, dloss) =
                        (&expected(Primitive::NllLoss(spec), &inputs, &outputs)[1], Array::random(dtype, &shape, 4));
                    let (inputs, dx) =
                        ([Some(&dloss), Some(&target), weight, Some(total)], Array::blank(dtype, &scores));
                    check_by(Primitive::NllLossBackward(spec), &inputs, &[Some(&dx)], |dtype, wanted| {
                        tolerance(dtype) * (wanted.abs() + 1e-4)
                    });
                }
            }
        }
    }
}

#[test]
fn a_target_out_of_range_is_an_index_error() {
    require_device!();
    let spec = LossSpec { reduction: Reduction::Mean, ignore_index: -100 };
    let (x, one) = (Array::random(DType::F32, &[3, 4], 1), Array::of(DType::F32, &[], [1.0]));
    let (loss, total) = (Array::blank(DType::F32, &[]), Array::blank(DType::F32, &[]));
    for bad in [4, -1, i64::MAX] {
        let target = Array::of(DType::I64, &[3], [0, bad, -100]);
        let forward =
            run_on(Some(gpu()), Primitive::NllLoss(spec), &[Some(&x), Some(&target)], &[Some(&loss), Some(&total)]);
        let inputs = [Some(&one), Some(&target), None, Some(&one)];
        for (_, outcome) in [forward, run_on(Some(gpu()), Primitive::NllLossBackward(spec), &inputs, &[Some(&x)])] {
            let error = outcome.unwrap_err();
            assert!(
                error.kind() == ErrorKind::Index && error.to_string().contains(&format!("target {bad} ")),
                "{error}"
            );
        }
    }
}
