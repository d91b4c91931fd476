//! Kernel templates, their instances, and launching them.
//!
//! Kernels are C++ templates that include no toolkit header, so NVRTC alone compiles them, one instance at a time. A
//! `Kernel` lists its instances and launches no other, which is how CI can compile them all.

use crate::Gpu;
use crate::settings::LAUNCH_BLOCKING;
use cudarc::driver::sys::{CUfunc_st, CUfunction};
use rushlight_base::{DType, Result};
use std::ffi::c_void;
use std::mem::MaybeUninit;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicPtr, Ordering};

/// The file `kernels/NAME.cu`.
macro_rules! source {
    ($name:literal) => {
        header!(@file concat!($name, ".cu"))
    };
}

/// The file `kernels/NAME.cuh`, for `families::HEADERS`.
macro_rules! header {
    (@file $file:expr) => {
        $crate::Source { name: $file, text: include_str!(concat!(env!("CARGO_MANIFEST_DIR"), "/kernels/", $file)) }
    };
    ($name:literal) => {
        header!(@file concat!($name, ".cuh"))
    };
}

/// `launch!(gpu, KERNEL["float", "Exp"], grid, [y.address, x.address, n as i64])`. It is unsafe: the parameters must
/// have the layouts of the kernel's own, and its accesses must be in bounds.
macro_rules! launch {
    ($gpu:expr, $kernel:ident[$($argument:expr),* $(,)?], $grid:expr, [$($parameter:expr),* $(,)?]) => {{
        let mut parameters = $crate::kernel::Parameters::new();
        $(parameters.push($parameter);)*
        $kernel.launch($gpu, &[$($argument),*], $grid, &mut parameters)
    }};
}

pub const FLOATS: &[&str] = &["float", "double", "f16", "bf16"];
pub const REALS: &[&str] = &["float", "double"];
pub const INTEGERS: &[&str] = &["u8", "i8", "i16", "i32", "i64"];
pub const ALL_TYPES: &[&str] = &["b8", "u8", "i8", "i16", "i32", "i64", "f16", "bf16", "float", "double"];
/// For kernels that only move elements.
pub const SIZES: &[&str] = &["u8", "u16", "u32", "u64"];

/// The dtype's name in a kernel.
pub fn c_type(dtype: DType) -> &'static str {
    ALL_TYPES[dtype as usize]
}

/// The member of `SIZES` that is as large as the dtype.
pub fn c_size(dtype: DType) -> &'static str {
    SIZES[dtype.size().trailing_zeros() as usize]
}

/// A file of CUDA source.
#[derive(Clone, Copy, Debug)]
pub struct Source {
    pub name: &'static str,
    pub text: &'static str,
}

