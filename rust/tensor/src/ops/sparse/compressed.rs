//! The CSR and CSC forms. A line is a row of the one, and a column of the other.

use super::entries::{Entries, neighbours};
use super::places::{Format, Places};
use crate::autograd::named;
use crate::ops::join::stack;
use crate::{DType, Result, Tensor};
use rushlight_base::Layout;
use rushlight_base::layout::checked_numel;

/// PyTorch's names for the two index tensors.
fn names(format: Format) -> [&'static str; 2] {
    if format == Format::Csr { ["crow_indices", "col_indices"] } else { ["ccol_indices", "row_indices"] }
}

/// The number of matrices, the number of lines in each, and their length.
fn sizes(shape: &[usize], rank: usize, format: Format) -> [usize; 3] {
    let (matrices, rows, columns) = (shape[..rank - 2].iter().product(), shape[rank - 2], shape[rank - 1]);
    if format == Format::Csc { [matrices, columns, rows] } else { [matrices, rows, columns] }
}

/// The column of 0, `step`, `2 * step` and so on, with a row for each of the `matrices`.
fn offsets(matrices: usize, step: usize, like: &Tensor) -> Result<Tensor> {
    Tensor::positions(matrices, like.device())?.mul(step as i64)?.unsqueeze(1)
}

pub(super) fn index(tensor: &Tensor, format: Format, part: usize) -> Result<Tensor> {
    let (wanted, found) = (format.name(), tensor.layout_name());
    ensure!(wanted == found, Runtime, "expected a {wanted} tensor, not a {found} one");
    Ok(tensor.places()?.indices().remove(part))
}

pub(super) fn checked(
    [starts, plain]: [&Tensor; 2],
    values: &Tensor,
    shape: &[usize],
    format: Format,
    in_order: bool,
) -> Result<Tensor> {
    checked_numel(shape)?;
    let ([first, second], dtype, rank) = (names(format), starts.dtype(), starts.dim() + 1);
    ensure!(
        matches!(dtype, DType::I32 | DType::I64) && plain.dtype() == dtype,
        Runtime,
        "{first} and {second} must both be int32 or both int64, not {dtype} and {}",
        plain.dtype()
    );
    let fits = (2..=shape.len()).contains(&rank)
        && starts.shape() == [&shape[..rank - 2], &[sizes(shape, rank, format)[1] + 1]].concat()
        && plain.shape().split_last().is_some_and(|(_, batch)| *batch == shape[..rank - 2])
        && values.shape() == [plain.shape(), &shape[rank..]].concat();
    ensure!(
        fits,
        Runtime,
        "{first} of shape {:?}, {second} of shape {:?} and values of shape {:?} do not make a tensor of size {shape:?}",
        starts.shape(),
        plain.shape(),
        values.shape()
    );
    let places = Places::new(&[starts.clone(), plain.clone()], format, shape);
    let entries = places.entries()?.transposed_if(format == Format::Csc);
    let line = if format == Format::Csr { "row" } else { "column" };
    ensure!(!in_order || entries.are_in_order()?, Runtime, "the {second} of each {line} must be sorted and distinct");
    places.with_values(values)
}

/// Checks contiguous copies of the indices, and gives their entries with a row for each line.
pub(super) fn entries(copies: &[Tensor], places: &Places) -> Result<Entries> {
    let ([first, second], count) = (names(places.format), places.count());
    let [matrices, lines, length] = sizes(&places.shape, places.rank(), places.format);
    let starts = copies[0].to_dtype(DType::I64)?.reshape_to(&[matrices, lines + 1])?;
    let plain = copies[1].to_dtype(DType::I64)?.reshape_to(&[matrices, count])?;
    let [from, to] = neighbours(&starts)?;
    ensure!(!starts.select(1, 0)?.ne(0)?.any_true()?, Runtime, "{first} must start with 0");
    let wrong_end = starts.select(1, -1)?.ne(count as i64)?.any_true()?;
    ensure!(!wrong_end, Runtime, "{first} must end with the number of values, which is {count}");
    ensure!(!to.lt(&from)?.any_true()?, Runtime, "{first} must never decrease");
    let outside = plain.lt(0)?.bitwise_or(plain.ge(length as i64)?)?.any_true()?;
    ensure!(!outside, Runtime, "one of the {second} is out of bounds for a dimension with size {length}");
    let joined = |indices: Tensor, step| match matrices {
        1 => indices.flatten(0, 1),
        _ => indices.add(offsets(matrices, step, &indices)?)?.flatten(0, 1),
    };
    Entries::from_starts(&joined(from, count)?, (matrices * length, joined(plain, length)?))
}

