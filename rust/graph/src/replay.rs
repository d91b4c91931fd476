//! Running a graph: each step goes through the entry that Python's call went through.

use crate::operand::{Operand, Slot};
use crate::{Graph, Port, Step};
use rushlight_tensor::internal::MemoryFormat;
use rushlight_tensor::internal::with_default_dtype;
use rushlight_tensor::internal::{Extras, Value, autocast, mismatch};
use rushlight_tensor::profile::{self, Timer};
use rushlight_tensor::{Device, Error, ErrorKind, Result, Tensor, no_grad};
use smallvec::SmallVec;

/// Is shown each step's number, and the tensors that the step made or changed.
pub type Observer<'a> = &'a mut dyn FnMut(usize, &[Tensor]) -> Result<()>;

/// Puts the caller's autocast setting back when dropped.
struct CallersAutocast(Device, autocast::Setting);

impl Drop for CallersAutocast {
    fn drop(&mut self) {
        autocast::swap(self.0, self.1);
    }
}

impl Graph {
    pub(crate) fn run(
        &self,
        inputs: &[Tensor],
        weights: &[Tensor],
        device: Device,
        mut observer: Option<Observer>,
    ) -> Result<Vec<Tensor>> {
        self.check_inputs(inputs)?;
        ensure!(weights.len() == self.weights.len(), Runtime, "the model has no weights");
        let mut slots: Vec<Slot> = inputs.iter().map(|input| Slot::Tensor(input.clone().into())).collect();
        for (weight, tensor) in self.weights.iter().zip(weights) {
            let own = if weight.written { tensor.duplicate(MemoryFormat::Preserve)? } else { tensor.clone() };
            slots.push(Slot::Tensor(own.to_device(device)?.into()));
        }
        let is_weight = |tensor: &Tensor| weights.iter().any(|weight| weight.shares_storage(tensor));
        let _restore = CallersAutocast(device, autocast::setting(device));
        with_default_dtype(self.default_dtype, || {
            for (number, step) in self.steps.iter().enumerate() {
                let (first_result, changed) = (slots.len(), step.written_values());
                let explain = |error| self.explain(error, number, inputs);
                for &value in &changed {
                    if is_weight(&slots[value].tensor()?) {
                        return Err(explain(error!(Runtime, "it would write to a weight that all runs share")));
                    }
                }
                step.run(&mut slots, device).map_err(explain)?;
                if let Some(observer) = &mut observer {
                    let values = changed.into_iter().chain(first_result..slots.len());
                    observer(number, &values.filter_map(|value| slots[value].tensor().ok()).collect::<Vec<_>>())?;
                }
                step.last_uses.iter().for_each(|&value| slots[value] = Slot::Freed);
            }
            Ok(())
        })?;
        // The caller may write to an output.
        let own =
            |output: Tensor| if is_weight(&output) { output.duplicate(MemoryFormat::Preserve) } else { Ok(output) };
        self.output_values.iter().map(|&value| own(slots[value].tensor()?)).collect()
    }

    fn check_inputs(&self, inputs: &[Tensor]) -> Result<()> {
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
    fn explain(&self, error: Error, number: usize, inputs: &[Tensor]) -> Error {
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
    fn written_values(&self) -> SmallVec<[usize; 2]> {
        let argument =
            |name: &str| Some(&self.arguments[self.operation.parameters.iter().position(|own| own.name == name)?]);
        let is_off =
            |name: &str| matches!(argument(name), Some(Operand::Literal(Value::Scalar(flag))) if !flag.to_bool());
        let mut values = SmallVec::from_slice(&self.out);
        for target in self.operation.effects(self.copy_back).written(is_off).iter().filter_map(|name| argument(name)) {
            target.for_each_value(&mut |value| values.push(value));
        }
        values
    }

    /// Appends its results to `slots`.
    fn run(&self, slots: &mut Vec<Slot>, device: Device) -> Result<()> {
        let mut arguments = SmallVec::<[Value; 8]>::new();
        for (operand, parameter) in self.arguments.iter().zip(self.operation.parameters) {
            arguments.push(operand.evaluate(parameter.kind, slots, device)?);
        }
        let out = self.out.iter().map(|&value| slots[value].tensor()).collect::<Result<_>>()?;
        let extras = Extras { out, copy_back: self.copy_back, ..Extras::default() };
        autocast::set(device, self.autocast);
        let _timer = profile::is_on()
            .then(|| Timer::start(self.operation.name, None, arguments.iter().flat_map(Value::tensors)));
        let mut call = || self.operation.call(&mut arguments, &extras);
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
