/// What to draw. The CPU back end uses its generator as PyTorch does, so that a seed gives the same numbers.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Distribution {
    /// Floats in `[low, high)`.
    Uniform { low: f64, high: f64 },
    /// Floats.
    Normal { mean: f64, std: f64 },
    /// As `Normal`, which the CPU draws one at a time, as PyTorch does for a tensor that is not contiguous.
    SerialNormal { mean: f64, std: f64 },
    /// Floats.
    Exponential { rate: f64 },
    /// Any dtype: `low` plus one of `count` whole numbers, where a count of 0 stands for 2⁶⁴.
    Integers { low: i64, count: u64 },
    /// Int64: `0..n` in random order.
    Permutation,
    /// Floats: 1 with the chance that `parameter`, contiguous and of the same dtype, holds at that place, else 0.
    /// A chance outside `[0, 1]` is an error.
    Bernoulli,
    /// Floats: gamma variates of unit scale, with the shape that `parameter` holds.
    Gamma,
    /// Floats: counts, at the rate that `parameter` holds. A negative or NaN rate is an error.
    Poisson,
}

/// A dropout mask in which every bit is a pure function of its position, so that any part can be made alone.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MaskSpec {
    pub seed: u64,
    /// The chance of a set bit, times 2³².
    pub threshold: u32,
}

impl MaskSpec {
    pub fn new(seed: u64, keep_chance: f64) -> Self {
        MaskSpec { seed, threshold: (keep_chance * 2f64.powi(32)) as u32 }
    }

    /// Two keyed rounds of a 32-bit mixer: only shifts and 32-bit products, so that loops over it vectorise.
    #[inline(always)]
    pub fn keeps(&self, position: u64) -> bool {
        let mix = |mut bits: u32| {
            bits = (bits ^ (bits >> 16)).wrapping_mul(0x7feb_352d);
            bits = (bits ^ (bits >> 15)).wrapping_mul(0x846c_a68b);
            bits ^ (bits >> 16)
        };
        let low = mix((position as u32).wrapping_add(self.seed as u32));
        mix(low ^ ((position >> 32) as u32).wrapping_add((self.seed >> 32) as u32)) < self.threshold
    }
}
