//! Recurrent layers. A step is one GEMM and one fused cell, but a small layer runs all its steps in one launch.

use crate::gemm::{Gemm, Matrices, copy};
use crate::kernel::{FLOATS, c_type};
use crate::settings::as_layer;
use crate::teams::{Size, address, wide};
use crate::walk::{address_of, thread_each};
use crate::{Gpu, Grid, Kernel, Workspace};
use rushlight_base::primitive::{Cell, RecurrentSpec, weight_gradients, with_projected_input};
use rushlight_base::{Buffer, Buffers, Result};
use std::ptr::null_mut;

pub static STEP: Kernel = Kernel::new(source!("recurrent"), "recurrent_step", &[&[FLOATS]]);
pub static STEP_BACKWARD: Kernel = Kernel::new(source!("recurrent"), "recurrent_step_backward", &[&[FLOATS]]);
pub static SEQUENCE: Kernel = Kernel::new(source!("recurrent"), "recurrent_sequence", &[&[FLOATS]]);
pub static SEQUENCE_BACKWARD: Kernel = Kernel::new(source!("recurrent"), "recurrent_sequence_backward", &[&[FLOATS]]);
pub static KERNELS: &[&Kernel] = &[&STEP, &STEP_BACKWARD, &SEQUENCE, &SEQUENCE_BACKWARD];

/// The kernels' `Forward` or `Backward`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Arguments {
    arrays: [*mut u8; 7],
    cell: i32,
    size: i32,
}

struct Layer {
    cell: Cell,
    /// Each step's first row and number of sequences, in the order that they are visited.
    steps: Vec<[usize; 2]>,
    batch: usize,
    size: usize,
    /// The units of all gates.
    width: usize,
}

impl Layer {
    fn new(spec: &RecurrentSpec, size: usize, backwards: bool) -> Layer {
        let place = |row: &mut usize, &count: &usize| Some([std::mem::replace(row, *row + count), count]);
        let mut steps: Vec<_> = spec.batch_sizes.iter().scan(0, place).collect();
        if backwards {
            steps.reverse();
        }
        Layer { cell: spec.cell, steps, batch: spec.batch_sizes[0], size, width: spec.cell.gates() * size }
    }

    fn arguments(&self, arrays: [*mut u8; 7]) -> Arguments {
        let cell = match self.cell {
            Cell::Tanh => 0,
            Cell::Relu => 1,
            Cell::Gru => 2,
            Cell::Lstm => 3,
        };
        Arguments { arrays, cell, size: self.size as i32 }
    }

    /// A block for each sequence, if their reading the weights at every step costs less than two launches would.
    fn whole_sequences(&self) -> Option<Grid> {
        let is_small = self.width <= 512 && self.batch * self.width * self.size <= 1 << 23;
        (is_small && self.steps.len() > 2).then(|| Grid::new(self.batch, self.width.next_multiple_of(32)))
    }
}

/// A state that is carried from step to step in the wide type, and ends up in an output.
struct Carried<'a> {
    output: Option<&'a Buffer<'a>>,
    room: Option<Workspace<'a>>,
}

