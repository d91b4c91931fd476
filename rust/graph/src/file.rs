//! The model file: a header, the graph's JSON, the tensors and a checksum. All numbers are little-endian.

use crate::check::{SUMMARY, SelfCheck};
use crate::json::{damaged, newer};
use crate::parse::LONGEST_GRAPH;
use crate::{Graph, Model, Weight};
use rushlight_base::Layout;
use rushlight_base::layout::{MAX_DIMS, checked_numel};
use rushlight_tensor::{DType, Device, Error, Result, Tensor};
use std::io::Read;
use std::sync::Arc;

const MAGIC: &[u8; 8] = b"RUSHLMDL";
/// The last one. A file says 1 unless it leaves out a weight's zeros, which came with 2.
const VERSION: u32 = 2;
/// Every version keeps this much as it is, so that any reader can tell a newer file from a damaged one.
const HEADER: usize = 36;
const CHECKSUM: usize = 4;
const ALIGNMENT: u64 = 64;
const MOST_TENSORS: u32 = 1 << 20;
/// By their codes.
const DTYPES: [DType; 21] = {
    use DType::*;
    [
        Bool, U8, I8, I16, I32, I64, F16, BF16, F32, F64, U16, U32, U64, F8E4M3Fn, F8E5M2, F8E4M3FnUz, F8E5M2FnUz,
        F8E8M0FnU, C32, C64, C128,
    ]
};

const _: () = assert!(cfg!(target_endian = "little"), "elements are copied as they lie in memory");

fn truncated(length: u64, wanted: u64) -> Error {
    error!(Value, "the model file is truncated: it has {length} bytes, and needs {wanted}")
}

/// Whether one zero may stand for a weight, as for an empty cache of keys and values.
fn is_blank(weight: &Weight, tensor: &Tensor) -> Result<bool> {
    let is_large =
        tensor.numel() >= 1 << 12 && (tensor.is_contiguous() || tensor.strides().iter().all(|&stride| stride == 0));
    Ok(weight.written && is_large && tensor.to_bytes()?.iter().all(|&byte| byte == 0))
}

pub fn write(model: &Model) -> Result<Vec<u8>> {
    // A packed weight is only a shape here, until its turn comes.
    let (mut weights, mut version) = (model.weights.clone(), 1u32);
    for (weight, tensor) in model.graph.weights.iter().zip(&mut weights) {
        if is_blank(weight, tensor)? {
            (*tensor, version) =
                (tensor.with_layout(Layout { offset: tensor.storage_offset(), ..Layout::contiguous(&[]) })?, VERSION);
        }
    }
    let mut tensors: Vec<&Tensor> = weights.iter().collect();
    if let Some(check) = &model.check {
        tensors.extend(check.inputs.iter().chain(&check.outputs).chain([&check.summaries]));
    }
    ensure!(tensors.len() <= MOST_TENSORS as usize, Value, "a model file holds {MOST_TENSORS} tensors at most");
    let source = model.graph.source.as_bytes();
    let room = |tensor: &&Tensor| tensor.numel() * tensor.dtype().size() + 2 + 9 * tensor.dim() + ALIGNMENT as usize;
    let mut bytes = Vec::new();
    bytes
        .try_reserve_exact(HEADER + source.len() + tensors.iter().map(room).sum::<usize>() + CHECKSUM)
        .map_err(|_| error!(OutOfMemory, "there is no memory for the model file"))?;
    bytes.resize(HEADER, 0);
    bytes.extend(source);
    for (place, &tensor) in tensors.iter().enumerate() {
        let tensor = if place < weights.len() && !tensor.device().holds_values() {
            model.unpacked_weight(place)?
        } else {
            tensor.clone()
        };
        let Some(code) = DTYPES.iter().position(|&dtype| dtype == tensor.dtype()) else {
            bail!(NotImplemented, "a model file cannot hold {} tensors", tensor.dtype());
        };
        // Kernels choose their method by strides, so the same bits need the same order in memory.
        let plain = tensor.is_contiguous() || tensor.layout().is_broadcast();
        let order: Vec<usize> =
            if plain { (0..tensor.dim()).collect() } else { tensor.layout().memory_order().to_vec() };
        bytes.extend([code as u8, tensor.dim() as u8]);
        bytes.extend(order.iter().map(|&dim| dim as u8));
        bytes.extend(tensor.shape().iter().flat_map(|&size| (size as u64).to_le_bytes()));
        bytes.resize(bytes.len().next_multiple_of(ALIGNMENT as usize), 0);
        bytes.extend(tensor.permute(&order.iter().map(|&dim| dim as i64).collect::<Vec<_>>())?.to_bytes()?);
    }
    let (count, graph_length, length) = (tensors.len() as u32, source.len() as u64, (bytes.len() + CHECKSUM) as u64);
    let fields =
        [MAGIC, &version.to_le_bytes()[..], &count.to_le_bytes(), &graph_length.to_le_bytes(), &length.to_le_bytes()]
            .concat();
    bytes[..HEADER].copy_from_slice(&[&fields[..], &crc32fast::hash(&fields).to_le_bytes()].concat());
    bytes.extend(crc32fast::hash(&bytes[HEADER..]).to_le_bytes());
    Ok(bytes)
}

