//! Distances between rows.

use crate::support::{Array, check, indices};
use rushlight_base::primitive::Metric;
use rushlight_base::{DType, Primitive};

#[test]
fn distances_and_their_gradients_follow_the_differences() {
    let metrics = [Metric::Manhattan, Metric::Euclidean, Metric::Chebyshev];
    for (turn, [batch, m, n, k]) in
        [[2, 5, 3, 1], [1, 131, 18, 7], [2, 19, 260, 3], [1, 6, 17, 263]].into_iter().enumerate()
    {
        let dtype = [DType::F32, DType::F64][turn % 2];
        // Quarters keep the differences exact, so that the largest ones tie.
        let rows = |count: usize, seed| {
            let drawn = Array::uniform(DType::I64, &[batch, count, k], seed, -9.0, 9.0);
            Array::of(dtype, &[batch, count, k], drawn.values.iter().map(|value| value / 4.0))
        };
        let (a, other) = (rows(m, 1), rows(n, 2));
        for (metric, given) in metrics.into_iter().flat_map(|metric| [(metric, Some(&other)), (metric, None)]) {
            let (b, n) = given.map_or((&a, m), |other| (other, n));
            let pairs: Vec<_> = indices([batch, m, n]).filter(|&[_, i, j]| given.is_some() || i < j).collect();
            let shape = if given.is_some() { vec![batch, m, n] } else { vec![batch, pairs.len() / batch] };
            let gap = |[own, i, j]: [usize; 3], at| a.values[(own * m + i) * k + at] - b.values[(own * n + j) * k + at];
            let length = |&pair: &[usize; 3]| match (metric, (0..k).map(|at| gap(pair, at).abs())) {
                (Metric::Manhattan, gaps) => gaps.sum(),
                (Metric::Euclidean, gaps) => gaps.map(|gap| gap * gap).sum::<f64>().sqrt(),
                (Metric::Chebyshev, gaps) => gaps.fold(0.0, f64::max),
            };
            let y = Array::of(dtype, &shape, pairs.iter().map(length));
            check(Primitive::Distances(metric), &[Some(&a), given], &[Some(&y)]);

            let (dy, mut sums) = (Array::uniform(dtype, &shape, 3, -1.0, 1.0), vec![0.0; a.values.len()]);
            for (place, &pair @ [own, i, j]) in pairs.iter().enumerate() {
                for at in (0..k).filter(|&at| gap(pair, at) != 0.0) {
                    let (gap, length) = (gap(pair, at), y.values[place]);
                    let slope = match metric {
                        Metric::Euclidean => gap / length,
                        Metric::Chebyshev if gap.abs() < length => 0.0,
                        _ => gap.signum(),
                    };
                    sums[(own * m + i) * k + at] += dy.values[place] * slope;
                    if given.is_none() {
                        sums[(own * m + j) * k + at] -= dy.values[place] * slope;
                    }
                }
            }
            let (dy, da) = (dy.laid_out(&[2, 1, 0][3 - shape.len()..], 2), Array::of(dtype, &a.shape, sums));
            check(Primitive::DistancesBackward(metric), &[Some(&dy), Some(&y), Some(&a), given], &[Some(&da)]);
        }
    }
}
