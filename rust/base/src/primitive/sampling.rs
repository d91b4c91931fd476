//! Reading images and volumes between their pixels.

/// How the pixels around a point are weighted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Interpolation {
    /// Halves go to the even pixel.
    Nearest,
    Linear,
    /// Keys' kernel with `a = -0.75`. Only for images.
    Cubic,
}

/// What lies outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Outside {
    Zeros,
    Border,
    Reflection,
}

/// Coordinates run from -1 to 1: between the centres of the corner pixels with `align_corners`, and otherwise between
/// their outer edges. A point's first coordinate belongs to the last dimension.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct GridSpec {
    pub interpolation: Interpolation,
    pub outside: Outside,
    pub align_corners: bool,
}

impl GridSpec {
    /// The largest size of a spatial dimension.
    pub const LONGEST: usize = 1 << 30;

    /// How many pixels a point reads along each dimension.
    pub fn taps(self) -> usize {
        match self.interpolation {
            Interpolation::Nearest => 1,
            Interpolation::Linear => 2,
            Interpolation::Cubic => 4,
        }
    }

    /// The `scale` and `shift` that make `(coordinate + 1) * scale + shift` a position in pixels.
    pub fn to_pixels(self, size: usize) -> [f64; 2] {
        if self.align_corners { [(size - 1) as f64 / 2.0, 0.0] } else { [size as f64 / 2.0, -0.5] }
    }

    /// The position of the first mirror of a reflection, and its distance from the second.
    pub fn mirrors(self, size: usize) -> [f64; 2] {
        if self.align_corners { [0.0, (size - 1).max(1) as f64] } else { [-0.5, size as f64] }
    }
}
