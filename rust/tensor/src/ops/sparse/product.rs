//! Matrix products in which an operand is sparse, and dense products that are wanted only at some places.
//!
//! Each sum is one row's, in the stored order of its entries. A product with the transpose has tables of its own, so it
//! needs no scatter, and its bits do not depend on the number of threads either.

use super::compressed;
use super::entries::{Entries, run_of_each};
use super::places::{Format, Places};
use crate::autograd::{Call, named};
use crate::ops::join::{cat, stack};
use crate::ops::rows::sum_rows;
use crate::promotion::accumulation_type;
use crate::{DType, Result, Scalar, Tensor};
use rushlight_base::Primitive;
use rushlight_base::layout::broadcasts_to;
use rushlight_base::primitive::Combine;

const IMAGINARY_UNIT: Scalar = Scalar::Complex(0.0, 1.0);
/// How many terms of a product of two sparse matrices exist at a time, unless one row has more.
const TERMS_IN_A_BLOCK: i64 = 1 << 20;

/// The places of a sparse matrix, or of a batch, whose elements are numbers.
fn places_of_matrix(tensor: &Tensor) -> Result<Places> {
    let places = tensor.places()?;
    let usable = places.rank() >= 2 && places.rank() == tensor.dim();
    ensure!(usable, NotImplemented, "sparse products take a matrix with two sparse dimensions, and no dense one");
    Ok(places)
}

/// `a @ b`, where the inner sizes and the dtypes agree.
pub(crate) fn matmul(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    a.require("numbers", |dtype| dtype != DType::Bool)?;
    named("MmBackward0", || match (a.is_sparse(), b.is_sparse()) {
        (true, true) => sparse_times_sparse(a, b),
        (true, false) if b.dim() == 1 => times_dense(a, false, &b.unsqueeze(1)?)?.squeeze(Some(&[-1])),
        (true, false) => times_dense(a, false, b)?.contiguous(),
        _ if a.dim() == 1 => times_dense(b, true, &a.unsqueeze(1)?)?.squeeze(Some(&[-1])),
        _ => times_dense(b, true, &a.mt()?)?.mt()?.contiguous(),
    })
}

/// The sparse matrices, or their transposes, times dense ones.
fn times_dense(sparse: &Tensor, transposed: bool, dense: &Tensor) -> Result<Tensor> {
    let (places, values) = (places_of_matrix(sparse)?, sparse.listed_values()?);
    let ((batch, matrix), (theirs, _)) =
        (sparse.shape().split_at(sparse.dim() - 2), dense.shape().split_at(dense.dim() - 2));
    let (m, n, k) = (matrix[usize::from(transposed)], matrix[usize::from(!transposed)], dense.shape()[dense.dim() - 1]);
    if batch.is_empty() && theirs.is_empty() {
        return product(&places, transposed, &values, dense);
    }
    if batch.is_empty() {
        // The dense matrices stand side by side.
        let wide = dense.move_dimension(theirs.len(), 0)?.flatten(1, -1)?;
        let y = product(&places, transposed, &values, &wide)?;
        return y.reshape_to(&[&[m], theirs, &[k]].concat())?.move_dimension(0, theirs.len());
    }
    ensure!(
        broadcasts_to(theirs, batch),
        Runtime,
        "the batch {theirs:?} does not broadcast to the sparse batch {batch:?}"
    );
    let tall = dense.expand_to(&[batch, &[n, k]].concat())?.flatten(0, -2)?;
    product(&places, transposed, &values, &tall)?.reshape_to(&[batch, &[m, k]].concat())
}

/// The matrix with `values` at `places`, or its transpose, times `x`. It and `dots` are each other's derivatives.
fn product(places: &Places, transposed: bool, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let mut call = Call::begin(&[values, x]);
    call.save_for(1, values)?;
    call.save_for(0, x)?;
    places.save(&mut call)?;
    let y = sum_by_row(&places.entries()?.transposed_if(transposed), values, x)?;
    call.finish("MmBackward0", y, move |b| {
        let (grad, places) = (b.grad()?.contiguous()?, Places::saved(b, 2)?);
        grads![b; dots(&places, transposed, &grad, &b.saved(1)?)?, product(&places, !transposed, &b.saved(0)?, &grad)?]
    })
}

/// For each place `(i, j)`, or with `transposed` `(j, i)`, the sum of `left[i] * right[j]`.
fn dots(places: &Places, transposed: bool, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    let mut call = Call::begin(&[left, right]);
    call.save_for(1, left)?;
    call.save_for(0, right)?;
    places.save(&mut call)?;
    let y = dot_by_entry(&places.entries()?.transposed_if(transposed), left, right)?;
    call.finish("SampledMmBackward0", y, move |b| {
        let (grad, places) = (b.grad()?, Places::saved(b, 2)?);
        grads![b; product(&places, transposed, &grad, &b.saved(1)?)?, product(&places, !transposed, &grad, &b.saved(0)?)?]
    })
}

