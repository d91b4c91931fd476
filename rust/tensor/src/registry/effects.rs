//! What an operation does besides computing its result. Tracing, replay, export and graph passes ask this, and
//! `tests/ops/test_effects.py` holds each declaration to what really happens.

use super::{Operation, flags};

/// Names of parameters.
pub type Names = &'static [&'static str];

/// The effects that depend on particular parameters. The usual ones are [`flags`], which concern the first.
#[derive(Clone, Copy)]
pub struct Effects {
    /// It writes to the tensors of these parameters.
    pub writes: Names,
    /// It does so only if all of these are true.
    pub writes_when: Names,
    /// A result may share memory with these.
    pub aliases: Names,
    /// It draws random numbers.
    pub draws: bool,
    /// It does so only if all of these are true.
    pub draws_when: Names,
    /// The values of these tensors decide a result's shape. Among indices, only masks do.
    pub shape_from: Names,
}

impl Effects {
    /// Those of a pure function.
    pub const NONE: Effects =
        Effects { writes: &[], writes_when: &[], aliases: &[], draws: false, draws_when: &[], shape_from: &[] };

    pub(crate) const fn writes(self, writes: Names, writes_when: Names) -> Effects {
        Effects { writes, writes_when, ..self }
    }

    pub(crate) const fn aliases(self, aliases: Names) -> Effects {
        Effects { aliases, ..self }
    }

    pub(crate) const fn draws(self, draws_when: Names) -> Effects {
        Effects { draws: true, draws_when, ..self }
    }

    pub(crate) const fn shape_from(self, shape_from: Names) -> Effects {
        Effects { shape_from, ..self }
    }

    /// The parameters that one call writes to. `is_off` says whether an argument is known to be false, 0 or `None`.
    pub fn written(&self, is_off: impl Fn(&str) -> bool) -> Names {
        if self.writes_when.iter().any(|name| is_off(name)) { &[] } else { self.writes }
    }

    /// Whether one call draws random numbers.
    pub fn is_random(&self, is_off: impl Fn(&str) -> bool) -> bool {
        self.draws && !self.draws_when.iter().any(|name| is_off(name))
    }
}

impl Operation {
    /// Its effects, or with `copy_back` those of its `name_` form.
    pub fn effects(&'static self, copy_back: bool) -> Effects {
        let first = self.parameters.first().map_or(&[][..], |first| std::slice::from_ref(&first.name));
        let mut effects = self.declared;
        if copy_back || self.has(flags::IN_PLACE) {
            (effects.writes, effects.aliases) = (first, first);
        } else if self.has(flags::VIEW | flags::PASSES_THROUGH) {
            effects.aliases = first;
        }
        effects.draws |= self.has(flags::RANDOM);
        effects
    }
}
