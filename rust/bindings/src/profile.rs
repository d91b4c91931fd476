//! The recording behind `rushlight.profiler`.

use crate::entry::modes;
use pyo3::prelude::*;
use rushlight::profile::{self, Mark};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add("PROFILER_LIMIT", profile::MOST_SPANS)?;
    add_functions!(module: profiler_mark, profiler_start, profiler_stop);
    Ok(())
}

type Moment = (u64, u64, usize, u64);

fn moment(mark: Mark) -> Moment {
    (mark.nanoseconds, mark.thread, mark.live_bytes, mark.next_node)
}

#[pyfunction]
fn profiler_mark() -> Moment {
    moment(profile::mark())
}

#[pyfunction]
fn profiler_start(with_shapes: bool) -> bool {
    let is_started = profile::start(with_shapes);
    modes::count(is_started.into());
    is_started
}

type Row = (&'static str, Option<u64>, Moment, Moment, Vec<Vec<usize>>);

#[pyfunction]
fn profiler_stop() -> Vec<Row> {
    let row = |span: profile::Span| (span.name, span.node, moment(span.marks[0]), moment(span.marks[1]), span.shapes);
    modes::count(-isize::from(profile::is_on()));
    profile::stop().into_iter().map(row).collect()
}
