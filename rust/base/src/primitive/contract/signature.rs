//! The dtypes, shapes and strides that each primitive takes.

use super::layout;
use super::operand::{Operand, bit_mask, dense, strided};
use crate::layout::is_contiguous;
use crate::primitive::{
    BinaryOp, CHANNELS_LAST, Cell, Combine, Distribution, Formula, GROUP, GridSpec, MAX_QUANTIZED_TERMS, PANEL,
    Primitive, RecurrentSpec, Reduction, ScanOp, Window,
};
use crate::{Buffer, Buffers, DType, Dims, Result, bail, ensure, error};

/// The inputs and the outputs.
type Signature = (Vec<Operand>, Vec<Operand>);

macro_rules! signature {
    ($($input:expr),* => $($output:expr),*) => { (vec![$($input.clone()),*], vec![$($output.clone()),*]) };
}

fn present<'a>(buffers: Buffers<'a>, position: usize) -> Result<&'a Buffer<'a>> {
    buffers.optional(position).ok_or_else(|| error!(Runtime, "buffer {position} is missing"))
}

fn sizes<const N: usize>(buffer: &Buffer<'_>) -> Result<[usize; N]> {
    buffer.shape.try_into().map_err(|_| error!(Runtime, "shape {:?} must have {N} dimensions", buffer.shape))
}

fn positive_sizes<const N: usize>(buffer: &Buffer<'_>) -> Result<[usize; N]> {
    require!(buffer.numel() > 0);
    sizes(buffer)
}

fn resized(shape: &[usize], dim: usize, size: usize) -> Result<Dims> {
    require!(dim < shape.len());
    let mut shape = Dims::from_slice(shape);
    shape[dim] = size;
    Ok(shape)
}

/// The dtype of the parameters and statistics that go with `dtype`.
fn wide(dtype: DType) -> DType {
    if dtype.is_half() { DType::F32 } else { dtype }
}

fn has_channels_last(volumes: &Buffer<'_>) -> bool {
    let [shape, strides] = [volumes.shape, volumes.strides].map(|values| CHANNELS_LAST.map(|dim| values[dim]));
    is_contiguous(&shape, &strides)
}

