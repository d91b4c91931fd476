//! Sampling images and volumes at the points of a grid.

use super::compare::select;
use crate::autograd::Call;
use crate::{DType, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::primitive::{GridSpec, Interpolation, Outside};

operations! {
    /// Reads a batch of images or volumes at the points of `grid`. `nn.functional.grid_sample` describes the settings.
    [INTERNAL] grid_sample(input: &Tensor, grid: &Tensor, mode: &str, padding_mode: &str, align_corners: bool) => {
        let interpolation = match mode {
            "nearest" => Interpolation::Nearest,
            "bilinear" => Interpolation::Linear,
            "bicubic" => Interpolation::Cubic,
            _ => bail!(Value, "mode must be \"bilinear\", \"nearest\" or \"bicubic\", not {mode:?}"),
        };
        let outside = match padding_mode {
            "zeros" => Outside::Zeros,
            "border" => Outside::Border,
            "reflection" => Outside::Reflection,
            _ => bail!(Value, "padding_mode must be \"zeros\", \"border\" or \"reflection\", not {padding_mode:?}"),
        };
        grid_sample(input, grid, GridSpec { interpolation, outside, align_corners })
    };
}

/// The shapes in which the primitives see the grid and the result.
fn flat_shapes(x: &Tensor, grid: &Tensor) -> [[usize; 3]; 2] {
    let (&[n, c], points) = (x.shape().first_chunk().unwrap_or(&[0; 2]), grid.shape()[1..x.dim() - 1].iter().product());
    [[n, points, x.dim() - 2], [n, c, points]]
}

fn grid_sample(x: &Tensor, grid: &Tensor, spec: GridSpec) -> Result<Tensor> {
    let (shape, rank) = (x.shape(), x.dim().saturating_sub(2));
    let is_usable = (rank == 2 || (rank == 3 && spec.interpolation != Interpolation::Cubic))
        && shape[2..].iter().all(|size| (1..=GridSpec::LONGEST).contains(size));
    ensure!(is_usable, Runtime, "this mode cannot sample an input of shape {shape:?}");
    ensure!(
        grid.dim() == x.dim() && grid.shape()[0] == shape[0] && grid.shape()[rank + 1] == rank,
        Runtime,
        "an input of shape {shape:?} needs a {}-d grid of shape [{}, ..., {rank}], not {:?}",
        x.dim(),
        shape[0],
        grid.shape()
    );
    x.require_wide_float()?;
    x.require_same_dtype("the input", grid, "the grid")?;
    let mut call = Call::begin(&[x, grid]);
    call.save(x)?;
    call.save(grid)?;
    let (y, [points, flat]) = (x.new_empty(&[&shape[..2], &grid.shape()[1..=rank]].concat())?, flat_shapes(x, grid));
    launch!(Primitive::GridSample(spec), [x, grid.contiguous()?.shaped(&points)] => [y.shaped(&flat)])?;
    call.finish(if rank == 2 { "GridSampler2DBackward0" } else { "GridSampler3DBackward0" }, y, move |b| {
        if is_grad_enabled() {
            return b.through_fallback(|inputs| match inputs {
                [Some(x), Some(grid)] => Ok(vec![composite(x, grid, spec)?]),
                _ => bail!(Runtime, "the input and the grid were not saved"),
            });
        }
        let (grad, x, grid) = (b.grad()?.contiguous()?, b.saved(0)?, b.saved(1)?.contiguous()?);
        let [dx, dgrid] = [(0, &x), (1, &grid)].map(|(input, like)| b.needs(input).then(|| like.new_empty(like.shape())));
        let (dx, dgrid) = (dx.transpose()?, dgrid.transpose()?);
        let for_grid = dgrid.as_ref().and_then(|dgrid| dgrid.shaped(&points));
        launch!(Primitive::GridSampleBackward(spec), [grad.shaped(&flat), &x, grid.shaped(&points)] => [&dx, for_grid])?;
        Ok([dx, dgrid].into_iter().collect())
    })
}

fn brought_inside(mut positions: Tensor, size: usize, spec: GridSpec) -> Result<Tensor> {
    if spec.outside == Outside::Zeros {
        return Ok(positions);
    }
    if spec.outside == Outside::Reflection {
        let [edge, span] = spec.mirrors(size);
        let phase = positions.sub(edge)?.abs()?.fmod(2.0 * span)?;
        positions = select(&phase.gt(span)?, phase.rsub(2.0 * span)?, &phase)?.add(edge)?;
    }
    let last = (size - 1) as f64;
    select(&positions.gt(0)?, select(&positions.lt(last)?, &positions, last)?, 0)
}

/// The pixels along one dimension that each coordinate reads, each with its weight.
fn taps(coordinates: &Tensor, size: usize, spec: GridSpec) -> Result<Vec<(Tensor, Tensor)>> {
    let [scale, shift] = spec.to_pixels(size);
    let mut positions = coordinates.add(1)?.mul(scale)?.add(shift)?;
    if spec.interpolation != Interpolation::Cubic {
        positions = brought_inside(positions, size, spec)?;
    }
    let low = positions.detach().floor()?;
    let past = positions.sub(&low)?;
    let cubic = |step: i64| {
        let distance = if step <= 0 { past.sub(step)? } else { past.rsub(step)? };
        let [a, b, c, d] = if matches!(step, 0 | 1) { [1.25, -2.25, 0.0, 1.0] } else { [-0.75, 3.75, -6.0, 3.0] };
        let weight = distance.mul(a)?.add(b)?.mul(&distance)?.add(c)?.mul(&distance)?.add(d)?;
        Ok((brought_inside(low.add(step)?, size, spec)?, weight))
    };
    match spec.interpolation {
        // The weight is always 1, but keeps the grid in the graph, with a gradient of 0.
        Interpolation::Nearest => Ok(vec![(positions.detach().round()?, select(&past.lt(0)?, &past, 1)?)]),
        Interpolation::Linear => Ok(vec![(low.clone(), past.rsub(1)?), (low.add(1)?, past.clone())]),
        Interpolation::Cubic => (-1..3).map(cubic).collect(),
    }
}

/// The same in tensor operations, for a backward pass that is itself recorded.
fn composite(x: &Tensor, grid: &Tensor, spec: GridSpec) -> Result<Tensor> {
    let ([points, [n, c, count]], rank) = (flat_shapes(x, grid), x.dim() - 2);
    let coordinates = grid.reshape_to(&points)?;
    // Every combination of each dimension's taps, along dimension 1. Those outside get a negative offset.
    let (mut offsets, mut weights) =
        (Tensor::zeros(&[n, 1, count], DType::I64, x.device())?, x.new_zeros(&[1; 3])?.add(1)?);
    for (dim, &size) in x.shape()[2..].iter().enumerate() {
        let own = taps(&coordinates.select(2, (rank - 1 - dim) as i64)?, size, spec)?;
        let (pixels, shares): (Vec<_>, Vec<_>) = own.into_iter().unzip();
        let [pixels, shares] = [pixels, shares].map(|parts| super::join::stack(&parts, 1)?.unsqueeze(1));
        let (pixels, before) = (pixels?, offsets.unsqueeze(2)?);
        let inside = pixels.ge(0)?.bitwise_and(pixels.lt(size as f64)?)?;
        let moved = before.mul(size as i64)?.add(select(&inside, &pixels, 0)?.to_dtype(DType::I64)?)?;
        offsets = select(&inside.bitwise_and(before.ge(0)?)?, moved, -1)?.flatten(1, 2)?;
        weights = weights.unsqueeze(2)?.mul(shares?)?.flatten(1, 2)?;
    }
    // A zero in front of each plane stands for all that lies outside.
    let (planes, each) = (x.flatten(2, -1)?.pad(&[1, 0], 0.into())?, offsets.shape()[1]);
    let index = offsets.add(1)?.reshape_to(&[n, 1, each * count])?.expand_to(&[n, c, each * count])?;
    let sums =
        planes.gather(2, &index)?.reshape_to(&[n, c, each, count])?.mul(weights.unsqueeze(1)?)?.sum(&[2], false)?;
    sums.reshape_to(&[&[n, c], &grid.shape()[1..=rank]].concat())
}
