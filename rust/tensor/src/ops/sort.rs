//! Ordering and searching.

use super::slice::resized;
use crate::autograd::without_derivative;
use crate::promotion::result_type;
use crate::registry::{Named, Value};
use crate::{DType, Result, Tensor};
use rushlight_base::Primitive;

operations! {
    /// The `values` in order along `dim`, with the `indices` they came from. The sort is always stable, and NaN is largest.
    [BOTH | OUT] sort(input: &Tensor, dim: i64 = -1, descending: bool = False; _stable: Option<bool> = None)
        => input.sorted("SortBackward0", None, dim, descending).map(Named::values_and_indices);
    /// The indices that would sort the tensor along `dim`.
    [BOTH | OUT] argsort(input: &Tensor, dim: i64 = -1, descending: bool = False; _stable: Option<bool> = None)
        => input.order(None, dim, descending);
    /// The `k` largest or smallest `values` along `dim`, in order, with their `indices`.
    [BOTH | OUT] topk(input: &Tensor, k: i64, dim: i64 = -1, largest: bool = True, _sorted: bool = True)
        => input.sorted("TopkBackward0", Some(k), dim, largest).map(Named::values_and_indices);
    /// For each value, how many entries of its sorted row lie below it, or with `right`, not above it.
    /// The rows are one vector, or share all but the last dimension with the values.
    [INTERNAL] searchsorted(rows: &Tensor, values: &Tensor, right: bool = False) => rows.searchsorted(values, right);
    /// The indices of the non-zero elements: one row for each, or with `as_tuple`, one vector for each dimension.
    [BOTH | OUT; shape_from(["input"])] nonzero(input: &Tensor; as_tuple: bool = False)
        => if as_tuple { input.nonzero_by_dimension().map(Value::from) } else { input.nonzero().map(Value::from) };
}

impl Tensor {
    fn order(&self, first: Option<i64>, dim: i64, descending: bool) -> Result<Tensor> {
        let _constant = without_derivative();
        let (dim, last) = (self.wrap_dim(dim)?, self.dim().saturating_sub(1));
        let [outer, length, inner] = self.shape_around(dim);
        let count = first.unwrap_or(length as i64);
        ensure!((0..=length as i64).contains(&count), Runtime, "k is {count}, but dimension {dim} has size {length}");
        let count = if self.dim() == 0 { 1 } else { count as usize };
        let rows = self.move_dimension(dim, last)?.contiguous()?;
        let index = self.empty_as(&resized(rows.shape(), last, count), DType::I64)?;
        launch!(Primitive::Sort { descending }, [rows.shaped(&[outer * inner, length])] => [index.shaped(&[outer * inner, count])])?;
        index.move_dimension(last, dim)?.contiguous()
    }

    pub(super) fn sorted(
        &self,
        node: &'static str,
        first: Option<i64>,
        dim: i64,
        descending: bool,
    ) -> Result<(Tensor, Tensor)> {
        let index = self.order(first, dim, descending)?;
        Ok((self.gather_as(node, self.wrap_dim(dim)?, &index, index.shape())?, index))
    }

    pub(super) fn searchsorted(&self, values: &Tensor, right: bool) -> Result<Tensor> {
        let _constant = without_derivative();
        let Some((&length, batch)) = self.shape().split_last() else {
            bail!(Runtime, "the sorted sequence cannot be 0-dim")
        };
        ensure!(
            batch.is_empty() || values.shape().split_last().is_some_and(|(_, theirs)| theirs == batch),
            Runtime,
            "sequences of shape {:?} and values of shape {:?} differ before the last dimension",
            self.shape(),
            values.shape()
        );
        self.require_kernels().and(values.require_kernels())?;
        let dtype = Some(result_type(&[self, values])?).filter(|dtype| dtype.is_float()).unwrap_or(DType::I64);
        let rows: usize = batch.iter().product();
        let shape = [rows, values.numel() / rows.max(1)];
        let (sorted, values) = (self.to_dtype(dtype)?.contiguous()?, values.to_dtype(dtype)?.contiguous()?);
        let index = self.empty_as(values.shape(), DType::I64)?;
        launch!(Primitive::SearchSorted { right }, [sorted.shaped(&[rows, length]), values.shaped(&shape)] => [index.shaped(&shape)])?;
        Ok(index)
    }

    /// The row-major positions of the non-zero elements.
    pub(super) fn nonzero_positions(&self) -> Result<Tensor> {
        self.require_values_for_shape()?;
        let _constant = without_derivative();
        let mask = self.to_dtype(DType::Bool)?.contiguous()?;
        let positions = self.empty_as(&[mask.sum_all()?.item()?.to_i64() as usize], DType::I64)?;
        launch!(Primitive::Nonzero, [mask.shaped(&[mask.numel()])] => [&positions])?;
        Ok(positions)
    }

    pub(super) fn nonzero_by_dimension(&self) -> Result<Vec<Tensor>> {
        let _constant = without_derivative();
        let mut rest = self.nonzero_positions()?;
        let mut indices = Vec::new();
        for &size in self.shape().iter().skip(1).rev() {
            indices.push(rest.remainder(size.max(1) as i64)?);
            rest = rest.floor_divide(size.max(1) as i64)?;
        }
        indices.push(rest);
        indices.reverse();
        Ok(indices)
    }

    fn nonzero(&self) -> Result<Tensor> {
        let _constant = without_derivative();
        super::join::stack(&self.nonzero_by_dimension()?, 1)?.narrow(1, 0, self.dim() as i64)
    }
}
