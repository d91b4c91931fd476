//! The commands of `rushlight-model`, which the Python package offers as `rushlight model`.

mod bench;
mod npy;
mod show;

use rushlight::internal::checked_scalar;
use rushlight::{DType, Model, Port, Tensor, Verdict};
use show::{Plain, describe};
use std::ffi::{OsStr, OsString};
use std::io::{self, BufWriter, Write};
use std::path::Path;

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const CHECK_FAILED: u8 = 1;
const ERROR: u8 = 2;

const COMMANDS: [(&str, &str, &str); 6] = [
    ("inspect", "FILE", "show the graph, and each weight's name, shape and statistics"),
    ("weights", "FILE NAME [-o OUT.npy]", "print a weight's values, or save them"),
    ("run", "FILE INPUT.npy... [-o OUT.npy]...", "run the model, and print its outputs or save each"),
    ("verify", "FILE", "run the self-check: identical, within tolerance, or failed"),
    ("optimize", "FILE -o OUT", "fuse the layers for inference, check the result, and save it"),
    ("bench", "FILE [INPUT.npy...]", "time the model on these inputs or its self-check's, before and after optimising"),
];

/// Runs a command, and returns the exit status.
#[doc(hidden)]
pub fn main(program: &str, arguments: Vec<OsString>) -> u8 {
    let mut out = BufWriter::new(io::stdout());
    let flushed = |status, out: &mut dyn Write| if status == 0 { Ok(out.flush().map(|()| 0)?) } else { Ok(status) };
    match dispatch(program, arguments, &mut out).and_then(|status| flushed(status, &mut out)) {
        Ok(status) => status,
        // The reader has seen enough, as `head` does.
        Err(error)
            if error.downcast_ref::<io::Error>().is_some_and(|cause| cause.kind() == io::ErrorKind::BrokenPipe) =>
        {
            0
        }
        Err(error) => {
            let _ = writeln!(io::stderr(), "{program}: {}", Plain(error));
            ERROR
        }
    }
}

fn help(program: &str) -> String {
    let mut text = format!("usage: {program} COMMAND FILE ...\n\nFILE is a model that jit.trace recorded.\n\n");
    for (name, parameters, purpose) in COMMANDS {
        text += &format!("  {:<39}{purpose}\n", format!("{name} {parameters}"));
    }
    text + "\nThe exit status is 1 if the self-check fails, and 2 for an error."
}

fn dispatch(program: &str, arguments: Vec<OsString>, out: &mut dyn Write) -> Result<u8> {
    let (mut words, mut targets, mut rest) = (Vec::new(), Vec::new(), arguments.into_iter());
    while let Some(argument) = rest.next() {
        match argument.to_str().unwrap_or_default() {
            "-h" | "--help" => return Ok(writeln!(out, "{}", help(program)).map(|()| 0)?),
            "--version" => return Ok(writeln!(out, "{program} {}", env!("CARGO_PKG_VERSION")).map(|()| 0)?),
            "-o" | "--output" => targets.push(rest.next().ok_or("--output needs the name of a file")?),
            "--" => words.extend(&mut rest),
            text if text.starts_with("--output=") => targets.push(text["--output=".len()..].into()),
            text if text.starts_with('-') => return Err(format!("there is no option {text}: see --help").into()),
            _ => words.push(argument),
        }
    }
    let Some((command, words)) = words.split_first() else {
        return Err(format!("a command is needed\n{}", help(program)).into());
    };
    for target in targets.iter().filter_map(|target| std::fs::canonicalize(target).ok()) {
        if words.iter().any(|word| std::fs::canonicalize(word).is_ok_and(|source| source == target)) {
            return Err(format!("{} is read by this command, so it cannot be an output", target.display()).into());
        }
    }
    rushlight::internal::simd_level()?;
    match (command.to_str().unwrap_or_default(), words, &targets[..]) {
        ("inspect", [file], []) => show::model(&load(file)?, out)?,
        ("weights", [file, name], [] | [_]) => weights(&load(file)?, &name.to_string_lossy(), targets.first(), out)?,
        ("run", [file, inputs @ ..], _) => run(&load(file)?, inputs, &targets, out)?,
        ("verify", [file], []) => return verify(&load(file)?, out),
        ("optimize", [file], [target]) => optimize(&load(file)?, target, out)?,
        ("bench", [file, inputs @ ..], []) => {
            let model = load(file)?;
            let examples = model.self_check_inputs().filter(|_| inputs.is_empty()).map(<[Tensor]>::to_vec);
            let inputs = examples.map_or_else(|| read_inputs(&model, inputs), Ok)?;
            bench::run(model, &inputs, out)?
        }
        (name, ..) => {
            return Err(match COMMANDS.iter().find(|command| command.0 == name) {
                Some((name, parameters, _)) => format!("usage: {program} {name} {parameters}").into(),
                None => format!("there is no command {command:?}\n{}", help(program)).into(),
            });
        }
    }
    Ok(0)
}

fn about<T>(path: &OsStr, outcome: Result<T>) -> Result<T> {
    outcome.map_err(|error| format!("{}: {error}", path.display()).into())
}

fn load(path: &OsStr) -> Result<Model> {
    match Model::load(path) {
        Err(error) if error.kind() != rushlight::ErrorKind::Runtime => about(path, Err(error.into())),
        named_already => Ok(named_already?),
    }
}

