use crate::support::{Array, Random, check, check_within, indices, run};
use rushlight_base::primitive::{Cell, RecurrentSpec};
use rushlight_base::{DType, Primitive};

/// One unit's new hidden and cell state, from both shares of four gates and its old states.
fn unit(cell: Cell, [x0, x1, x2, x3, h0, h1, h2, h3, hidden, memory]: [f64; 10]) -> [f64; 2] {
    let sigmoid = |x: f64| 1.0 / (1.0 + (-x).exp());
    match cell {
        Cell::Tanh => [(x0 + h0).tanh(), 0.0],
        Cell::Relu => [(x0 + h0).max(0.0), 0.0],
        Cell::Gru => [(1.0 - sigmoid(x1 + h1)) * (x2 + sigmoid(x0 + h0) * h2).tanh() + sigmoid(x1 + h1) * hidden, 0.0],
        Cell::Lstm => {
            let memory = sigmoid(x1 + h1) * memory + sigmoid(x0 + h0) * (x2 + h2).tanh();
            [sigmoid(x3 + h3) * memory.tanh(), memory]
        }
    }
}

/// The gradient of a unit's arguments, by central differences of sixth order.
fn unit_gradient(cell: Cell, arguments: [f64; 10], [dhidden, dmemory]: [f64; 2]) -> [f64; 10] {
    if cell == Cell::Relu {
        return std::array::from_fn(|at| {
            if at % 4 == 0 && at < 8 && unit(cell, arguments)[0] > 0.0 { dhidden } else { 0.0 }
        });
    }
    std::array::from_fn(|at| {
        let nudged = |by: f64| {
            let [hidden, memory] =
                unit(cell, std::array::from_fn(|other| arguments[other] + if other == at { by } else { 0.0 }));
            hidden * dhidden + memory * dmemory
        };
        let rise = |steps: f64| nudged(steps * 0.005) - nudged(-steps * 0.005);
        (45.0 * rise(1.0) - 9.0 * rise(2.0) + rise(3.0)) / 0.3
    })
}

