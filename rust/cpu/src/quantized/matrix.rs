//! A quantised matrix in its stored form, and reading its rows as floats.

use crate::indexing::Stray;
use crate::number::with_stored;
use crate::simd::{Simd, Stored, Vector, with_simd};
use crate::threads::parallel_for;
use rushlight_base::primitive::{GROUP, PANEL};
use rushlight_base::{Buffer, Buffers, Result};

/// The bytes of one step of a panel: four for each output.
pub(super) const LINE: usize = 4 * PANEL;

#[derive(Clone, Copy)]
pub(super) struct Matrix {
    values: *const u8,
    multipliers: Option<*const i8>,
    pub scales: *const f32,
    pub outputs: usize,
    pub blocks: usize,
    pub bits: usize,
}

// SAFETY: only addresses are shared, and they are only read through.
unsafe impl Sync for Matrix {}

impl Matrix {
    /// From a primitive's `values`, `multipliers?` and `scales`, of which the first is input `first`.
    pub fn of(inputs: Buffers<'_>, first: usize) -> Matrix {
        let (values, scales) = (&inputs[first], &inputs[first + 2]);
        Matrix {
            values: values.address,
            multipliers: inputs.optional(first + 1).map(|multipliers| multipliers.ptr::<i8>().cast_const()),
            scales: scales.ptr(),
            outputs: scales.shape[0],
            blocks: values.shape[1],
            bits: values.shape[2],
        }
    }

    pub fn panel_bytes(&self) -> usize {
        self.blocks * self.bits * LINE
    }

    /// The first four bytes of an output.
    #[inline(always)]
    pub fn values(&self, output: usize) -> *const u8 {
        self.values.wrapping_add(output / PANEL * self.panel_bytes() + output % PANEL * 4)
    }

    /// An output's first multiplier, and the distance to its next.
    #[inline(always)]
    pub fn multipliers(&self, output: usize) -> (*const i8, usize) {
        static ONES: [i8; PANEL] = [1; PANEL];
        match self.multipliers {
            Some(all) => (all.wrapping_add(output / PANEL * self.blocks * PANEL + output % PANEL), PANEL),
            None => (ONES.as_ptr(), 0),
        }
    }

    /// # Safety
    /// The matrix has this output, and `y` has room for `length` elements, which is no more than the blocks hold.
    #[inline(always)]
    unsafe fn widen<V: Vector<Elem = f32>, T: Stored<Wide = f32>>(&self, output: usize, y: *mut T, length: usize) {
        let (values, (multipliers, pitch)) = (self.values(output), self.multipliers(output));
        for block in 0..self.blocks {
            // SAFETY: the caller's promise.
            unsafe {
                let word = |line: usize| values.add((block * self.bits + line) * LINE).cast::<u32>().read_unaligned();
                let (mut bytes, mut integers) = ([[0u8; 4]; GROUP / 4], [0f32; GROUP]);
                for (step, four) in bytes.iter_mut().enumerate() {
                    let bits = if self.bits == 8 { word(step) } else { word(step / 2) >> (step % 2 * 4) & 0x0f0f_0f0f };
                    *four = bits.to_ne_bytes();
                }
                for (integer, &byte) in integers.iter_mut().zip(bytes.as_flattened()) {
                    *integer = (i32::from(byte) - (1 << (self.bits - 1))) as f32;
                }
                let scale = V::splat(f32::from(*multipliers.add(block * pitch)) * *self.scales.add(output));
                let first = block * GROUP;
                for at in (0..GROUP.min(length - first)).step_by(V::LANES) {
                    T::store_first(V::load(integers.as_ptr().add(at)) * scale, y.add(first + at), length - first - at);
                }
            }
        }
    }
}

/// Runs `Primitive::Dequantize`.
pub(crate) unsafe fn dequantize(inputs: Buffers<'_>, y: &Buffer<'_>) -> Result<()> {
    let (matrix, index, length) = (Matrix::of(inputs, 0), inputs.optional(3), y.shape[1]);
    let stray = Stray::default();
    parallel_for(y.shape[0], (1usize << 14).div_ceil(length).next_multiple_of(PANEL), |rows| {
        for row in rows {
            // SAFETY: the caller promises the buffers, and the index is checked.
            unsafe {
                let chosen = index.map_or(row as i64, |index| *index.ptr::<i64>().add(row));
                if chosen as u64 >= matrix.outputs as u64 {
                    stray.note(chosen);
                    continue;
                }
                with_stored!(y.dtype, T => with_simd!(S => {
                    matrix.widen::<<S as Simd>::F32, T>(chosen as usize, y.ptr::<T>().add(row * length), length)
                }))
            }
        }
    });
    stray.into_result(0, matrix.outputs)
}
