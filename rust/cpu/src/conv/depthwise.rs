//! Convolution with one input and one output in each group, and one group in each lane.

use super::Operands;
use super::geometry::Pass;
use super::parts::WeightParts;
use super::patch::{Patch, PatchLayout};
use super::transposer::Transposer;
use crate::gemm::{Matrix, TASK_COST, Tiles};
use crate::memory::Workspace;
use crate::simd::{Real, Stored, Vector, with_simd};
use crate::threads::{parallel_with, share};
use rushlight_base::Result;

/// How many sums advance together, to hide the latency of each.
const CHAINS: usize = 8;
/// The same for the sums of taps. Kernels of 9, 25 and 49 waste little.
const TAP_CHAINS: usize = 10;
/// The outputs of a block, few enough for its vectors to stay in the L1 cache.
const PIXELS: usize = 224;

pub(super) struct Depthwise {
    /// The pass, with its groups counted as the channels of one.
    pass: Pass,
    lanes: usize,
}

impl Depthwise {
    /// None if the method does not apply, or would leave most lanes empty.
    pub fn new<T: Real>(pass: &Pass) -> Option<Self> {
        let lanes = Tiles::<T>::current().lanes;
        let merged = || Pass { groups: 1, inputs: pass.groups, outputs: pass.groups, axes: pass.axes.clone(), ..*pass };
        (pass.inputs == 1 && pass.outputs == 1 && (pass.channels_last || 2 * pass.groups > lanes.max(2)))
            .then(|| Depthwise { pass: merged(), lanes })
    }

    /// The groups in the lanes of slice number `slice`.
    fn groups(&self, slice: usize) -> std::ops::Range<usize> {
        slice * self.lanes..self.pass.inputs.min((slice + 1) * self.lanes)
    }

    /// # Safety
    /// The operands are those of the pass.
    pub unsafe fn run<T: Stored>(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, lanes, layout) = (&self.pass, self.lanes, &PatchLayout::new(&self.pass, PIXELS, self.lanes));
        let (slices, taps) = (pass.inputs.div_ceil(lanes), layout.taps());
        // For each slice, a vector for each tap and then one of biases.
        let mut weights = Workspace::filled(slices * (pass.kernel + 1) * lanes, T::Wide::ZERO)?;
        for (slice, packed) in weights.chunks_mut((pass.kernel + 1) * lanes).enumerate() {
            let (groups, packed) = (self.groups(slice), packed.as_mut_ptr());
            // SAFETY: those groups exist, and the chunk has room for them.
            unsafe {
                let kernels = Matrix::by_rows(operands.weight.at(groups.start * pass.kernel), pass.kernel);
                kernels.transposed().pack(pass.kernel, groups.len(), packed, lanes);
                if let Some(bias) = operands.bias(groups.start) {
                    bias.pack(1, groups.len(), packed.add(pass.kernel * lanes), lanes);
                }
            }
        }
        let make = || {
            let results = Workspace::<T::Wide>::new((layout.pixels() + CHAINS) * lanes)?;
            Ok((Patch::new(layout, lanes)?, Vec::new(), results, Transposer::new(lanes)))
        };
        let grain = TASK_COST / (layout.pixels() * (taps.len() + 20));
        parallel_with(layout.count() * slices, grain, &make, &|(patch, corners, results, output), item| {
            let (groups, weights) = (self.groups(item % slices), &weights[item % slices * (pass.kernel + 1) * lanes..]);
            // SAFETY: each item writes its own block of its own planes, and the taps stay within the patch.
            unsafe {
                if patch.fill(layout, item / slices, operands.source.0, 0, groups.clone()) {
                    patch.plan_output(layout, lanes, corners, output);
                    corners.extend([0; CHAINS]);
                }
                let corners = &corners[..patch.pixels().next_multiple_of(CHAINS)];
                let (copy, weights) = (patch.copy.ptr(), weights.as_ptr());
                with_simd!(S => filter::<<T::Wide as Real>::Vec<S>>(copy, corners, &taps, weights, pass.kernel, results.ptr()));
                patch.store(layout, output, results.ptr(), lanes, operands.target.0, 0, groups);
            }
        })
    }

    /// # Safety
    /// The operands are those of the pass, whose target holds the output's gradient. It writes the weights.
    pub unsafe fn weight_grad<T: Stored>(&self, operands: &Operands<T>) -> Result<()> {
        let (pass, lanes, over_target) = (&self.pass, self.lanes, self.pass.over_target());
        let layouts = [pass, &over_target].map(|pass| PatchLayout::new(pass, PIXELS, lanes));
        let (slices, blocks) = (pass.inputs.div_ceil(lanes), layouts[0].count());
        let mut taps: Vec<_> = layouts[0].taps().into_iter().map(|(_, offset)| offset).collect();
        taps.resize(pass.kernel.next_multiple_of(TAP_CHAINS), 0);
        let parts = WeightParts::new(&Pass { outputs: 1, ..pass.clone() }, operands.weight, (32 / slices).min(blocks))?;
        let make = || {
            let patches = [Patch::new(&layouts[0], lanes)?, Patch::new(&layouts[1], lanes)?];
            Ok((patches, Vec::new(), Workspace::<T::Wide>::new(taps.len() * lanes)?))
        };
        let grain = TASK_COST * parts.count / (blocks * layouts[0].pixels() * (taps.len() + 20));
        parallel_with(parts.count * slices, grain, &make, &|([x, dy], corners, sums), task| {
            let (part, groups) = (task / slices, self.groups(task % slices));
            sums.fill(T::Wide::ZERO);
            // SAFETY: each task writes its own groups of its own part, and the taps stay within the patch.
            unsafe {
                for block in share(blocks, parts.count, part) {
                    if x.fill(&layouts[0], block, operands.source.0, 0, groups.clone()) {
                        corners.clear();
                        x.each_output(&layouts[0], |_, _, corner| corners.push(corner));
                    }
                    dy.fill(&layouts[1], block, operands.target.0, 0, groups.clone());
                    for (slot, corners) in corners.chunks(x.block.pixels()).take(x.images.len()).enumerate() {
                        let gradients = dy.copy.ptr().add(slot * layouts[1].image_size());
                        with_simd!(S => correlate::<<T::Wide as Real>::Vec<S>>(x.copy.ptr(), corners, &taps, gradients, sums.ptr()));
                    }
                }
                let weights = parts.part(part).add(groups.start * pass.kernel);
                Matrix::by_rows(sums.ptr(), lanes).transposed().copy_to(
                    groups.len(),
                    pass.kernel,
                    weights,
                    pass.kernel,
                );
            }
        })?;
        // SAFETY: every part has been written.
        unsafe { parts.add_up() };
        Ok(())
    }
}

