//! Shapes and strides.

use crate::{Result, bail, ensure};
use smallvec::SmallVec;

/// One number per dimension.
pub type Dims = SmallVec<[usize; 5]>;

/// The most dimensions that a tensor may have.
pub const MAX_DIMS: usize = 64;

/// `Dims::from_slice` without its call to `memcpy`, which would show in a small operation.
#[inline]
pub fn dims(values: &[usize]) -> Dims {
    let inline = match *values {
        [] => [0; 5],
        [a] => [a, 0, 0, 0, 0],
        [a, b] => [a, b, 0, 0, 0],
        [a, b, c] => [a, b, c, 0, 0],
        [a, b, c, d] => [a, b, c, d, 0],
        _ => return Dims::from_slice(values),
    };
    Dims::from_buf_and_len(inline, values.len())
}

/// `a == b` without its call to `memcmp`.
#[inline]
pub fn same_dims(a: &[usize], b: &[usize]) -> bool {
    a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a == b)
}

/// Where a tensor's elements lie in its storage, counted in elements.
#[derive(Debug, PartialEq, Eq)]
pub struct Layout {
    pub shape: Dims,
    pub strides: Dims,
    pub offset: usize,
}

impl Clone for Layout {
    #[inline]
    fn clone(&self) -> Self {
        Layout { shape: dims(&self.shape), strides: dims(&self.strides), offset: self.offset }
    }
}

impl Layout {
    /// Row-major order.
    #[inline]
    pub fn contiguous(shape: &[usize]) -> Layout {
        let mut strides = dims(shape);
        let mut step = 1usize;
        for stride in strides.iter_mut().rev() {
            let size = std::mem::replace(stride, step);
            step = step.wrapping_mul(size.max(1));
        }
        Layout { shape: dims(shape), strides, offset: 0 }
    }

    /// A gapless layout whose dimensions lie in memory in `order`, outermost first.
    pub fn in_order(shape: &[usize], order: &[usize]) -> Layout {
        let mut strides = dims(shape);
        let mut step = 1usize;
        for &dim in order.iter().rev() {
            strides[dim] = step;
            step = step.wrapping_mul(shape[dim].max(1));
        }
        Layout { shape: dims(shape), strides, offset: 0 }
    }

    #[inline]
    pub fn numel(&self) -> usize {
        self.shape.iter().product()
    }

    #[inline]
    pub fn is_contiguous(&self) -> bool {
        is_contiguous(&self.shape, &self.strides)
    }

    /// The number of storage elements from the first element to the last, both included.
    #[inline]
    pub fn span(&self) -> usize {
        let mut span = 1usize;
        for (&size, &stride) in self.shape.iter().zip(&self.strides) {
            let Some(steps) = size.checked_sub(1) else { return 0 };
            span = span.saturating_add(steps.saturating_mul(stride));
        }
        span
    }

    /// The dimensions from the largest stride to the smallest.
    pub fn memory_order(&self) -> Dims {
        let (mut order, shape, strides) = (dims(&self.shape), &self.shape[..], &self.strides[..]);
        let (sorted, key) = (&mut order[..], |dim: usize| (strides[dim], shape[dim] > 1));
        for dim in 0..sorted.len() {
            let mut place = dim;
            while place > 0 && key(sorted[place - 1]) < key(dim) {
                (sorted[place], place) = (sorted[place - 1], place - 1);
            }
            sorted[place] = dim;
        }
        order
    }

    /// Whether it is the transpose of a contiguous matrix, which is the commonest of the other layouts.
    #[inline]
    pub fn is_column_major(&self) -> bool {
        matches!((&self.shape[..], &self.strides[..]), (&[rows, columns], &[1, stride]) if stride == rows && rows.min(columns) > 1)
    }

    /// Whether some dimension repeats one element.
    #[inline]
    pub fn is_broadcast(&self) -> bool {
        self.shape.iter().zip(&self.strides).any(|(&size, &stride)| size > 1 && stride == 0) && self.numel() > 0
    }

    /// False only if all elements are sure to have addresses of their own.
    pub fn may_overlap_itself(&self) -> bool {
        if self.is_contiguous() || self.is_column_major() {
            return false;
        }
        let mut reach = 0;
        self.memory_order().iter().rev().filter(|&&dim| self.shape[dim] > 1).any(|&dim| {
            let overlaps = self.strides[dim] <= reach;
            reach += (self.shape[dim] - 1) * self.strides[dim];
            overlaps
        })
    }

