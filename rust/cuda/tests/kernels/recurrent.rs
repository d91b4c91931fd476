use crate::support::*;
use rushlight_base::primitive::{Cell, RecurrentSpec};
use rushlight_base::{DType, Primitive};
use rushlight_cuda::settings::CONV_TF32;

/// With `optional`, the input's weights, the biases and all gradients are there. Otherwise only `dhn` is.
fn check_layer(dtype: DType, spec: RecurrentSpec, size: usize, has_weight: bool, optional: bool) {
    let (rows, batch, width) = (spec.batch_sizes.iter().sum(), spec.batch_sizes[0], spec.cell.gates() * size);
    let (lstm, bound) = (spec.cell == Cell::Lstm, 1.0 / (size as f64).sqrt());
    let random = |wanted: bool, shape: &[usize], seed| wanted.then(|| Array::random(dtype, shape, seed));
    let blank = |wanted: bool, shape: &[usize]| wanted.then(|| Array::blank(dtype, shape));
    let (states, sequence, gates) = ([batch, size], [rows, size], [rows, width]);
    let weight = has_weight.then(|| Array::uniform(dtype, &[width, size], 1, -bound, bound));
    // A 16-bit state is rounded at every step, and on the CPU only at the end.
    let slack = 4.0;

    let inputs = [
        random(true, &[rows, if optional { 3 } else { width }], 2),
        weight.clone(),
        random(optional, &[width], 3),
        random(true, &states, 4),
        random(lstm, &states, 5),
        random(optional, &[width, 3], 9),
        random(optional, &[width], 10),
    ];
    let reserve = blank(true, &[rows, spec.cell.reserve() * size]);
    let outputs = [blank(true, &sequence), blank(true, &states), blank(lstm, &states), blank(true, &sequence), reserve];
    let (inputs, outputs) = (inputs.each_ref().map(Option::as_ref), outputs.each_ref().map(Option::as_ref));
    check_within(Primitive::Recurrent(spec), &inputs, &outputs[..3], slack);
    // Both back ends happen to lay the reserve out alike.
    check_within(Primitive::Recurrent(spec), &inputs, &outputs, slack);

    let mut saved = run(Primitive::Recurrent(spec), &inputs, &outputs);
    let (reserve, previous) = (saved.pop(), saved.pop());
    let inputs = [
        random(optional, &sequence, 6),
        random(true, &states, 7),
        random(lstm && optional, &states, 8),
        weight,
        previous,
        reserve,
        random(optional, &[rows, 3], 2),
    ];
    let outputs = [
        blank(true, &gates),
        blank(spec.cell == Cell::Gru, &gates),
        blank(true, &states),
        blank(lstm, &states),
        blank(optional, &[width, 3]),
        blank(optional && has_weight, &[width, size]),
        blank(optional, &[width]),
        blank(optional, &[width]),
    ];
    let (inputs, outputs) = (inputs.each_ref().map(Option::as_ref), outputs.each_ref().map(Option::as_ref));
    check_within(Primitive::RecurrentBackward(spec), &inputs, &outputs, slack);
}

#[test]
fn packed_sequences_agree_with_the_cpu() {
    require_device!();
    CONV_TF32.set(false);
    for dtype in some_of(FLOATS, 1) {
        for cell in [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm] {
            // Few steps or wide gates take a launch for each step, and the others one for all.
            let wide = 512 / cell.gates() + 1;
            for (batch_sizes, size) in [(&[3][..], 5), (&[4, 1], 1), (&[5, 5, 4, 2, 2, 1], 19), (&[3, 2, 1], wide)] {
                for reverse in [false, true] {
                    check_layer(
                        dtype,
                        RecurrentSpec { cell, batch_sizes, reverse },
                        size,
                        true,
                        !reverse || size == 19,
                    );
                }
            }
            check_layer(dtype, RecurrentSpec { cell, batch_sizes: &[3, 2, 2], reverse: false }, 7, false, true);
        }
    }
    CONV_TF32.set(true);
}
