use crate::support::{Array, Random, check, check_within, indices, run, tolerance};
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
    for turn in 0..164 {
        let (batch, key_heads, group) = (random.between(1, 2), random.between(1, 2), random.pick(&[1, 1, 2, 3]));
        let (heads, dtype) =
            (key_heads * group, random.pick(&[DType::F32, DType::F32, DType::F64, DType::BF16, DType::F16]));
        // The last turns have up to half a vector of queries at the widest level, or whole vectors.
        let queries = if turn < 140 { [1, 1, 2, 3, 33, 70, 150] } else { [4, 5, 7, 8, 16, 48, 64] };
        let (l, s) = (random.pick(&queries), random.pick(&[1, 7, 40, 97, 150, 270]));
        let (e, f) = (random.pick(&[1, 8, 19, 70]), random.pick(&[1, 16, 21, 70]));
        let wide = if dtype.is_half() { DType::F32 } else { dtype };
        let [q, k, v, dy] =
            [[heads, l, e], [key_heads, s, e], [key_heads, s, f], [heads, l, f]].map(|[heads, rows, size]| {
                let order = random.pick(&[[0, 1, 2, 3], [0, 1, 2, 3], [0, 2, 1, 3], [0, 2, 1, 3], [0, 1, 3, 2]]);
                let shape = [batch, heads, rows, size];
                Array::of(dtype, &shape, random.array(dtype, &shape).values).laid_out(&order, 1)
            });
        let mask = random.pick(&[None, Some(wide), Some(DType::Bool), Some(DType::Bool)]).map(|dtype| {
            let mut mask = random.array(dtype, &[batch, heads, l, s]);
            let (length, slope) = (random.between(0, s), random.between(0, 1));
            if random.between(0, 1) == 0 {
                // Padding, or a triangle.
                let sees = |[head, query, key]: [usize; 3]| f64::from(key + head < length + slope * query);
                let value = |place| if dtype == DType::Bool { sees(place) } else { sees(place).ln() };
                mask.values = indices([batch * heads, l, s]).map(value).collect();
            }
            match random.between(0, 5) {
                dim @ 1..=3 => mask.repeated(dim),
                4 => mask.laid_out(&[0, 1, 3, 2], 1),
                _ => mask,
            }
        });
        let dropout = random.pick(&[None, None, Some((MaskSpec::new(11, 0.8), 1.25))]);
        let spec = AttentionSpec { scale: 0.6, causal: random.between(0, 2) == 1, dropout };

        let [mut y, mut dq, mut dk, mut dv] = [&dy, &q, &k, &v]
            .map(|like| Array::zeros(dtype, &like.shape).laid_out(&random.pick(&[[0, 1, 2, 3], [0, 2, 1, 3]]), 1));
        for (row, [head, query]) in indices([batch * heads, l]).enumerate() {
            let [at_q, at_y] = [e, f].map(|size| row * size..(row + 1) * size);
            let at = |key: usize, size: usize| (head / group * s + key) * size..(head / group * s + key + 1) * size;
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
            ([Some(&q), Some(&k), Some(&v), mask.as_ref()], Array::zeros(wide, &[batch, heads, l, 2]));
        statistics.values.clear();
        let check = |primitive, inputs: &[Option<&Array>], outputs: &[Option<&Array>]| {
            if !dtype.is_half() {
                return check(primitive, inputs, outputs);
            }
            // The gradients start from a rounded `y`, whose error adds up over the queries of a key.
            let terms = if outputs.len() == 3 { (group * l * f).div_ceil(16 * s) as f64 } else { 1.0 };
            let expected: Vec<_> = outputs.iter().flatten().map(|array| &array.values[..]).collect();
            check_within(primitive, inputs, outputs, &expected, tolerance(dtype) * terms.sqrt());
        };
        check(Primitive::Attention(spec), &inputs, &[Some(&y), Some(&statistics)]);
        let saved = run(Primitive::Attention(spec), &inputs, &[Some(&y), Some(&statistics)]).unwrap();
        let inputs = [&[Some(&dy)], &inputs[..], &[Some(&saved[0]), Some(&saved[1])]].concat();
        check(Primitive::AttentionBackward(spec), &inputs, &[Some(&dq), Some(&dk), Some(&dv)]);
    }
}
