//! Running a graph: each step goes through the entry that Python's call went through.

use crate::fused::{self, Layer};
use crate::operand::Slot;
use crate::{Graph, Port, Step};
use rushlight_tensor::internal::MemoryFormat;
use rushlight_tensor::internal::with_default_dtype;
use rushlight_tensor::internal::{Extras, Value, autocast, mismatch};
use rushlight_tensor::profile::{self, Timer};
use rushlight_tensor::{Device, Error, ErrorKind, Result, Tensor, no_grad};
use smallvec::SmallVec;
use std::sync::Arc;

/// Is shown each step's number, and the tensors that the step made or changed.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &[Tensor]) -> Result<()>;

/// Puts the caller's autocast setting back when dropped.
struct CallersAutocast(Device, autocast::Setting);

impl Drop for CallersAutocast {
    fn drop(&mut self) {
        autocast::swap(self.0, self.1);
    }
}

/// A graph, and what it runs on.
#[derive(Clone, Copy)]
pub struct Bound<'a> {
    pub graph: &'a Graph,
    pub weights: &'a [Tensor],
    /// For each step of an optimised model, its packed weights.
    pub layers: &'a [Option<Arc<dyn Layer>>],
    pub device: Device,
}

impl Bound<'_> {
    /// `state` has a tensor for each weight that is state, and is updated. Without it, those weights are copied.
    pub fn run(
        self,
        inputs: &[Tensor],
        state: Option<&[Tensor]>,
        mut observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        let Bound { graph, weights, layers, device } = self;
        graph.check_inputs(inputs)?;
        ensure!(weights.len() == graph.weights.len(), Runtime, "the model has no weights");
        let mut slots: Vec<Slot> = inputs.iter().map(|input| Slot::Tensor(input.clone().into())).collect();
        let (state, mut kept) = (state.unwrap_or_default(), state.map(<[Tensor]>::iter));
        for (weight, tensor) in graph.weights.iter().zip(weights) {
            let own = match &mut kept {
                Some(kept) if weight.is_state => kept.next().ok_or_else(mismatch)?.detach(),
                _ if weight.written => tensor.duplicate(MemoryFormat::Preserve)?.to_device(device)?,
                _ if !layers.is_empty() => tensor.clone(),
                _ => tensor.to_device(device)?,
            };
            slots.push(Slot::Tensor(own.into()));
        }
        let is_in = |tensor: &Tensor, all: &[Tensor]| all.iter().any(|own| own.shares_storage(tensor));
        let _restore = keep_autocast(device);
        with_default_dtype(graph.default_dtype, || {
            for (number, step) in graph.steps.iter().enumerate() {
                let (first_result, changed) = (slots.len(), step.written_values());
                let explain = |error| graph.explain(error, number, inputs);
                for &value in &changed {
                    let target = slots[value].tensor()?;
                    if !is_in(&target, state) && is_in(&target, weights) {
                        return Err(explain(error!(Runtime, "it would write to a weight that all runs share")));
                    }
                }
                step.run(&mut slots, device, layers.get(number).and_then(Option::as_ref)).map_err(explain)?;
                if let Some(observer) = &mut observer {
                    let values = changed.into_iter().chain(first_result..slots.len());
                    observer(number, &values.filter_map(|value| slots[value].tensor().ok()).collect::<Vec<_>>())?;
                }
                step.last_uses.iter().for_each(|&value| slots[value] = Slot::Freed);
            }
            Ok(())
        })?;
        // The caller may write to an output.
        let own = |output: Tensor| match is_in(&output, weights) || is_in(&output, state) {
            true => output.duplicate(MemoryFormat::Preserve),
            false => Ok(output),
        };
        graph.output_values.iter().map(|&value| own(slots[value].tensor()?)).collect()
    }
}

/// Keeps the caller's autocast setting from whatever steps run until it is dropped.
pub fn keep_autocast(device: Device) -> impl Drop {
    CallersAutocast(device, autocast::setting(device))
}

impl Graph {
    pub(crate) fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
        let (wanted, given) = (self.inputs.len(), inputs.len());
        ensure!(wanted == given, Runtime, "the model takes {wanted} input tensors, not {given}");
        for (Port { name, dtype, shape, .. }, input) in self.inputs.iter().zip(inputs) {
            ensure!(
                input.dtype() == *dtype && input.dim() == shape.len() && !input.is_sparse(),
                Runtime,
                "the input '{name}' must be a dense {dtype} tensor of {} dimensions (traced as {shape:?}), not {}",
                shape.len(),
                input.describe()
            );
        }
        Ok(())
    }

    pub(crate) fn name_step(&self, number: usize) -> String {
        let Step { operation, line, .. } = &self.steps[number];
        format!("step {number}, {} at {line}", operation.name)
    }

    /// Adds where it happened, and which sizes are not the traced ones.
    #[cold]
    pub(crate) fn explain(&self, error: Error, number: usize, inputs: &[Tensor]) -> Error {
        if error.kind() == ErrorKind::External {
            return error;
        }
        let (text, name) = (error.to_string(), self.steps[number].operation.name);
        let cause = text.strip_prefix(name).and_then(|rest| rest.strip_prefix(": ")).unwrap_or(&text);
        let mut message = format!("{cause} ({})", self.name_step(number));
        for (Port { name, shape, .. }, input) in self.inputs.iter().zip(inputs) {
            for (dim, (traced, size)) in shape.iter().zip(input.shape()).enumerate().filter(|(_, (a, b))| a != b) {
                message +=
                    &format!(". Dimension {dim} of the input '{name}' has size {size}, and was traced with {traced}");
            }
        }
        Error::new(error.kind(), message)
    }
}

impl Step {
    /// Appends its results to `slots`.
    pub(crate) fn run(&self, slots: &mut Vec<Slot>, device: Device, layer: Option<&Arc<dyn Layer>>) -> Result<()> {
        let mut arguments = SmallVec::<[Value; 8]>::new();
        for (operand, parameter) in self.arguments.iter().zip(self.operation.parameters) {
            arguments.push(operand.evaluate(parameter.kind, slots, device)?);
        }
        let out = self.out.iter().map(|&value| slots[value].tensor()).collect::<Result<_>>()?;
        let extras = Extras { out, copy_back: self.copy_back, ..Extras::default() };
        autocast::set(device, self.autocast);
        let _timer = profile::is_on()
            .then(|| Timer::start(self.operation.name, None, arguments.iter().flat_map(Value::tensors)));
        let mut call = || match layer {
            Some(layer) => fused::run(layer, self.operation, &mut arguments),
            None => self.operation.call(&mut arguments, &extras),
        };
        let result = if self.no_grad { no_grad(call) } else { call() }?;
        match (&result, &self.results[..]) {
            (Value::Scalar(number), [None]) => slots.push(Slot::Number(*number)),
            (_, []) if !self.out.is_empty() => {}
            (_, traced) => {
                let (wanted, made) = (traced.len(), result.tensors().len());
                ensure!(
                    wanted == made,
                    Runtime,
                    "the trace fixed the number of results at {wanted}, but there are {made}"
                );
                for (tensor, traced) in result.tensors().iter().zip(traced) {
                    let (dtype, _) = traced.as_ref().ok_or_else(mismatch)?;
                    ensure!(tensor.dtype() == *dtype, Runtime, "the result was {dtype}, and is {}", tensor.describe());
                    slots.push(Slot::Tensor(tensor.clone().into()));
                }
            }
        }
        Ok(())
    }
}
