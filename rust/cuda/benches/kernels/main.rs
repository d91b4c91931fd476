//! Times each CUDA kernel family beside the device's own copy. Without a GPU it says so and skips.
//!
//! `cargo bench -p rushlight-cuda -- reduce sort` runs the cases whose names contain one of those words.

mod harness;

// Element-wise, reductions and indexing.
mod elementwise;
mod indexing;
mod reduce;

// GEMMs and layers.
mod layers;

fn main() {
    let bench = match harness::Bench::from_arguments() {
        Ok(bench) => bench,
        Err(error) => return println!("Skipped the CUDA benchmarks, which need a GPU: {error}"),
    };
    // Element-wise, reductions and indexing.
    elementwise::run(&bench);
    reduce::run(&bench);
    indexing::run(&bench);

    // GEMMs and layers.
    layers::run(&bench);
}
