//! Timing a model.

use crate::Result;
use rushlight::{Model, Tensor};
use std::io::Write;
use std::time::{Duration, Instant};

const LEAST_TIME: Duration = Duration::from_millis(500);
const LEAST_RUNS: usize = 5;

/// Prints a line about runs after the first, and gives their median in milliseconds.
fn time(label: &str, model: &Model, inputs: &[Tensor], out: &mut dyn Write) -> Result<f64> {
    let once = || {
        let start = Instant::now();
        model.run(inputs).map(|_| start.elapsed().as_secs_f64() * 1e3)
    };
    let (first, start, mut times) = (once()?, Instant::now(), Vec::new());
    while times.len() < LEAST_RUNS || start.elapsed() < LEAST_TIME {
        times.push(once()?);
    }
    times.sort_by(f64::total_cmp);
    let (median, least, runs) = (times[times.len() / 2], times[0], times.len());
    writeln!(
        out,
        "{label}: {median:.3} ms, the median of {runs} runs. The least was {least:.3}, and the first {first:.3}"
    )?;
    Ok(median)
}

pub fn run(model: Model, inputs: &[Tensor], out: &mut dyn Write) -> Result {
    writeln!(
        out,
        "kernels: {} on {}, threads: {}",
        rushlight::internal::simd_level()?,
        std::env::consts::ARCH,
        rushlight::num_threads()
    )?;
    let before = (!model.is_optimized()).then(|| time("as traced", &model, inputs, out)).transpose()?;
    let optimized = model.optimize()?;
    drop(model);
    let after = time("optimised", &optimized, inputs, out)?;
    before.into_iter().try_for_each(|before| writeln!(out, "speed-up: {:.2}", before / after))?;
    Ok(writeln!(out, "plan: {}", optimized.describe_plan().as_deref().unwrap_or("none, so it runs step by step"))?)
}