impl Primitive<'_> {
    /// What the buffers must be, given the sizes and dtypes that the first of them have.
    pub(super) fn signature(&self, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<Signature> {
        use DType::{Bool, I64, U8};
        use Primitive::*;
        let (input, output) = (|position| present(inputs, position), |position| present(outputs, position));
        let Some(y) = outputs.0.iter().flatten().next() else { bail!(Runtime, "there is no output") };
        let x = inputs.0.iter().flatten().next().unwrap_or(y);
        require!(self.takes(x.dtype, y.dtype));
        // Most primitives have one dtype throughout, which `compare` then holds the others to.
        let dtype = x.dtype;
        let (like_x, like_y, any_strides) = (dense(dtype, x.shape), dense(dtype, y.shape), strided(dtype, y.shape));
        let vector = |size| dense(wide(dtype), &[size]);
        Ok(match *self {
            Fill(_) => signature!(=> any_strides),
            Copy => signature!(any_strides => strided(y.dtype, y.shape)),
            ConvertFloat8 => signature!(dense(dtype, y.shape) => dense(y.dtype, y.shape)),
            Arange { .. } => signature!(=> dense(dtype, &[y.numel()])),
            Unary(_) | Activate(_) | Binary(_, Some(_)) => signature!(any_strides => any_strides),
            Binary(_, None) | ActivateBackward(_) => signature!(any_strides, any_strides => any_strides),
            Compare(_, Some(_)) => signature!(any_strides => strided(Bool, y.shape)),
            Compare(_, None) => signature!(any_strides, any_strides => strided(Bool, y.shape)),
            Where => {
                let value = strided(y.dtype, y.shape);
                signature!(strided(Bool, y.shape), value, value => value)
            }

            Rectify { .. } | Bound { .. } => signature!(like_x => like_x, bit_mask(x.numel())),
            ApplyMask { .. } => signature!(like_x, bit_mask(x.numel()) => like_x),
            RandomMask(_) => signature!(=> bit_mask(8 * y.numel())),
            Random(Distribution::Bernoulli | Distribution::Gamma | Distribution::Poisson, _) => {
                signature!(like_y => like_y)
            }
            Random(..) => signature!(=> like_y),

            Reduce { .. } | SumOf(_) => {
                require!(x.numel() > 0 && x.shape.len() == y.shape.len());
                require!(x.shape.iter().zip(y.shape).all(|(before, after)| before == after || *after == 1));
                let counts = matches!(self, Reduce { op: Combine::Sum | Combine::Product, .. }) && !dtype.is_float();
                signature!(strided(dtype, x.shape) => dense(if counts { I64 } else { dtype }, y.shape))
            }
            ArgReduce { dim, .. } => {
                require!(x.numel() > 0);
                signature!(strided(dtype, x.shape) => dense(I64, &resized(x.shape, dim, 1)?))
            }
            Scan(op) => {
                let result = if matches!(op, ScanOp::ArgMax | ScanOp::ArgMin) { I64 } else { dtype };
                signature!(like_x => dense(result, &sizes::<3>(x)?))
            }
            Sort { .. } => {
                let ([rows, n], [_, k]) = (sizes(x)?, sizes(y)?);
                require!(k <= n);
                signature!(like_x => dense(I64, &[rows, k]))
            }
            SearchSorted { .. } => {
                let ([rows, _], [_, m]) = (sizes(x)?, sizes(y)?);
                signature!(like_x, dense(dtype, &[rows, m]) => dense(I64, &[rows, m]))
            }
            Nonzero => signature!(dense(Bool, &[x.numel()]) => dense(I64, &[y.numel()])),

            WrapIndex { .. } => signature!(dense(I64, y.shape) => dense(I64, y.shape)),
            Gather { dim } => {
                require!(dim < x.shape.len());
                signature!(strided(dtype, &resized(y.shape, dim, x.shape[dim])?), strided(I64, y.shape) => any_strides)
            }
            Scatter { dim, .. } => {
                require!(dim < y.shape.len());
                signature!(strided(I64, x.shape), strided(y.dtype, x.shape) => strided(y.dtype, &resized(x.shape, dim, y.shape[dim])?))
            }

            SparseMatMul => {
                let ([outer, _, inner], [_, m, _], count) = (sizes(x)?, sizes(y)?, input(2)?.numel());
                let values = if dtype == U8 { dense(DType::F32, &[count]) } else { vector(count) };
                signature!(like_x, dense(I64, &[m + 1]), dense(I64, &[count]), values => dense(dtype, &[outer, m, inner]))
            }
            SparseExtreme { .. } => {
                let ([_, k], [m, _], count) = (sizes(x)?, sizes(y)?, input(2)?.numel());
                let (y, winners) = (dense(dtype, &[m, k]), dense(I64, &[m, k]).optional());
                signature!(like_x, dense(I64, &[m + 1]), dense(I64, &[count]), vector(count) => y, winners)
            }
            SampledDots => {
                let ([_, k], [n, _], [count]) = (sizes(x)?, sizes(input(1)?)?, sizes(y)?);
                signature!(like_x, dense(dtype, &[n, k]), dense(I64, &[count]), dense(I64, &[count]) => like_y)
            }

            MatMul => {
                let ([.., k], [batch @ .., m, n]) = (x.shape, y.shape) else { bail!(Runtime, "it takes matrices") };
                require!(*k > 0);
                let [a, b] = [[*m, *k], [*k, *n]].map(|matrix| strided(dtype, &[batch, &matrix].concat()));
                signature!(a, b, any_strides.clone().optional() => like_y)
            }

            Conv(spec) | ConvInputGrad(spec) | ConvWeightGrad(spec) => {
                let (second, is_forward) = (input(1)?, matches!(self, Conv(_)));
                let [images, weight, results] = match self {
                    Conv(_) => [x, second, y],
                    ConvInputGrad(_) => [y, second, x],
                    _ => [second, y, x],
                };
                let ([n, c, ..], [o, each, ..]) = (positive_sizes::<5>(images)?, positive_sizes::<5>(weight)?);
                require!(positive_sizes::<5>(results)?[..2] == [n, o]);
                require!(c == each * spec.groups && o % spec.groups == 0);
                require!(!spec.stride.contains(&0) && !spec.dilation.contains(&0));
                require!(weight.is_contiguous());
                let is_channels_last = dtype.is_float() && has_channels_last(images) && has_channels_last(results);
                require!(is_channels_last || (images.is_contiguous() && results.is_contiguous()));
                let bias = dense(dtype, &[o]).only_if(is_forward).optional();
                signature!(strided(dtype, x.shape), strided(dtype, second.shape), bias => any_strides)
            }
            MaxPool(window) | MaxPoolBackward(window) => {
                require!(positive_sizes::<5>(x)?[..2] == positive_sizes::<5>(y)?[..2]);
                let position = |given: Option<&Buffer<'_>>, shape| {
                    let fits = matches!(window, Window::Sliding(sliding) if sliding.kernel.into_iter().fold(1, usize::saturating_mul) <= 256);
                    dense(if fits && given.is_some_and(|given| given.dtype == U8) { U8 } else { I64 }, shape)
                };
                match self {
                    MaxPool(_) => signature!(like_x => like_y, position(outputs.optional(1), y.shape).optional()),
                    _ => signature!(like_x, position(inputs.optional(1), x.shape) => like_y),
                }
            }
            AvgPool(spec) | AvgPoolBackward(spec) => {
                require!(positive_sizes::<5>(x)?[..2] == positive_sizes::<5>(y)?[..2]);
                require!(!matches!(spec.window, Window::Sliding(sliding) if sliding.dilation != [1; 3]));
                signature!(like_x => like_y)
            }

            Dequantize => {
                let ([rows, k], n) = (sizes(y)?, input(2)?.numel());
                let [values, multipliers, scales] = quantized_matrix(x, n, k)?;
                require!(inputs.optional(3).is_some() || rows == n);
                signature!(values, multipliers, scales, dense(I64, &[rows]).optional() => dense(y.dtype, y.shape))
            }
            QuantizedLinear => {
                let ([rows, k], [_, n]) = (positive_sizes(x)?, sizes(y)?);
                let [values, multipliers, scales] = quantized_matrix(input(1)?, n, k)?;
                signature!(like_x, values, multipliers, scales, vector(n).optional() => dense(dtype, &[rows, n]))
            }
            QuantizedConv(spec) => {
                let ([n, c, ..], [o, each, ..]) = (positive_sizes::<4>(x)?, positive_sizes::<4>(input(1)?)?);
                require!(positive_sizes::<4>(y)?[..2] == [n, o] && input(1)?.numel() / o <= MAX_QUANTIZED_TERMS);
                require!(c == each * spec.groups && o % spec.groups == 0);
                require!(!spec.stride.contains(&0) && !spec.dilation.contains(&0));
                let is_channels_last = |images: &Buffer<'_>| {
                    let [shape, strides] = [images.shape, images.strides].map(|all| [0, 2, 3, 1].map(|dim| all[dim]));
                    is_contiguous(&shape, &strides)
                };
                require!((x.is_contiguous() || is_channels_last(x)) && is_channels_last(y));
                let (x, weight) = (strided(dtype, x.shape), dense(DType::I8, input(1)?.shape));
                signature!(x, weight, vector(o), dense(DType::F32, &[]), dense(U8, &[]), vector(o).optional() => any_strides)
            }

            Softmax { .. } => signature!(dense(dtype, &positive_sizes::<3>(x)?) => like_x),
            SoftmaxBackward { .. } => signature!(dense(dtype, &positive_sizes::<3>(x)?), like_x => like_x),
            NllLoss(spec) | NllLossBackward(spec) => {
                let scores = if matches!(self, NllLoss(_)) { x } else { y };
                require!(scores.shape.len() >= 2 && scores.numel() > 0);
                let samples = [scores.numel() / scores.shape[1]];
                let loss = dense(dtype, if spec.reduction == Reduction::None { &samples } else { &[] });
                let (target, weight) = (dense(I64, &samples), dense(dtype, &[scores.shape[1]]).optional());
                match self {
                    NllLoss(_) => signature!(like_x, target, weight => loss, dense(wide(dtype), &[])),
                    _ => signature!(loss, target, weight, dense(wide(dtype), &[]) => like_y),
                }
            }
            ChannelStats => {
                let [_, c, _] = positive_sizes(x)?;
                signature!(like_x => vector(c), vector(c))
            }
            RunningStats { .. } => {
                let [n, c, l] = positive_sizes(x)?;
                require!(n * l > 1);
                signature!(like_x => vector(c), vector(c), vector(c), vector(c))
            }
            ChannelNorm { .. } => {
                let [_, c, _] = positive_sizes(x)?;
                signature!(like_x, vector(c), vector(c), vector(c).optional(), vector(c).optional() => like_x)
            }
            ChannelNormBackward { own_stats, .. } => {
                let [_, c, _] = positive_sizes(x)?;
                require!(own_stats.is_none_or(|sharing| c.is_multiple_of(sharing)));
                let (parameter, dx) = (vector(c).optional(), like_x.clone().optional());
                signature!(like_x, like_x, vector(c), vector(c), parameter => dx, parameter, parameter)
            }
            RowNorm { .. } => {
                let [rows, n] = positive_sizes(x)?;
                signature!(like_x, vector(n).optional(), vector(n).optional() => like_x, vector(rows), vector(rows))
            }
            RowNormBackward { .. } => {
                let [rows, n] = positive_sizes(x)?;
                let (parameter, dx) = (vector(n).optional(), like_x.clone().optional());
                signature!(like_x, like_x, vector(rows), vector(rows), parameter => dx, parameter, parameter)
            }
            Recurrent(spec) => recurrent(&spec, false, inputs, outputs)?,
            RecurrentBackward(spec) => recurrent(&spec, true, inputs, outputs)?,
            Attention(_) | AttentionBackward(_) => {
                let first = usize::from(matches!(self, AttentionBackward(_)));
                let ([b, h, l, e], [_, g, s, f]) = (positive_sizes(input(first)?)?, positive_sizes(input(first + 2)?)?);
                require!(h % g == 0);
                let [q, k, v, y] =
                    [[b, h, l, e], [b, g, s, e], [b, g, s, f], [b, h, l, f]].map(|shape| strided(dtype, &shape));
                let has_contiguous_rows =
                    |buffer: &Buffer<'_>| buffer.shape.last() == Some(&1) || buffer.strides.last() == Some(&1);
                require!(outputs.0.iter().flatten().chain(inputs.optional(5)).all(has_contiguous_rows));
                let is_bool = inputs.optional(first + 3).is_some_and(|mask| mask.dtype == Bool);
                let mask = strided(if is_bool { Bool } else { wide(dtype) }, &[b, h, l, s]).optional();
                let statistics = dense(wide(dtype), &[b, h, l, 2]);
                match self {
                    Attention(_) => signature!(q, k, v, mask => y, statistics),
                    _ => signature!(y, q, k, v, mask, y, statistics => q, k, v),
                }
            }

            Polynomial { .. } => signature!(like_x, dense(dtype, &positive_sizes::<1>(input(1)?)?) => like_x),
            ThreeTerms => {
                signature!(like_x, dense(dtype, &[positive_sizes::<2>(input(1)?)?[0], 4]), like_x.clone().optional() => like_x)
            }
            Distances(_) | DistancesBackward(_) => {
                let first = if matches!(self, Distances(_)) { 0 } else { 2 };
                let ([batch, m, k], n) =
                    (sizes(input(first)?)?, inputs.optional(first + 1).map(sizes::<3>).transpose()?);
                let pairs = n.map_or(vec![batch, m * m.saturating_sub(1) / 2], |[_, n, _]| vec![batch, m, n]);
                let (a, b) =
                    (dense(dtype, &[batch, m, k]), dense(dtype, &[batch, n.map_or(0, |b| b[1]), k]).optional());
                match self {
                    Distances(_) => signature!(a, b => dense(dtype, &pairs)),
                    _ => signature!(strided(dtype, &pairs), strided(dtype, &pairs), a, b => a),
                }
            }
            GridSample(spec) | GridSampleBackward(spec) => {
                let first = usize::from(matches!(self, GridSampleBackward(_)));
                let (shape, [_, points, rank]) = (input(first)?.shape, sizes(input(first + 1)?)?);
                require!(shape.len() == rank + 2 && (rank == 2 || (rank == 3 && spec.taps() <= 2)));
                require!(shape[2..].iter().all(|size| (1..=GridSpec::LONGEST).contains(size)));
                let (x, grid) = (strided(dtype, shape), dense(dtype, &[shape[0], points, rank]));
                let y = dense(dtype, &[shape[0], shape[1], points]);
                match self {
                    GridSample(_) => signature!(x, grid => y),
                    _ => signature!(y, x, grid => dense(dtype, shape).optional(), grid.clone().optional()),
                }
            }
            CtcPaths { .. } => {
                let ([time, batch, _], [_, _, s]) = (positive_sizes(x)?, sizes(y)?);
                let lengths = dense(I64, &[batch]);
                signature!(like_x, dense(I64, &[batch, s]), lengths, lengths => dense(dtype, &[time + 1, batch, s]))
            }

            Update(updates) => {
                let (mut gradients, mut updated) = (Vec::new(), Vec::new());
                for index in 0..updates.len() {
                    let parameter = output(4 * index)?;
                    require!(parameter.dtype.is_float());
                    // Only their lengths have to agree.
                    let alike = |given: Option<&Buffer<'_>>| {
                        dense(
                            parameter.dtype,
                            given.filter(|given| given.numel() == parameter.numel()).unwrap_or(parameter).shape,
                        )
                    };
                    gradients.push(alike(inputs.optional(index)));
                    updated.extend((0..4).map(|state| alike(outputs.optional(4 * index + state)).optional()));
                }
                (gradients, updated)
            }
            Foreach(formula, numbers) => foreach(formula, numbers.len(), inputs, outputs)?,
            Norms(_) => {
                let arrays = (0..inputs.0.len()).map(input).collect::<Result<Vec<_>>>()?;
                require!(arrays.iter().all(|array| layout(array).is_dense()));
                let results = if outputs.0.len() == 1 { 1 } else { arrays.len() };
                (arrays.iter().map(|array| strided(dtype, array.shape)).collect(), vec![dense(dtype, &[]); results])
            }
        })
    }

    /// Whether there is a kernel for these dtypes of the first input and the first output.
    fn takes(&self, x: DType, y: DType) -> bool {
        use Primitive::*;
        match *self {
            ConvertFloat8 => {
                matches!((x, y), (DType::F32, other) | (other, DType::F32) if other.float8_format().is_some())
            }
            Copy | Binary(BinaryOp::Mul | BinaryOp::Div, None) if x.is_complex() => x == y && x != DType::C32,
            _ if !x.has_kernels() || !y.has_kernels() => false,
            Fill(_)
            | Copy
            | Arange { .. }
            | Compare(..)
            | Where
            | RandomMask(_)
            | Random(Distribution::Integers { .. }, _) => true,
            Reduce { .. }
            | ArgReduce { .. }
            | Sort { .. }
            | Nonzero
            | WrapIndex { .. }
            | Gather { .. }
            | Scatter { .. } => true,
            Dequantize | QuantizedLinear | QuantizedConv(_) => y.is_float() && y != DType::F64,
            Unary(op) => op.takes(x),
            Binary(op, _) => op.takes(x),
            Random(Distribution::Permutation, _) => y == DType::I64,
            Scan(ScanOp::LogSumExp) => x.is_float(),
            MatMul if x.is_integer() => true,
            SparseMatMul if x == DType::U8 => true,
            ThreeTerms => x == DType::F64,
            Polynomial { .. }
            | Distances(_)
            | DistancesBackward(_)
            | GridSample(_)
            | GridSampleBackward(_)
            | CtcPaths { .. } => {
                matches!(x, DType::F32 | DType::F64)
            }
            Scan(_) | SearchSorted { .. } | MatMul | Conv(_) | ConvInputGrad(_) | ConvWeightGrad(_) => {
                x.is_float() || x == DType::I64
            }
            MaxPool(_) | MaxPoolBackward(_) | AvgPool(_) | AvgPoolBackward(_) => x.is_float() || x == DType::I64,
            _ => x.is_float(),
        }
    }
}

