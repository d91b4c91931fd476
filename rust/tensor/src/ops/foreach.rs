//! One formula or norm for a whole list of tensors, with one launch for each device and dtype.
//!
//! These are short cuts for a loop over the list. They answer `None`, having changed nothing, unless all the tensors are
//! plain floats without gaps that need no gradient. The caller then runs that loop, which also raises any error.

use super::copy::result_layout;
use crate::autograd::without_derivative;
use crate::dispatch::{IntoArgument, launch};
use crate::promotion::accumulation_type;
use crate::{DType, Device, Result, Tensor, is_grad_enabled};
use rushlight_base::Primitive;
use rushlight_base::layout::same_dims;
use rushlight_base::primitive::{BinaryOp, Formula, Norm};

/// The arguments of a `_foreach_` operation.
#[derive(Default)]
pub struct Lists {
    /// From one to three equally long lists.
    pub tensors: Vec<Vec<Tensor>>,
    /// A number for each entry of those.
    pub numbers: Option<Vec<f64>>,
    /// A 0-dim tensor that multiplies each number, or stands for it.
    pub scale: Option<Tensor>,
}

fn is_plain(tensor: &Tensor) -> bool {
    let has_memory = !tensor.is_sparse() && tensor.device().holds_values() && tensor.location().is_ok();
    let is_float = tensor.dtype().is_float() && tensor.dtype().has_kernels();
    has_memory && is_float && tensor.layout().is_dense() && !(is_grad_enabled() && tensor.requires_grad())
}

/// Whether the same place in memory holds the same entry of both.
fn lie_alike(a: &Tensor, b: &Tensor) -> bool {
    let agrees = |dim: usize| a.shape()[dim] == 1 || a.strides()[dim] == b.strides()[dim];
    a.device() == b.device() && same_dims(a.shape(), b.shape()) && (a.numel() == 0 || (0..a.dim()).all(agrees))
}

/// The formula of an operation, and the sign of its numbers.
fn formula_of(name: &str, lists: &Lists) -> Option<(Formula, f64)> {
    let binary = Formula::Binary;
    let formula = match (name, lists.tensors.len(), lists.numbers.is_some() || lists.scale.is_some()) {
        ("zero", 1, false) => Formula::Zero,
        ("clone", 1, false) | ("copy", 2, false) => Formula::Copy,
        (_, 1, false) => Formula::Unary(*Formula::UNARY.iter().find(|op| op.name().eq_ignore_ascii_case(name))?),
        ("add" | "sub", 1 | 2, _) => Formula::AddScaled,
        ("addcmul", 3, _) => Formula::AddProduct,
        ("addcdiv", 3, _) => Formula::AddQuotient,
        ("lerp", 2, true) | ("lerp", 3, false) => Formula::Lerp,
        (_, 1, true) | (_, 2, false) => match name {
            "mul" => binary(BinaryOp::Mul),
            "div" => binary(BinaryOp::Div),
            "pow" => binary(BinaryOp::Pow),
            "maximum" | "clamp_min" => binary(BinaryOp::Maximum),
            "minimum" | "clamp_max" => binary(BinaryOp::Minimum),
            _ => return None,
        },
        _ => return None,
    };
    Some((formula, if name == "sub" { -1.0 } else { 1.0 }))
}

/// Whether the jobs may run in any order: a target overlaps nothing but an operand of its own job that it is.
fn are_independent(targets: &[Tensor], operands: &[Vec<Tensor>], scale: Option<&Tensor>) -> bool {
    let span = |tensor: &Tensor| {
        let start = tensor.location().map_or(0, <*mut u8>::addr);
        (start, start + tensor.numel() * tensor.dtype().size())
    };
    let mut written: Vec<_> = targets.iter().map(span).zip(0..).filter(|((start, end), _)| start < end).collect();
    written.sort_unstable();
    let is_free = |job: usize, tensor: &Tensor| {
        let own @ (start, end) = span(tensor);
        let before = &written[..written.partition_point(|(other, _)| other.0 < end)];
        start == end || before.last().is_none_or(|&(other, writer)| other.1 <= start || (other, writer) == (own, job))
    };
    written.windows(2).all(|pair| pair[0].0.1 <= pair[1].0.0)
        && operands.iter().all(|list| list.iter().enumerate().all(|(job, tensor)| is_free(job, tensor)))
        && scale.is_none_or(|scale| is_free(usize::MAX, scale))
}

/// The places from 0 to `count` that have each key.
fn groups<Key: PartialEq>(count: usize, key: impl Fn(usize) -> Key) -> Vec<(Key, Vec<usize>)> {
    let mut groups: Vec<(Key, Vec<usize>)> = Vec::new();
    for place in 0..count {
        let own = key(place);
        match groups.iter_mut().find(|(other, _)| *other == own) {
            Some((_, members)) => members.push(place),
            None => groups.push((own, vec![place])),
        }
    }
    groups
}

