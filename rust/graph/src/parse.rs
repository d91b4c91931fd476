//! From JSON to a graph in which every name is known, and every value is defined before it is used.

use crate::calls::overloads;
use crate::json::{self, Json, damaged, newer, unexpected};
use crate::operand::{Defined, Operand};
use crate::{Graph, Port, Step, Weight};
use rushlight_tensor::Result;
use rushlight_tensor::internal::{Operation, Parameter, flags};
use std::collections::HashSet;

/// The most JSON that a graph may have, in bytes.
pub const LONGEST_GRAPH: usize = 32 << 20;

fn port(json: &Json, extra: &[&str]) -> Result<Port> {
    json::object(json, &[&["name", "dtype", "shape"], extra].concat())?;
    let shape = json::shape(&json["shape"])?;
    let pinned = json::optional(&json["fixed"], json::shape)?.unwrap_or_default();
    let fixed = (0..shape.len()).map(|dim| pinned.contains(&dim)).collect();
    Ok(Port { name: json::text(&json["name"])?.into(), dtype: json::dtype(&json["dtype"])?, shape, fixed })
}

#[cold]
fn unknown(operation: &str) -> rushlight_tensor::Error {
    if cfg!(feature = "linalg") {
        return newer(format_args!("it has the operation {operation:?}"));
    }
    error!(
        NotImplemented,
        "the model has the operation {operation:?}, which this build lacks. It was built without the `linalg` feature, \
         which matrix factorisations and Fourier transforms need. Any other operation is from a newer rushlight"
    )
}

/// The first overload that takes these arguments, preferring one that takes no others. A parameter that came with a
/// later version gets its default.
fn bind(name: &str, given: &Json, defined: &Defined) -> Result<(&'static Operation, Vec<Operand>)> {
    let given = given.as_object().ok_or_else(|| unexpected(given, "arguments by name"))?;
    let overloads = overloads(name).ok_or_else(|| unknown(name))?;
    let takes = |operation: &Operation, key: &str| operation.parameters.iter().any(|own| own.keyword() == key);
    let mut candidates: Vec<_> =
        overloads.iter().copied().filter(|operation| given.keys().all(|key| takes(operation, key))).collect();
    candidates.sort_by_key(|operation| operation.parameters.len());
    let argument = |parameter: &Parameter| match given.get(parameter.keyword()) {
        Some(json) => defined.operand(json, parameter),
        None => {
            let missing = || damaged(format_args!("{name} lacks the argument '{}'", parameter.keyword()));
            parameter.default_value().map(Operand::Literal).ok_or_else(missing)
        }
    };
    let mut refusal = None;
    for operation in candidates {
        match operation.parameters.iter().map(argument).collect() {
            Ok(arguments) => return Ok((operation, arguments)),
            Err(error) => refusal = refusal.or(Some(error)),
        }
    }
    let names = || given.keys().collect::<Vec<_>>();
    Err(refusal.unwrap_or_else(|| newer(format_args!("it calls {name} with the arguments {:?}", names()))))
}

fn step(json: &Json, defined: &mut Defined) -> Result<Step> {
    json::object(
        json,
        &["op", "args", "out", "copy_back", "autocast", "no_grad", "is_view", "results", "line", "fused"],
    )?;
    let (operation, arguments) = bind(json::text(&json["op"])?, &json["args"], defined)?;
    let result = |json: &Json| json::optional(json, |pair| Ok((json::dtype(&pair[0])?, json::shape(&pair[1])?)));
    let step = Step {
        operation,
        arguments,
        out: json::optional(&json["out"], |out| json::list(out, |json| defined.tensor(json)))?.unwrap_or_default(),
        copy_back: json::flag(&json["copy_back"])?,
        autocast: json::optional(&json["autocast"], json::float_dtype)?,
        no_grad: json::flag(&json["no_grad"])?,
        results: json::list(&json["results"], result)?,
        line: json::text(&json["line"])?.into(),
        is_view: json::flag(&json["is_view"])?,
        fused: json::optional(&json["fused"], |names| json::list(names, |name| Ok(json::text(name)?.into())))?
            .unwrap_or_default(),
        last_uses: Vec::new(),
    };
    let has = |flag| operation.flags & flag != 0;
    if (step.copy_back && !has(flags::COPIES_BACK)) || (!step.out.is_empty() && !has(flags::OUT)) {
        return Err(damaged(format_args!("{} cannot write to a given tensor", operation.name)));
    }
    defined.0.extend(step.results.iter().map(Option::is_some));
    Ok(step)
}

impl Graph {
    pub(crate) fn parse(source: String) -> Result<Graph> {
        ensure!(source.len() <= LONGEST_GRAPH, Value, "the graph takes more than {} MiB", LONGEST_GRAPH >> 20);
        let json: Json = serde_json::from_str(&source).map_err(damaged)?;
        json::object(&json, &["default_dtype", "inputs", "weights", "steps", "outputs", "notes", "optimized"])?;

        let inputs = json::list(&json["inputs"], |json| port(json, &["fixed"]))?;
        let weight = |json: &Json| {
            Ok(Weight { port: port(json, &["written"])?, written: json::flag(&json["written"])?, is_state: false })
        };
        let mut weights = json::list(&json["weights"], weight)?;
        for (place, weight) in weights.iter_mut().enumerate() {
            weight.is_state = weight.written && json["notes"]["weights"][place]["is_state"] == true;
        }
        let mut names = HashSet::new();
        if let Some(twice) = weights.iter().find(|weight| !names.insert(&weight.port.name)) {
            return Err(damaged(format_args!("two weights are named '{}'", twice.port.name)));
        }
        let mut defined = Defined(vec![true; inputs.len() + weights.len()]);
        let steps = json::list(&json["steps"], |json| step(json, &mut defined))?;
        let mut graph = Graph {
            default_dtype: json::float_dtype(&json["default_dtype"])?,
            outputs: json::list(&json["outputs"], |json| port(json, &["value"]))?,
            output_values: json::list(&json["outputs"], |json| defined.tensor(&json["value"]))?,
            is_optimized: json::flag(&json["optimized"])?,
            source,
            inputs,
            weights,
            steps,
        };
        graph.find_last_uses(defined.0.len());
        Ok(graph)
    }

    /// The same graph with other JSON in one field.
    pub(crate) fn with(&self, field: &str, value: &str) -> Result<Graph> {
        let mut json: Json = serde_json::from_str(&self.source).map_err(damaged)?;
        json[field] = serde_json::from_str(value).map_err(damaged)?;
        Graph::parse(json.to_string())
    }

    fn find_last_uses(&mut self, mut values: usize) {
        let mut needed_later = vec![false; values];
        self.output_values.iter().for_each(|&value| needed_later[value] = true);
        for Step { arguments, out, results, last_uses, .. } in self.steps.iter_mut().rev() {
            let mut note = |value: usize| {
                if !std::mem::replace(&mut needed_later[value], true) {
                    last_uses.push(value);
                }
            };
            values -= results.len();
            (values..values + results.len()).chain(out.iter().copied()).for_each(&mut note);
            arguments.iter().for_each(|argument| argument.for_each_value(&mut note));
        }
    }
}