pub(super) fn coordinates(places: &Places) -> Result<Tensor> {
    let (entries, rank) = (places.entries()?, places.rank());
    let (mut outer, mut columns, mut reversed) = (entries.rows().clone(), entries.columns().clone(), Vec::new());
    if rank > 2 {
        columns = columns.remainder(places.shape[rank - 1].max(1) as i64)?;
    }
    reversed.push(columns);
    for &size in places.shape[1..rank - 1].iter().rev() {
        reversed.push(outer.remainder(size.max(1) as i64)?);
        outer = outer.floor_divide(size.max(1) as i64)?;
    }
    stack(&[outer].into_iter().chain(reversed.into_iter().rev()).collect::<Vec<_>>(), 0)
}

pub(super) fn convert(tensor: &Tensor, format: Format, dense_dim: Option<i64>) -> Result<Tensor> {
    let own = tensor.places().ok().map(|places| (tensor.dim() - places.rank()) as i64);
    let (dense_dim, dims) = (dense_dim.or(own).unwrap_or(0), tensor.dim() as i64);
    ensure!(own.is_none_or(|own| own == dense_dim), Runtime, "a sparse tensor keeps its number of dense dimensions");
    ensure!(
        (0..=dims - 2).contains(&dense_dim),
        Runtime,
        "{} needs two sparse dimensions, and shape {:?} with {dense_dim} dense ones lacks them",
        format.name(),
        tensor.shape()
    );
    if tensor.layout_name() == format.name() {
        return Ok(tensor.clone());
    }
    let source = if tensor.is_sparse() { tensor.coalesce()? } else { tensor.to_coo(Some(dims - dense_dim))? };
    let dtype = source.places()?.indices()[0].dtype();
    named(if format == Format::Csr { "ToSparseCsrBackward0" } else { "ToSparseCscBackward0" }, || {
        compress(&source, format, dtype)
    })
}

/// `source` is coalesced, or in the other compressed form. `dtype` is that of the new indices.
pub(super) fn compress(source: &Tensor, format: Format, dtype: DType) -> Result<Tensor> {
    let old = source.places()?;
    let (entries, batch) = (old.entries()?.transposed_if(format == Format::Csc), &old.shape[..old.rank() - 2]);
    let (grouped, [matrices, lines, length]) = (entries.by_row()?, sizes(&old.shape, old.rank(), format));
    let count = grouped.columns.numel() / matrices.max(1);
    // Each matrix's last element is also the next one's first.
    let windows = Layout { shape: [matrices, lines + 1][..].into(), strides: [lines, 1][..].into(), offset: 0 };
    let starts = grouped.starts.with_layout(windows)?.sub(offsets(matrices, count, source)?)?;
    let uneven = count * matrices != grouped.columns.numel()
        || (matrices > 1 && starts.select(1, -1)?.ne(count as i64)?.any_true()?);
    ensure!(!uneven, Runtime, "each matrix of a {} batch must have as many values as the others", format.name());
    let plain = grouped.columns.reshape_to(&[matrices, count])?.sub(offsets(matrices, length, source)?)?;
    let finished = |indices: Tensor| indices.reshape_to(&[batch, &indices.shape()[1..]].concat())?.to_dtype(dtype);
    let places = Places::new(&[finished(starts)?, finished(plain)?], format, &old.shape);
    places.with_values(&grouped.arrange(&source.listed_values()?)?.reshape_to(&places.shape_of_values())?)
}

pub(super) fn transpose(tensor: &Tensor, first: usize, second: usize) -> Result<Tensor> {
    let mut places = tensor.places()?;
    let rank = places.rank();
    let of_matrix = [first.min(second), first.max(second)] == [rank - 2, rank - 1];
    ensure!(
        of_matrix,
        NotImplemented,
        "only the two sparse dimensions of a {} tensor can be swapped",
        tensor.layout_name()
    );
    places.shape.swap(first, second);
    places.format = Format::compressed(places.format == Format::Csr);
    places.with_values(&tensor.sparse_values()?)
}