/// The operation `_foreach_NAME`. With `in_place` it changes the first list, and the answer is empty.
pub fn foreach(name: &str, lists: &Lists, in_place: bool) -> Result<Option<Vec<Tensor>>> {
    let Some((formula, mut factor)) = formula_of(name, lists) else { return Ok(None) };
    let (first, others, mut scale) = (&lists.tensors[0], &lists.tensors[1..], lists.scale.as_ref());
    let fits = |job: usize, a: &Tensor| {
        let goes_with = |b: &Tensor| is_plain(b) && lie_alike(a, b) && (b.dtype() == a.dtype() || name == "copy");
        let scales = |scale: &Tensor| {
            let keeps_dtype = in_place || a.dim() > 0 || a.dtype() == scale.dtype();
            keeps_dtype && (scale.device() == Device::Cpu || scale.device() == a.device())
        };
        is_plain(a)
            && others.iter().all(|list| goes_with(&list[job]))
            && scale.is_none_or(scales)
            && (!in_place || a.check_writable(is_grad_enabled(), false).is_ok())
    };
    let count = first.len();
    let suits = others.iter().map(Vec::len).chain(lists.numbers.as_ref().map(Vec::len)).all(|len| len == count)
        && scale.is_none_or(|scale| scale.dim() == 0 && is_plain(scale))
        && first.iter().enumerate().all(|(job, a)| fits(job, a))
        && (!in_place || are_independent(first, others, scale));
    if !suits {
        return Ok(None);
    }
    let _constant = without_derivative();
    if let Some(on_host) = scale.take_if(|scale| scale.device() == Device::Cpu) {
        factor *= on_host.item()?.to_f64();
    }
    let like = |a: &Tensor| Tensor::allocate(result_layout(a.shape(), &[a]), a.dtype(), a.device());
    let results = if in_place { Vec::new() } else { first.iter().map(like).collect::<Result<_>>()? };
    let (targets, operands) = match name {
        "zero" | "copy" => (first, others),
        _ => (if in_place { first } else { &results }, &lists.tensors[..]),
    };
    let kind = |job: usize| (first[job].device(), first[job].dtype(), operands.first().map(|list| list[job].dtype()));
    for ((_, dtype, _), jobs) in groups(count, kind) {
        let scale = scale.map(|scale| scale.to_dtype(accumulation_type(dtype))).transpose()?;
        let numbers: Vec<_> =
            jobs.iter().map(|&job| factor * lists.numbers.as_ref().map_or(1.0, |all| all[job])).collect();
        let own = jobs.iter().flat_map(|&job| (0..3).map(move |slot| operands.get(slot).map(|list| &list[job])));
        let inputs: Vec<_> = [scale.as_ref()].into_iter().chain(own).map(IntoArgument::into_argument).collect();
        let outputs: Vec<_> = jobs.iter().map(|&job| (&targets[job]).into_argument()).collect();
        launch(&Primitive::Foreach(formula, &numbers), &inputs, &outputs)?;
    }
    if in_place {
        first.iter().for_each(|target| target.data.storage().bump_version());
    }
    Ok(Some(results))
}

/// Copies each source to its `target`, which is new memory, if one launch on a GPU can. It answers whether it did.
pub(super) fn copy_at_once(sources: &[Tensor], target: impl Fn(usize) -> Result<Tensor>) -> Result<bool> {
    /// Fewer launches cost less than the table of jobs.
    const FEWEST: usize = 5;
    if sources.len() < FEWEST || !matches!(sources[0].device(), Device::Cuda(_)) {
        return Ok(false);
    }
    let targets = (0..sources.len()).map(target).collect::<Result<Vec<_>>>()?;
    if !sources.iter().zip(&targets).all(|(x, y)| is_plain(x) && x.dtype() == y.dtype() && lie_alike(x, y)) {
        return Ok(false);
    }
    let own = sources.iter().flat_map(|source| [Some(source), None, None]);
    let inputs: Vec<_> = [None].into_iter().chain(own).map(IntoArgument::into_argument).collect();
    let outputs: Vec<_> = targets.iter().map(IntoArgument::into_argument).collect();
    launch(&Primitive::Foreach(Formula::Copy, &vec![1.0; sources.len()]), &inputs, &outputs).map(|()| true)
}

/// The vector norm of each tensor, or with `together` one of all their elements.
pub fn foreach_norm(tensors: &[Tensor], order: f64, together: bool) -> Result<Option<Vec<Tensor>>> {
    let norm = match order {
        1.0 => Norm::One,
        2.0 => Norm::Two,
        f64::INFINITY if tensors.iter().all(|tensor| tensor.numel() > 0) => Norm::Infinity,
        _ => return Ok(None),
    };
    let kinds: Vec<((Device, DType), _)> = groups(tensors.len(), |job| (tensors[job].device(), tensors[job].dtype()));
    if !tensors.iter().all(is_plain) || (together && kinds.len() != 1) {
        return Ok(None);
    }
    let wanted = if together { &tensors[..1] } else { tensors };
    let results = wanted.iter().map(|tensor| tensor.new_empty(&[])).collect::<Result<Vec<_>>>()?;
    for (_, jobs) in kinds {
        let [inputs, outputs] = [tensors, &results].map(|all| {
            jobs.iter().filter_map(|&job| all.get(job)).map(IntoArgument::into_argument).collect::<Vec<_>>()
        });
        launch(&Primitive::Norms(norm), &inputs, &outputs)?;
    }
    Ok(Some(results))
}
