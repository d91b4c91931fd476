//! Noticing `total += loss`, which chains each step's graph to the one before, so that none is ever freed.
//!
//! Each node knows how many backward passes its history has lived through. When that grows long, the history is
//! searched for nodes that have already run. Summed losses and long unrolls have none.

use super::node::{Edges, Node};
use crate::Result;
use std::collections::HashSet;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};

/// The span at which a history is first searched. It is searched again each time the span has doubled.
const FIRST_SEARCH: u32 = 10;
/// A span that says that the user has been told.
const REPORTED: u32 = u32::MAX;

static PASSES: AtomicU32 = AtomicU32::new(0);
static REPORT: OnceLock<fn(usize) -> Result<()>> = OnceLock::new();

/// Sets what to call, with the number of steps, when a chain is found.
pub fn on_chain(report: fn(usize) -> Result<()>) {
    REPORT.get_or_init(|| report);
}

pub(super) fn count_pass() {
    PASSES.fetch_add(1, Relaxed);
}

pub(super) struct Age {
    /// How many backward passes there had been when the node was made.
    born: u32,
    /// The most changes of `born` along any path from here.
    span: AtomicU32,
    /// Whether this node is the one that raised the span.
    grew: bool,
    pub has_run: AtomicBool,
}

impl Age {
    #[inline]
    pub fn after(inputs: &Edges) -> Age {
        let (born, mut inherited, mut span) = (PASSES.load(Relaxed), 0, 0);
        for node in inputs.iter().flatten().map(|edge| &*edge.node).filter(|node| !node.inputs.is_empty()) {
            let theirs = node.age.span.load(Relaxed);
            inherited = inherited.max(theirs);
            span = span.max(theirs.saturating_add((node.age.born != born).into()));
        }
        Age { born, span: span.into(), grew: span > inherited, has_run: false.into() }
    }
}

#[inline]
pub(super) fn check(node: &Node) -> Result<()> {
    if node.age.grew { search(node) } else { Ok(()) }
}

#[cold]
fn search(node: &Node) -> Result<()> {
    let span = node.age.span.load(Relaxed);
    if !span.is_multiple_of(FIRST_SEARCH) || !(span / FIRST_SEARCH).is_power_of_two() {
        return Ok(());
    }
    let mut spent_steps = HashSet::new();
    node.walk(&mut HashSet::new(), &mut |node| {
        spent_steps.extend(node.age.has_run.load(Relaxed).then_some(node.age.born))
    });
    if spent_steps.len() < FIRST_SEARCH as usize / 2 {
        return Ok(());
    }
    node.walk(&mut HashSet::new(), &mut |node| node.age.span.store(REPORTED, Relaxed));
    REPORT.get().map_or(Ok(()), |report| report(spent_steps.len()))
}
