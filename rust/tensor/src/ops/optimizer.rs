//! One fused optimizer step for many parameters.

use super::copy::MemoryFormat;
use crate::autograd::without_derivative;
use crate::dispatch::{IntoArgument, launch};
use crate::{Result, Tensor};
use rushlight_base::primitive::{Rule, Update};
use rushlight_base::{Layout, Primitive};

/// One parameter's part in [`optimizer_step`].
pub struct ParameterStep {
    /// The formula and its numbers.
    pub update: Update,
    /// The tensor to change.
    pub parameter: Tensor,
    /// Its gradient.
    pub grad: Tensor,
    /// The state that the rule lists.
    pub state: [Option<Tensor>; 3],
    /// A count of steps, to be raised by one.
    pub counter: Option<Tensor>,
}

impl ParameterStep {
    fn written(&self) -> impl Iterator<Item = Option<&Tensor>> {
        [Some(&self.parameter)].into_iter().chain(self.state.iter().map(Option::as_ref))
    }

    fn check(&self) -> Result<()> {
        let parameter = &self.parameter;
        parameter.require_float()?;
        let (required, allowed) = match self.update.rule {
            Rule::Sgd { .. } => (0, 1),
            Rule::Adagrad { .. } => (1, 1),
            Rule::RmsProp { .. } => (1, 3),
            Rule::Adam { .. } => (2, 3),
            Rule::Adamax { .. } | Rule::Adadelta { .. } => (2, 2),
        };
        let complete =
            self.state[..required].iter().all(Option::is_some) && self.state[allowed..].iter().all(Option::is_none);
        ensure!(complete, Runtime, "the state does not fit the rule {:?}", self.update.rule);
        for (place, tensor) in self.written().chain([Some(&self.grad)]).enumerate() {
            let Some(tensor) = tensor else { continue };
            tensor.strided_storage()?;
            let fits = tensor.shape() == parameter.shape()
                && tensor.dtype() == parameter.dtype()
                && tensor.device() == parameter.device();
            ensure!(
                fits,
                Runtime,
                "the {} {tensor:?} does not fit the parameter {parameter:?}",
                if place == 4 { "gradient" } else { "state" }
            );
        }
        self.written()
            .chain([self.counter.as_ref()])
            .flatten()
            .try_for_each(|tensor| tensor.check_writable(false, false))
    }

    /// The gradient and the written tensors as contiguous arrays in one order. Those that had to be copied for that
    /// are added to `copies`, with their originals.
    fn flat(&self, copies: &mut Vec<(Tensor, Tensor)>) -> Result<(Tensor, Vec<Option<Tensor>>)> {
        let parameter = &self.parameter;
        let all = || self.written().flatten().chain([&self.grad]);
        let alike = !parameter.is_contiguous()
            && parameter.layout().is_dense()
            && all().all(|tensor| tensor.strides() == parameter.strides());
        let flatten = |tensor: &Tensor| match alike {
            true => {
                tensor.with_layout(Layout { offset: tensor.storage_offset(), ..Layout::contiguous(tensor.shape()) })
            }
            false => tensor.contiguous(),
        };
        let mut written = Vec::with_capacity(4);
        for tensor in self.written() {
            let flat = tensor.map(flatten).transpose()?;
            copies.extend(tensor.cloned().zip(flat.clone()).filter(|(tensor, flat)| !flat.shares_storage(tensor)));
            written.push(flat);
        }
        let grad = flatten(&self.grad)?;
        Ok((if grad.may_overlap(parameter) { grad.duplicate(MemoryFormat::Contiguous)? } else { grad }, written))
    }
}

/// Updates all parameters and their state, with one launch for each device. If any does not fit, none is changed.
pub fn optimizer_step(steps: &[ParameterStep]) -> Result<()> {
    let _constant = without_derivative();
    steps.iter().try_for_each(ParameterStep::check).map_err(|error| error.in_operation("optimizer step"))?;
    let mut copies = Vec::new();
    let flat = steps.iter().map(|step| Ok((step.update, step.flat(&mut copies)?))).collect::<Result<Vec<_>>>()?;
    for on_device in flat.chunk_by(|(_, (a, _)), (_, (b, _))| a.device() == b.device()) {
        let updates: Vec<_> = on_device.iter().map(|(update, _)| *update).collect();
        let inputs: Vec<_> = on_device.iter().map(|(_, (grad, _))| grad.into_argument()).collect();
        let outputs: Vec<_> =
            on_device.iter().flat_map(|(_, (_, written))| written).map(IntoArgument::into_argument).collect();
        launch(&Primitive::Update(&updates), &inputs, &outputs)?;
    }
    copies.iter().try_for_each(|(original, copy)| original.copy_(copy))?;
    let one = Tensor::number(1.into());
    for step in steps {
        step.written().flatten().for_each(|tensor| tensor.data.storage().bump_version());
        step.counter.as_ref().map_or(Ok(()), |counter| counter.add_(&one))?;
    }
    Ok(())
}
