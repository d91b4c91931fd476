//! The innermost loop of every GEMM: a few rows by a few vectors, summed in registers.

use super::prefetch::Line;
use super::{Matrix, Panel, Steps, prefetch};
use crate::number::inlined;
use crate::simd::{Real, Simd, Vector};

pub(super) const MAX_ROWS: usize = 8;
/// The steps in one turn of the loop. With two multiply-add units, or a core shared by two threads, the loop's own
/// instructions take time from the sums.
const TURN: usize = 4;

/// Computes a number of tiles, one below the other, from a first row. Meanwhile it fetches some lines, of which each
/// tile takes an even share, and at most one for each step.
pub(super) type Kernel<T> = unsafe fn(&Panel<'_, T>, usize, usize, &[Line]);

pub(super) const fn max_rows(registers: usize, vectors: usize) -> usize {
    match (registers, vectors) {
        (32, 4) | (16, 2) => 6,
        (32, _) | (16, 1) => MAX_ROWS,
        _ => 0,
    }
}

pub(super) unsafe fn kernel<S: Simd, T: Real, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<'_, T>,
    first_row: usize,
    tiles: usize,
    lines: &[Line],
) {
    if const { ROWS <= max_rows(S::REGISTERS, VECTORS) } {
        // SAFETY: the caller's promise.
        S::enter(
            #[inline(always)]
            move || unsafe {
                let multiply_add = inlined!(|a: T::Vec<S>, b, sum| a.mul_add(b, sum));
                each_tile::<T::Vec<S>, ROWS, VECTORS>(panel, first_row, tiles, lines, multiply_add)
            },
        )
    }
}

/// The body of a [`Kernel`].
#[inline(always)]
pub(super) unsafe fn each_tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<'_, V::Elem>,
    first_row: usize,
    tiles: usize,
    mut lines: &[Line],
    accumulate: impl Fn(V, V, V) -> V + Copy,
) {
    let share = if tiles > 1 && !lines.is_empty() { lines.len().div_ceil(tiles) } else { lines.len() };
    for index in 0..tiles {
        let own;
        (own, lines) = lines.split_at(share.min(lines.len()));
        // SAFETY: the caller's promise.
        unsafe { tile::<V, ROWS, VECTORS>(panel, first_row + index * ROWS, own, accumulate) }
    }
}

#[inline(always)]
#[allow(clippy::needless_range_loop)]
unsafe fn tile<V: Vector, const ROWS: usize, const VECTORS: usize>(
    panel: &Panel<'_, V::Elem>,
    top: usize,
    lines: &[Line],
    accumulate: impl Fn(V, V, V) -> V,
) {
    // SAFETY: the caller promises the panel's memory, and that it has these rows. Only `b` is read past `columns`.
    unsafe {
        let mut a = [panel.a; ROWS];
        for row in 0..ROWS {
            a[row] = panel.a.add(panel.a_rows.offset(top + row));
        }
        let (c, c_stride) = (panel.c.add(top * panel.c_stride), panel.c_stride);
        if lines.is_empty() && panel.has_distant_rows() {
            for row in 0..ROWS {
                for line in 0..(VECTORS * size_of::<V>()).div_ceil(64) {
                    prefetch(c.add(row * c_stride).wrapping_byte_add(64 * line));
                }
            }
        }
        let mut sums = [[V::zero(); VECTORS]; ROWS];
        let mut add_term = inlined!(|a_offset: usize, b_row: *const V::Elem| {
            let mut b = [V::zero(); VECTORS];
            for vector in 0..VECTORS {
                b[vector] = V::load(b_row.add(vector * V::LANES));
            }
            for row in 0..ROWS {
                let factor = V::splat(*a[row].add(a_offset));
                for vector in 0..VECTORS {
                    sums[row][vector] = accumulate(factor, b[vector], sums[row][vector]);
                }
            }
        });
        let unrolls = const { ROWS * VECTORS >= 8 && V::LANES > 2 };
        match panel.steps {
            Steps::Every(count, step) => {
                let (mut a_offset, mut b_row) = (0, panel.b);
                let add_next = inlined!(|| {
                    add_term(a_offset, b_row);
                    (a_offset, b_row) =
                        (opaque(a_offset + step.a), b_row.with_addr(opaque(b_row.wrapping_add(step.b).addr())));
                });
                repeat(count, lines, unrolls, add_next)
            }
            Steps::At(table) => {
                let mut step = table.as_ptr();
                let add_next = inlined!(|| {
                    add_term((*step).a, panel.b.add((*step).b));
                    step = step.add(1);
                });
                repeat(table.len(), lines, unrolls, add_next)
            }
        }
        let tail = panel.columns - (VECTORS - 1) * V::LANES;
        store_sums(&sums, tail, panel.addend.map(|addend| addend.from(top, 0)), c, c_stride)
    }
}

/// # Safety
/// `c` and the addend have a tile's rows, whose last vector holds `tail` elements.
#[inline(always)]
#[allow(clippy::needless_range_loop)]
pub(super) unsafe fn store_sums<V: Vector, const ROWS: usize, const VECTORS: usize>(
    sums: &[[V; VECTORS]; ROWS],
    tail: usize,
    addend: Option<Matrix<V::Elem>>,
    c: *mut V::Elem,
    c_stride: usize,
) {
    // SAFETY: the caller's promise.
    unsafe {
        let count = |vector| if vector + 1 < VECTORS { V::LANES } else { tail };
        // Each kind of addend has its own stores. If they met first, all its terms would wait on the stack.
        macro_rules! store {
            (|$row:ident, $vector:ident| $value:expr) => {
                for $row in 0..ROWS {
                    for $vector in 0..VECTORS {
                        $value.store_first(c.add($row * c_stride + $vector * V::LANES), count($vector));
                    }
                }
            };
        }
        match addend {
            None => store!(|row, vector| sums[row][vector]),
            Some(addend) if addend.column == 0 => {
                store!(|row, vector| sums[row][vector] + V::splat(*addend.start.add(row * addend.row)))
            }
            Some(addend) => store!(|row, vector| {
                sums[row][vector] + V::load_first(addend.start.add(row * addend.row + vector * V::LANES), count(vector))
            }),
        }
    }
}

/// Hides how an offset came about. The optimiser would give each row and step an address of its own, and run out of
/// registers.
#[inline(always)]
pub(crate) fn opaque(mut offset: usize) -> usize {
    #[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
    // SAFETY: there is no instruction.
    unsafe {
        std::arch::asm!("/* {0} */", inout(reg) offset, options(pure, nomem, nostack, preserves_flags))
    };
    offset
}

/// Takes `count` steps, and fetches the lines between them. All at once, those would fill the core's queue of misses, and
/// stall it.
#[inline(always)]
fn repeat(count: usize, lines: &[Line], unrolls: bool, mut step: impl FnMut()) {
    let lines = &lines[..lines.len().min(count)];
    // As few lines as need be get a single step, and the others a whole turn.
    let hurried = if unrolls { (TURN * lines.len()).saturating_sub(count).div_ceil(TURN - 1) } else { lines.len() };
    let (hurried, paced) = lines.split_at(hurried.min(lines.len()));
    for &line in hurried {
        prefetch(line);
        step();
    }
    let mut left = count - hurried.len();
    if unrolls {
        let mut turn = inlined!(|| {
            step();
            step();
            step();
            step();
        });
        for &line in paced {
            prefetch(line);
            turn();
        }
        for _ in paced.len()..left / TURN {
            turn();
        }
        left %= TURN;
    }
    for _ in 0..left {
        step();
    }
}