fn foreach(formula: Formula, jobs: usize, inputs: Buffers<'_>, outputs: Buffers<'_>) -> Result<Signature> {
    require!(!matches!(formula, Formula::Unary(op) if !Formula::UNARY.contains(&op)));
    require!(!matches!(formula, Formula::Binary(op) if !Formula::BINARY.contains(&op)));
    require!(inputs.0.len() == 1 + 3 * jobs);
    let (to, [fewest, most]) = (present(outputs, 0)?.dtype, formula.operands());
    let from = if formula == Formula::Copy { present(inputs, 1)?.dtype } else { to };
    require!(to.is_float() && from.is_float());
    let mut signature = (vec![dense(wide(from), &[]).optional()], Vec::new());
    for job in 0..jobs {
        let y = present(outputs, job)?;
        require!(layout(y).is_dense());
        for slot in 0..3 {
            let lies_alike = |x: &Buffer<'_>| {
                let mut strides = y.shape.iter().zip(y.strides).zip(x.strides);
                y.numel() == 0 || strides.all(|((&size, ours), theirs)| size == 1 || ours == theirs)
            };
            require!(inputs.optional(1 + 3 * job + slot).is_none_or(lies_alike));
            let operand = strided(from, y.shape).only_if(slot < most);
            signature.0.push(if slot < fewest { operand } else { operand.optional() });
        }
        signature.1.push(strided(to, y.shape));
    }
    Ok(signature)
}

