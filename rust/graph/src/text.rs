//! A model as text, with a line for each step.

use crate::operand::Operand;
use crate::{Graph, Model, Port, Step};
use rushlight_tensor::internal::{Kind, Parameter, Value};
use std::fmt;

fn joined(parts: impl IntoIterator<Item = String>) -> String {
    parts.into_iter().collect::<Vec<_>>().join(", ")
}

fn literal(value: &Value) -> String {
    match value {
        Value::Scalar(number) => number.to_string(),
        Value::Text(text) => format!("{text:?}"),
        Value::Ints(numbers) => format!("{:?}", &numbers[..]),
        Value::DType(dtype) => dtype.to_string(),
        Value::MemoryFormat(format) => format!("{format:?}"),
        _ => "None".into(),
    }
}

impl Graph {
    fn value_name(&self, number: usize) -> String {
        let weight = || self.weights.get(number - self.inputs.len()).map(|weight| &weight.port);
        self.inputs.get(number).or_else(weight).map_or_else(|| format!("%{number}"), |port| port.name.clone())
    }

    fn operand_text(&self, operand: &Operand) -> String {
        match operand {
            Operand::Literal(value) => literal(value),
            Operand::Earlier(number) => self.value_name(*number),
            Operand::List(items) => format!("[{}]", joined(items.iter().map(|item| self.operand_text(item)))),
            Operand::Slice(bounds) => {
                let bounds = bounds.each_ref().map(|bound| self.operand_text(bound));
                bounds.map(|text| if text == "None" { String::new() } else { text }).join(":")
            }
            Operand::Ellipsis => "...".into(),
            Operand::Device => "None".into(),
        }
    }

    /// Arguments that have their default are left out.
    fn call_text(&self, step: &Step) -> String {
        let argument = |(operand, parameter): (&Operand, &Parameter)| {
            let text = self.operand_text(operand);
            match parameter.default_value() {
                None if parameter.kind != Kind::Bool => Some(text),
                Some(default) if literal(&default) == text => None,
                _ => Some(format!("{}={text}", parameter.keyword())),
            }
        };
        let arguments = step.arguments.iter().zip(step.operation.parameters).filter_map(argument);
        let out = step.out.iter().map(|&value| format!("out={}", self.value_name(value)));
        let autocast = step.autocast.map(|dtype| format!("autocast={dtype}"));
        let suffix = if step.copy_back { "_" } else { "" };
        format!("{}{suffix}({})", step.operation.name, joined(arguments.chain(out).chain(autocast)))
    }
}

impl fmt::Display for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let graph = &*self.graph;
        for Port { name, dtype, shape, fixed } in &graph.inputs {
            write!(f, "input {name}: {dtype}{shape:?}")?;
            (0..shape.len()).filter(|&dim| fixed[dim]).try_for_each(|dim| write!(f, ", dimension {dim} fixed"))?;
            writeln!(f)?;
        }
        let mut values = graph.inputs.len() + graph.weights.len()..;
        for (number, step) in graph.steps.iter().enumerate() {
            let results = joined(step.results.iter().zip(&mut values).map(|(traced, value)| match traced {
                Some((dtype, shape)) => format!("%{value}: {dtype}{shape:?}"),
                None => format!("%{value}"),
            }));
            let equals = if results.is_empty() { "" } else { " = " };
            let parts =
                if step.fused.is_empty() { String::new() } else { format!(", fused from {}", step.fused.join(" + ")) };
            writeln!(f, "{number:>4}  {results}{equals}{}  # {}{parts}", graph.call_text(step), step.line)?;
        }
        for (Port { name, dtype, shape, .. }, &value) in graph.outputs.iter().zip(&graph.output_values) {
            writeln!(f, "output {name}: {dtype}{shape:?} = {}", graph.value_name(value))?;
        }
        Ok(())
    }
}

impl fmt::Debug for Model {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Model({} steps, {} weights)", self.graph.steps.len(), self.weights.len())
    }
}
