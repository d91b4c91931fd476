//! Which of a primitive's buffers may share memory.

use super::layout;
use crate::{Buffer, Buffers, Primitive, Result, ensure};

impl Primitive<'_> {
    /// Whether the first output may be the very same array as this input.
    fn may_overwrite(&self, input: usize) -> bool {
        use Primitive::*;
        match self {
            Copy | Unary(_) | Binary(..) | Compare(..) | Where | Activate(_) | ActivateBackward(_) => true,
            Rectify { .. } | Bound { .. } | ApplyMask { .. } | SoftmaxBackward { .. } | ChannelNormBackward { .. } => {
                input == 0
            }
            MatMul => input == 2,
            _ => false,
        }
    }

    /// Two buffers count as overlapping if their address ranges do, even if their elements interleave.
    pub(super) fn check_overlap(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<()> {
        if let Primitive::Update(updates) = self {
            // Updates may share buffers with each other, since they happen in order.
            return (0..updates.len()).try_for_each(|index| {
                let own = &outputs.0[4 * index..outputs.0.len().min(4 * index + 4)];
                check_overlap(Buffers(&inputs.0[index..=index]), Buffers(own), |_| false)
            });
        }
        if let Primitive::Foreach(_, numbers) = self {
            // Jobs are held only to their own arrays here, since a comparison of all pairs would take too long.
            return (0..numbers.len()).try_for_each(|job| {
                let own = [0, 3 * job + 1, 3 * job + 2, 3 * job + 3].map(|position| inputs.optional(position).copied());
                check_overlap(Buffers(&own), Buffers(&outputs.0[job..=job]), |input| input > 0)
            });
        }
        check_overlap(inputs, outputs, |input| self.may_overwrite(input))
    }
}

fn check_overlap(inputs: Buffers<'_>, outputs: Buffers<'_>, may_overwrite: impl Fn(usize) -> bool) -> Result<()> {
    let overlap = |a: &Buffer<'_>, b: &Buffer<'_>| {
        let end = |buffer: &Buffer<'_>| buffer.address.addr() + layout(buffer).span() * buffer.dtype.size();
        a.address.addr().max(b.address.addr()) < end(a).min(end(b))
    };
    let same = |a: &Buffer<'_>, b: &Buffer<'_>| {
        (a.address, a.dtype.size(), a.shape) == (b.address, b.dtype.size(), b.shape)
            && (0..a.shape.len()).all(|dim| a.shape[dim] == 1 || a.strides[dim] == b.strides[dim])
    };
    for (position, output) in outputs.0.iter().enumerate() {
        let Some(output) = output else { continue };
        ensure!(!layout(output).may_overlap_itself(), Runtime, "output {position} overlaps itself");
        let meets_earlier = outputs.0[..position].iter().flatten().any(|other| overlap(output, other));
        ensure!(!meets_earlier, Runtime, "output {position} overlaps another");
        for (index, input) in inputs.0.iter().enumerate() {
            let is_allowed =
                |input| !overlap(output, input) || (position == 0 && may_overwrite(index) && same(output, input));
            ensure!(input.as_ref().is_none_or(is_allowed), Runtime, "output {position} overlaps input {index}");
        }
    }
    Ok(())
}
