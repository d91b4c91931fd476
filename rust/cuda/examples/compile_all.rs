//! Compiles every instance of every kernel with the real NVRTC, which needs no GPU, and fails on a warning or a spill.
//!
//! `cargo run -p rushlight-cuda --example compile_all -- [--registers] [--only-sm=90] [WORD…]`
//!
//! NVRTC is pip's, in the active virtual environment, or a toolkit's.
//! With words, only instances whose file or name contains one are compiled. `--registers` prints what each one uses.
//! A program that has passed leaves a mark in the kernel cache, and is compiled again only once it has changed.

use rushlight_cuda::compile::{Target, compile, headers_of, version};
use rushlight_cuda::{Source, cache_folder, families, libraries};
use std::path::PathBuf;
use std::process::ExitCode;
use std::sync::Mutex;
use std::time::Instant;
use xxhash_rust::xxh3::xxh3_128;

/// The oldest architecture that CUDA 13 serves, and a recent one.
const ARCHITECTURES: [u32; 2] = [75, 90];
/// Many instances share a program's fixed cost, and still there are programs enough for every core.
const BATCH: usize = 48;

/// What ptxas says of one instance.
#[derive(Default)]
struct Usage {
    registers: usize,
    stack_bytes: usize,
    spilled_bytes: usize,
}

fn usage_of(log: &str, lowered_name: &str) -> Option<Usage> {
    let section = log
        .split("Compiling entry function '")
        .find(|section| section.strip_prefix(lowered_name).is_some_and(|rest| rest.starts_with('\'')))?;
    let before = |words: &str| section.split_once(words)?.0.split_whitespace().next_back()?.parse().ok();
    Some(Usage {
        registers: before(" registers")?,
        stack_bytes: before(" bytes stack frame")?,
        spilled_bytes: before(" bytes spill stores")?,
    })
}

/// The file that says that this program has passed this check, with this compiler.
fn mark_of(source: Source, instances: &[String], architecture: u32) -> Option<PathBuf> {
    let tools = (
        version().ok()?,
        libraries::NVRTC.search().path(),
        include_str!("compile_all.rs"),
        include_str!("../src/compile.rs"),
    );
    let key = xxh3_128(format!("{:?}", (source, headers_of(source), instances, architecture, tools)).as_bytes());
    Some(cache_folder()?.join(format!("passed-{key:032x}")))
}

/// The complaints about one program.
fn check(source: Source, instances: &[String], architecture: u32, lists_registers: bool) -> Vec<String> {
    let mark = mark_of(source, instances, architecture);
    if !lists_registers && mark.as_ref().is_some_and(|mark| mark.exists()) {
        return Vec::new();
    }
    let compiled = match compile(source, instances, Target::Cubin(architecture), &["--ptxas-options=--verbose"]) {
        Ok(compiled) => compiled,
        Err(error) => return vec![error.to_string()],
    };
    let mut complaints = Vec::new();
    if compiled.log.contains("warning") {
        let lines =
            compiled.log.lines().filter(|line| !line.starts_with("ptxas info") && !line.contains("stack frame"));
        complaints.push(lines.collect::<Vec<_>>().join("\n"));
    }
    for (instance, name) in instances.iter().zip(&compiled.names) {
        let Some(Usage { registers, stack_bytes, spilled_bytes }) = usage_of(&compiled.log, name) else {
            complaints.push(format!("sm_{architecture} {instance}: ptxas reported nothing"));
            continue;
        };
        if lists_registers {
            println!("sm_{architecture} {instance:<48} {registers:>3} registers {stack_bytes:>4} bytes of stack");
        }
        if spilled_bytes > 0 {
            complaints.push(format!("sm_{architecture} {instance} spills {spilled_bytes} bytes of registers"));
        }
    }
    if let Some(mark) = mark.filter(|_| complaints.is_empty()) {
        // A cache that cannot be written only costs time.
        let _ = mark.parent().map_or(Ok(()), std::fs::create_dir_all).and_then(|()| std::fs::write(&mark, ""));
    }
    complaints
}

fn main() -> ExitCode {
    let (flags, words): (Vec<_>, Vec<_>) = std::env::args().skip(1).partition(|word| word.starts_with("--"));
    if std::env::var_os("RUSHLIGHT_CUDA_SIM").is_some() {
        eprintln!("this check needs the real NVRTC, so run it outside the simulator");
        return ExitCode::FAILURE;
    }
    libraries::use_virtual_environment();
    if let Err(error) = libraries::NVRTC.load() {
        eprintln!("{error}");
        return ExitCode::FAILURE;
    }
    let only = flags.iter().find_map(|flag| flag.strip_prefix("--only-sm=")?.parse().ok());
    let architectures = only.map_or(ARCHITECTURES.to_vec(), |only| vec![only]);
    let lists_registers = flags.iter().any(|flag| flag == "--registers");

    let mut files: Vec<(Source, Vec<String>)> = Vec::new();
    for kernel in families::ALL.iter().copied().flatten() {
        let matches = |name: &str| words.is_empty() || words.iter().any(|word| name.contains(word));
        let wanted = kernel.instances().into_iter().filter(|name| matches(name) || matches(kernel.source.name));
        match files.iter_mut().find(|(source, _)| source.name == kernel.source.name) {
            Some((_, instances)) => instances.extend(wanted),
            None => files.push((kernel.source, wanted.collect())),
        }
    }
    let batches = files.iter().flat_map(|(source, instances)| instances.chunks(BATCH).map(|batch| (*source, batch)));
    let programs = Mutex::new(batches.flat_map(|batch| architectures.iter().map(move |&sm| (batch, sm))));
    let (complaints, start) = (Mutex::new(Vec::new()), Instant::now());
    std::thread::scope(|scope| {
        for _ in 0..std::thread::available_parallelism().map_or(1, usize::from) {
            scope.spawn(|| {
                let next = || programs.lock().unwrap().next();
                while let Some(((source, instances), architecture)) = next() {
                    let found = check(source, instances, architecture, lists_registers);
                    complaints.lock().unwrap().extend(found);
                }
            });
        }
    });

    let (complaints, count) = (complaints.into_inner().unwrap(), files.iter().map(|file| file.1.len()).sum::<usize>());
    complaints.iter().for_each(|complaint| eprintln!("{complaint}"));
    let (problems, seconds) = (complaints.len(), start.elapsed().as_secs());
    println!("{count} kernels for {architectures:?}: {problems} problems, {seconds} s");
    if problems == 0 && count > 0 { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
