//! Choosing NVIDIA's libraries for cudarc: pip's first, then a toolkit's, then the system's.

use parking_lot::Mutex;
use rushlight_base::Result;
use std::env::consts::{DLL_PREFIX, DLL_SUFFIX};
use std::ffi::c_void;
use std::path::{Path, PathBuf};
use std::sync::OnceLock;

pub(crate) const INSTALL_DRIVER: &str = if cfg!(target_vendor = "apple") {
    "use the CPU, since NVIDIA makes no CUDA for macOS"
} else {
    "install NVIDIA's driver, version 580 or later, and check it with `nvidia-smi`"
};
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
    /// The file that cudarc has loaded, if its own search finds one.
    in_cudarc: fn() -> Option<&'static libloading::Library>,
    /// One of its functions, whose address tells two files apart.
    witness: &'static str,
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

macro_rules! in_cudarc {
    ($module:ident) => {
        // SAFETY: as for our own loading. `culib` panics only if the library is not present.
        || unsafe { cudarc::$module::sys::is_culib_present().then(|| cudarc::$module::sys::culib()) }
    };
}

pub static DRIVER: Library = Library {
    title: "the NVIDIA driver",
    purpose: "all GPU work",
    remedy: INSTALL_DRIVER,
    stem: "cuda",
    files: ["libcuda.so.1", "nvcuda.dll"],
    wheel: None,
    companion: None,
    in_cudarc: in_cudarc!(driver),
    witness: "cuGetErrorString",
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
    in_cudarc: in_cudarc!(nvrtc),
    witness: "nvrtcGetErrorString",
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
    in_cudarc: in_cudarc!(cublas),
    witness: "cublasGetStatusString",
    outcome: OnceLock::new(),
};

pub static CUBLASLT: Library = Library {
    title: "cuBLASLt",
    purpose: "matrix products with a bias",
    remedy: INSTALL_WHEELS,
    stem: "cublasLt",
    files: ["libcublasLt.so.13", "cublasLt64_13.dll"],
    wheel: Some("cu13"),
    companion: None,
    in_cudarc: in_cudarc!(cublaslt),
    witness: "cublasLtGetStatusString",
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
    in_cudarc: in_cudarc!(cudnn),
    witness: "cudnnGetErrorString",
    outcome: OnceLock::new(),
};

pub static NCCL: Library = Library {
    title: "NCCL",
    purpose: "collectives between GPUs",
    remedy: if cfg!(windows) { "use Linux, since NVIDIA makes no NCCL for Windows" } else { INSTALL_WHEELS },
    stem: "nccl",
    files: ["libnccl.so.2", "nccl.dll"],
    wheel: Some("nccl"),
    companion: None,
    in_cudarc: in_cudarc!(nccl),
    witness: "ncclGetErrorString",
    outcome: OnceLock::new(),
};

pub static ALL: [&Library; 6] = [&DRIVER, &NVRTC, &CUBLAS, &CUBLASLT, &CUDNN, &NCCL];

/// The libraries under the names of cudarc's modules, for `call!`.
#[allow(unused_imports)]
pub(crate) mod by_name {
    pub use super::{
        CUBLAS as cublas, CUBLASLT as cublaslt, CUDNN as cudnn, DRIVER as driver, NCCL as nccl, NVRTC as nvrtc,
    };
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
                    Ok(library) if self.hand_to_cudarc(&path, &library) => {
                        return Search { failures, found: Some((path, library)) };
                    }
                    Ok(_) => {
                        let name = self.unversioned();
                        failures
                            .push((path, format!("the name {name}, which cudarc opens, does not lead to this file")));
                    }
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

    fn unversioned(&self) -> String {
        format!("{DLL_PREFIX}{}{DLL_SUFFIX}", self.stem)
    }

    fn candidates(&self) -> Vec<PathBuf> {
        // There is nothing to find, and a bare name would be sought in the working directory.
        if cfg!(target_vendor = "apple") {
            return Vec::new();
        }
        let file = self.files[usize::from(cfg!(windows))];
        if let Some(folder) = std::env::var_os("RUSHLIGHT_CUDA_LIBRARIES").filter(|folder| !folder.is_empty()) {
            return [file, &self.unversioned()].map(|name| Path::new(&folder).join(name)).into();
        }
        let mut folders = Vec::new();
        if let Some(wheel) = self.wheel {
            let inner: &[&str] = if cfg!(windows) { &[r"bin\x86_64", r"bin\x64", "bin"] } else { &["lib", "lib64"] };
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
        let library = open(path)?;
        function(&library, self.witness).map(|_| library).ok_or_else(|| format!("it has no {}", self.witness))
    }

    /// Answers whether cudarc's calls now go to this file. On Windows, its own search finds what is loaded already.
    #[cfg_attr(not(target_os = "linux"), allow(unused_variables))]
    fn hand_to_cudarc(&self, path: &Path, library: &libloading::Library) -> bool {
        // Where no alias can be made, cudarc's search usually finds the file by its versioned name.
        #[cfg(target_os = "linux")]
        let _ = crate::alias::alias(&self.unversioned(), path);
        (self.in_cudarc)().is_some_and(|theirs| function(theirs, self.witness) == function(library, self.witness))
    }

    /// Answers an error where cudarc's function of this name would panic.
    #[cold]
    pub(crate) fn require(&self, name: &str) -> Result<()> {
        let exists = function(self.load()?, name).is_some();
        ensure!(exists, Runtime, "{} is too old to have {name}: {}", self.title, self.remedy);
        Ok(())
    }
}

fn function(library: &libloading::Library, name: &str) -> Option<*mut c_void> {
    // SAFETY: the symbol is only read as an address.
    unsafe { library.get::<*mut c_void>(name) }.ok().map(|symbol| *symbol).filter(|address| !address.is_null())
}
