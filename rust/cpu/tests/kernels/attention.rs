use crate::support::{Array, Random, check, indices, run};
use rushlight_base::primitive::{AttentionSpec, MaskSpec};
use rushlight_base::{DType, Primitive};

fn dot(a: &[f64], b: &[f64]) -> f64 {
    a.iter().zip(b).map(|(a, b)| a * b).sum()
}

fn add_scaled(sum: &mut [f64], factor: f64, terms: &[f64]) {
    sum.iter_mut().zip(terms).for_each(|(sum, term)| *sum += factor * term);
}

#[test]
fn attention_and_its_gradients() {
    let mut random = Random(7);
    for _ in 0..120 {
        let (batch, heads, dtype) =
            (random.between(1, 2), random.between(1, 2), random.pick(&[DType::F32, DType::F64]));
        let (l, s) = (random.pick(&[1, 1, 2, 3, 33, 70, 150]), random.pick(&[1, 7, 40, 97, 200]));
        let (e, f) = (random.pick(&[1, 8, 19, 70]), random.pick(&[1, 16, 16, 21]));
        let [q, k, v, dy] = [[l, e], [s, e], [s, f], [l, f]].map(|[rows, size]| {
            let order = random.pick(&[[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 1, 3], [0, 1, 3, 2]]);
            random.array(dtype, &[batch, heads, rows, size]).laid_out(&order, 1)
        });
        let mask = random.pick(&[None, Some(dtype), Some(DType::Bool)]).map(|dtype| {
            let mask = random.array(dtype, &[batch, heads, l, s]);
            if random.between(0, 2) == 0 { mask } else { mask.repeated(random.between(1, 3)) }
        });
        let dropout = random.pick(&[None, None, Some((MaskSpec::new(11, 0.8), 1.25))]);
        let spec = AttentionSpec { scale: 0.6, causal: random.between(0, 2) == 1, dropout };

        let [mut y, mut dq, mut dk, mut dv] = [&dy, &q, &k, &v].map(|like| Array::zeros(dtype, &like.shape));
        for (row, [head, query]) in indices([batch * heads, l]).enumerate() {
            let [at_q, at_y] = [e, f].map(|size| row * size..(row + 1) * size);
            let at = |key: usize, size: usize| (head * s + key) * size..(head * s + key + 1) * size;
            let exponential = |key: usize| {
                let bias = match &mask {
                    _ if spec.causal && key > query => f64::NEG_INFINITY,
                    Some(mask) if mask.dtype == DType::Bool => mask.values[row * s + key].ln(),
                    Some(mask) => mask.values[row * s + key],
                    None => 0.0,
                };
                (dot(&q.values[at_q.clone()], &k.values[at(key, e)]) * spec.scale + bias).exp()
            };
            let total = (0..s).map(exponential).sum::<f64>().max(f64::MIN_POSITIVE);
            let weights: Vec<_> = (0..s).map(|key| exponential(key) / total).collect();
            let kept = |key: usize| {
                dropout.map_or(1.0, |(mask, factor)| f64::from(mask.keeps((row * s + key) as u64)) * factor)
            };
            let dweights: Vec<_> =
                (0..s).map(|key| kept(key) * dot(&dy.values[at_y.clone()], &v.values[at(key, f)])).collect();
            let mean = dot(&weights, &dweights);
            for key in 0..s {
                let dscore = weights[key] * (dweights[key] - mean) * spec.scale;
                add_scaled(&mut y.values[at_y.clone()], weights[key] * kept(key), &v.values[at(key, f)]);
                add_scaled(&mut dv.values[at(key, f)], weights[key] * kept(key), &dy.values[at_y.clone()]);
                add_scaled(&mut dq.values[at_q.clone()], dscore, &k.values[at(key, e)]);
                add_scaled(&mut dk.values[at(key, e)], dscore, &q.values[at_q.clone()]);
            }
        }
        let (inputs, mut statistics) =
            ([Some(&q), Some(&k), Some(&v), mask.as_ref()], Array::zeros(dtype, &[batch, heads, l, 2]));
        statistics.values.clear();
        check(Primitive::Attention(spec), &inputs, &[Some(&y), Some(&statistics)]);
        let saved = run(Primitive::Attention(spec), &inputs, &[Some(&y), Some(&statistics)]).unwrap();
        let inputs = [&[Some(&dy)], &inputs[..], &[Some(&saved[0]), Some(&saved[1])]].concat();
        check(Primitive::AttentionBackward(spec), &inputs, &[Some(&dq), Some(&dk), Some(&dv)]);
    }
}
