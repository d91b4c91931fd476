//! From a graph to a draft, and back.

use super::Level;
use super::draft::{Draft, Node, Value, Weight};
use crate::json::{Json, damaged};
use crate::operand::Operand;
use crate::{Graph, Port, write};
use rushlight_tensor::internal::{MemoryFormat, mismatch};
use rushlight_tensor::{Device, Result, Tensor};
use serde_json::json;
use std::collections::{HashMap, HashSet};

fn notes(graph: &Graph) -> Result<Json> {
    Ok(serde_json::from_str::<Json>(&graph.source).map_err(damaged)?["notes"].take())
}

impl Draft {
    pub fn of(graph: &Graph, weights: &[Tensor]) -> Result<Draft> {
        let (notes, value) =
            (notes(graph)?, |port: &Port| Value { traced: Some((port.dtype, port.shape.clone())), ..Value::default() });
        let mut values: Vec<Value> = graph.inputs.iter().map(value).collect();
        let device = weights.iter().map(Tensor::device).find(|device| !device.is_host()).unwrap_or(Device::Cpu);
        for (place, (weight, tensor)) in graph.weights.iter().zip(weights).enumerate() {
            let written = weight.written.then(|| notes["weights"][place].clone());
            let own = Weight { name: weight.port.name.clone(), tensor: tensor.detach().to_device(device)?, written };
            values.push(Value { weight: Some(own), ..value(&weight.port) });
        }
        let mut nodes = Vec::new();
        for step in &graph.steps {
            nodes.push(Node { step: step.clone(), values: (values.len()..).take(step.results.len()).collect() });
            values.extend(step.results.iter().map(|traced| Value { traced: traced.clone(), ..Value::default() }));
        }
        let (inputs, outputs) = (graph.inputs.len(), graph.output_values.clone());
        Ok(Draft { values, inputs, nodes, outputs, device, derived: HashMap::new(), no_grad: false })
    }

    /// The passes choose layouts, and the caller must still be able to `view` the results.
    fn make_outputs_contiguous(&mut self) -> Result<()> {
        let mut made = HashMap::new();
        for place in 0..self.outputs.len() {
            let output = self.outputs[place];
            let Some(mut like) = self.facts(output).producer.map(|place| self.nodes[place].clone()) else { continue };
            (like.autocast, like.no_grad, like.out) = (None, false, Vec::new());
            if !self.facts(output).is_written && like.name() != "contiguous" && !made.contains_key(&output) {
                made.insert(
                    output,
                    self.push(&like, "contiguous", &[("input", output.into())], self.traced(output).cloned())?,
                );
            }
            self.outputs[place] = made.get(&output).copied().unwrap_or(output);
        }
        Ok(())
    }

    /// The graph, by way of its stored form, so that what runs is what a file holds.
    pub fn finish(mut self, original: &Graph, level: Level) -> Result<(Graph, Vec<Tensor>)> {
        self.analyse();
        self.make_outputs_contiguous()?;
        let (mut numbers, mut names): (HashMap<usize, usize>, _) =
            ((0..self.inputs).map(|input| (input, input)).collect(), HashSet::new());
        let (mut tensors, mut ports, mut weight_notes, mut copies) = (Vec::new(), Vec::new(), Vec::new(), 1..);
        for (value, own) in self.values.iter_mut().enumerate() {
            let Some(Weight { name: wanted, tensor, written }) = own.weight.take() else { continue };
            let mut name = wanted.clone();
            while !names.insert(name.clone()) {
                name = format!("{wanted}_{}", copies.next().ok_or_else(mismatch)?);
            }
            let (kind, note) =
                (if written.is_some() { "buffer" } else { "constant" }, written.as_ref().unwrap_or(&Json::Null));
            weight_notes.push(
                json!({"kind": kind, "requires_grad": false, "other_names": [], "is_state": note["is_state"] == true}),
            );
            ports.push(json!({"name": name, "dtype": tensor.dtype().name(), "shape": tensor.shape(), "written": written.is_some()}));
            // A file has no gaps or repeats.
            tensors.push(if tensor.layout().is_dense() { tensor } else { tensor.duplicate(MemoryFormat::Preserve)? });
            numbers.insert(value, numbers.len());
        }
        let mut steps = Vec::new();
        for Node { mut step, values } in self.nodes {
            step.arguments.iter_mut().for_each(|argument| argument.substitute(&mut |value| numbers[&value].into()));
            step.out.iter_mut().for_each(|value| *value = numbers[value]);
            steps.push(write::step(&step));
            values.into_iter().for_each(|value| _ = numbers.insert(value, numbers.len()));
        }
        let with = |port: &Port, field: &str, value: Json| {
            let mut json = write::port(port);
            json[field] = value;
            json
        };
        let input = |port: &Port| with(port, "fixed", (0..port.shape.len()).filter(|&dim| port.fixed[dim]).collect());
        let output =
            |(port, value): (&Port, &usize)| with(port, "value", write::operand(&Operand::Earlier(numbers[value])));
        let mut notes = notes(original)?;
        if let Some(notes) = notes.as_object_mut() {
            notes.extend([("weights".into(), weight_notes.into()), ("modules".into(), json!([]))]);
        }
        let mut json = json!({
            "default_dtype": original.default_dtype.name(),
            "inputs": original.inputs.iter().map(input).collect::<Json>(),
            "outputs": original.outputs.iter().zip(&self.outputs).map(output).collect::<Json>(),
        });
        (json["weights"], json["steps"], json["notes"]) = (ports.into(), steps.into(), notes);
        if level == Level::Packed {
            json["optimized"] = true.into();
        }
        Ok((Graph::parse(json.to_string())?, tensors))
    }
}