/// The values, multipliers and scales of a matrix `[n, k]`, with as many bits as `values` has.
fn quantized_matrix(values: &Buffer<'_>, n: usize, k: usize) -> Result<[Operand; 3]> {
    let ([_, _, bits, _, _], panels, blocks) = (sizes(values)?, n.div_ceil(PANEL), k.div_ceil(GROUP));
    require!(bits == 4 || bits == 8);
    let multipliers = dense(DType::I8, &[panels, blocks, PANEL]).optional();
    Ok([dense(DType::U8, &[panels, blocks, bits, PANEL, 4]), multipliers, dense(DType::F32, &[n])])
}

fn recurrent(
    spec: &RecurrentSpec<'_>,
    is_backward: bool,
    inputs: Buffers<'_>,
    outputs: Buffers<'_>,
) -> Result<Signature> {
    let steps = spec.batch_sizes;
    require!(steps.last().is_some_and(|&last| last > 0) && steps.is_sorted_by(|a, b| a >= b));
    let first_state = if is_backward { present(outputs, 2)? } else { present(inputs, 3)? };
    let ([_, h], dtype, rows) = (positive_sizes(first_state)?, first_state.dtype, steps.iter().sum());
    let (g, x) = (spec.cell.gates() * h, inputs.optional(if is_backward { 6 } else { 0 }));
    let features = x.map_or(Ok([0; 2]), positive_sizes)?[1];
    let [x, w_ih, w_hh, state, sequence, gates, reserve] =
        [[rows, features], [g, features], [g, h], [steps[0], h], [rows, h], [rows, g], [rows, spec.cell.reserve() * h]]
            .map(|shape| dense(dtype, &shape));
    let (w_hh, bias) = (w_hh.optional(), dense(dtype, &[g]).optional());
    let cell_state = state.clone().only_if(spec.cell == Cell::Lstm);
    if is_backward {
        let [dy, dhn, dcn, x] = [&sequence, &state, &cell_state, &x].map(|operand| operand.clone().optional());
        let (dhidden, dw_ih) = (gates.clone().only_if(spec.cell == Cell::Gru), w_ih.only_if(features > 0).optional());
        return Ok(
            signature!(dy, dhn, dcn, w_hh, sequence, reserve, x => gates, dhidden, state, cell_state, dw_ih, w_hh, bias, bias),
        );
    }
    let (projects, saves) = (inputs.optional(5).is_some(), outputs.optional(3).is_some());
    require!(projects || features == g);
    let (w_ih, b_ih) = (w_ih.optional(), bias.clone().only_if(projects).optional());
    let (previous, reserve) = (sequence.clone().optional(), reserve.only_if(saves));
    Ok(signature!(x, w_hh, bias, state, cell_state, w_ih, b_ih => sequence, state, cell_state, previous, reserve))
}
