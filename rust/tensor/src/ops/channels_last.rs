//! Keeping `channels_last` through the layers that work on images and volumes.

use super::copy::MemoryFormat;
use crate::{Result, Tensor};
use rushlight_base::{Dims, Layout};
use std::borrow::Cow;

impl MemoryFormat {
    /// The dimensions from the outermost to the innermost, unless that is their usual order.
    pub(super) fn order(self) -> Option<&'static [usize]> {
        match self {
            MemoryFormat::Contiguous | MemoryFormat::Preserve => None,
            MemoryFormat::ChannelsLast => Some(&[0, 2, 3, 1]),
            MemoryFormat::ChannelsLast3d => Some(&[0, 2, 3, 4, 1]),
        }
    }
}

impl Tensor {
    /// The format that a layer gives its result for this input. There may be gaps, as in a crop.
    #[inline]
    pub(super) fn suggested_format(&self) -> MemoryFormat {
        let format = match *self.strides() {
            [_, channel, _, column] if channel <= column => MemoryFormat::ChannelsLast,
            [_, channel, _, _, column] if channel <= column => MemoryFormat::ChannelsLast3d,
            _ => return MemoryFormat::Contiguous,
        };
        if format.order().is_some_and(|order| self.lies_in(order)) { format } else { MemoryFormat::Contiguous }
    }

    /// Whether each dimension steps over all those after it in `order`. A batch of single numbers has no order.
    fn lies_in(&self, order: &[usize]) -> bool {
        let (shape, strides) = (self.shape(), self.strides());
        let nested = order.windows(2).all(|pair| strides[pair[0]] >= strides[pair[1]].saturating_mul(shape[pair[1]]));
        nested && strides[1] > 0 && !shape.contains(&0) && strides[2] * shape[2] > strides[1]
    }

    /// An uninitialised tensor in `format`, with this one's dtype and device.
    #[inline]
    pub(super) fn new_empty_in(&self, shape: &[usize], format: MemoryFormat) -> Result<Tensor> {
        Tensor::allocate(format.layout(shape)?, self.dtype(), self.device())
    }

    /// A layer's new, contiguous result, moved to `format`.
    #[inline]
    pub(super) fn into_format(self, format: MemoryFormat) -> Result<Tensor> {
        if format.order().is_some() { self.duplicate(format) } else { Ok(self) }
    }

    /// The tensor itself if it is in `format` without gaps, or else such a copy.
    #[inline]
    pub(super) fn in_format(self, format: MemoryFormat) -> Result<Tensor> {
        if format.describes(&self) { Ok(self) } else { self.duplicate(format) }
    }

    /// For a kernel: the elements as `format` stores them, in a contiguous tensor whose dimensions are in that order.
    /// Nothing is copied if they lie so already.
    #[inline]
    pub(super) fn into_stored(self, format: MemoryFormat) -> Result<Tensor> {
        let permuted = match format.order() {
            Some(order) => {
                let [shape, strides]: [Dims; 2] =
                    [self.shape(), self.strides()].map(|values| order.iter().map(|&dim| values[dim]).collect());
                self.with_layout(Layout { shape, strides, offset: self.storage_offset() })?
            }
            None => self,
        };
        if permuted.is_contiguous() { Ok(permuted) } else { permuted.contiguous() }
    }

    /// `into_stored` for a tensor that is in `format` without gaps. A contiguous one costs nothing.
    #[inline]
    pub(super) fn as_stored(&self, format: MemoryFormat) -> Result<Cow<'_, Tensor>> {
        if format.order().is_some() {
            self.clone().into_stored(format).map(Cow::Owned)
        } else {
            Ok(Cow::Borrowed(self))
        }
    }

    /// The reverse of `into_stored`, for a tensor of `shape`.
    #[inline]
    pub(super) fn into_logical(self, shape: &[usize], format: MemoryFormat) -> Result<Tensor> {
        match format.order() {
            Some(order) => self.with_layout(Layout { offset: self.storage_offset(), ..Layout::in_order(shape, order) }),
            None => Ok(self),
        }
    }
}
