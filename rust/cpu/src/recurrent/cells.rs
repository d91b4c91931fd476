//! One step of each cell, and its gradient, for some hidden units of one row.
//!
//! A row's reserve holds, in runs of `size`: the output of a plain cell; the GRU's reset, update and new gates and the
//! hidden share of the new gate; the LSTM's four gates, the cell state it started from, and the tanh of its new one.

use crate::math::{maximum, sigmoid, tanh};
use crate::number::{for_vectors, inlined};
use crate::simd::Vector;
use rushlight_base::primitive::Cell;

/// Every pointer is at the first of the units.
pub(super) struct Forward<T> {
    /// The input's share of the gates, and the distance between gates.
    pub projected: (*const T, usize),
    /// The same for the hidden state's share.
    pub share: Option<(*const T, usize)>,
    pub state: *const T,
    pub cell_state: *mut T,
    pub y: *mut T,
    pub next_state: *mut T,
    /// The row of `previous` and that of `reserve`.
    pub saved: Option<(*mut T, *mut T)>,
}

impl<T: Copy> Forward<T> {
    /// # Safety
    /// The pointers that the cell uses are valid for `units`, in each of their runs of `size`.
    #[inline(always)]
    pub unsafe fn step<V: Vector<Elem = T>>(&self, cell: Cell, size: usize, units: usize) {
        // SAFETY: the caller's promise.
        unsafe {
            for_vectors!(V, units, |at, count| {
                let input =
                    inlined!(|gate: usize| V::load_first(self.projected.0.add(gate * self.projected.1 + at), count));
                let hidden = inlined!(|gate: usize| match self.share {
                    Some((share, stride)) => V::load_first(share.add(gate * stride + at), count),
                    None => V::zero(),
                });
                let keep = inlined!(|run: usize, value: V| if let Some((_, reserve)) = self.saved {
                    value.store_first(reserve.add(run * size + at), count);
                    value
                } else {
                    value
                });
                let (state, first) = (V::load_first(self.state.add(at), count), input(0) + hidden(0));
                let output = match cell {
                    Cell::Tanh => keep(0, tanh(first)),
                    Cell::Relu => keep(0, maximum(first, V::zero())),
                    Cell::Gru => {
                        let (reset, update) = (keep(0, sigmoid(first)), keep(1, sigmoid(input(1) + hidden(1))));
                        let new = keep(2, tanh(reset.mul_add(keep(3, hidden(2)), input(2))));
                        (state - new).mul_add(update, new)
                    }
                    Cell::Lstm => {
                        let (admit, forget) = (keep(0, sigmoid(first)), keep(1, sigmoid(input(1) + hidden(1))));
                        let (new, emit) = (keep(2, tanh(input(2) + hidden(2))), keep(3, sigmoid(input(3) + hidden(3))));
                        let memory =
                            forget.mul_add(keep(4, V::load_first(self.cell_state.add(at), count)), admit * new);
                        memory.store_first(self.cell_state.add(at), count);
                        emit * keep(5, tanh(memory))
                    }
                };
                output.store_first(self.y.add(at), count);
                output.store_first(self.next_state.add(at), count);
                if let Some((previous, _)) = self.saved {
                    state.store_first(previous.add(at), count);
                }
            })
        }
    }
}

/// Every pointer is at the first of the units.
pub(super) struct Backward<T> {
    pub dy: Option<*const T>,
    pub previous: *const T,
    pub reserve: *const T,
    /// The gradient of the new hidden state. It becomes the part of the old one's that bypasses the weights.
    pub dstate: *mut T,
    pub dcell_state: *mut T,
    pub dprojected: *mut T,
    pub dhidden: *mut T,
}

impl<T: Copy> Backward<T> {
    /// # Safety
    /// As for [`Forward::step`].
    #[inline(always)]
    pub unsafe fn step<V: Vector<Elem = T>>(&self, cell: Cell, size: usize, units: usize) {
        let one = V::of(1.0);
        // SAFETY: the caller's promise.
        unsafe {
            for_vectors!(V, units, |at, count| {
                let kept = inlined!(|run: usize| V::load_first(self.reserve.add(run * size + at), count));
                let put = inlined!(
                    |gates: *mut T, gate: usize, value: V| value.store_first(gates.add(gate * size + at), count)
                );
                let (mut gradient, mut bypass) = (V::load_first(self.dstate.add(at), count), V::zero());
                if let Some(dy) = self.dy {
                    gradient = gradient + V::load_first(dy.add(at), count);
                }
                match cell {
                    Cell::Tanh => put(self.dprojected, 0, gradient * (one - kept(0) * kept(0))),
                    Cell::Relu => put(self.dprojected, 0, V::select(kept(0).le(V::zero()), V::zero(), gradient)),
                    Cell::Gru => {
                        let (reset, update, new) = (kept(0), kept(1), kept(2));
                        let dnew = gradient * (one - update) * (one - new * new);
                        let dreset = dnew * kept(3) * reset * (one - reset);
                        let dupdate =
                            gradient * (V::load_first(self.previous.add(at), count) - new) * update * (one - update);
                        for (gates, dnew) in [(self.dprojected, dnew), (self.dhidden, dnew * reset)] {
                            put(gates, 0, dreset);
                            put(gates, 1, dupdate);
                            put(gates, 2, dnew);
                        }
                        bypass = gradient * update;
                    }
                    Cell::Lstm => {
                        let (admit, forget, new, emit, squashed) = (kept(0), kept(1), kept(2), kept(3), kept(5));
                        let later = V::load_first(self.dcell_state.add(at), count);
                        let dmemory = (gradient * emit).mul_add(one - squashed * squashed, later);
                        put(self.dprojected, 0, dmemory * new * admit * (one - admit));
                        put(self.dprojected, 1, dmemory * kept(4) * forget * (one - forget));
                        put(self.dprojected, 2, dmemory * admit * (one - new * new));
                        put(self.dprojected, 3, gradient * squashed * emit * (one - emit));
                        put(self.dcell_state, 0, dmemory * forget);
                    }
                }
                put(self.dstate, 0, bypass);
            })
        }
    }
}
