//! Polynomials, sums of a function of each element, and sums over paths.

use crate::support::{Array, check, indices, run};
use rushlight_base::primitive::Summand;
use rushlight_base::{DType, Primitive};

#[test]
fn polynomials_have_their_closed_forms() {
    for count in [1, 37, 20_003] {
        for dtype in [DType::F32, DType::F64] {
            let (x, table) =
                (Array::uniform(dtype, &[count], 1, -1.0, 1.0), Array::of(dtype, &[4], [1.0, 3.0, 3.0, 1.0]));
            let y = Array::of(dtype, &[count], x.values.iter().map(|x| (x + 0.75).powi(3)));
            check(Primitive::Polynomial { center: 0.25 }, &[Some(&x), Some(&table)], &[Some(&y)]);
        }
        // Chebyshev's, with every step but the first scaled by 3.
        let steps = Array::of(
            DType::F64,
            &[5, 4],
            [[1.0, 0.0, 0.0, 1.0]].into_iter().chain([[6.0, 0.0, 3.0, 3.0]; 4]).flatten(),
        );
        let x = Array::uniform(DType::F64, &[count], 2, -1.0, 1.0);
        let degrees = Array::of(DType::F64, &[count], (0..count).map(|at| (at % 7) as f64));
        for given in [None, Some(&degrees)] {
            let degree = |at: usize| given.map_or(5.0, |degrees| degrees.values[at].min(5.0));
            let y = Array::of(DType::F64, &[count], (0..count).map(|at| (degree(at) * x.values[at].acos()).cos()));
            check(Primitive::ThreeTerms, &[Some(&x), Some(&steps), given], &[Some(&y)]);
        }
    }
}

#[test]
fn sums_take_squares_or_skip_nan() {
    for ([rows, columns], summand) in
        [([3, 45], Summand::Square), ([70, 1031], Summand::UnlessNan), ([70, 1031], Summand::Square)]
    {
        let mut x = Array::uniform(DType::F32, &[rows, columns], 1, 0.0, 1.0);
        if summand == Summand::UnlessNan {
            x.values.iter_mut().step_by(11).for_each(|value| *value = f64::NAN);
        }
        for [m, n] in [[rows, 1], [1, columns], [1, 1]] {
            let mut sums = vec![0.0; m * n];
            for ([i, j], &value) in indices([rows, columns]).zip(&x.values).filter(|(_, value)| !value.is_nan()) {
                sums[i % m * n + j % n] += if summand == Summand::Square { value * value } else { value };
            }
            check(Primitive::SumOf(summand), &[Some(&x)], &[Some(&Array::of(DType::F32, &[m, n], sums))]);
        }
    }
}

#[test]
fn paths_from_both_ends_meet_in_the_sum_over_all_alignments() {
    let (time, classes, labels) = (6, 3, [[1, 1, 2], [2, 1, 0], [0, 0, 0]]);
    let (frames, counts) = ([6i64, 4, 3], [3i64, 2, 0]);
    let states = labels.into_iter().flat_map(|[a, b, c]| [0i64, a, 0, b, 0, c, 0]);
    let tables = [
        Array::of(DType::I64, &[3, 7], states),
        Array::of(DType::I64, &[3], frames),
        Array::of(DType::I64, &[3], counts),
    ];
    let (x, y) =
        (Array::uniform(DType::F64, &[time, 3, classes], 1, -2.0, 0.0), Array::zeros(DType::F64, &[time + 1, 3, 7]));
    let inputs = [&x, &tables[0], &tables[1], &tables[2]].map(Some);
    let [from_start, from_end] = [false, true].map(|backwards| {
        let sums = run(Primitive::CtcPaths { backwards }, &inputs, &[Some(&y)]).unwrap().remove(0);
        crate::support::check_within(Primitive::CtcPaths { backwards }, &inputs, &[Some(&y)], &[&sums.values], 1e-13);
        sums.values
    });
    for (sample, (length, count)) in frames.into_iter().zip(counts).enumerate() {
        let probability = |code: usize| {
            let mut path: Vec<_> = (0..length as u32).map(|frame| code / classes.pow(frame) % classes).collect();
            let score: f64 =
                path.iter().enumerate().map(|(frame, class)| x.values[(frame * 3 + sample) * classes + class]).sum();
            path.dedup();
            let is_spelled = path
                .iter()
                .filter(|&&class| class != 0)
                .map(|&class| class as i64)
                .eq(labels[sample].into_iter().take(count as usize));
            if is_spelled { score.exp() } else { 0.0 }
        };
        let total: f64 = (0..classes.pow(length as u32)).map(probability).sum();
        for start in (0..=length as usize).map(|frame| (frame * 3 + sample) * 7) {
            let met: f64 = (start..start + 7).map(|at| (from_start[at] + from_end[at]).exp()).sum();
            assert!((met / total - 1.0).abs() < 1e-12, "{met} is not {total}");
        }
    }
}
