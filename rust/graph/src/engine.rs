//! What an optimised model runs on: its packed weights, and the plans for the sizes that it has met lately.

use crate::fused::{self, Layer};
use crate::plan::{self, Plan};
use crate::replay::Bound;
use crate::{Graph, write};
use parking_lot::Mutex;
use rushlight_base::Dims;
use rushlight_tensor::internal::flags;
use rushlight_tensor::{DType, Device, Result, Tensor, profile};
use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, OnceLock};

/// A plan holds no arena, so this many take little memory.
const MOST_PLANS: usize = 32;

/// All that a plan assumes of one input.
#[derive(PartialEq)]
struct Signature(DType, Dims, Dims);

/// The last used comes first. `None` says that a run with these sizes cannot be planned.
type Plans = VecDeque<(Vec<Signature>, Option<Arc<Plan>>)>;

struct Packed {
    layer: Arc<dyn Layer>,
    /// Unpacked for somebody who has asked to see it.
    shown: OnceLock<Option<Tensor>>,
}

pub struct Engine {
    /// For each step.
    layers: Vec<Option<Arc<dyn Layer>>>,
    /// For each weight, the layer that has the only copy of it.
    packed: Vec<Option<Packed>>,
    may_plan: bool,
    plans: Mutex<Plans>,
}

impl Engine {
    /// Packs the weights of the fused steps. Each that no other step reads is freed as soon as it is packed.
    pub fn new(graph: &Graph, weights: &mut [Tensor]) -> Result<Engine> {
        let place = |value: usize| {
            value
                .checked_sub(graph.inputs.len())
                .filter(|&place| graph.weights.get(place).is_some_and(|weight| !weight.written))
        };
        let mut readers = vec![0usize; weights.len()];
        let read = graph.steps.iter().flat_map(|step| step.operands()).chain(graph.output_values.iter().copied());
        read.filter_map(place).for_each(|place| readers[place] += 1);

        let (mut layers, mut known) = (Vec::new(), HashMap::<String, Option<Arc<dyn Layer>>>::new());
        let mut packed: Vec<_> = weights.iter().map(|_| None).collect();
        for step in &graph.steps {
            let (Some(pack), Some(weight), None) =
                (fused::packer(step.name()), step.value("weight").and_then(place), step.autocast)
            else {
                layers.push(None);
                continue;
            };
            // Steps that differ only in what they are given at run time share a layer.
            let mut fixed = write::arguments(step);
            fixed.retain(|name, _| !fused::GIVEN_AT_RUN_TIME.contains(&&**name));
            let key = format!("{} {fixed:?}", step.name());
            if !known.contains_key(&key) {
                let constant = |name: &str| Some(weights[step.value(name).and_then(place)?].clone());
                known.insert(key.clone(), pack(step, &constant)?);
            }
            if let Some(layer) = &known[&key] {
                readers[weight] -= 1;
                if readers[weight] == 0 {
                    weights[weight] = Tensor::empty(weights[weight].shape(), weights[weight].dtype(), Device::Meta)?;
                    packed[weight] = Some(Packed { layer: layer.clone(), shown: OnceLock::new() });
                }
            }
            layers.push(known[&key].clone());
        }
        // A plan sees an input without the storage around it.
        let may_plan = !graph.steps.iter().any(|step| step.operation.has(flags::READS_LAYOUT));
        Ok(Engine { layers, packed, may_plan, plans: Mutex::default() })
    }

    /// A new copy of a weight, if it is packed.
    pub fn unpack(&self, place: usize) -> Option<Result<Tensor>> {
        Some(self.packed[place].as_ref()?.layer.unpack())
    }

    /// A lasting copy of a weight, if it is packed and there is memory for one.
    pub fn shown(&self, place: usize) -> Option<&Tensor> {
        let Packed { layer, shown } = self.packed[place].as_ref()?;
        shown.get_or_init(|| layer.unpack().ok()).as_ref()
    }

    pub fn describe_plan(&self) -> Option<String> {
        self.plans.lock().front()?.1.as_ref().map(ToString::to_string)
    }

    pub fn run(&self, bound: Bound, inputs: &[Tensor], state: &[Tensor]) -> Result<Vec<Tensor>> {
        let given: Vec<&Tensor> = inputs.iter().chain(state).collect();
        if let Some(device) =
            given.iter().map(|tensor| tensor.device()).chain([bound.device]).find(|device| !device.is_host())
        {
            bail!(
                Runtime,
                "an optimised model runs on the CPU, not on {device}: use jit.freeze, or load the model with map_location"
            );
        }
        let bound = Bound { layers: &self.layers, ..bound };
        let shares_state = inputs.iter().any(|input| given[inputs.len()..].iter().any(|own| own.may_overlap(input)));
        // The profiler shows steps, which a plan no longer has.
        if !self.may_plan || profile::is_on() || shares_state || inputs.iter().any(Tensor::is_sparse) {
            return bound.run(inputs, Some(state), None);
        }
        bound.graph.check_inputs(inputs)?;
        let signature = |tensor: &&Tensor| Signature(tensor.dtype(), tensor.shape().into(), tensor.strides().into());
        let signatures: Vec<_> = given.iter().map(signature).collect();
        let found = {
            let mut plans = self.plans.lock();
            let found = plans.iter().position(|(own, _)| *own == signatures).and_then(|place| plans.remove(place));
            found.map(|entry| {
                plans.push_front(entry);
                plans[0].1.clone()
            })
        };
        match found {
            Some(Some(plan)) => plan.run(&given).map_err(|(step, error)| bound.graph.explain(error, step, inputs)),
            Some(None) => bound.run(inputs, Some(state), None),
            None => {
                let (outputs, plan) = plan::record(bound, inputs, state)?;
                let mut plans = self.plans.lock();
                plans.retain(|(own, _)| *own != signatures);
                plans.truncate(MOST_PLANS - 1);
                plans.push_front((signatures, plan.map(Arc::new)));
                Ok(outputs)
            }
        }
    }
}
