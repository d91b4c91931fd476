//! Calls into NVIDIA's libraries, all of which are cudarc's functions.
//!
//! Those panic when a library or a function is missing, so each place that calls one first checks, once, that it is
//! there. That takes its name, which is why the calls are to cudarc's `sys` layer. Its safe layer does not suit either:
//! it tracks events for each allocation, and always uses TF32 in cuBLASLt.

use crate::libraries::Library;
use cudarc::cudnn::sys::cudnnStatus_t;
use cudarc::driver::sys::CUresult;
use rushlight_base::{Error, ErrorKind, Result};
use std::ffi::{CStr, c_char};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

/// `call!(driver::cuMemFree_v2(address))` makes the call, and turns a status other than success into an error.
macro_rules! call {
    ($library:ident::$name:ident($($argument:expr),* $(,)?)) => {
        call_for!($library::$name($($argument),*))
            .and_then(|status| $crate::foreign::Status::check(status, stringify!($name)))
    };
}

/// As `call!`, but answers what the function returns.
macro_rules! call_for {
    ($library:ident::$name:ident($($argument:expr),* $(,)?)) => {{
        static FUNCTION: $crate::foreign::Function =
            $crate::foreign::Function::new(&$crate::libraries::by_name::$library, stringify!($name));
        match FUNCTION.require() {
            Ok(()) => Ok(cudarc::$library::sys::$name($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}

pub(crate) struct Function {
    library: &'static Library,
    name: &'static str,
    exists: AtomicBool,
}

impl Function {
    pub const fn new(library: &'static Library, name: &'static str) -> Function {
        Function { library, name, exists: AtomicBool::new(false) }
    }

    #[inline]
    pub fn require(&self) -> Result<()> {
        if !self.exists.load(Relaxed) {
            self.library.require(self.name)?;
            self.exists.store(true, Relaxed);
        }
        Ok(())
    }
}

/// What one library's functions answer.
pub(crate) trait Status: Copy {
    /// The number that says that the device has no more memory, if one does.
    const OUT_OF_MEMORY: Option<u32>;

    /// Success is 0 in all of these libraries.
    fn number(self) -> u32;

    fn text(self) -> Result<*const c_char>;

    #[inline]
    fn check(self, function: &str) -> Result<()> {
        if self.number() == 0 { Ok(()) } else { Err(self.failure(function)) }
    }

    #[cold]
    fn failure(self, function: &str) -> Error {
        let number = self.number();
        let kind = if Some(number) == Self::OUT_OF_MEMORY { ErrorKind::OutOfMemory } else { ErrorKind::Runtime };
        // SAFETY: each library answers a static string, or null.
        let text = unsafe { string(self.text().unwrap_or(std::ptr::null())) };
        Error::new(kind, format!("CUDA error in {function}: {text} (status {number})"))
    }
}

/// Each row is `type, its number for a lack of memory, |status| the call that describes it`.
macro_rules! statuses {
    ($($type:ty, $out_of_memory:expr, |$status:ident| $text:expr;)*) => {$(
        impl Status for $type {
            const OUT_OF_MEMORY: Option<u32> = $out_of_memory;

            #[inline]
            fn number(self) -> u32 {
                self as u32
            }

            fn text(self) -> Result<*const c_char> {
                let $status = self;
                // SAFETY: the function takes any status, and needs no context.
                unsafe { $text }
            }
        }
    )*};
}

statuses! {
    CUresult, Some(2), |status| {
        let mut text = std::ptr::null();
        call_for!(driver::cuGetErrorString(status, &mut text)).map(|_| text)
    };
    cudarc::nvrtc::sys::nvrtcResult, None, |status| call_for!(nvrtc::nvrtcGetErrorString(status));
    cudarc::cublas::sys::cublasStatus_t, Some(3), |status| call_for!(cublas::cublasGetStatusString(status));
    cudarc::cublaslt::sys::cublasStatus_t, Some(3), |status| call_for!(cublaslt::cublasLtGetStatusString(status));
    cudnnStatus_t, Some(4004), |status| call_for!(cudnn::cudnnGetErrorString(status));
    cudarc::nccl::sys::ncclResult_t, None, |status| call_for!(nccl::ncclGetErrorString(status));
}

/// # Safety
/// `text` is null, or ends in a zero byte.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}

#[test]
fn a_lack_of_memory_in_cudnn_is_told_from_its_other_failures() {
    crate::libraries::use_virtual_environment();
    let kind = |status: cudnnStatus_t| status.failure("cudnnCreate").kind();
    assert_eq!(kind(cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED), ErrorKind::OutOfMemory);
    assert_eq!(kind(cudnnStatus_t::CUDNN_STATUS_INTERNAL_ERROR), ErrorKind::Runtime);
}

#[test]
fn a_missing_function_is_an_error() {
    crate::libraries::use_virtual_environment();
    let error = Function::new(&crate::libraries::NVRTC, "nvrtcOfALaterVersion").require().unwrap_err().to_string();
    assert!(error.contains("too old to have nvrtcOfALaterVersion") || error.contains("was not found"), "{error}");
}
