//! One fused optimizer step for many parameters.

use super::copy::MemoryFormat;
use crate::autograd::without_derivative;
use crate::dispatch::{IntoArgument, launch};
use crate::{DType, Device, Result, Tensor};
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

    /// The same step on contiguous arrays in one order, unless its own tensors are that. Those that had to be copied
    /// for it are added to `copies`, with their originals.
    fn flat(&self, copies: &mut Vec<(Tensor, Tensor)>) -> Result<Option<Box<ParameterStep>>> {
        let parameter = &self.parameter;
        let all = || self.written().flatten().chain([&self.grad]);
        if all().all(Tensor::is_contiguous) && !self.grad.may_overlap(parameter) {
            return Ok(None);
        }
        let alike = !parameter.is_contiguous()
            && parameter.layout().is_dense()
            && all().all(|tensor| tensor.strides() == parameter.strides());
        let flatten = |tensor: &Tensor| match alike {
            true => {
                tensor.with_layout(Layout { offset: tensor.storage_offset(), ..Layout::contiguous(tensor.shape()) })
            }
            false => tensor.contiguous(),
        };
        let mut written = |tensor: &Tensor| {
            let flat = flatten(tensor)?;
            copies.extend((!flat.shares_storage(tensor)).then(|| (tensor.clone(), flat.clone())));
            Ok(flat)
        };
        let [first, second, third] = self.state.each_ref().map(|state| state.as_ref().map(&mut written).transpose());
        let (state, grad) = ([first?, second?, third?], flatten(&self.grad)?);
        let grad = if grad.may_overlap(parameter) { grad.duplicate(MemoryFormat::Contiguous)? } else { grad };
        Ok(Some(Box::new(ParameterStep {
            update: self.update,
            parameter: written(parameter)?,
            grad,
            state,
            counter: None,
        })))
    }
}

/// Updates all parameters and their state, with one launch for each device. If any does not fit, none is changed.
pub fn optimizer_step(steps: &[ParameterStep]) -> Result<()> {
    let _constant = without_derivative();
    steps.iter().try_for_each(ParameterStep::check).map_err(|error| error.in_operation("optimizer step"))?;
    let mut copies = Vec::new();
    let stand_ins = steps.iter().map(|step| step.flat(&mut copies)).collect::<Result<Vec<_>>>()?;
    let flat: Vec<_> =
        steps.iter().zip(&stand_ins).map(|(step, stand_in)| stand_in.as_deref().unwrap_or(step)).collect();
    for on_device in flat.chunk_by(|a, b| a.grad.device() == b.grad.device()) {
        let updates: Vec<_> = on_device.iter().map(|step| step.update).collect();
        let inputs: Vec<_> = on_device.iter().map(|step| (&step.grad).into_argument()).collect();
        let mut outputs = Vec::with_capacity(4 * on_device.len());
        on_device.iter().for_each(|step| outputs.extend(step.written().map(IntoArgument::into_argument)));
        launch(&Primitive::Update(&updates), &inputs, &outputs)?;
    }
    copies.iter().try_for_each(|(original, copy)| original.copy_(copy))?;
    for step in steps {
        step.written().flatten().for_each(|tensor| tensor.data.storage().bump_version());
        step.counter.as_ref().map_or(Ok(()), count_step)?;
    }
    Ok(())
}

/// Adds one to a counter that was checked to be writable. For the usual kind, a launch would cost more than a small update.
fn count_step(counter: &Tensor) -> Result<()> {
    if (counter.dtype(), counter.device(), counter.numel()) != (DType::F32, Device::Cpu, 1) {
        return counter.add_(1);
    }
    // SAFETY: the tensor is one writable float32 in host memory.
    unsafe { *counter.address()?.cast::<f32>() += 1.0 };
    counter.data.storage().bump_version();
    Ok(())
}