fn little_endian(bytes: &[u8]) -> u64 {
    bytes.iter().rev().fold(0, |number, &byte| number << 8 | u64::from(byte))
}

fn fill(source: &mut dyn Read, buffer: &mut [u8]) -> Result<()> {
    source.read_exact(buffer).map_err(|cause| error!(Runtime, "cannot read the model file: {cause}"))
}

/// What lies between the header and the checksum.
struct Body<'a> {
    source: &'a mut dyn Read,
    position: u64,
    end: u64,
    checksum: crc32fast::Hasher,
}

impl Body<'_> {
    /// Comes before every allocation.
    fn expect(&self, bytes: Option<u64>) -> Result<usize> {
        let fitting = bytes.filter(|&bytes| bytes <= self.end - self.position).and_then(|bytes| bytes.try_into().ok());
        fitting.ok_or_else(|| damaged(format_args!("the part at byte {} reaches beyond the end", self.position)))
    }

    fn fill(&mut self, buffer: &mut [u8]) -> Result<()> {
        fill(self.source, buffer)?;
        self.checksum.update(buffer);
        self.position += buffer.len() as u64;
        Ok(())
    }

    fn take(&mut self, bytes: u64) -> Result<Vec<u8>> {
        let mut buffer = vec![0; self.expect(Some(bytes))?];
        self.fill(&mut buffer).map(|()| buffer)
    }

    fn tensor(&mut self) -> Result<Tensor> {
        let (start, head) = (self.position, self.take(2)?);
        let invalid = |part| damaged(format_args!("the tensor at byte {start} has an impossible {part}"));
        let (dtype, rank) = (*DTYPES.get(usize::from(head[0])).ok_or_else(|| invalid("dtype"))?, u64::from(head[1]));
        let order: Vec<usize> = self.take(rank)?.into_iter().map(usize::from).collect();
        if order.len() > MAX_DIMS || (0..order.len()).any(|dim| !order.contains(&dim)) {
            return Err(invalid("order of dimensions"));
        }
        let size = |bytes| usize::try_from(little_endian(bytes)).map_err(|_| invalid("shape"));
        let sizes = self.take(8 * rank)?;
        let shape = sizes.chunks(8).map(size).collect::<Result<Vec<_>>>()?;
        let count = checked_numel(&shape).map_err(|_| invalid("shape"))?;
        self.take(self.position.next_multiple_of(ALIGNMENT) - self.position)?;
        let bytes = self.expect((count as u64).checked_mul(dtype.size() as u64))?;
        let tensor = Tensor::allocate(Layout::in_order(&shape, &order), dtype, Device::Cpu)?;
        if bytes > 0 {
            let address = tensor.address()?;
            // SAFETY: the tensor is new, dense and in host memory, so these bytes are its own. They are set first.
            let elements = unsafe {
                address.write_bytes(0, bytes);
                std::slice::from_raw_parts_mut(address, bytes)
            };
            self.fill(elements)?;
            if dtype == DType::Bool && elements.iter().any(|&byte| byte > 1) {
                return Err(invalid("truth value"));
            }
        }
        Ok(tensor)
    }
}