fn weights(model: &Model, name: &str, target: Option<&OsString>, out: &mut dyn Write) -> Result {
    let Some(weight) = model.weight(name) else {
        let alike: Vec<_> = model.weights().map(|(own, _)| own).filter(|own| own.contains(name)).take(8).collect();
        let hint =
            if alike.is_empty() { "`inspect` lists them".into() } else { format!("it has {}", alike.join(", ")) };
        return Err(format!("the model has no weight named '{name}': {hint}").into());
    };
    deliver(name, weight, target, out)
}

fn deliver(name: &str, tensor: &Tensor, target: Option<&OsString>, out: &mut dyn Write) -> Result {
    // A comment, so that `numpy.loadtxt` reads the rest.
    let heading = format!("# {}: {}", name.escape_debug(), describe(tensor));
    match target {
        Some(path) => {
            about(path, npy::write(Path::new(path), tensor))?;
            Ok(writeln!(out, "{heading} saved in {}", path.display())?)
        }
        None => {
            writeln!(out, "{heading}")?;
            show::values(tensor, out)
        }
    }
}

/// NumPy's defaults are float64 and int64, which few models take.
fn converted(array: Tensor, port: &Port) -> Result<Tensor> {
    let (found, wanted) = (array.dtype(), port.dtype);
    if found == wanted {
        return Ok(array);
    }
    let refusal = format!("it holds {found}, and the input '{}' takes {wanted}", port.name);
    let kind = |dtype: DType| (dtype.is_float(), dtype.is_complex());
    if kind(found) != kind(wanted) || wanted == DType::Bool {
        return Err(format!("{refusal}: convert it with astype").into());
    }
    let tensor = array.to_dtype(wanted)?;
    let fits = match wanted.is_inexact() {
        // One 8-bit float saturates, so a finite result does not show that the value was in range.
        true => array.to_vec::<f64>()?.into_iter().zip(tensor.to_vec::<f64>()?).all(|(given, held)| {
            given.is_finite() == held.is_finite() && (wanted.size() > 1 || checked_scalar(given.into(), wanted).is_ok())
        }),
        false => array.to_scalars()?.iter().zip(tensor.to_scalars()?).all(|(given, held)| match found {
            DType::Bool => given.to_i64() == held.to_i64(),
            _ => *given == held,
        }),
    };
    if fits { Ok(tensor) } else { Err(format!("{refusal}, which cannot hold all its values").into()) }
}

fn names(ports: &[Port]) -> String {
    ports.iter().map(|port| &*port.name).collect::<Vec<_>>().join(", ")
}

fn read_inputs(model: &Model, sources: &[OsString]) -> Result<Vec<Tensor>> {
    if sources.len() != model.inputs().len() {
        let (wanted, given) = (names(model.inputs()), sources.len());
        return Err(format!("the model needs a .npy file for each input ({wanted}), and was given {given}").into());
    }
    let read = |(path, port): (&OsString, &Port)| {
        about(path, npy::read(Path::new(path)).and_then(|array| converted(array, port)))
    };
    sources.iter().zip(model.inputs()).map(read).collect()
}

fn optimize(model: &Model, target: &OsStr, out: &mut dyn Write) -> Result {
    let optimized = model.optimize()?;
    about(target, replace_file(Path::new(target), &optimized.to_bytes()?))?;
    let (before, after) = (model.operations().count(), optimized.operations().count());
    let checked = if optimized.has_self_check() { "It passed its self-check" } else { "It has no self-check" };
    Ok(writeln!(out, "{before} steps became {after}, saved in {}. {checked}.", target.display())?)
}

/// Replaces a file whole, or not at all.
fn replace_file(path: &Path, contents: &[u8]) -> Result {
    let target = std::fs::canonicalize(path).unwrap_or_else(|_| path.into());
    if target.exists() && !target.is_file() {
        return Ok(std::fs::write(target, contents)?);
    }
    let draft = target.with_extension(format!("{}.draft", std::process::id()));
    let mut file = std::fs::File::create_new(&draft)?;
    let saved = file.write_all(contents).and_then(|()| file.sync_all()).and_then(|()| std::fs::rename(&draft, &target));
    Ok(saved.inspect_err(|_| drop(std::fs::remove_file(&draft)))?)
}

fn run(model: &Model, sources: &[OsString], targets: &[OsString], out: &mut dyn Write) -> Result {
    let inputs = read_inputs(model, sources)?;
    if !targets.is_empty() && targets.len() != model.outputs().len() {
        let (wanted, given) = (names(model.outputs()), targets.len());
        return Err(format!("--output is needed once for each output ({wanted}), and was given {given}").into());
    }
    for (place, (tensor, port)) in model.run(&inputs)?.iter().zip(model.outputs()).enumerate() {
        deliver(&port.name, tensor, targets.get(place), out)?;
    }
    Ok(())
}

fn verify(model: &Model, out: &mut dyn Write) -> Result<u8> {
    let (verification, level) = (model.verify()?, rushlight::internal::simd_level()?);
    let passed = matches!(verification.verdict, Verdict::Identical | Verdict::WithinTolerance);
    let report = format!("{}\nkernels: {level} on {}\n", Plain(verification), std::env::consts::ARCH);
    let written = out.write_all(report.as_bytes()).and_then(|()| out.flush());
    // A failed check is never hidden by a reader that has left.
    if passed { Ok(written.map(|()| 0)?) } else { Ok(CHECK_FAILED) }
}
