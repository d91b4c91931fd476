use crate::harness::{Array, Bench, Work};
use rushlight_base::Primitive;
use rushlight_base::primitive::{AttentionSpec, Cell, RecurrentSpec};

pub fn recurrent(bench: &Bench) {
    for (cell, steps, batch, size) in
        [(Cell::Lstm, 8, 64, 31), (Cell::Lstm, 35, 20, 512), (Cell::Lstm, 100, 1, 256), (Cell::Gru, 50, 64, 128)]
    {
        let names = ["forward", "backward"].map(|part| format!("recurrent {cell:?} {steps} x {batch} x {size} {part}"));
        let (batch_sizes, rows, gates) = (vec![batch; steps], steps * batch, cell.gates() * size);
        let shapes = [[rows, gates], [gates, size], [rows, cell.reserve() * size], [rows, gates], [rows, gates]];
        let [projected, weight, reserve, dprojected, dhidden] = shapes.map(|shape| Array::floats(&shape));
        let [y, previous, h0, c0, hn, cn] =
            [rows, rows, batch, batch, batch, batch].map(|rows| Array::floats(&[rows, size]));
        let (spec, work) = (
            RecurrentSpec { cell, batch_sizes: &batch_sizes, reverse: false },
            Work::MultiplyAdds(rows * gates * size),
        );
        let [c0, cn] = [&c0, &cn].map(|state| (cell == Cell::Lstm).then_some(state));
        let outputs = [Some(&y), Some(&hn), cn, Some(&previous), Some(&reserve)];
        bench.time(
            &names[0],
            work,
            Primitive::Recurrent(spec),
            &[Some(&projected), Some(&weight), None, Some(&h0), c0],
            &outputs,
        );
        let inputs = [Some(&y), None, None, Some(&weight), Some(&previous), Some(&reserve)];
        let outputs = [Some(&dprojected), (cell == Cell::Gru).then_some(&dhidden), Some(&hn), cn];
        bench.time(&names[1], work, Primitive::RecurrentBackward(spec), &inputs, &outputs);
    }
}

/// Rates count only the products that a causal mask leaves.
pub fn attention(bench: &Bench) {
    for (batch, heads, queries, keys, causal) in
        [(8, 4, 128, 128, true), (1, 2, 2048, 2048, false), (1, 12, 1, 1024, false)]
    {
        let names = ["forward", "backward"]
            .map(|part| format!("attention {batch} x {heads} x {queries}x{keys} causal={causal} {part}"));
        let array = |rows| Array::floats(&[batch, heads, rows, 64]);
        let [q, k, v] = [queries, keys, keys].map(|rows| array(rows).in_order(&[0, 2, 1, 3]));
        let ([y, dy, dq, dk, dv], statistics) =
            ([queries, queries, queries, keys, keys].map(array), Array::floats(&[batch, heads, queries, 2]));
        let (spec, product) = (
            AttentionSpec { scale: 0.125, causal, dropout: None },
            (batch * heads * queries * keys * 64) >> u8::from(causal),
        );
        let inputs = [Some(&dy), Some(&q), Some(&k), Some(&v), None, Some(&y), Some(&statistics)];
        bench.time(&names[0], Work::MultiplyAdds(2 * product), Primitive::Attention(spec), &inputs[1..4], &inputs[5..]);
        bench.time(
            &names[1],
            Work::MultiplyAdds(5 * product),
            Primitive::AttentionBackward(spec),
            &inputs,
            &[Some(&dq), Some(&dk), Some(&dv)],
        );
    }
}
