//! Times each kernel family beside the machine's measured peak.
//!
//! `cargo bench -- conv pool` runs the cases whose names contain one of those words.

mod conv;
mod elementwise;
mod harness;
mod indexing;
mod layers;
mod matmul;
mod packed;
mod pool;
mod reduce;
mod sequence;

fn main() {
    let bench = harness::Bench::from_arguments();
    for family in [
        matmul::run,
        conv::run,
        packed::run,
        pool::run,
        elementwise::run,
        reduce::run,
        indexing::run,
        layers::run,
        sequence::recurrent,
        sequence::attention,
    ] {
        family(&bench);
    }
}