/// Stores a vector for each corner. `weights` has a vector for each of the kernel's taps, and then the biases.
#[inline(always)]
unsafe fn filter<V: Vector>(
    patch: *const V::Elem,
    corners: &[usize],
    taps: &[(usize, usize)],
    weights: *const V::Elem,
    kernel: usize,
    results: *mut V::Elem,
) {
    for (index, corners) in corners.as_chunks::<CHAINS>().0.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut sums, corners) =
                ([V::load(weights.add(kernel * V::LANES)); CHAINS], corners.map(|corner| patch.add(corner)));
            for &(tap, offset) in taps {
                let weight = V::load(weights.add(tap * V::LANES));
                for chain in 0..CHAINS {
                    sums[chain] = V::load(corners[chain].add(offset)).mul_add(weight, sums[chain]);
                }
            }
            for (chain, sum) in sums.into_iter().enumerate() {
                sum.store(results.add((index * CHAINS + chain) * V::LANES));
            }
        }
    }
}

/// Adds to each tap's total its products with `gradients`, which has a vector for each corner.
#[inline(always)]
unsafe fn correlate<V: Vector>(
    patch: *const V::Elem,
    corners: &[usize],
    taps: &[usize],
    gradients: *const V::Elem,
    totals: *mut V::Elem,
) {
    for (index, taps) in taps.as_chunks::<TAP_CHAINS>().0.iter().enumerate() {
        // SAFETY: the caller's promise.
        unsafe {
            let (mut sums, taps) = ([V::zero(); TAP_CHAINS], taps.map(|offset| patch.add(offset)));
            for (pixel, &corner) in corners.iter().enumerate() {
                let gradient = V::load(gradients.add(pixel * V::LANES));
                for chain in 0..TAP_CHAINS {
                    sums[chain] = V::load(taps[chain].add(corner)).mul_add(gradient, sums[chain]);
                }
            }
            for (chain, sum) in sums.into_iter().enumerate() {
                let total = totals.add((index * TAP_CHAINS + chain) * V::LANES);
                (V::load(total) + sum).store(total);
            }
        }
    }
}
