//! Finding operations by name, and calling them.

use crate::{fused, numbers};
use rushlight_tensor::internal::{Extras, Operation, Value, mismatch, operations};
use rushlight_tensor::{Result, Tensor};
use std::collections::HashMap;
use std::sync::LazyLock;

/// The operations that a graph may name beside those of the registry.
pub fn graph_operations() -> impl Iterator<Item = &'static Operation> {
    numbers::OPERATIONS.iter().chain(fused::operations())
}

/// The signatures of an operation.
pub fn overloads(name: &str) -> Option<&'static [&'static Operation]> {
    static BY_NAME: LazyLock<HashMap<&str, Vec<&Operation>>> = LazyLock::new(|| {
        let mut by_name = HashMap::<_, Vec<_>>::new();
        operations()
            .chain(graph_operations())
            .for_each(|operation| by_name.entry(operation.name).or_default().push(operation));
        by_name
    });
    BY_NAME.get(name).map(Vec::as_slice)
}

/// The shortest signature that takes these arguments and needs no others, with one argument for each parameter.
pub fn bind<T: Clone>(
    name: &str,
    given: &[(&str, T)],
    literal: impl Fn(Value) -> T,
) -> Option<(&'static Operation, Vec<T>)> {
    let bound = overloads(name)?.iter().filter_map(|&operation| {
        let parameters = operation.parameters.iter();
        let arguments =
            parameters.clone().map(|parameter| match given.iter().find(|(key, _)| *key == parameter.name) {
                Some((_, argument)) => Some(argument.clone()),
                None => parameter.default_value().map(&literal),
            });
        let takes_all = given.iter().all(|(key, _)| parameters.clone().any(|parameter| parameter.name == *key));
        Some((operation, arguments.collect::<Option<Vec<T>>>().filter(|_| takes_all)?))
    });
    bound.min_by_key(|(operation, _)| operation.parameters.len())
}

/// Runs an operation that gives one tensor.
pub fn call(name: &str, given: &[(&str, Value)]) -> Result<Tensor> {
    let (operation, mut arguments) = bind(name, given, |value| value).ok_or_else(mismatch)?;
    operation.call(&mut arguments, &Extras::default())?.tensors().first().cloned().ok_or_else(mismatch)
}
