//! The check that another implementation of convolution must pass before it is trusted.

use super::{Layer, Outcome, Pass};
use crate::gemm::copy;
use crate::{Gpu, Workspace};
use rushlight_base::primitive::ConvSpec;
use rushlight_base::{Buffer, DType, Layout, Result};

/// Layers, with the shapes of `x`, the weight and `y`, in which no two sizes or settings could be mixed up unseen.
pub const LAYERS: [(ConvSpec, [[usize; 5]; 3]); 3] = [
    (
        ConvSpec { stride: [1; 3], padding: [0, 1, 1], dilation: [1; 3], groups: 1 },
        [[2, 8, 1, 6, 7], [16, 8, 1, 3, 3], [2, 16, 1, 6, 7]],
    ),
    (
        ConvSpec { stride: [1, 2, 1], padding: [0, 1, 2], dilation: [1, 1, 2], groups: 2 },
        [[3, 8, 1, 7, 6], [10, 4, 1, 2, 3], [3, 10, 1, 4, 6]],
    ),
    (
        ConvSpec { stride: [2, 1, 1], padding: [1, 0, 1], dilation: [1; 3], groups: 1 },
        [[2, 3, 5, 4, 6], [4, 3, 3, 2, 1], [2, 4, 3, 3, 8]],
    ),
];

/// Compares `candidate` with our kernels. It must make each pass of at least one layer. The host waits.
pub fn check(gpu: &Gpu, dtype: DType, candidate: &dyn Fn(&Layer, Pass) -> Result<Outcome>) -> Result<Outcome> {
    for (pass, made) in [(Pass::Forward, 2), (Pass::InputGrad, 0), (Pass::WeightGrad, 1)] {
        let mut compared = false;
        for (spec, shapes) in &LAYERS {
            let layouts = shapes.each_ref().map(|shape| Layout::contiguous(shape));
            let filled = |which: usize| small_numbers(gpu, dtype, layouts[which].numel(), which);
            let (rooms, bias) = ([filled(0)?, filled(1)?, filled(2)?], small_numbers(gpu, dtype, shapes[2][1], 3)?);
            let arrays = [0, 1, 2].map(|which| Buffer {
                address: rooms[which].address(),
                dtype,
                shape: &layouts[which].shape,
                strides: &layouts[which].strides,
            });
            let layer =
                Layer::new(spec, arrays, if pass == Pass::Forward { bias.address() } else { std::ptr::null_mut() })?;
            // The candidate goes first, so that it cannot pass by writing nothing.
            match candidate(&layer, pass)? {
                Outcome::Done => compared = true,
                Outcome::Declined => continue,
                failed => return Ok(failed),
            }
            // SAFETY: the workspaces hold the layer's arrays.
            let (theirs, ours) =
                unsafe { (read(gpu, &arrays[made])?, layer.run(gpu, pass).and_then(|()| read(gpu, &arrays[made]))?) };
            // Winograd's and Fourier's methods round on the way. A wrong term moves a sum by at least 1.
            let is_close = |(theirs, ours): &(&f32, &f32)| (*theirs - *ours).abs() <= 0.25 + ours.abs() / 128.0;
            if let Some((theirs, ours)) = theirs.iter().zip(&ours).find(|pair| !is_close(pair)) {
                return Ok(Outcome::Failed(format!("in a {dtype} check ({pass:?}) it gave {theirs} for {ours}")));
            }
        }
        if !compared {
            return Ok(Outcome::Failed(format!("it has no repeatable method for the {dtype} check ({pass:?})")));
        }
    }
    Ok(Outcome::Done)
}

/// Scattered values of -1, 0 and 1, whose sums of products are exact in every dtype.
fn small_numbers(gpu: &Gpu, dtype: DType, count: usize, seed: usize) -> Result<Workspace<'_>> {
    let value = |at: usize| (xxhash_rust::xxh3::xxh3_64_with_seed(&at.to_le_bytes(), seed as u64) % 3) as f32 - 1.0;
    let (values, room) =
        (gpu.upload(&(0..count).map(value).collect::<Vec<_>>())?, gpu.workspace(count * dtype.size())?);
    let source = Buffer { address: values.address(), dtype: DType::F32, shape: &[count], strides: &[1] };
    // SAFETY: both have `count` elements.
    unsafe { copy(gpu, &source, room.address(), dtype) }?;
    Ok(room)
}

unsafe fn read(gpu: &Gpu, array: &Buffer) -> Result<Vec<f32>> {
    let (mut values, room) = (vec![0.0; array.numel()], gpu.workspace(4 * array.numel())?);
    // SAFETY: the caller promises the array, and the others have a float for each of its elements.
    unsafe {
        copy(gpu, array, room.address(), DType::F32)?;
        gpu.copy_to_host(values.as_mut_ptr().cast(), room.address(), 4 * values.len(), false)?;
    }
    Ok(values)
}

#[test]
fn only_a_right_convolution_passes() {
    let Ok(gpu) = crate::gpu(0) else { return eprintln!("skipped: there is no CUDA device") };
    let _entered = gpu.enter().unwrap();
    let verdict = |candidate: &dyn Fn(&Layer, Pass) -> Result<Outcome>| check(gpu, DType::F32, candidate).unwrap();
    // SAFETY: `check` gives valid layers, and the changes below keep their shapes.
    let direct = |layer: &Layer, pass| unsafe { super::direct::run(gpu, layer, pass) }.map(|()| Outcome::Done);
    assert_eq!(verdict(&direct), Outcome::Done);

    let without_bias = |layer: &Layer, pass| direct(&Layer { bias: std::ptr::null_mut(), ..*layer }, pass);
    let undilated = |layer: &Layer, pass| {
        let sliding = rushlight_base::primitive::Sliding { dilation: [1; 3], ..layer.sliding };
        let geometry = crate::spatial::Geometry::new(&sliding, layer.x.shape, layer.y.shape)?;
        direct(&Layer { geometry, ..*layer }, pass)
    };
    let idle = |layer: &Layer, pass| if pass == Pass::WeightGrad { Ok(Outcome::Done) } else { direct(layer, pass) };
    for outcome in [verdict(&without_bias), verdict(&undilated), verdict(&idle)] {
        assert!(matches!(&outcome, Outcome::Failed(reason) if reason.contains("it gave")), "{outcome:?}");
    }
    assert!(matches!(verdict(&|_, _| Ok(Outcome::Declined)), Outcome::Failed(_)));
}
