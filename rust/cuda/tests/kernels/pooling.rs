use crate::support::*;
use rushlight_base::primitive::{AvgPoolSpec, Sliding, Window};
use rushlight_base::{DType, Primitive};

/// Windows, with the planes before and after. Some outputs are those that only `ceil_mode` makes.
fn windows() -> Vec<(Window, [usize; 3], [usize; 3])> {
    let sliding = |kernel, stride, padding, dilation| Window::Sliding(Sliding { kernel, stride, padding, dilation });
    vec![
        (sliding([1, 2, 2], [1, 2, 2], [0; 3], [1; 3]), [1, 7, 8], [1, 3, 4]),
        (sliding([1, 3, 3], [1, 2, 2], [0, 1, 1], [1; 3]), [1, 8, 9], [1, 5, 5]),
        (sliding([2, 3, 2], [1, 1, 3], [1, 1, 0], [1; 3]), [3, 4, 7], [4, 4, 3]),
        (sliding([1, 2, 3], [1, 1, 2], [0, 1, 1], [1, 3, 2]), [1, 6, 9], [1, 5, 4]),
        // Both taps of the one window lie in the padding.
        (sliding([1, 1, 2], [1; 3], [0, 0, 1], [1, 1, 2]), [1, 1, 1], [1, 1, 1]),
        // Windows that a team shares.
        (sliding([1, 9, 11], [1, 8, 9], [0, 2, 3], [1; 3]), [1, 14, 15], [1, 2, 2]),
        (Window::Adaptive, [1, 7, 7], [1, 1, 1]),
        (Window::Adaptive, [1, 1, 1100], [1, 1, 2]),
        (Window::Adaptive, [3, 7, 10], [2, 3, 4]),
        (Window::Adaptive, [1, 2, 3], [1, 5, 7]),
    ]
}

fn shape(plane: [usize; 3]) -> Vec<usize> {
    [&[2, 3], &plane[..]].concat()
}

fn dtypes(turn: usize) -> Vec<DType> {
    [some_of(FLOATS, turn), vec![DType::I64]].concat()
}

#[test]
fn the_first_maximum_or_the_last_nan_wins() {
    require_device!();
    for dtype in dtypes(1) {
        for (window, input, output) in windows() {
            let (from, to) = (shape(input), shape(output));
            let ties = Array::uniform(DType::I64, &from, 1, 0.0, 40.0).values;
            let choices = extremes(dtype);
            let odd = ties.iter().map(|tie| choices[(tie.to_i64() as usize + 10) % choices.len()]);
            let lowest = std::iter::repeat(f64::NEG_INFINITY);
            for x in
                [Array::of(dtype, &from, odd), Array::of(dtype, &from, ties.clone()), Array::of(dtype, &from, lowest)]
            {
                let (y, dy) = (Array::blank(dtype, &to), Array::random(dtype, &to, 2));
                check(Primitive::MaxPool(window), &[&x], &[&y], 0.0);
                for kind in [DType::I64, DType::U8].into_iter().take(if window == Window::Adaptive { 1 } else { 2 }) {
                    let position = Array::blank(kind, &to);
                    check(Primitive::MaxPool(window), &[&x], &[&y, &position], 0.0);
                    let position = &expected(Primitive::MaxPool(window), &[Some(&x)], &[Some(&y), Some(&position)])[1];
                    check(Primitive::MaxPoolBackward(window), &[&dy, position], &[&Array::blank(dtype, &from)], 1.0);
                }
            }
        }
    }
}

#[test]
fn averages_count_what_the_cpu_counts() {
    require_device!();
    let is_dilated = |window: &Window| matches!(window, Window::Sliding(sliding) if sliding.dilation != [1; 3]);
    for dtype in dtypes(2) {
        for (window, input, output) in windows().into_iter().filter(|(window, ..)| !is_dilated(window)) {
            for (count_padding, divisor) in [(false, None), (true, None), (true, Some(-3))] {
                let (spec, from, to) = (AvgPoolSpec { window, count_padding, divisor }, shape(input), shape(output));
                check(Primitive::AvgPool(spec), &[&Array::random(dtype, &from, 1)], &[&Array::blank(dtype, &to)], 1.0);
                let dy = Array::random(dtype, &to, 2);
                check(Primitive::AvgPoolBackward(spec), &[&dy], &[&Array::blank(dtype, &from)], 1.0);
            }
        }
    }
}