impl<'a> Carried<'a> {
    /// Starts from `start`, or else from zero.
    unsafe fn new(gpu: &'a Gpu, start: Option<&Buffer>, output: Option<&'a Buffer<'a>>) -> Result<Carried<'a>> {
        let Some(&Buffer { dtype, shape, .. }) = output else { return Ok(Carried { output, room: None }) };
        let bytes = shape.iter().product::<usize>() * wide(dtype).size();
        let carried = Carried { output, room: dtype.is_half().then(|| gpu.workspace(bytes)).transpose()? };
        // SAFETY: the caller promises contiguous buffers of one shape.
        unsafe {
            match start {
                Some(start) => copy(gpu, start, carried.address(), wide(dtype))?,
                None => gpu.zero(carried.address(), bytes)?,
            }
        }
        Ok(carried)
    }

    fn address(&self) -> *mut u8 {
        self.room.as_ref().map(Workspace::address).or(self.output.map(|output| output.address)).unwrap_or(null_mut())
    }

    unsafe fn finish(self, gpu: &Gpu) -> Result<()> {
        let (Some(room), Some(output)) = (&self.room, self.output) else { return Ok(()) };
        let state = Buffer { address: room.address(), dtype: wide(output.dtype), ..*output };
        // SAFETY: the workspace has the output's shape.
        unsafe { copy(gpu, &state, output.address, output.dtype) }
    }
}

pub unsafe fn recurrent(gpu: &Gpu, spec: &RecurrentSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    // SAFETY: the caller promises the primitive's description.
    as_layer(|| unsafe { with_projected_input(gpu, inputs, |inputs| run_steps(gpu, spec, inputs, outputs)) })
}

/// The forward pass, where `x` is the input's share of the gates.
unsafe fn run_steps(gpu: &Gpu, spec: &RecurrentSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (weight, hn, dtype) = (inputs.optional(1), outputs[1].address, outputs[1].dtype);
    let layer = Layer::new(spec, outputs[1].shape[1], spec.reverse);
    let (Layer { size, width, .. }, name, units) = (&layer, c_type(dtype), Size::new(layer.size)?);
    // SAFETY: the caller promises the primitive's description. `hn` holds the state throughout: a step's GEMM has
    // read it before the cell writes it, and a sequence that lacks a step keeps its row.
    unsafe {
        copy(gpu, &inputs[3], hn, dtype)?;
        let cell_state = Carried::new(gpu, inputs.optional(4), outputs.optional(2))?;
        let [y, previous, reserve] = [0, 3, 4].map(|position| address(outputs, position));
        let arguments =
            layer.arguments([y, hn, previous, reserve, cell_state.address(), inputs[0].address, address(inputs, 2)]);
        if let Some((weight, grid)) = weight.zip(layer.whole_sequences()) {
            let (transposed, steps) = (gpu.workspace(width * size * dtype.size())?, gpu.upload(&layer.steps)?);
            copy(
                gpu,
                &Buffer { shape: &[*size, *width], strides: &[1, *size], ..*weight },
                transposed.address(),
                dtype,
            )?;
            launch!(gpu, SEQUENCE[name], grid, [arguments, transposed.address(), steps.address(), layer.steps.len()])?;
            return cell_state.finish(gpu);
        }
        let room = weight.map(|_| gpu.workspace(layer.batch * width * wide(dtype).size())).transpose()?;
        let shares = Matrices::by_rows(address_of(&room), wide(dtype), *width, 0);
        for &[row, sequences] in &layer.steps {
            if let Some(weight) = weight {
                let [state, weight] = [hn, weight.address].map(|start| Matrices::by_rows(start, dtype, *size, 0));
                Gemm::new(1, [sequences, *size, *width], state, weight.transposed(), shares).in_layer().run(gpu)?;
            }
            let count = sequences * size;
            launch!(gpu, STEP[name], thread_each(count), [arguments, shares.address, row, count, units])?;
        }
        cell_state.finish(gpu)
    }
}

pub unsafe fn recurrent_backward(gpu: &Gpu, spec: &RecurrentSpec, inputs: Buffers, outputs: Buffers) -> Result<()> {
    let (weight, dprojected, dtype) = (inputs.optional(3), outputs[0].address, outputs[0].dtype);
    let layer = Layer::new(spec, outputs[2].shape[1], !spec.reverse);
    let (Layer { size, width, .. }, name, units) = (&layer, c_type(dtype), Size::new(layer.size)?);
    let dhidden = Matrices::by_rows(outputs.optional(1).map_or(dprojected, |own| own.address), dtype, *width, 0);
    // SAFETY: the caller promises the primitive's description.
    unsafe {
        let dstate = Carried::new(gpu, inputs.optional(1), outputs.optional(2))?;
        let dcell_state = Carried::new(gpu, inputs.optional(2), outputs.optional(3))?;
        let [dy, previous, reserve] = [0, 4, 5].map(|position| address(inputs, position));
        let arguments = layer.arguments([
            dprojected,
            dhidden.address,
            dstate.address(),
            dcell_state.address(),
            dy,
            previous,
            reserve,
        ]);
        if let Some((weight, grid)) = weight.zip(layer.whole_sequences()) {
            let (steps, count) = (gpu.upload(&layer.steps)?, layer.steps.len());
            launch!(gpu, SEQUENCE_BACKWARD[name], grid, [arguments, weight.address, steps.address(), count])?;
        } else {
            let sums = Matrices::by_rows(dstate.address(), wide(dtype), *size, 0);
            for &[row, sequences] in &layer.steps {
                let count = sequences * size;
                launch!(gpu, STEP_BACKWARD[name], thread_each(count), [arguments, row, count, units])?;
                if let Some(weight) = weight {
                    let (sent, weight) = (dhidden.at(0, row, 0), Matrices::by_rows(weight.address, dtype, *size, 0));
                    Gemm::new(1, [sequences, *width, *size], sent, weight, sums).adding(true).in_layer().run(gpu)?;
                }
            }
        }
        dstate.finish(gpu)?;
        dcell_state.finish(gpu)?;
        as_layer(|| weight_gradients(gpu, inputs, outputs))
    }
}
