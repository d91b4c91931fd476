use crate::support::*;
use rushlight_base::primitive::{Rule, Update};
use rushlight_base::{DType, Primitive};

const fn sgd(nesterov: bool, first: bool) -> Rule {
    Rule::Sgd { lr: 0.1, momentum: 0.9, dampening: 0.2, nesterov, first }
}

const fn adam(g_rate: f64, adaptive: bool) -> Rule {
    Rule::Adam { beta1: 0.9, beta2: 0.999, eps: 1e-3, m_rate: 0.3, g_rate, root_scale: 1.7, adaptive }
}

const RMSPROP: Rule = Rule::RmsProp { lr: 0.2, alpha: 0.9, eps: 1e-3, momentum: 0.5 };

/// Each rule, with the state buffers that it has.
const RULES: &[(Rule, [bool; 3])] = &[
    (sgd(false, false), [false; 3]),
    (sgd(false, true), [true, false, false]),
    (sgd(true, false), [true, false, false]),
    (adam(0.0, true), [true, true, false]),
    (adam(0.1, true), [true; 3]),
    (adam(0.0, false), [true, true, false]),
    (Rule::Adamax { beta1: 0.8, beta2: 0.9, eps: 1e-3, rate: 0.2 }, [true, true, false]),
    (Rule::Adadelta { lr: 0.7, rho: 0.9, eps: 1e-3 }, [true, true, false]),
    (Rule::Adagrad { rate: 0.2, eps: 1e-3 }, [true, false, false]),
    (RMSPROP, [true, false, false]),
    (RMSPROP, [true, true, false]),
    (RMSPROP, [true; 3]),
];

#[test]
fn one_step_serves_every_rule_size_and_dtype() {
    require_device!();
    let (mut updates, mut gradients, mut outputs) = (Vec::new(), Vec::new(), Vec::new());
    for (turn, &(rule, present)) in RULES.iter().enumerate() {
        for (dtype, n) in some_of(FLOATS, 2).into_iter().flat_map(|dtype| [0, 3, 1030, 4099].map(|n| (dtype, n))) {
            let (seed, decays) = (updates.len() as u64, turn % 2 == 0);
            let (weight_decay, shrink) = if decays { (0.1, 0.99) } else { (0.0, 1.0) };
            updates.push(Update { rule, maximize: n == 3, weight_decay, shrink });
            let mut gradient = Array::random(dtype, &[n], seed);
            if n == 4099 {
                gradient.values[..3].copy_from_slice(&[f64::NAN, f64::INFINITY, 0.0].map(Into::into));
            }
            gradients.push(if n == 1030 { gradient.misaligned() } else { gradient });
            outputs.push(Some(Array::random(dtype, &[n], seed + 1000)));
            for (slot, (present, low)) in present.into_iter().zip([1.0, 0.5, 0.0]).enumerate() {
                outputs.push(present.then(|| match rule {
                    Rule::Sgd { first: true, .. } => Array::blank(dtype, &[n]),
                    _ => Array::uniform(dtype, &[n], seed + 2000 * (1 + slot as u64), low, low + 0.7),
                }));
            }
        }
    }
    let (inputs, outputs): (Vec<_>, Vec<_>) =
        (gradients.iter().map(Some).collect(), outputs.iter().map(Option::as_ref).collect());
    check_within(Primitive::Update(&updates), &inputs, &outputs, 1.0);
}

#[test]
fn updates_of_one_parameter_happen_in_order() {
    require_device!();
    let [parameter, other, first, second] = [1, 2, 3, 4].map(|seed| Array::random(DType::F32, &[5000], seed));
    let update = |shrink| Update { rule: sgd(false, false), maximize: false, weight_decay: 0.0, shrink };
    let outputs = [&parameter, &other, &parameter].map(|parameter| [Some(parameter), None, None, None]);
    let inputs = [&first, &first, &second].map(Some);
    check_within(Primitive::Update(&[0.5, 1.0, 0.9].map(update)), &inputs, outputs.as_flattened(), 1.0);
}