/// The number of tensors, and the length of the graph.
fn read_header(source: &mut dyn Read, length: u64) -> Result<(u64, u64)> {
    let mut header = [0; HEADER];
    let present = length.min(HEADER as u64) as usize;
    fill(source, &mut header[..present])?;
    let known = present.min(MAGIC.len());
    ensure!(header[..known] == MAGIC[..known], Value, "this is not a rushlight model file{}", hint(&header));
    if length < (HEADER + CHECKSUM) as u64 {
        return Err(truncated(length, (HEADER + CHECKSUM) as u64));
    }
    let [version, tensors, graph_length, promised, checksum] =
        [8..12, 12..16, 16..24, 24..32, 32..36].map(|field| little_endian(&header[field]));
    if checksum != u64::from(crc32fast::hash(&header[..32])) || version == 0 {
        return Err(damaged("its header does not match its checksum"));
    }
    if version > VERSION.into() {
        return Err(newer(format_args!("its format is version {version}, and the last known one is {VERSION}")));
    }
    match length.cmp(&promised) {
        std::cmp::Ordering::Less => Err(truncated(length, promised)),
        std::cmp::Ordering::Greater => Err(damaged(format_args!("it has {length} bytes, and should have {promised}"))),
        _ if tensors > MOST_TENSORS.into() || graph_length > LONGEST_GRAPH as u64 => {
            Err(damaged("it has more tensors, or a longer graph, than a model may"))
        }
        _ => Ok((tensors, graph_length)),
    }
}

fn hint(header: &[u8]) -> &'static str {
    match header.starts_with(b"PK") {
        true => {
            ": it is a zip archive, as checkpoints and TorchScript files are. Trace the model with rushlight.jit.trace"
        }
        false => "",
    }
}

pub fn read(source: &mut dyn Read, length: u64) -> Result<Model> {
    let (count, graph_length) = read_header(source, length)?;
    let end = length - CHECKSUM as u64;
    let mut body = Body { source, position: HEADER as u64, end, checksum: crc32fast::Hasher::new() };
    let json = body.take(graph_length)?;
    let mut tensors = (0..count).map(|_| body.tensor()).collect::<Result<Vec<_>>>()?;
    let mut checksum = [0; CHECKSUM];
    fill(body.source, &mut checksum)?;
    if body.position != end || u32::from_le_bytes(checksum) != body.checksum.finalize() {
        return Err(damaged("its contents do not match their checksum"));
    }

    let graph = Graph::parse(String::from_utf8(json).map_err(damaged)?)?;
    let mut inputs = tensors.split_off(graph.weights.len().min(tensors.len()));
    for (Weight { port, .. }, tensor) in
        graph.weights.iter().zip(&mut tensors).filter(|(weight, tensor)| weight.written && tensor.dim() == 0)
    {
        checked_numel(&port.shape).map_err(damaged)?;
        *tensor = tensor.with_layout(Layout {
            shape: port.shape[..].into(),
            strides: port.shape.iter().map(|_| 0).collect(),
            offset: 0,
        })?;
    }
    let check = match inputs.pop() {
        None => None,
        Some(summaries)
            if inputs.len() == graph.inputs.len() + graph.outputs.len()
                && matches!((summaries.dtype(), summaries.shape()), (DType::F64, [_, SUMMARY])) =>
        {
            Some(SelfCheck { outputs: inputs.split_off(graph.inputs.len()), inputs, summaries })
        }
        Some(_) => return Err(damaged("its self-check is of another graph")),
    };
    Model { graph: Arc::new(graph), weights: Vec::new(), check, engine: None }
        .with_weights(tensors)
        .map_err(damaged)?
        .loaded()
}
