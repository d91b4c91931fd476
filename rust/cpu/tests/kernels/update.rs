//! Optimizer steps.

use crate::support::{Array, check_within, tolerance};
use rushlight_base::primitive::{Rule, Update};
use rushlight_base::{Backend, Buffer, Buffers, DType, Primitive};
use rushlight_cpu::Cpu;

/// A rule's description, for one element: the step, and the new state.
fn naive(rule: Rule, g: f64, [a, b, c]: [Option<f64>; 3]) -> (f64, [Option<f64>; 3]) {
    let blend = |old: Option<f64>, keep: f64, new: f64| old.map(|old| keep * old + (1.0 - keep) * new);
    match rule {
        Rule::Sgd { lr, momentum, dampening, nesterov, first } => {
            let velocity = a.map(|old| if first { g } else { momentum * old + (1.0 - dampening) * g });
            (lr * velocity.map_or(g, |v| if nesterov { g + momentum * v } else { v }), [velocity, None, None])
        }
        Rule::Adam { beta1, beta2, eps, m_rate, g_rate, root_scale, adaptive } => {
            let (m, v) = (blend(a, beta1, g), blend(b, beta2, g * g));
            let most = c.map(|most| most.max(v.unwrap()));
            let divisor = if adaptive { most.or(v).unwrap().sqrt() * root_scale + eps } else { 1.0 };
            ((m_rate * m.unwrap() + g_rate * g) / divisor, [m, v, most])
        }
        Rule::Adamax { beta1, beta2, eps, rate } => {
            let (m, u) = (blend(a, beta1, g), (beta2 * b.unwrap()).max(g.abs() + eps));
            (rate * m.unwrap() / u, [m, Some(u), None])
        }
        Rule::Adadelta { lr, rho, eps } => {
            let v = blend(a, rho, g * g);
            let delta = (b.unwrap() + eps).sqrt() / (v.unwrap() + eps).sqrt() * g;
            (lr * delta, [v, blend(b, rho, delta * delta), None])
        }
        Rule::Adagrad { rate, eps } => {
            let sum = a.unwrap() + g * g;
            (rate * g / (sum.sqrt() + eps), [Some(sum), None, None])
        }
        Rule::RmsProp { lr, alpha, eps, momentum } => {
            let (v, mean) = (blend(a, alpha, g * g), blend(c, alpha, g));
            let delta = g / ((v.unwrap() - mean.unwrap_or(0.0).powi(2)).sqrt() + eps);
            let velocity = b.map(|old| momentum * old + delta);
            (lr * velocity.unwrap_or(delta), [v, velocity, mean])
        }
    }
}

const PLAIN: Rule = Rule::Sgd { lr: 0.5, momentum: 0.0, dampening: 0.0, nesterov: false, first: false };

#[test]
fn one_call_applies_every_rule() {
    let sgd = |nesterov, first| Rule::Sgd { lr: 0.1, momentum: 0.9, dampening: 0.2, nesterov, first };
    let adam = |g_rate, adaptive| Rule::Adam {
        beta1: 0.9,
        beta2: 0.7,
        eps: 0.01,
        m_rate: 0.3,
        g_rate,
        root_scale: 1.5,
        adaptive,
    };
    let rms = Rule::RmsProp { lr: 0.1, alpha: 0.8, eps: 0.01, momentum: 0.5 };
    let rules = [
        (PLAIN, 0),
        (sgd(false, false), 1),
        (sgd(true, false), 1),
        (sgd(true, true), 1),
        (adam(0.0, true), 3),
        (adam(0.2, true), 7),
        (adam(0.0, false), 3),
        (Rule::Adamax { beta1: 0.9, beta2: 0.7, eps: 0.01, rate: 0.1 }, 3),
        (Rule::Adadelta { lr: 0.1, rho: 0.9, eps: 0.01 }, 3),
        (Rule::Adagrad { rate: 0.1, eps: 0.01 }, 1),
        (rms, 1),
        (rms, 3),
        (rms, 5),
        (rms, 7),
        (PLAIN, 0),
    ];
    for dtype in [DType::F32, DType::F64] {
        let (mut updates, mut gradients, mut outputs, mut expected) = (vec![], vec![], vec![], vec![]);
        for (i, (rule, slots)) in rules.into_iter().enumerate() {
            let (n, maximize, weight_decay, shrink) =
                (i * 777, i % 2 == 1, 0.1 * (i % 3) as f64, 1.0 - 0.01 * i as f64);
            let random = |seed, low, high| Array::uniform(dtype, &[n], seed, low, high);
            let state =
                [0, 1, 2].map(|slot| (slots >> slot & 1 == 1).then(|| random(slot, 0.6 - 0.25 * slot as f64, 0.7)));
            let (gradient, parameter) = (random(5, -1.0, 1.0), random(6, -1.0, 1.0));
            let (old, mut new) = (
                state.each_ref().map(|array| array.as_ref().map(|array| array.values.clone())),
                [const { Vec::new() }; 4],
            );
            for (at, (g, p)) in gradient.values.iter().copied().zip(parameter.values.clone()).enumerate() {
                let g = if maximize { -g } else { g } + weight_decay * p;
                let (step, state) = naive(rule, g, old.each_ref().map(|values| Some(values.as_ref()?[at])));
                new.iter_mut()
                    .zip([Some(p * shrink - step)].into_iter().chain(state))
                    .for_each(|(new, value)| new.extend(value));
            }
            expected.extend(
                new.into_iter()
                    .enumerate()
                    .filter(|(slot, _)| (2 * slots + 1) >> slot & 1 == 1)
                    .map(|(_, values)| values),
            );
            updates.push(Update { rule, maximize, weight_decay, shrink });
            gradients.push(gradient);
            outputs.extend([Some(parameter)].into_iter().chain(state));
        }
        let (inputs, outputs): (Vec<_>, Vec<_>) =
            (gradients.iter().map(Some).collect(), outputs.iter().map(Option::as_ref).collect());
        check_within(
            Primitive::Update(&updates),
            &inputs,
            &outputs,
            &expected.iter().map(Vec::as_slice).collect::<Vec<_>>(),
            tolerance(dtype),
        );
    }
}

#[test]
fn updates_of_one_parameter_happen_in_order() {
    let (mut parameter, mut gradient) = (vec![8f32; 100_000], vec![2f32; 100_000]);
    let buffer = |values: &mut [f32]| {
        Some(Buffer { address: values.as_mut_ptr().cast(), dtype: DType::F32, shape: &[100_000], strides: &[1] })
    };
    let (p, g) = (buffer(&mut parameter), buffer(&mut gradient));
    let updates = [1.0, 0.5].map(|shrink| Update { rule: PLAIN, maximize: false, weight_decay: 0.0, shrink });
    // SAFETY: the buffers describe the vectors.
    unsafe { Cpu.run(&Primitive::Update(&updates), Buffers(&[g, g]), Buffers(&[p, None, None, None, p])).unwrap() };
    assert!(parameter.iter().all(|&value| value == 2.5));
}