/// The choices for each template argument. Every combination of them is an instance.
type Instances = &'static [&'static [&'static str]];

/// A `__global__` function template, with every instance that may be launched.
pub struct Kernel {
    pub source: Source,
    pub name: &'static str,
    sets: &'static [Instances],
    /// The loaded function of each instance on each device.
    functions: OnceLock<Box<[AtomicPtr<CUfunc_st>]>>,
}

fn count_instances(set: Instances) -> usize {
    set.iter().map(|choices| choices.len()).product()
}

impl Kernel {
    /// A function that is not a template has the instance sets `&[&[]]`.
    pub const fn new(source: Source, name: &'static str, sets: &'static [Instances]) -> Kernel {
        Kernel { source, name, sets, functions: OnceLock::new() }
    }

    fn expression(&self, arguments: &[&str]) -> String {
        if arguments.is_empty() { self.name.into() } else { format!("{}<{}>", self.name, arguments.join(", ")) }
    }

    /// The C++ name of each instance.
    pub fn instances(&self) -> Vec<String> {
        let combinations = |set: &Instances| {
            set.iter().fold(vec![vec![]], |starts: Vec<Vec<&str>>, choices| {
                starts
                    .iter()
                    .flat_map(|start| choices.iter().map(move |choice| [start, &[*choice][..]].concat()))
                    .collect()
            })
        };
        self.sets.iter().flat_map(combinations).map(|arguments| self.expression(&arguments)).collect()
    }

    fn position(&self, arguments: &[&str]) -> Option<usize> {
        let mut before = 0;
        for set in self.sets {
            let within = set.iter().zip(arguments).try_fold(0, |position, (choices, argument)| {
                Some(position * choices.len() + choices.iter().position(|choice| choice == argument)?)
            });
            match within {
                Some(within) if set.len() == arguments.len() => return Some(before + within),
                _ => before += count_instances(set),
            }
        }
        None
    }

    fn function(&self, gpu: &Gpu, arguments: &[&str]) -> Result<CUfunction> {
        // An instance that is not listed would escape the check that compiles them all.
        let Some(position) = self.position(arguments) else {
            bail!(NotImplemented, "there is no CUDA kernel {}", self.expression(arguments));
        };
        let functions = self.functions.get_or_init(|| {
            let instances: usize = self.sets.iter().map(|set| count_instances(set)).sum();
            (0..instances * gpu.devices).map(|_| AtomicPtr::default()).collect()
        });
        let slot = &functions[position * gpu.devices + usize::from(gpu.index)];
        let mut function = slot.load(Ordering::Acquire);
        if function.is_null() {
            function = crate::cache::load(gpu, self.source, &self.expression(arguments))?;
            slot.store(function, Ordering::Release);
        }
        Ok(function)
    }

    /// # Safety
    /// See `launch!`. The device's context is current.
    pub(crate) unsafe fn launch(
        &self,
        gpu: &Gpu,
        arguments: &[&str],
        grid: Grid,
        parameters: &mut Parameters,
    ) -> Result<()> {
        if grid.blocks.contains(&0) {
            return Ok(());
        }
        let fits = grid.blocks.iter().zip([i32::MAX as usize, 65_535, 65_535]).all(|(count, most)| *count <= most);
        ensure!(fits, Runtime, "the tensor is too large for {}, which would need {:?} blocks", self.name, grid.blocks);
        let function = self.function(gpu, arguments)?;
        let ([x, y, z], [width, height, depth]) = (grid.blocks.map(|n| n as u32), grid.threads.map(|n| n as u32));
        // CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE and CU_LAUNCH_PARAM_END are 1, 2 and 0.
        let tag = std::ptr::without_provenance_mut::<c_void>;
        let mut extra =
            [tag(1), parameters.bytes.as_mut_ptr().cast(), tag(2), (&raw mut parameters.length).cast(), tag(0)];
        // SAFETY: the caller vouches for the parameters, which the driver copies before it returns.
        unsafe {
            let (shared, stream, unpacked) = (0, gpu.stream(), std::ptr::null_mut());
            call!(driver::cuLaunchKernel(
                function,
                x,
                y,
                z,
                width,
                height,
                depth,
                shared,
                stream,
                unpacked,
                extra.as_mut_ptr()
            ))
            .map_err(|error| error!(Runtime, "launching {}: {error}", self.expression(arguments)))?;
        }
        if *LAUNCH_BLOCKING { gpu.current_stream().synchronize() } else { Ok(()) }
    }
}

/// The shape of a launch. One with no blocks does nothing.
#[derive(Clone, Copy, Debug)]
pub struct Grid {
    pub blocks: [usize; 3],
    pub threads: [usize; 3],
}

impl Grid {
    pub fn new(blocks: usize, threads: usize) -> Grid {
        Grid::of([blocks, 1, 1], [threads, 1, 1])
    }

    pub fn of(blocks: [usize; 3], threads: [usize; 3]) -> Grid {
        Grid { blocks, threads }
    }

    /// A thread for each item, up to a limit, so the kernel must loop by `thread_count()`.
    pub fn over(items: usize) -> Grid {
        let threads = items.next_multiple_of(32).clamp(32, 256);
        Grid::new(items.div_ceil(threads).min(1 << 20), threads)
    }
}

/// A kernel's parameters, each at its natural alignment.
#[repr(C, align(16))]
pub(crate) struct Parameters {
    bytes: [MaybeUninit<u8>; 4096],
    length: usize,
}

impl Parameters {
    #[inline(always)]
    pub fn new() -> Parameters {
        Parameters { bytes: [MaybeUninit::uninit(); 4096], length: 0 }
    }

    /// `T` is a number, a pointer, or a `repr(C)` struct or array of them.
    #[inline(always)]
    pub fn push<T: Copy>(&mut self, value: T) {
        let start = self.length.next_multiple_of(align_of::<T>());
        self.length = start + size_of::<T>();
        // SAFETY: the slice has exactly the room for a `T`.
        unsafe { self.bytes[start..self.length].as_mut_ptr().cast::<T>().write_unaligned(value) }
    }
}

#[test]
fn every_instance_has_a_place_of_its_own() {
    let source = Source { name: "", text: "" };
    let kernel = Kernel::new(source, "f", &[&[&["a", "b"], &["x", "y"]], &[&["c"], &["x"]]]);
    assert_eq!(kernel.instances(), ["f<a, x>", "f<a, y>", "f<b, x>", "f<b, y>", "f<c, x>"]);
    let places = [&["b", "x"][..], &["c", "x"], &["c", "y"], &["a"]].map(|arguments| kernel.position(arguments));
    assert_eq!(places, [Some(2), Some(4), None, None]);
    assert_eq!(Kernel::new(source, "g", &[&[]]).instances(), ["g"]);
    assert_eq!([DType::Bool, DType::BF16, DType::F64].map(c_type), ["b8", "bf16", "double"]);
}
