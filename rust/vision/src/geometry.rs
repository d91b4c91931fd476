//! Flips and padding.

use crate::image::{Image, Size};
use std::io::Result;

/// What lies beyond an image's edge.
#[derive(Clone, Copy, Debug)]
pub enum Border {
    Constant([u8; 4]),
    Edge,
    /// A mirror image that leaves out the edge pixel.
    Reflect,
    /// A mirror image that repeats it.
    Symmetric,
}

impl Border {
    /// Which of `length` pixels shows at `position`, if any.
    fn source(self, position: isize, length: usize) -> Option<usize> {
        let length = length as isize;
        let folded = |period: isize, mirror: isize| {
            let phase = position.rem_euclid(period.max(1));
            if phase < length { phase } else { mirror - phase }
        };
        Some(match self {
            Border::Constant(_) => (0..length).contains(&position).then_some(position)?,
            Border::Edge => position.clamp(0, length - 1),
            Border::Reflect => folded(2 * length - 2, 2 * length - 2),
            Border::Symmetric => folded(2 * length, 2 * length - 1),
        } as usize)
    }
}

impl Image {
    pub(crate) fn padded(self, sides: [usize; 4], border: Border) -> Result<Image> {
        if sides == [0; 4] {
            return Ok(self);
        }
        let ([left, top, right, bottom], Size { width, height }, depth) = (sides, self.size, self.depth);
        let grown = |length: usize, before: usize, after: usize| length.saturating_add(before).saturating_add(after);
        let size = Size { width: grown(width, left, right), height: grown(height, top, bottom) };
        let mut result = Image::blank(size, depth)?;
        let fill = if let Border::Constant(fill) = border { fill } else { [0; 4] };
        for (y, row) in result.rows_mut().enumerate() {
            let Some(y) = border.source(y as isize - top as isize, height) else {
                row.chunks_exact_mut(depth).for_each(|pixel| pixel.copy_from_slice(&fill[..depth]));
                continue;
            };
            row[left * depth..][..width * depth].copy_from_slice(self.row(y));
            for x in (0..left).chain(left + width..size.width) {
                let source = border.source(x as isize - left as isize, width);
                row[x * depth..][..depth].copy_from_slice(source.map_or(&fill[..depth], |x| self.pixel(x, y)));
            }
        }
        Ok(result)
    }

    pub(crate) fn flip_horizontally(&mut self) {
        match self.depth {
            1 => self.rows_mut().for_each(|row| row.reverse()),
            _ => self.rows_mut().for_each(|row| row.as_chunks_mut::<4>().0.reverse()),
        }
    }

    pub(crate) fn flip_vertically(&mut self) {
        let mut rows = self.rows_mut();
        while let (Some(upper), Some(lower)) = (rows.next(), rows.next_back()) {
            upper.swap_with_slice(lower);
        }
    }
}