/// A complex matrix as a real one, twice as wide.
fn as_real(matrix: &Tensor) -> Result<Tensor> {
    matrix.contiguous()?.view_as_real()?.flatten(1, 2)
}

/// A hook for saved tensors can give back other places than it was given.
fn check_fit(fits: bool) -> Result<()> {
    ensure!(fits, Runtime, "the sparse matrix no longer fits its values or the dense operand");
    Ok(())
}

fn sum_by_row(entries: &Entries, values: &Tensor, x: &Tensor) -> Result<Tensor> {
    let ([m, n], k, dtype) = (entries.sizes(), x.shape()[1], x.dtype());
    check_fit(x.shape()[0] == n && values.shape() == entries.rows().shape())?;
    if dtype.is_complex() {
        let x = as_real(x)?;
        let times = |part: Tensor| sum_by_row(entries, &part, &x)?.reshape_to(&[m, k, 2])?.pairs_to_complex();
        return times(values.real()?)?.add(times(values.imag()?)?.mul(IMAGINARY_UNIT)?);
    }
    if !dtype.is_float() {
        return sum_rows(x, entries.columns(), entries.rows(), m, Some(values), false);
    }
    let (y, x, rows) = (x.new_empty(&[m, k])?, x.contiguous()?, entries.by_row()?);
    let values = rows.arrange(values)?.to_dtype(accumulation_type(dtype))?.contiguous()?;
    launch!(Primitive::SparseMatMul, [x.shaped(&[1, n, k]), &rows.starts, &rows.columns, &values] => [y.shaped(&[1, m, k])])?;
    Ok(y)
}

fn dot_by_entry(entries: &Entries, left: &Tensor, right: &Tensor) -> Result<Tensor> {
    check_fit([left.shape()[0], right.shape()[0]] == entries.sizes())?;
    if left.dtype().is_complex() {
        let (left, right) = (as_real(left)?, right.conj()?);
        let part = |right: &Tensor| dot_by_entry(entries, &left, &as_real(right)?);
        return stack(&[part(&right)?, part(&right.mul(IMAGINARY_UNIT)?)?], 1)?.pairs_to_complex();
    }
    let (y, left, right) = (left.new_empty(entries.rows().shape())?, left.contiguous()?, right.contiguous()?);
    launch!(Primitive::SampledDots, [&left, &right, entries.rows(), entries.columns()] => [&y])?;
    Ok(y)
}

pub(super) fn sampled(sparse: &Tensor, a: &Tensor, b: &Tensor) -> Result<Tensor> {
    let (places, shape) = (places_of_matrix(sparse)?, sparse.shape());
    a.strided_storage().and(b.strided_storage())?;
    a.require("floating-point or complex numbers", DType::is_inexact)?;
    a.require_same_dtype("mat1", b, "mat2")?;
    let ((batch, matrix), k) = (shape.split_at(shape.len() - 2), a.shape().last().copied().unwrap_or(0));
    ensure!(
        a.shape() == [batch, &[matrix[0], k]].concat() && b.shape() == [batch, &[k, matrix[1]]].concat(),
        Runtime,
        "shapes {:?} and {:?} do not multiply to the sparse tensor's shape {shape:?}",
        a.shape(),
        b.shape()
    );
    dots(&places, false, &a.flatten(0, -2)?, &b.mt()?.flatten(0, -2)?)?.reshape_to(&places.shape_of_values())
}

