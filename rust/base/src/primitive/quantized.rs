//! The stored form of a quantised matrix. Files hold it, so it never changes.
//!
//! A matrix `[n, k]` is three contiguous arrays. With `panels = ⌈n / PANEL⌉` and `blocks = ⌈k / GROUP⌉`, they are
//!
//! - `values[panels, blocks, bits, PANEL, 4]`: uint8, where `bits` is 8 or 4;
//! - `multipliers?[panels, blocks, PANEL]`: int8, and all 1 if absent;
//! - `scales[n]`: float32.
//!
//! The element in row `PANEL * p + i` and column `GROUP * b + 4 * s + t` is `(u - 2^(bits - 1)) * multipliers[p, b, i]`
//! times the row's scale. With 8 bits, `u` is `values[p, b, s, i, t]`. With 4, it is the low half of
//! `values[p, b, s / 2, i, t]` for an even `s`, and the high half for an odd one. Padding may hold anything.

/// The rows of a quantised matrix that are stored side by side.
pub const PANEL: usize = 16;

/// The neighbours in a row of a quantised matrix that share a multiplier.
pub const GROUP: usize = 32;

/// The most products in a sum of a quantised convolution. More might not fit 32 bits.
pub const MAX_QUANTIZED_TERMS: usize = 1 << 16;
