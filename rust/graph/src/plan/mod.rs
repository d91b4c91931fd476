//! Plans: all that a model does for one set of sizes, as a list of kernels on one arena.
//!
//! The first run with some sizes is an ordinary one, whose launches are recorded. Views, sizes, guards and the choice of
//! kernels leave nothing in that record. A real run is recorded, and not one on the meta device, because operations
//! choose their kernels by device, and because it also computes whatever depends on the sizes alone, such as a mask.

mod arena;
mod bands;
mod chains;
mod constants;
mod group;
mod masks;
mod recorder;
mod samples;
mod tape;

pub use recorder::{give_up, launch, record};
pub use tape::{Kernel, buffer};

use group::Group;
use rushlight_base::Layout;
use rushlight_cpu::Workspace;
use rushlight_tensor::{DType, Device, Error, Tensor};
use std::fmt;
use tape::{Launch, Place, Tape};

enum Task {
    Single(Launch),
    Group(Group),
}

impl Task {
    fn launches(&self) -> &[Launch] {
        match self {
            Task::Single(launch) => std::slice::from_ref(launch),
            Task::Group(group) => &group.launches,
        }
    }
}

/// A result: its block, and how it lies there.
pub type Output = (usize, DType, Layout);

pub struct Plan {
    tasks: Vec<Task>,
    places: Vec<Place>,
    /// For each block that is in the arena.
    offsets: Vec<usize>,
    arena_bytes: usize,
    outputs: Vec<Output>,
}

impl Plan {
    fn new(mut tape: Tape, outputs: Vec<Output>) -> Plan {
        masks::drop_unread(&mut tape);
        bands::join(&mut tape);
        let spans = tape.spans();
        let (launches, places, mut tasks, mut done) = (&tape.launches[..], &tape.places[..], Vec::new(), 0);
        while done < launches.len() {
            let group = samples::group(&tape, done, &spans).or_else(|| chains::group(&tape, done, &spans));
            tasks.push(group.map_or_else(|| Task::Single(launches[done].clone()), Task::Group));
            done += tasks.last().map_or(0, |task| task.launches().len());
        }
        let in_arena = |block: usize| if let Place::Temporary(bytes) = places[block] { Some(bytes) } else { None };
        let uses = tasks
            .iter()
            .map(|task| task.launches().iter().flat_map(Launch::accesses).filter(|access| !access.is_in_scratch));
        let (offsets, arena_bytes) =
            arena::assign(places.len(), uses.map(|all| all.map(|access| access.block).collect()).collect(), in_arena);
        Plan { tasks, places: tape.places, offsets, arena_bytes, outputs }
    }

    /// Runs it on the inputs and the state, which have the dtypes, shapes and strides that were recorded. An error comes
    /// with its step.
    pub fn run(&self, given: &[&Tensor]) -> Result<Vec<Tensor>, (usize, Error)> {
        let at_start = |error| (0, error);
        // The arena comes from the allocator's cache, so an idle model holds none, and runs on several threads share none.
        let arena = Workspace::<u8>::new(self.arena_bytes).map_err(at_start)?;
        let mut results = Vec::new();
        let mut start_of = |(block, place): (usize, &Place)| match place {
            Place::Given(position) => given[*position].location(),
            Place::Constant(_, start) => Ok(start.0),
            Place::Temporary(_) => Ok(arena.ptr().wrapping_add(self.offsets[block])),
            Place::Result(dtype, count) => {
                results.push((block, Tensor::empty(&[*count], *dtype, Device::Cpu)?));
                results[results.len() - 1].1.location()
            }
        };
        let starts: Vec<_> =
            self.places.iter().enumerate().map(&mut start_of).collect::<Result<_, _>>().map_err(at_start)?;
        for task in &self.tasks {
            // SAFETY: each block is as large as the recorded one, and blocks that are in use at once do not overlap. So
            // each launch gets buffers like those that its operation checked.
            let outcome = unsafe {
                match task {
                    Task::Single(launch) => launch.run(|access| access.buffer(starts[access.block])),
                    Task::Group(group) => group.run(&starts),
                }
            };
            outcome.map_err(|error| (task.launches()[0].step, error))?;
        }
        let output = |(block, _, layout): &Output| {
            let place = results.partition_point(|(own, _)| own < block);
            results[place].1.with_layout(layout.clone())
        };
        self.outputs.iter().map(output).collect::<Result<_, _>>().map_err(at_start)
    }
}

impl fmt::Display for Plan {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let launches = |kind: Option<&str>| -> usize {
            let is_counted =
                |task: &&Task| kind.is_none() || matches!(task, Task::Group(group) if Some(group.kind) == kind);
            self.tasks.iter().filter(is_counted).map(|task| task.launches().len()).sum()
        };
        let [all, chained, by_sample] = [None, Some(chains::KIND), Some(samples::KIND)].map(launches);
        write!(
            f,
            "{all} kernels, {chained} in element-wise chains, {by_sample} sample by sample, and an arena of {} bytes",
            self.arena_bytes
        )
    }
}