    /// Whether the elements fill their span, each address once, in whatever order.
    pub fn is_dense(&self) -> bool {
        self.is_contiguous() || self.is_column_major() || (self.span() == self.numel() && !self.may_overlap_itself())
    }

    /// The strides that show this layout with `shape`, into which it must broadcast.
    #[inline]
    pub fn broadcast_strides(&self, shape: &[usize]) -> Dims {
        let (mut strides, mut own) = (dims(shape), self.shape.iter().zip(&self.strides).rev());
        for place in strides.iter_mut().rev() {
            *place = own.next().filter(|(size, _)| *size == place).map_or(0, |(_, &stride)| stride);
        }
        strides
    }

    /// The same elements in the same order with `shape`, if strides can express that.
    pub fn reshaped(&self, shape: &[usize]) -> Option<Layout> {
        let mut result = Layout { offset: self.offset, ..Layout::contiguous(shape) };
        if self.is_contiguous() {
            return Some(result);
        }
        // From the innermost dimension out, `room` elements remain in a run that is evenly spaced by `step`.
        let mut old = self.shape.iter().zip(&self.strides).rev().filter(|(size, _)| **size != 1).peekable();
        let (mut room, mut step) = (1, 1);
        for (&size, stride) in shape.iter().zip(&mut result.strides).rev() {
            if room == 1 && size != 1 {
                (room, step) = old.next().map(|(&size, &stride)| (size, stride))?;
                while let Some((outer, _)) = old.next_if(|(_, outer_stride)| **outer_stride == room * step) {
                    room *= outer;
                }
            }
            if room % size != 0 {
                return None;
            }
            *stride = step;
            (room, step) = (room / size, step * size);
        }
        Some(result)
    }
}

/// Whether the elements lie in row-major order without gaps.
#[inline]
pub fn is_contiguous(shape: &[usize], strides: &[usize]) -> bool {
    let mut step = 1;
    for (&size, &stride) in shape.iter().zip(strides).rev() {
        if size != 1 && stride != step {
            return shape.contains(&0);
        }
        step *= size;
    }
    true
}

/// The number of elements, or an error if the shape is too large to address even when it is empty.
#[inline]
pub fn checked_numel(shape: &[usize]) -> Result<usize> {
    ensure!(shape.len() <= MAX_DIMS, Runtime, "a tensor has at most {MAX_DIMS} dimensions, not {}", shape.len());
    match shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.max(1))) {
        Some(count) if count <= isize::MAX as usize => Ok(if shape.contains(&0) { 0 } else { count }),
        _ => bail!(Runtime, "the number of elements of shape {shape:?} overflows"),
    }
}

/// The shape that both broadcast to.
pub fn broadcast_shapes(a: &[usize], b: &[usize]) -> Result<Dims> {
    let (long, short) = if a.len() >= b.len() { (a, b) } else { (b, a) };
    let mut shape = dims(long);
    let added = long.len() - short.len();
    for (dim, &size) in short.iter().enumerate().rev() {
        let merged = &mut shape[added + dim];
        if *merged == 1 {
            *merged = size;
        } else if size != 1 && size != *merged {
            bail!(Runtime, "shapes {a:?} and {b:?} do not broadcast: their sizes differ at dimension {}", added + dim);
        }
    }
    Ok(shape)
}

/// Whether `from` can be expanded to exactly `to`.
#[inline]
pub fn broadcasts_to(from: &[usize], to: &[usize]) -> bool {
    from.len() <= to.len() && from.iter().rev().zip(to.iter().rev()).all(|(from, to)| from == to || *from == 1)
}

/// Resolves a dimension counted from either end. A 0-dim tensor is treated as having one.
#[inline]
pub fn wrap_dim(dim: i64, rank: usize) -> Result<usize> {
    let rank = rank.max(1) as i64;
    ensure!(
        (-rank..rank).contains(&dim),
        Index,
        "dimension {dim} is out of range: expected one in [{}, {}]",
        -rank,
        rank - 1
    );
    Ok(if dim < 0 { dim + rank } else { dim } as usize)
}
