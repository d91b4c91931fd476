//! ReLU and `clamp` also write a mask for a backward pass that never comes. Without it they can join a chain.

use super::tape::{Launch, Place, Tape, Work};
use rushlight_base::Primitive;
use rushlight_base::primitive::{BinaryOp, Immediate};
use rushlight_tensor::Scalar;

pub fn drop_unread(tape: &mut Tape) {
    let spans = tape.spans();
    for launch in std::mem::take(&mut tape.launches) {
        let bounds = match launch.work {
            Work::Primitive(Primitive::Rectify { slope: 0.0 }) => vec![(BinaryOp::Maximum, 0.0)],
            Work::Primitive(Primitive::Bound { low, high }) => {
                vec![(BinaryOp::Maximum, low), (BinaryOp::Minimum, high)]
            }
            _ => Vec::new(),
        };
        let is_unread = |block: usize| spans[block].len() == 1 && matches!(tape.places[block], Place::Temporary(_));
        if bounds.is_empty() || !launch.writes().nth(1).is_some_and(|mask| is_unread(mask.block)) {
            tape.launches.push(launch);
            continue;
        }
        let (mut x, y) = (&launch.inputs[0], &launch.outputs[0]);
        for (op, bound) in bounds {
            let work = Work::Primitive(Primitive::Binary(op, Some(Immediate::Right(Scalar::Float(bound)))));
            tape.launches.push(Launch { work, inputs: vec![x.clone()], outputs: vec![y.clone()], step: launch.step });
            x = y;
        }
    }
}