fn check_layer(random: &mut Random, dtype: DType, spec: RecurrentSpec<'_>, size: usize) {
    let (cell, batch, rows) = (spec.cell, spec.batch_sizes[0], spec.batch_sizes.iter().sum());
    let (gates, is_lstm) = (cell.gates() * size, cell == Cell::Lstm);
    let [mut projected, h0, c0] =
        [[rows, gates], [batch, size], [batch, size]].map(|shape| random.array(dtype, &shape));
    let [x, w_ih, b_ih] = [&[rows, 3][..], &[gates, 3], &[gates]].map(|shape| random.array(dtype, shape));
    let projects = random.between(0, 3) > 0;
    for (at, [row, gate]) in indices([rows, gates]).enumerate().filter(|_| projects) {
        let terms = (0..3).map(|term| x.values[3 * row + term] * w_ih.values[3 * gate + term]);
        projected.values[at] = terms.sum::<f64>() + b_ih.values[gate];
    }
    let mut optional = |shape: &[usize]| (random.between(0, 4) > 0).then(|| random.array(dtype, shape));
    let (mut weight, bias, dy, dhn) =
        (optional(&[gates, size]), optional(&[gates]), optional(&[rows, size]), optional(&h0.shape));
    let dcn = optional(&h0.shape).filter(|_| is_lstm);
    weight.iter_mut().flat_map(|weight| &mut weight.values).for_each(|value| *value /= (size as f64).sqrt());
    let value = |array: &Option<Array>, at: usize| array.as_ref().map_or(0.0, |array| array.values[at]);
    let zeros = |rows, width| Array::zeros(dtype, &[rows, width]);
    let (mut y, mut previous, mut hn, mut cn) = (zeros(rows, size), zeros(rows, size), h0.clone(), c0.clone());
    let (mut dprojected, mut dhidden) = (zeros(rows, gates), zeros(rows, gates));
    let [mut dh0, mut dc0] = [&dhn, &dcn].map(|gradient| gradient.clone().unwrap_or(zeros(batch, size)));

    let mut visits: Vec<_> = spec.batch_sizes.iter().flat_map(|&count| 0..count).enumerate().collect();
    if spec.reverse {
        visits.reverse();
    }
    let mut arguments = vec![[0.0; 10]; rows * size];
    for &(row, sequence) in &visits {
        previous.values[row * size..][..size].copy_from_slice(&hn.values[sequence * size..][..size]);
        for index in 0..size {
            let (at, state) = (row * size + index, sequence * size + index);
            for gate in 0..cell.gates() {
                let terms = (0..size).map(|term| {
                    value(&weight, (gate * size + index) * size + term) * previous.values[row * size + term]
                });
                arguments[at][gate] = projected.values[row * gates + gate * size + index];
                arguments[at][4 + gate] = terms.sum::<f64>() + value(&bias, gate * size + index);
            }
            (arguments[at][8], arguments[at][9]) = (previous.values[at], cn.values[state]);
            [y.values[at], cn.values[state]] = unit(cell, arguments[at]);
            hn.values[state] = y.values[at];
        }
    }
    for &(row, sequence) in visits.iter().rev() {
        for index in 0..size {
            let (at, state) = (row * size + index, sequence * size + index);
            let gradient = unit_gradient(cell, arguments[at], [dh0.values[state] + value(&dy, at), dc0.values[state]]);
            for gate in 0..cell.gates() {
                dprojected.values[row * gates + gate * size + index] = gradient[gate];
                dhidden.values[row * gates + gate * size + index] = gradient[4 + gate];
            }
            (dh0.values[state], dc0.values[state]) = (gradient[8], gradient[9]);
        }
        for at in 0..gates * size {
            dh0.values[sequence * size + at % size] += dhidden.values[row * gates + at / size] * value(&weight, at);
        }
    }

    let mut reserve = zeros(rows, cell.reserve() * size);
    reserve.values.clear();
    let [x, w_ih, b_ih] = [&x, &w_ih, &b_ih].map(|array| projects.then_some(array));
    let inputs =
        [x.or(Some(&projected)), weight.as_ref(), bias.as_ref(), Some(&h0), is_lstm.then_some(&c0), w_ih, b_ih];
    let outputs = [Some(&y), Some(&hn), is_lstm.then_some(&cn), Some(&previous), Some(&reserve)];
    check(Primitive::Recurrent(spec), &inputs, &outputs[..3]);
    check(Primitive::Recurrent(spec), &inputs, &outputs);
    let reserve = run(Primitive::Recurrent(spec), &inputs, &outputs).unwrap().pop();
    let inputs = [dy.as_ref(), dhn.as_ref(), dcn.as_ref(), weight.as_ref(), Some(&previous), reserve.as_ref(), x];
    let summed = |dgates: &Array, factors: Option<&Array>| {
        let shape = [gates, factors.map_or(1, |factors| factors.shape[1])];
        let factor = |row: usize, term| factors.map_or(1.0, |factors| factors.values[row * shape[1] + term]);
        let sum =
            |[gate, term]: [usize; 2]| (0..rows).map(|row| dgates.values[row * gates + gate] * factor(row, term)).sum();
        Array::new(dtype, &shape[..if factors.is_some() { 2 } else { 1 }], indices(shape).map(sum).collect())
    };
    let (dw_ih, dw_hh) = (x.map(|x| summed(&dprojected, Some(x))), summed(&dhidden, Some(&previous)));
    let (db_ih, db_hh) = (x.map(|_| summed(&dprojected, None)), summed(&dhidden, None));
    let outputs = [Some(&dprojected), (cell == Cell::Gru).then_some(&dhidden), Some(&dh0), is_lstm.then_some(&dc0)];
    let mut all = [&outputs[..], &[dw_ih.as_ref(), Some(&dw_hh), db_ih.as_ref(), Some(&db_hh)]].concat();
    all[5] = all[5].filter(|_| weight.is_some());
    let expected: Vec<_> = all.iter().flatten().map(|array| &array.values[..]).collect();
    // A sum over the rows adds up their errors.
    let tolerance = if dtype == DType::F32 { 4e-6 } else { 1e-11 };
    check_within(Primitive::RecurrentBackward(spec), &inputs, &all, &expected, tolerance * (rows as f64).sqrt());
    // Finite differences are good to about 1e-13 themselves.
    let expected: Vec<_> = outputs.iter().flatten().map(|array| &array.values[..]).collect();
    check_within(Primitive::RecurrentBackward(spec), &inputs, &outputs, &expected, tolerance);
}

#[test]
fn every_cell_in_both_directions() {
    let mut random = Random(8);
    let layers: [(&[usize], usize); 6] =
        [(&[1], 1), (&[3], 21), (&[4, 4, 2, 1], 5), (&[40, 40, 23, 9], 33), (&[7, 5, 5], 270), (&[2; 9], 70)];
    for cell in [Cell::Tanh, Cell::Relu, Cell::Gru, Cell::Lstm] {
        for (batch_sizes, size) in layers {
            for reverse in [false, true] {
                let dtype = random.pick(&[DType::F32, DType::F32, DType::F64]);
                check_layer(&mut random, dtype, RecurrentSpec { cell, batch_sizes, reverse }, size);
            }
        }
    }
}
