//! The graph: steps that call operations on numbered values.

use crate::operand::Operand;
use rushlight_tensor::DType;
use rushlight_tensor::internal::{Effects, Operation, Value};
use smallvec::SmallVec;

/// A tensor's dtype, and the shape that it had when it was traced.
pub type Traced = (DType, Vec<usize>);

/// An input or an output of a [`Model`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Port {
    /// An input is named after its Python argument, and an output after its place in the result.
    pub name: String,
    /// The type of the elements.
    pub dtype: DType,
    /// The shape that it had when it was traced.
    pub shape: Vec<usize>,
    /// For each size of an input, whether the traced code made a plain number of it, so that no other is accepted.
    /// The operations may refuse others too, as a linear layer does.
    pub fixed: Vec<bool>,
}

/// Values are numbered: the inputs, then the weights, then the results of each step.
pub struct Graph {
    /// The JSON that it was read from.
    pub source: String,
    /// Whether it is to be run on packed weights, by plans.
    pub is_optimized: bool,
    pub default_dtype: DType,
    pub inputs: Vec<Port>,
    pub weights: Vec<Weight>,
    pub steps: Vec<Step>,
    pub outputs: Vec<Port>,
    pub output_values: Vec<usize>,
}

pub struct Weight {
    pub port: Port,
    /// A step writes to it, so each run works on a copy.
    pub written: bool,
    /// What a run writes to it is meant for the next run.
    pub is_state: bool,
}

#[derive(Clone)]
pub struct Step {
    pub operation: &'static Operation,
    /// One for each parameter.
    pub arguments: Vec<Operand>,
    pub out: Vec<usize>,
    pub copy_back: bool,
    pub autocast: Option<DType>,
    pub no_grad: bool,
    pub is_view: bool,
    /// As traced. `None` stands for a number.
    pub results: Vec<Option<Traced>>,
    pub line: String,
    /// The traced operations that the optimiser made this one of.
    pub fused: Vec<String>,
    /// The values that no later step needs.
    pub last_uses: Vec<usize>,
}

impl Step {
    pub fn name(&self) -> &'static str {
        self.operation.name
    }

    fn place(&self, parameter: &str) -> Option<usize> {
        self.operation.parameters.iter().position(|own| own.name == parameter)
    }

    /// The argument for a parameter, unless it is `None` or the operation has no such parameter.
    pub fn argument(&self, parameter: &str) -> Option<&Operand> {
        Some(&self.arguments[self.place(parameter)?])
            .filter(|operand| !matches!(operand, Operand::Literal(Value::None)))
    }

    /// Changes the argument for a parameter that the operation has.
    pub fn set(&mut self, parameter: &str, operand: impl Into<Operand>) {
        let place = self.place(parameter).expect("the operation has this parameter");
        self.arguments[place] = operand.into();
    }

    /// The value that an argument refers to.
    pub fn value(&self, parameter: &str) -> Option<usize> {
        self.argument(parameter)?.value()
    }

    /// Each value that it reads or writes, as often as it is named.
    pub fn operands(&self) -> SmallVec<[usize; 6]> {
        let mut values = SmallVec::from_slice(&self.out);
        self.arguments.iter().for_each(|argument| argument.for_each_value(&mut |value| values.push(value)));
        values
    }

    pub fn effects(&self) -> Effects {
        self.operation.effects(self.copy_back)
    }

    /// Whether an argument is known to be false or 0.
    pub fn is_off(&self, parameter: &str) -> bool {
        matches!(self.argument(parameter), Some(Operand::Literal(Value::Scalar(flag))) if !flag.to_bool())
    }

    pub fn is_random(&self) -> bool {
        self.effects().is_random(|name| self.is_off(name))
    }

    /// The values among these arguments.
    pub fn values_of(&self, parameters: &[&str]) -> SmallVec<[usize; 2]> {
        let mut values = SmallVec::new();
        for argument in parameters.iter().filter_map(|name| self.argument(name)) {
            argument.for_each_value(&mut |value| values.push(value));
        }
        values
    }

    pub fn written_values(&self) -> SmallVec<[usize; 2]> {
        let mut values = self.values_of(self.effects().written(|name| self.is_off(name)));
        values.insert_from_slice(0, &self.out);
        values
    }

    /// Whether it does nothing but compute its results, or refuse to.
    pub fn is_pure(&self) -> bool {
        self.written_values().is_empty() && !self.is_random()
    }
}