pub(super) fn extreme(sparse: &Tensor, x: &Tensor, largest: bool) -> Result<Tensor> {
    let fits = sparse.dim() == 2 && x.dim() == 2 && sparse.shape()[1] == x.shape()[0];
    ensure!(fits, Runtime, "shapes {:?} and {:?} are not matrices that multiply", sparse.shape(), x.shape());
    x.strided_storage()?;
    x.require_float()?;
    sparse.require_same_dtype("the sparse matrix", x, "the dense one")?;
    let (sparse, shape) = (sparse.coalesce()?, [sparse.shape()[0], x.shape()[1]]);
    let entries = places_of_matrix(&sparse)?.entries()?;
    let rows = entries.by_row()?;
    let values = rows.arrange(&sparse.sparse_values()?)?;
    let mut call = Call::begin(&[&values, x]);
    let y = x.new_empty(&shape)?;
    let winners = call.is_recording().then(|| x.empty_as(&shape, DType::I64)).transpose()?;
    let (dense, wide) = (x.contiguous()?, values.to_dtype(accumulation_type(x.dtype()))?.contiguous()?);
    launch!(Primitive::SparseExtreme { largest }, [&dense, &rows.starts, &rows.columns, &wide] => [&y, &winners])?;
    let (count, n) = (values.numel(), x.shape()[0]);
    if let Some(winners) = &winners {
        call.save_for(1, &values)?;
        call.save_for(0, x)?;
        call.save(winners)?;
        // The winner of an empty row is one more entry, in one more column. The gradients of both are dropped.
        call.save(&rows.columns.pad(&[0, 1], (n as i64).into())?)?;
    }
    call.finish("SparseMmReduceImplBackward0", y, move |b| {
        let (grad, winners) = (b.grad()?, b.saved(2)?.flatten(0, 1)?);
        let of_winners = |table: Tensor| table.index_select(0, &winners)?.reshape_to(&shape);
        let columns = of_winners(b.saved(3)?)?;
        let added_up = |sizes: &[usize], index: &Tensor, terms: Tensor| {
            let total = grad.new_zeros(sizes)?;
            total.scatter_(0, index, &terms, Some(Combine::Sum))?;
            total.narrow(0, 0, sizes[0] as i64 - 1)
        };
        let chosen = |x: Tensor| x.pad(&[0, 0, 0, 1], 0.into())?.gather(0, &columns);
        grads![b;
            added_up(&[count + 1], &winners, grad.mul(chosen(b.saved(1)?)?)?.flatten(0, 1)?)?,
            added_up(&[n + 1, shape[1]], &columns, grad.mul(of_winners(b.saved(0)?.pad(&[0, 1], 0.into())?)?)?)?
        ]
    })
}

/// Lists each product of two values, and merges those at one place, some rows at a time. Two COO matrices give a COO
/// matrix, and any others CSR.
fn sparse_times_sparse(a: &Tensor, b: &Tensor) -> Result<Tensor> {
    ensure!(
        a.dim() == 2 && b.dim() == 2,
        NotImplemented,
        "a product of two sparse tensors takes matrices, and no batch"
    );
    a.require_values_for_shape()?;
    let (ours, theirs, shape) = (places_of_matrix(a)?, places_of_matrix(b)?, [a.shape()[0], b.shape()[1]]);
    rushlight_base::layout::checked_numel(&shape)?;
    let (our_entries, their_entries) = (ours.entries()?, theirs.entries()?);
    let (left, right) = (our_entries.by_row()?, their_entries.by_row()?);
    let (rows, factors) = (left.arrange(our_entries.rows())?, left.arrange(&a.sparse_values()?)?);
    let others = right.arrange(&b.sparse_values()?)?;
    // Each of our entries meets a run of theirs.
    let firsts = right.starts.index_select(0, &left.columns)?;
    let lengths = right.starts.index_select(0, &left.columns.add(1)?)?.sub(&firsts)?;
    let terms_before = lengths.cumsum(0)?.pad(&[1, 0], 0.into())?;
    // For each row, how many entries and terms come before it.
    let (starts, terms) = (left.starts.to_vec::<i64>()?, terms_before.index_select(0, &left.starts)?.to_vec::<i64>()?);
    let (mut indices, mut values, mut row) = (Vec::new(), Vec::new(), 0);
    while row < shape[0] || indices.is_empty() {
        let end =
            (terms.partition_point(|&before| before <= terms[row] + TERMS_IN_A_BLOCK) - 1).max(row + 1).min(shape[0]);
        let count = (terms[end] - terms[row]) as usize;
        let run_starts = terms_before.narrow(0, starts[row], starts[end] - starts[row])?.sub(terms[row])?;
        let run = run_of_each(&run_starts, count)?;
        let within = Tensor::positions(count, a.device())?.sub(run_starts.index_select(0, &run)?)?;
        let own = run.add(starts[row])?;
        let met = firsts.index_select(0, &own)?.add(within)?;
        let places = stack(&[rows.index_select(0, &own)?, right.columns.index_select(0, &met)?], 0)?;
        let wide = |values: Tensor| values.to_dtype(accumulation_type(a.dtype()));
        let products = wide(factors.index_select(0, &own)?)?.mul(wide(others.index_select(0, &met)?)?)?;
        let block = Tensor::sparse_coo(&places, &products, &shape, false)?.coalesce()?;
        indices.push(block.coo()?.indices);
        values.push(block.sparse_values()?.to_dtype(a.dtype())?);
        row = end;
    }
    let product = Tensor::sparse_coo(&cat(&indices, 1)?, &cat(&values, 0)?, &shape, true)?;
    let is_coo = !ours.format.is_compressed() && !theirs.format.is_compressed();
    if is_coo { Ok(product) } else { compressed::compress(&product, Format::Csr, DType::I64) }
}
