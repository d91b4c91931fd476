//! Routines that exist only for host memory, run on tensors of any device.

use crate::{DType, Device, Result, Tensor, is_grad_enabled};
use rushlight_base::Layout;

type HostRoutine<'a> = &'a mut dyn FnMut(&[Tensor], &[Tensor]) -> Result<()>;

/// Returns new tensors, of the layouts and dtypes in `outputs`, on the inputs' device.
///
/// `routine` gets the inputs and the uninitialised outputs in host memory, and must fill the outputs. An input from a
/// GPU is a copy, whose strides may differ. The routine is not called on the meta device, or if no output has elements.
pub(crate) fn through_host(
    inputs: &[&Tensor],
    outputs: &[(Layout, DType)],
    routine: HostRoutine,
) -> Result<Vec<Tensor>> {
    let device = inputs[0].device();
    for input in inputs {
        ensure!(input.device() == device, Runtime, "{} is on {}, not on {device}", input.describe(), input.device());
        // Inside a `Call` recording is off. Anywhere else, the routine would cut the graph in silence.
        ensure!(!(is_grad_enabled() && input.requires_grad()), NotImplemented, "this routine has no derivative");
    }
    let allocate = |device| -> Result<Vec<Tensor>> {
        outputs.iter().map(|(layout, dtype)| Tensor::allocate(layout.clone(), *dtype, device)).collect()
    };
    if !device.holds_values() || outputs.iter().all(|(layout, _)| layout.shape.contains(&0)) {
        return allocate(device);
    }
    let on_host = inputs.iter().map(|input| input.to_device(Device::Cpu)).collect::<Result<Vec<_>>>()?;
    let results = allocate(Device::Cpu)?;
    routine(&on_host, &results)?;
    if device.is_host() { Ok(results) } else { results.iter().map(|result| result.to_device(device)).collect() }
}
