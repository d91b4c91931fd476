//! NCCL, for `rushlight.distributed`, which orders the streams and keeps the tensors' memory from early reuse.

use crate::errors::OrRaise;
use crate::gil;
use crate::tensor::PyTensor;
use pyo3::exceptions::PyValueError;
use pyo3::prelude::*;
use rushlight::{Device, Tensor};
use rushlight_cuda::nccl::{self, Collective, Communicator, Reduction, Span, UniqueId};

pub fn register(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<NcclCommunicator>()
}

/// The tensors of one call, held while the GIL is away.
#[derive(Default)]
struct Held(Vec<Tensor>);

impl Held {
    fn span(&mut self, tensor: &PyTensor) -> PyResult<Span> {
        let tensor = tensor.load()?;
        let (Device::Cuda(device), true) = (tensor.device(), !tensor.is_sparse() && tensor.is_contiguous()) else {
            return Err(PyValueError::new_err("NCCL takes contiguous tensors on a GPU"));
        };
        let address = tensor.address().or_raise()?.expose_provenance();
        let span = Span { device, address, count: tensor.numel(), dtype: tensor.dtype() };
        self.0.push(tensor);
        Ok(span)
    }

    fn spans(&mut self, transfers: Transfers<'_>) -> PyResult<Vec<(usize, Span)>> {
        transfers.iter().map(|(peer, tensor)| Ok((*peer, self.span(tensor.get())?))).collect()
    }
}

type Transfers<'py> = Vec<(usize, Bound<'py, PyTensor>)>;

fn reduction(name: &str) -> PyResult<Reduction> {
    Ok(match name {
        "SUM" => Reduction::Sum,
        "AVG" => Reduction::Average,
        "PRODUCT" => Reduction::Product,
        "MIN" => Reduction::Min,
        "MAX" => Reduction::Max,
        _ => return Err(PyValueError::new_err(format!("NCCL has no reduction {name}"))),
    })
}

#[pyclass(frozen, module = "rushlight._C")]
struct NcclCommunicator(Communicator);

impl NcclCommunicator {
    fn run(&self, py: Python<'_>, collective: Collective<'_>) -> PyResult<()> {
        // SAFETY: the allocator reuses a block only after the work on its stream, and on those recorded for it. The one
        // caller, `distributed/_cuda.py`, records the stream, and passes operands that are apart or exactly in place.
        gil::release(py, || unsafe { self.0.run(&collective) }).or_raise()
    }
}

#[pymethods]
impl NcclCommunicator {
    #[staticmethod]
    fn unique_id(py: Python<'_>) -> PyResult<UniqueId> {
        gil::release(py, nccl::unique_id).or_raise()
    }

    #[new]
    fn new(py: Python<'_>, device: u16, id: UniqueId, rank: u16, size: u16) -> PyResult<Self> {
        gil::release(py, || Communicator::join(device, id, rank, size)).map(NcclCommunicator).or_raise()
    }

    fn all_reduce(&self, py: Python<'_>, tensor: &PyTensor, op: &str) -> PyResult<()> {
        let mut held = Held::default();
        self.run(py, Collective::AllReduce(held.span(tensor)?, reduction(op)?))
    }

    fn reduce(&self, py: Python<'_>, tensor: &PyTensor, op: &str, root: usize) -> PyResult<()> {
        let mut held = Held::default();
        self.run(py, Collective::Reduce(held.span(tensor)?, reduction(op)?, root))
    }

    fn reduce_scatter(&self, py: Python<'_>, output: &PyTensor, input: &PyTensor, op: &str) -> PyResult<()> {
        let mut held = Held::default();
        let (output, input) = (held.span(output)?, held.span(input)?);
        self.run(py, Collective::ReduceScatter { output, input, reduction: reduction(op)? })
    }

    fn broadcast(&self, py: Python<'_>, tensor: &PyTensor, root: usize) -> PyResult<()> {
        let mut held = Held::default();
        self.run(py, Collective::Broadcast(held.span(tensor)?, root))
    }

    fn all_gather(&self, py: Python<'_>, output: &PyTensor, input: &PyTensor) -> PyResult<()> {
        let mut held = Held::default();
        self.run(py, Collective::AllGather { output: held.span(output)?, input: held.span(input)? })
    }

    fn exchange(&self, py: Python<'_>, sends: Transfers<'_>, receives: Transfers<'_>) -> PyResult<()> {
        let mut held = Held::default();
        self.run(py, Collective::Exchange { sends: &held.spans(sends)?, receives: &held.spans(receives)? })
    }

    fn set_deadline(&self, seconds: f64, last_words: String) -> PyResult<()> {
        self.0.set_deadline(seconds, last_words).or_raise()
    }

    fn check_health(&self) -> PyResult<()> {
        self.0.check_health().or_raise()
    }

    fn close(&self, py: Python<'_>, abort: bool) -> PyResult<()> {
        gil::release(py, || self.0.close(abort)).or_raise()
    }
}
