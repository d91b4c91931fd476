//! Finding and loading NVIDIA's libraries: pip's first, then a toolkit's, then the system's.

use crate::foreign::string;
use parking_lot::Mutex;
use rushlight_base::{Error, ErrorKind, Result};
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::{c_char, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(crate) const INSTALL_DRIVER: &str = "install NVIDIA's driver, version 580 or later, and check it with `nvidia-smi`";
const INSTALL_WHEELS: &str = "run `pip install \".[cuda]\"` in a checkout of rushlight";
const INSTALL_CUDNN: &str = "run `pip install \".[cudnn]\"` in a checkout of rushlight";

/// One shared library, loaded on first use and never unloaded.
pub struct Library {
    pub title: &'static str,
    /// What needs it.
    pub purpose: &'static str,
    /// What to do when it is missing.
    pub remedy: &'static str,
    stem: &'static str,
    /// On Linux and on Windows.
    files: [&'static str; 2],
    /// Its folder under `site-packages/nvidia`.
    wheel: Option<&'static str>,
    /// The start of the name of a file beside it, which it opens by bare name.
    companion: Option<&'static str>,
    describe: fn(u32) -> Result<String>,
    outcome: OnceLock<Search>,
}

/// Where a library was looked for, and what came of it.
pub struct Search {
    /// Each path or bare name that failed, with the reason.
    pub failures: Vec<(PathBuf, String)>,
    found: Option<(PathBuf, libloading::Library)>,
}

impl Search {
    pub fn path(&self) -> Option<&Path> {
        self.found.as_ref().map(|(path, _)| path.as_path())
    }
}

pub static DRIVER: Library = Library {
    title: "the NVIDIA driver",
    purpose: "all GPU work",
    remedy: INSTALL_DRIVER,
    stem: "cuda",
    files: ["libcuda.so.1", "nvcuda.dll"],
    wheel: None,
    companion: None,
    describe: driver_status_text,
    outcome: OnceLock::new(),
};

pub static NVRTC: Library = Library {
    title: "NVRTC",
    purpose: "compiling kernels",
    remedy: INSTALL_WHEELS,
    stem: "nvrtc",
    files: ["libnvrtc.so.13", "nvrtc64_130_0.dll"],
    wheel: Some("cu13"),
    companion: Some("nvrtc-builtins"),
    describe: |status| NVRTC.status_text("nvrtcGetErrorString", status),
    outcome: OnceLock::new(),
};

pub static CUBLAS: Library = Library {
    title: "cuBLAS",
    purpose: "matrix products",
    remedy: INSTALL_WHEELS,
    stem: "cublas",
    files: ["libcublas.so.13", "cublas64_13.dll"],
    wheel: Some("cu13"),
    companion: Some("cublasLt"),
    describe: |status| CUBLAS.status_text("cublasGetStatusString", status),
    outcome: OnceLock::new(),
};

pub static CUDNN: Library = Library {
    title: "cuDNN",
    purpose: "the opt-in convolutions",
    remedy: INSTALL_CUDNN,
    stem: "cudnn",
    files: ["libcudnn.so.9", "cudnn64_9.dll"],
    wheel: Some("cudnn"),
    companion: None,
    describe: |status| CUDNN.status_text("cudnnGetErrorString", status),
    outcome: OnceLock::new(),
};

pub static NCCL: Library = Library {
    title: "NCCL",
    purpose: "collectives between GPUs",
    remedy: INSTALL_WHEELS,
    stem: "nccl",
    files: ["libnccl.so.2", "nccl.dll"],
    wheel: Some("nccl"),
    companion: None,
    describe: |status| NCCL.status_text("ncclGetErrorString", status),
    outcome: OnceLock::new(),
};

pub static ALL: [&Library; 5] = [&DRIVER, &NVRTC, &CUBLAS, &CUDNN, &NCCL];

/// The libraries under the names of cudarc's modules, for `call!`.
#[allow(unused_imports)]
pub(crate) mod by_name {
    pub use super::{CUBLAS as cublas, CUDNN as cudnn, DRIVER as driver, NCCL as nccl, NVRTC as nvrtc};
}

static PACKAGE_FOLDERS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// Names the folders in which pip may have put NVIDIA's wheels.
pub fn set_package_folders(folders: Vec<PathBuf>) {
    *PACKAGE_FOLDERS.lock() = folders;
}

/// For tests and benchmarks, which have no Python to ask: takes the wheels of the active virtual environment.
pub fn use_virtual_environment() {
    let versions = std::env::var_os("VIRTUAL_ENV").and_then(|root| Path::new(&root).join("lib").read_dir().ok());
    let packages = versions.into_iter().flatten().flatten().map(|version| version.path().join("site-packages"));
    set_package_folders(packages.collect());
}

impl Library {
    /// Loads the library, if that has not been tried yet.
    pub fn search(&self) -> &Search {
        self.outcome.get_or_init(|| {
            let mut failures = Vec::new();
            for path in self.candidates() {
                match self.open(&path) {
                    Ok(library) => return Search { failures, found: Some((path, library)) },
                    Err(reason) => failures.push((path, reason)),
                }
            }
            Search { failures, found: None }
        })
    }

    /// Loads the library, or says how to get it.
    pub fn load(&self) -> Result<&libloading::Library> {
        let Library { title, remedy, .. } = self;
        let found = self.search().found.as_ref().map(|(_, library)| library);
        found.ok_or_else(|| {
            error!(Runtime, "{title} was not found: {remedy}. `rushlight doctor` shows where it was sought")
        })
    }

    fn candidates(&self) -> Vec<PathBuf> {
        let file = self.files[usize::from(cfg!(windows))];
        if let Some(folder) = std::env::var_os("RUSHLIGHT_CUDA_LIBRARIES").filter(|folder| !folder.is_empty()) {
            let unversioned = format!("{DLL_PREFIX}{}{DLL_SUFFIX}", self.stem);
            return [file, &unversioned].map(|name| Path::new(&folder).join(name)).into();
        }
        let mut folders = Vec::new();
        if let Some(wheel) = self.wheel {
            let inner: &[&str] = if cfg!(windows) { &["bin/x86_64", "bin/x64", "bin"] } else { &["lib", "lib64"] };
            let packages = PACKAGE_FOLDERS.lock().clone();
            let wheels = packages.iter().map(|folder| folder.join("nvidia").join(wheel));
            let toolkits = ["CUDA_HOME", "CUDA_PATH"].iter().filter_map(std::env::var_os).map(PathBuf::from);
            // A relative path would load code from wherever the program happens to run.
            for root in wheels.chain(toolkits).chain(["/usr/local/cuda".into()]).filter(|root| root.is_absolute()) {
                folders.extend(inner.iter().map(|inner| root.join(inner)).filter(|folder| folder.is_dir()));
            }
        }
        folders.iter().map(|folder| folder.join(file)).chain([file.into()]).collect()
    }

    fn open(&self, path: &Path) -> Result<libloading::Library, String> {
        let open = |path: &Path| {
            // SAFETY: loading runs the initialisers of NVIDIA's library, which has no requirement of its caller.
            unsafe { libloading::Library::new(path) }
                .map_err(|error| std::error::Error::source(&error).map_or(error.to_string(), ToString::to_string))
        };
        if let Some(folder) = path.parent().filter(|folder| !folder.as_os_str().is_empty()) {
            if !path.exists() {
                return Err("no such file".into());
            }
            if let Some(start) = self.companion.map(|companion| format!("{DLL_PREFIX}{companion}")) {
                for entry in std::fs::read_dir(folder).into_iter().flatten().flatten() {
                    let name = entry.file_name().to_string_lossy().into_owned();
                    if name.starts_with(&start) && name.contains(DLL_SUFFIX) && !name.contains(".alt.") {
                        std::mem::forget(open(&entry.path()));
                    }
                }
            }
        }
        open(path)
    }

    #[cold]
    pub(crate) fn symbol(&self, name: &str) -> Result<*mut c_void> {
        // SAFETY: the symbol is only read as an address.
        let symbol = unsafe { self.load()?.get::<*mut c_void>(name) };
        let address = symbol.ok().map(|symbol| *symbol).filter(|address| !address.is_null());
        address.ok_or_else(|| error!(Runtime, "{} is too old to have {name}: {}", self.title, self.remedy))
    }

    /// Success is 0 in all of these libraries.
    #[inline]
    pub(crate) fn check(&self, status: u32, function: &str) -> Result<()> {
        if status == 0 { Ok(()) } else { Err(self.failure(status, function)) }
    }

    #[cold]
    fn failure(&self, status: u32, function: &str) -> Error {
        let out_of_memory = matches!((self.stem, status), ("cuda", 2) | ("cublas", 3));
        let kind = if out_of_memory { ErrorKind::OutOfMemory } else { ErrorKind::Runtime };
        let text = (self.describe)(status).unwrap_or_default();
        Error::new(kind, format!("CUDA error in {function}: {text} (status {status})"))
    }

    /// This bypasses `call!`, whose signatures take an enum that the status may not be in.
    fn status_text(&self, function: &str, status: u32) -> Result<String> {
        type Describe = unsafe extern "C" fn(u32) -> *const c_char;
        // SAFETY: each of these functions takes any status, and answers a static string.
        Ok(unsafe { string(std::mem::transmute::<*mut c_void, Describe>(self.symbol(function)?)(status)) })
    }
}

fn driver_status_text(status: u32) -> Result<String> {
    type Describe = unsafe extern "C" fn(u32, *mut *const c_char) -> u32;
    let mut text = std::ptr::null();
    // SAFETY: the function takes any status, and stores a static string or null.
    unsafe {
        std::mem::transmute::<*mut c_void, Describe>(DRIVER.symbol("cuGetErrorString")?)(status, &mut text);
        Ok(string(text))
    }
}
