use crate::harness::{Array, Bench, Work};
use rushlight_base::primitive::{
    AttentionSpec, AvgPoolSpec, Cell, ConvSpec, LossSpec, RecurrentSpec, Reduction, Sliding, Window,
};
use rushlight_base::{DType, Primitive};
use rushlight_cuda::settings::CUDNN;

pub fn run(bench: &Bench) {
    for dtype in [DType::F32, DType::BF16] {
        matmuls(bench, dtype);
        convolutions(bench, dtype);
        pooling(bench, dtype);
        softmax_and_loss(bench, dtype);
        norms(bench, dtype);
        recurrent(bench, dtype);
        attention(bench, dtype);
    }
    matmuls(bench, DType::I64);
}

fn multiplies(bench: &Bench, name: &str, count: usize, primitive: Primitive, inputs: &[&Array], outputs: &[&Array]) {
    let [inputs, outputs] = [inputs, outputs].map(|all| all.iter().copied().map(Some).collect::<Vec<_>>());
    bench.time(name, Work::MultiplyAdds(count), primitive, &inputs, &outputs)
}

fn matmuls(bench: &Bench, dtype: DType) {
    for [batch, m, k, n] in [[1, 4096, 4096, 4096], [1, 64, 1024, 4096], [96, 512, 64, 512]] {
        let (m, n) = (bench.many(m), bench.many(n));
        let [a, b, y] = [[m, k], [k, n], [m, n]].map(|[rows, columns]| bench.array(dtype, &[batch, rows, columns]));
        let name = format!("matmul {batch} of {m}x{k}x{n} {dtype}");
        multiplies(bench, &name, batch * m * k * n, Primitive::MatMul, &[&a, &b], &[&y]);
    }
}

/// With `RUSHLIGHT_CUDNN=1` these run on cuDNN, and say so.
fn convolutions(bench: &Bench, dtype: DType) {
    for (what, inputs, outputs, size, kernel, stride, groups) in [
        ("7x7 stem", 3, 64, 224, 7, 2, 1),
        ("3x3 of 64", 64, 64, 56, 3, 1, 1),
        ("3x3 of 512", 512, 512, 7, 3, 1, 1),
        ("1x1", 64, 256, 56, 1, 1, 1),
        ("depthwise", 144, 144, 56, 3, 1, 144),
    ] {
        let (padding, batch, out) = (kernel / 2, bench.many(128), size / stride);
        let spec = ConvSpec { stride: [1, stride, stride], padding: [0, padding, padding], dilation: [1; 3], groups };
        let [x, weight, y] = [[batch, inputs, size], [outputs, inputs / groups, kernel], [batch, outputs, out]]
            .map(|[count, channels, side]| bench.array(dtype, &[count, channels, 1, side, side]));
        let count = batch * outputs * out * out * (inputs / groups) * kernel * kernel;
        for (pass, primitive, inputs, result) in [
            ("conv", Primitive::Conv(spec), [&x, &weight], &y),
            ("conv input gradient", Primitive::ConvInputGrad(spec), [&y, &weight], &x),
            ("conv weight gradient", Primitive::ConvWeightGrad(spec), [&y, &x], &weight),
        ] {
            let library = if CUDNN.get() && groups == 1 { " on cuDNN" } else { "" };
            multiplies(bench, &format!("{pass} {what} {dtype}{library}"), count, primitive, &inputs, &[result]);
        }
    }
}

fn pooling(bench: &Bench, dtype: DType) {
    let planes = |dtype, count, side| bench.array(dtype, &[1, bench.many(count), 1, side, side]);
    let name = |what: &str| format!("pool {what} {dtype}");
    let window =
        Window::Sliding(Sliding { kernel: [1, 3, 3], stride: [1, 2, 2], padding: [0, 1, 1], dilation: [1; 3] });
    let (x, y, position) = (planes(dtype, 4096, 112), planes(dtype, 4096, 56), planes(DType::U8, 4096, 56));
    bench.stream(&name("max"), Primitive::MaxPool(window), &[&x], &[&y, &position]);
    bench.stream(&name("max backward"), Primitive::MaxPoolBackward(window), &[&y, &position], &[&x]);
    let (small, means) = (planes(dtype, 1 << 19, 7), planes(dtype, 1 << 19, 1));
    for (what, window, x, y) in [("average", window, &x, &y), ("global average", Window::Adaptive, &small, &means)] {
        let spec = AvgPoolSpec { window, count_padding: true, divisor: None };
        bench.stream(&name(what), Primitive::AvgPool(spec), &[x], &[y]);
        bench.stream(&name(&format!("{what} backward")), Primitive::AvgPoolBackward(spec), &[y], &[x]);
    }
}

