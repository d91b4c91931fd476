//! The state behind every random operation.

use crate::{Result, ensure};

const WORDS: usize = 624;
const SHIFT: usize = 397;

/// A 32-bit Mersenne Twister, which is what makes seeds give PyTorch's numbers on the CPU.
#[derive(Clone, Debug)]
pub struct GeneratorState {
    seed: u64,
    words: [u32; WORDS],
    position: usize,
    /// Nothing has been drawn since seeding.
    fresh: bool,
    /// Box-Muller yields two values; the second waits here.
    pub spare_normal: Option<f64>,
}

impl GeneratorState {
    /// The length of [`GeneratorState::to_bytes`].
    pub const BYTES: usize = 5056;

    pub fn new(seed: u64) -> Self {
        let mut words = [seed as u32; WORDS];
        for i in 1..WORDS {
            words[i] = 1_812_433_253u32.wrapping_mul(words[i - 1] ^ (words[i - 1] >> 30)).wrapping_add(i as u32);
        }
        GeneratorState { seed, words, position: WORDS, fresh: true, spare_normal: None }
    }

    pub fn seed(&self) -> u64 {
        self.seed
    }

    #[inline]
    pub fn next_u32(&mut self) -> u32 {
        if self.position >= WORDS {
            self.twist();
        }
        self.position += 1;
        temper(self.words[self.position - 1])
    }

    /// The next words in bulk. It is inlined so that it is vectorised with its caller's instructions.
    #[inline(always)]
    pub fn fill(&mut self, mut words: &mut [u32]) {
        while !words.is_empty() {
            if self.position >= WORDS {
                self.twist_inline();
            }
            let (now, later) = words.split_at_mut(words.len().min(WORDS - self.position));
            for (word, state) in now.iter_mut().zip(&self.words[self.position..]) {
                *word = temper(*state);
            }
            self.position += now.len();
            words = later;
        }
    }

    #[inline]
    pub fn next_u64(&mut self) -> u64 {
        (u64::from(self.next_u32()) << 32) | u64::from(self.next_u32())
    }

    #[inline(never)]
    fn twist(&mut self) {
        self.twist_inline();
    }

    #[inline(always)]
    fn twist_inline(&mut self) {
        let mix = |own: u32, next: u32, far: u32| {
            let joined = (own & 0x8000_0000) | (next & 0x7fff_ffff);
            far ^ (joined >> 1) ^ ((joined & 1).wrapping_neg() & 0x9908_b0df)
        };
        let words = &mut self.words;
        for i in 0..WORDS - SHIFT {
            words[i] = mix(words[i], words[i + 1], words[i + SHIFT]);
        }
        for i in WORDS - SHIFT..WORDS - 1 {
            words[i] = mix(words[i], words[i + 1], words[i + SHIFT - WORDS]);
        }
        words[WORDS - 1] = mix(words[WORDS - 1], words[0], words[SHIFT - 1]);
        (self.position, self.fresh) = (0, false);
    }

    /// The state in the layout of PyTorch's `get_rng_state`, so that checkpoints cross between the two.
    ///
    /// It is a list of little-endian 64-bit fields: the seed; the words left plus one, with a "seeded" flag in
    /// the upper half; the position; the 624 words; then five fields of which the second is the spare normal
    /// value and the fourth says whether there is one.
    pub fn to_bytes(&self) -> Vec<u8> {
        let left = (WORDS + 1 - self.position) as u64;
        let spare = [0, self.spare_normal.unwrap_or(0.0).to_bits(), 0, self.spare_normal.is_some().into(), 0];
        let header = [self.seed, left | 1 << 32, if self.fresh { 0 } else { self.position as u64 }];
        header.into_iter().chain(self.words.map(u64::from)).chain(spare).flat_map(u64::to_le_bytes).collect()
    }

    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len() == Self::BYTES,
            Runtime,
            "a generator state has {} bytes, not {}",
            Self::BYTES,
            bytes.len()
        );
        let fields: Vec<u64> = bytes.as_chunks().0.iter().map(|field| u64::from_le_bytes(*field)).collect();
        let (left, seeded) = (fields[1] as u32 as usize, fields[1] >> 32 == 1);
        ensure!(seeded && (1..=WORDS).contains(&left), Runtime, "these bytes are not a generator state");
        Ok(GeneratorState {
            seed: fields[0],
            words: std::array::from_fn(|i| fields[3 + i] as u32),
            position: WORDS + 1 - left,
            fresh: fields[2] == 0,
            spare_normal: (fields[WORDS + 6] as u32 != 0).then(|| f64::from_bits(fields[WORDS + 4])),
        })
    }
}

#[inline(always)]
fn temper(mut word: u32) -> u32 {
    word ^= word >> 11;
    word ^= (word << 7) & 0x9d2c_5680;
    word ^= (word << 15) & 0xefc6_0000;
    word ^ (word >> 18)
}

#[test]
fn the_state_has_pytorchs_header_and_survives_a_round_trip() {
    // The fields that `torch.get_rng_state` shows after `manual_seed(5)` and so many words.
    for (drawn, left, position) in [(0, 1, 0), (20, 605, 20), (624, 1, 624), (625, 624, 1)] {
        let mut state = GeneratorState::new(5);
        state.fill(&mut vec![0; drawn]);
        let bytes = state.to_bytes();
        assert_eq!(bytes[..24], *[5, left | 1 << 32, position].map(u64::to_le_bytes).as_flattened());
        let mut restored = GeneratorState::from_bytes(&bytes).unwrap();
        assert_eq!(restored.to_bytes(), bytes);
        assert_eq!(restored.next_u64(), state.next_u64());
    }
    assert_eq!(GeneratorState::new(5).next_u32(), 953_453_411);
}
