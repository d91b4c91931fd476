//! Sampling at the points of a grid.

use crate::support::{Array, check_within, indices};
use rushlight_base::primitive::{GridSpec, Interpolation, Outside};
use rushlight_base::{DType, Primitive};

/// The pixels along one dimension that a coordinate reads, with their weights.
fn taps(spec: GridSpec, size: usize, coordinate: f64) -> Vec<(usize, f64)> {
    let (last, margin) = ((size - 1) as f64, if spec.align_corners { 0.0 } else { 0.5 });
    let moved = |mut position: f64| {
        while spec.outside == Outside::Reflection && !(-margin..=last + margin).contains(&position) {
            position = if position < -margin { -2.0 * margin } else { 2.0 * (last + margin) } - position;
        }
        if spec.outside == Outside::Zeros { position } else { position.clamp(0.0, last) }
    };
    let free = (coordinate + 1.0) / 2.0 * (last + 2.0 * margin) - margin;
    let cubic =
        |d: f64| if d < 1.0 { (d - 1.0) * (1.25 * d * d - d - 1.0) } else { -0.75 * (d - 1.0) * (d - 2.0).powi(2) };
    let (position, low) = (moved(free), moved(free).floor());
    let all: Vec<_> = match spec.interpolation {
        Interpolation::Nearest => vec![(position.round_ties_even(), 1.0)],
        Interpolation::Linear => vec![(low, low + 1.0 - position), (low + 1.0, position - low)],
        Interpolation::Cubic => {
            (-1..3).map(|step| free.floor() + f64::from(step)).map(|at| (moved(at), cubic((free - at).abs()))).collect()
        }
    };
    all.into_iter()
        .filter(|(pixel, _)| (0.0..=last).contains(pixel))
        .map(|(pixel, weight)| (pixel as usize, weight))
        .collect()
}

/// The offsets in a plane that a point reads, with their weights.
fn terms(spec: GridSpec, sizes: &[usize], point: &[f64]) -> Vec<(usize, f64)> {
    sizes.iter().zip(point.iter().rev()).fold(vec![(0, 1.0)], |terms, (&size, &coordinate)| {
        let own = taps(spec, size, coordinate);
        terms
            .iter()
            .flat_map(|(at, weight)| own.iter().map(move |(pixel, share)| (at * size + pixel, weight * share)))
            .collect()
    })
}

#[test]
fn samples_and_their_gradients_are_weighted_sums() {
    for (turn, [mode, outside, aligned]) in indices([3, 3, 2]).enumerate() {
        let spec = GridSpec {
            interpolation: [Interpolation::Nearest, Interpolation::Linear, Interpolation::Cubic][mode],
            outside: [Outside::Zeros, Outside::Border, Outside::Reflection][outside],
            align_corners: aligned == 1,
        };
        let (dtype, n, c, points) =
            ([DType::F32, DType::F64][turn / 2 % 2], 2, [1, 9][turn % 2], [3, 64, 141][turn % 3]);
        let sizes: &[usize] = if mode < 2 && turn % 3 == 2 { &[2, 3, 4] } else { &[5, 6] };
        let (shape, rank, volume) = ([&[n, c], sizes].concat(), sizes.len(), sizes.iter().product::<usize>());
        let (x, dy) =
            (Array::uniform(dtype, &shape, 1, -1.0, 1.0), Array::uniform(dtype, &[n, c, points], 2, -1.0, 1.0));
        let grid = Array::uniform(dtype, &[n, points, rank], 3, -2.5, 2.5);
        let (mut y, mut dx, mut dgrid) =
            (vec![0.0; n * c * points], vec![0.0; x.values.len()], vec![0.0; grid.values.len()]);
        for (place, [sample, channel, point]) in indices([n, c, points]).enumerate() {
            let (plane, start) = ((sample * c + channel) * volume, (sample * points + point) * rank);
            let read = |axis: usize, step: f64| -> f64 {
                let mut moved = grid.values[start..start + rank].to_vec();
                moved[axis] += step;
                terms(spec, sizes, &moved).iter().map(|(at, weight)| x.values[plane + at] * weight).sum()
            };
            y[place] = read(0, 0.0);
            for axis in 0..rank {
                dgrid[start + axis] += dy.values[place] * (read(axis, 1e-7) - read(axis, -1e-7)) / 2e-7;
            }
            for (at, weight) in terms(spec, sizes, &grid.values[start..start + rank]) {
                dx[plane + at] += dy.values[place] * weight;
            }
        }
        let (like_x, tolerance) = (x.clone(), if dtype == DType::F32 { 5e-5 } else { 1e-7 });
        let x = if turn % 4 == 1 { x.laid_out(&(0..shape.len()).rev().collect::<Vec<_>>(), 2) } else { x };
        check_within(Primitive::GridSample(spec), &[Some(&x), Some(&grid)], &[Some(&dy)], &[&y], tolerance);
        let (inputs, outputs) = ([&dy, &x, &grid].map(Some), [&like_x, &grid].map(Some));
        check_within(Primitive::GridSampleBackward(spec), &inputs, &outputs, &[&dx, &dgrid], tolerance);
    }
}