fn softmax_and_loss(bench: &Bench, dtype: DType) {
    for [outer, n, inner] in [[1 << 20, 10, 1], [1 << 16, 1024, 1], [1024, 50_257, 1], [64, 21, 1 << 14]] {
        let shape = [bench.many(outer), n, inner];
        let [x, y, dx] = [(); 3].map(|()| bench.array(dtype, &shape));
        bench.stream(&format!("softmax {shape:?} {dtype}"), Primitive::Softmax { log: false }, &[&x], &[&y]);
        let backward = Primitive::SoftmaxBackward { log: false };
        bench.stream(&format!("softmax backward {shape:?} {dtype}"), backward, &[&x, &y], &[&dx]);
    }
    let (samples, spec) = (bench.many(1 << 16), LossSpec { reduction: Reduction::Mean, ignore_index: -100 });
    let (x, target) = (bench.array(dtype, &[samples, 1000]), bench.indices(&[samples], 1000));
    let (loss, total, read) = (bench.array(dtype, &[]), bench.floats(&[]), Work::Moved(samples * (8 + dtype.size())));
    let (inputs, outputs) = ([&x, &target].map(Some), [&loss, &total].map(Some));
    bench.time(&format!("nll_loss {dtype}"), read, Primitive::NllLoss(spec), &inputs, &outputs);
    let (name, inputs) = (format!("nll_loss backward {dtype}"), [Some(&loss), Some(&target), None, Some(&total)]);
    bench.time(&name, Work::Bytes, Primitive::NllLossBackward(spec), &inputs, &[Some(&x)]);
}

fn norms(bench: &Bench, dtype: DType) {
    for [n, c, l] in [[128, 64, 3136], [256, 2048, 49], [1 << 15, 1024, 1]] {
        let (shape, eps) = ([bench.many(n), c, l], 1e-5);
        let [x, y, dx] = [(); 3].map(|()| bench.array(dtype, &shape));
        let [mean, variance, weight, bias] = [(); 4].map(|()| bench.floats(&[c]));
        let name = |what: &str| format!("batch norm{what} {shape:?} {dtype}");
        bench.stream(&name(" statistics"), Primitive::ChannelStats, &[&x], &[&mean, &variance]);
        bench.stream(&name(""), Primitive::ChannelNorm { eps }, &[&x, &mean, &variance, &weight, &bias], &[&y]);
        let backward = Primitive::ChannelNormBackward { eps, own_stats: Some(1) };
        bench.stream(&name(" backward"), backward, &[&y, &x, &mean, &variance], &[&dx, &weight, &bias]);
    }
    for shape @ [rows, n] in [[bench.many(1 << 16), 768], [bench.many(1 << 13), 8192]] {
        let [x, y, dx] = [(); 3].map(|()| bench.array(dtype, &shape));
        let [mean, scale, weight, bias, dweight] = [rows, rows, n, n, n].map(|size| bench.floats(&[size]));
        let (forward, backward) =
            (Primitive::RowNorm { eps: 1e-5, centered: true }, Primitive::RowNormBackward { centered: true });
        bench.stream(&format!("layer norm {shape:?} {dtype}"), forward, &[&x, &weight, &bias], &[&y, &mean, &scale]);
        let name = format!("layer norm backward {shape:?} {dtype}");
        bench.stream(&name, backward, &[&y, &x, &mean, &scale, &weight], &[&dx, &dweight, &bias]);
    }
}

fn recurrent(bench: &Bench, dtype: DType) {
    for (batch, size) in [(bench.many(64), 128), (bench.many(128), 1024)] {
        let batch_sizes = &vec![batch; bench.many(100).max(3)];
        let (rows, spec) = (batch * batch_sizes.len(), RecurrentSpec { cell: Cell::Lstm, batch_sizes, reverse: false });
        let [gates, y, previous, reserve] = [4, 1, 1, 6].map(|runs| bench.array(dtype, &[rows, runs * size]));
        let [h0, c0, hn, cn] = [(); 4].map(|()| bench.array(dtype, &[batch, size]));
        let (weight, bias) = (bench.array(dtype, &[4 * size, size]), bench.array(dtype, &[4 * size]));
        let (name, count) =
            (|what: &str| format!("recurrent{what} LSTM of {size}, batch {batch} {dtype}"), rows * 4 * size * size);
        let (inputs, outputs) = ([&gates, &weight, &bias, &h0, &c0], [&y, &hn, &cn, &previous, &reserve]);
        multiplies(bench, &name(""), count, Primitive::Recurrent(spec), &inputs, &outputs);
        let (inputs, outputs) =
            ([&y, &hn, &cn, &weight, &previous, &reserve].map(Some), [Some(&gates), None, Some(&h0), Some(&c0)]);
        bench.time(
            &name(" backward"),
            Work::MultiplyAdds(count),
            Primitive::RecurrentBackward(spec),
            &inputs,
            &outputs,
        );
    }
}

fn attention(bench: &Bench, dtype: DType) {
    for (batch, length, causal) in [(32, 512, false), (4, 4096, true)] {
        let (shape, spec) =
            ([batch, 12, bench.many(length), 64], AttentionSpec { scale: 0.125, causal, dropout: None });
        let ([q, k, v, y, dy, dq, dk, dv], statistics) =
            ([(); 8].map(|()| bench.array(dtype, &shape)), bench.floats(&[batch, 12, shape[2], 2]));
        let name = |what: &str| format!("attention{what} {shape:?}{} {dtype}", if causal { " causal" } else { "" });
        let product = shape.iter().product::<usize>() * shape[2] / (1 + usize::from(causal));
        multiplies(bench, &name(""), 2 * product, Primitive::Attention(spec), &[&q, &k, &v], &[&y, &statistics]);
        let inputs = [Some(&dy), Some(&q), Some(&k), Some(&v), None, Some(&y), Some(&statistics)];
        let (work, backward) = (Work::MultiplyAdds(5 * product), Primitive::AttentionBackward(spec));
        bench.time(&name(" backward"), work, backward, &inputs, &[&dq, &dk, &dv].map(Some));
    }
}
