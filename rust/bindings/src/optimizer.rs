//! The fused optimizer step.

use crate::arguments;
use crate::errors::OrRaise;
use crate::tensor::PyTensor;
use pyo3::exceptions::{PyTypeError, PyValueError};
use pyo3::prelude::*;
use rushlight::Tensor;
use rushlight::internal::{self, ParameterStep, Rule, Update};

type Object<'py> = Bound<'py, PyAny>;
/// The rule's name and numbers, `maximize`, `weight_decay`, `shrink`, the parameters, their gradients, up to three
/// lists of state, and the step counters.
type Batch<'py> =
    (String, Vec<f64>, bool, f64, f64, Object<'py>, Object<'py>, Vec<Option<Object<'py>>>, Option<Object<'py>>);

fn rule(name: &str, numbers: &[f64]) -> PyResult<Rule> {
    Ok(match (name, numbers) {
        ("sgd", &[lr, momentum, dampening, nesterov, first]) => {
            Rule::Sgd { lr, momentum, dampening, nesterov: nesterov != 0.0, first: first != 0.0 }
        }
        ("adam", &[beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive]) => {
            Rule::Adam { beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive: adaptive != 0.0 }
        }
        ("adamax", &[beta1, beta2, eps, rate]) => Rule::Adamax { beta1, beta2, eps, rate },
        ("adadelta", &[lr, rho, eps]) => Rule::Adadelta { lr, rho, eps },
        ("adagrad", &[rate, eps]) => Rule::Adagrad { rate, eps },
        ("rmsprop", &[lr, alpha, eps, momentum]) => Rule::RmsProp { lr, alpha, eps, momentum },
        _ => {
            return Err(PyValueError::new_err(format!(
                "there is no update rule {name:?} with {} numbers",
                numbers.len()
            )));
        }
    })
}

/// What each counter of steps will be after this one.
#[pyfunction]
pub fn next_counts(counters: Vec<Bound<'_, PyTensor>>) -> PyResult<Vec<f64>> {
    counters.iter().map(|counter| Ok(counter.get().load()?.item().or_raise()?.to_f64() + 1.0)).collect()
}

/// Updates the parameters of all batches in one pass. If any tensor does not fit, none is changed.
#[pyfunction]
pub fn optimizer_step(py: Python<'_>, batches: Vec<Batch<'_>>) -> PyResult<()> {
    crate::trace::tell(py, "refuse", ("an optimizer's step",))?;
    let misfit = || {
        PyTypeError::new_err(
            "optimizer step: each parameter needs a tensor for its gradient and for each part of its state",
        )
    };
    let mut steps = Vec::new();
    for (name, numbers, maximize, weight_decay, shrink, parameters, grads, states, counters) in batches {
        let update = Update { rule: rule(&name, &numbers)?, maximize, weight_decay, shrink };
        let parameters: Vec<Tensor> = arguments::sequence(&parameters, arguments::tensor)?.ok_or_else(misfit)?;
        steps.reserve(parameters.len());
        let column = |list: Option<&Object<'_>>| -> PyResult<_> {
            let Some(list) = list else { return Ok(Vec::new().into_iter()) };
            let tensors: Option<Vec<Tensor>> = arguments::sequence(list, arguments::tensor)?;
            Ok(tensors.filter(|tensors| tensors.len() == parameters.len()).ok_or_else(misfit)?.into_iter())
        };
        let state = |place: usize| column(states.get(place).and_then(Option::as_ref));
        let (grads, mut states, mut counters) =
            (column(Some(&grads))?, [state(0)?, state(1)?, state(2)?], column(counters.as_ref())?);
        for (parameter, grad) in parameters.into_iter().zip(grads) {
            steps.push(ParameterStep {
                update,
                parameter,
                grad,
                state: states.each_mut().map(Iterator::next),
                counter: counters.next(),
            });
        }
    }
    crate::gil::release(py, || internal::optimizer_step(&steps)).or_raise()
}
