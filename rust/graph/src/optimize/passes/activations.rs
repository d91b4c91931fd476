//! GELU, SiLU and hardswish, written out in several operations, become one.
//!
//! Models multiply the factors in many orders. So the pass works out which function of one value a result is, in the
//! form `plain(x) + gated(x) * gate(inner(x))` with three polynomials, and compares that with the known ones.

use super::{Draft, Layouts, Node, Operand, Result, exponent_of, operands_of};
use rushlight_tensor::DType;
use std::f64::consts::{FRAC_1_SQRT_2, FRAC_2_PI};

/// The coefficients of 1, x, x² and x³.
type Polynomial = [f64; 4];
const ZERO: Polynomial = [0.0; 4];
const DEEPEST: usize = 10;

fn line(slope: f64) -> Polynomial {
    [0.0, slope, 0.0, 0.0]
}

fn times(a: Polynomial, b: Polynomial) -> Option<Polynomial> {
    let term = |degree: usize| (0..4).filter_map(|own| Some(a[own] * b.get(degree.checked_sub(own)?)?)).sum::<f64>();
    (4..7).all(|degree| term(degree) == 0.0).then(|| std::array::from_fn(term))
}

#[derive(Clone, Copy)]
struct Form {
    plain: Polynomial,
    gated: Polynomial,
    gate: Option<(&'static str, Polynomial)>,
}

impl Form {
    fn of(plain: Polynomial) -> Form {
        Form { plain, gated: ZERO, gate: None }
    }

    fn polynomial(self) -> Option<Polynomial> {
        self.gate.is_none().then_some(self.plain)
    }

    fn times(self, factor: Polynomial) -> Option<Form> {
        Some(Form { plain: times(self.plain, factor)?, gated: times(self.gated, factor)?, ..self })
    }
}

fn form_of(graph: &Draft, operand: &Operand, x: usize, depth: usize) -> Option<Form> {
    match graph.number(operand) {
        Some(number) => Some(Form::of([number, 0.0, 0.0, 0.0])),
        None if operand.value()? == x => Some(Form::of(line(1.0))),
        None => form_of_node(graph, graph.producer(operand.value()?)?, x, depth.checked_sub(1)?),
    }
}

fn form_of_node(graph: &Draft, node: &Node, x: usize, depth: usize) -> Option<Form> {
    let form = |operand: &Operand| form_of(graph, operand, x, depth);
    let inner = || form(node.argument("input")?)?.polynomial();
    let number = |name: &str| graph.number(node.argument(name)?);
    let gate = |name| Some(Form { plain: ZERO, gated: [1.0, 0.0, 0.0, 0.0], gate: Some((name, inner()?)) });
    match node.name() {
        name @ ("add" | "mul") => {
            let [a, b] = operands_of(node, name)?;
            let (a, b) = (form(a)?, form(b)?);
            let (whole, other) = if b.gate.is_some() { (b, a.polynomial()?) } else { (a, b.plain) };
            if name == "mul" {
                whole.times(other)
            } else {
                Some(Form { plain: std::array::from_fn(|degree| whole.plain[degree] + other[degree]), ..whole })
            }
        }
        "div" => form(operands_of(node, "div")?[0])?.times([1.0 / number("other")?, 0.0, 0.0, 0.0]),
        "pow" if exponent_of(graph, node) == Some(3.0) => {
            inner().and_then(|base| times(times(base, base)?, base)).map(Form::of)
        }
        "pow" if exponent_of(graph, node) == Some(2.0) => inner().and_then(|base| times(base, base)).map(Form::of),
        "clamp" if (number("min"), number("max")) == (Some(0.0), Some(6.0)) => gate("relu6"),
        name @ ("erf" | "tanh" | "sigmoid" | "hardsigmoid") => gate(name),
        _ => None,
    }
}

/// The operation that computes `form`, and GELU's `approximate`.
fn recognise(form: Form, dtype: DType) -> Option<(&'static str, Option<&'static str>)> {
    let (half, root) = (line(0.5), FRAC_2_PI.sqrt());
    let known = [
        (ZERO, line(1.0), "sigmoid", line(1.0), ("silu", None)),
        (half, half, "erf", line(FRAC_1_SQRT_2), ("gelu", Some("none"))),
        (half, half, "tanh", [0.0, root, 0.0, 0.044715 * root], ("gelu", Some("tanh"))),
        (ZERO, line(1.0), "hardsigmoid", line(1.0), ("hardswish", None)),
        (ZERO, line(1.0 / 6.0), "relu6", [3.0, 1.0, 0.0, 0.0], ("hardswish", None)),
    ];
    // Published models write their constants with six digits or more.
    let tolerance = if dtype == DType::F64 { 1e-14 } else { 5e-6 };
    let close = |a: Polynomial, b: Polynomial| a.into_iter().zip(b).all(|(a, b)| (a - b).abs() <= tolerance * b.abs());
    let (gate, inner) = form.gate?;
    known
        .into_iter()
        .find(|own| own.2 == gate && close(form.plain, own.0) && close(form.gated, own.1) && close(inner, own.3))
        .map(|own| own.4)
}

pub fn run(graph: &mut Draft) -> Result<()> {
    graph.rewrite(Layouts::Changed, |graph, node| {
        let (true, [Some(traced)]) = (matches!(node.name(), "mul" | "div"), &node.results[..]) else { return Ok(None) };
        // `x` is one of the factors, which are at most three steps away.
        let mut candidates = node.operands().to_vec();
        for _ in 0..2 {
            let further: Vec<_> = candidates
                .iter()
                .filter_map(|&value| graph.made_by(value, &["mul", "div"]))
                .flat_map(|own| own.operands())
                .collect();
            candidates.extend(further);
        }
        candidates.retain(|&x| traced.0.is_float() && graph.traced(x) == Some(traced));
        let found = candidates
            .into_iter()
            .find_map(|x| Some((x, recognise(form_of_node(graph, node, x, DEEPEST)?, traced.0)?)));
        let Some((x, (name, approximate))) = found else { return Ok(None) };
        let arguments: Vec<_> =
            [("input", x.into())].into_iter().chain(approximate.map(|own| ("approximate", own.into()))).collect();
        graph.replace(node, name, &arguments, graph.parts_between(&[x], node))
    })
}
