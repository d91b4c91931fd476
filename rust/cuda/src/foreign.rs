//! Calls into NVIDIA's libraries.
//!
//! Every signature, type and constant is cudarc's, but the address comes from the file that `libraries` chose. cudarc's
//! own loader cannot be given a path, never tries `libnccl.so.2`, and panics when a library or a symbol is missing.
//!
//! cudarc's safe layer is not used either: it tracks events for each allocation, and always uses TF32 in cuBLASLt.

use crate::libraries::Library;
use rushlight_base::Result;
use std::ffi::{CStr, c_char, c_void};
use std::sync::atomic::{AtomicPtr, Ordering::Relaxed};

/// `call!(driver::cuMemFree_v2(address))` makes the call, and turns a status other than success into an error.
macro_rules! call {
    ($library:ident::$name:ident($($argument:expr),* $(,)?)) => {
        call_for!(u32, $library::$name($($argument),*))
            .and_then(|status| $crate::libraries::by_name::$library.check(status, stringify!($name)))
    };
}

/// As `call!`, but answers what the function returns. A status is read as `u32`, since a newer library may answer
/// one that cudarc's enum lacks.
macro_rules! call_for {
    (@inferred $argument:expr) => { _ };
    ($output:ty, $library:ident::$name:ident($($argument:expr),* $(,)?)) => {{
        static SYMBOL: $crate::foreign::Symbol =
            $crate::foreign::Symbol::new(&$crate::libraries::by_name::$library, stringify!($name));
        let declared: unsafe fn($(call_for!(@inferred $argument)),*) -> _ = cudarc::$library::sys::$name;
        match SYMBOL.address() {
            Ok(address) => Ok($crate::foreign::Declared::at::<$output>(declared, address)($($argument),*)),
            Err(error) => Err(error),
        }
    }};
}

pub(crate) struct Symbol {
    library: &'static Library,
    name: &'static str,
    address: AtomicPtr<c_void>,
}

impl Symbol {
    pub const fn new(library: &'static Library, name: &'static str) -> Symbol {
        Symbol { library, name, address: AtomicPtr::new(std::ptr::null_mut()) }
    }

    #[inline]
    pub fn address(&self) -> Result<*mut c_void> {
        let mut address = self.address.load(Relaxed);
        if address.is_null() {
            address = self.library.symbol(self.name)?;
            self.address.store(address, Relaxed);
        }
        Ok(address)
    }
}

/// The type of one of cudarc's wrappers, which has the parameters of the C function that it wraps.
pub(crate) trait Declared {
    type Foreign<Output>;

    /// # Safety
    /// `address` is that C function, and `Output` has the layout of its result.
    unsafe fn at<Output>(self, address: *mut c_void) -> Self::Foreign<Output>;
}

macro_rules! declare {
    (@one $($parameter:ident)*) => {
        impl<$($parameter,)* Returned> Declared for unsafe fn($($parameter),*) -> Returned {
            type Foreign<Output> = unsafe extern "C" fn($($parameter),*) -> Output;

            #[inline(always)]
            unsafe fn at<Output>(self, address: *mut c_void) -> Self::Foreign<Output> {
                const { assert!(size_of::<Output>() == size_of::<Returned>()) };
                // SAFETY: the caller's promise.
                unsafe { std::mem::transmute::<*mut c_void, Self::Foreign<Output>>(address) }
            }
        }
    };
    () => { declare!(@one); };
    ($first:ident $($rest:ident)*) => { declare!(@one $first $($rest)*); declare!($($rest)*); };
}

declare!(A B C D E F G H I J K L M N O P Q R S T U V W X);

/// # Safety
/// `text` is null, or ends in a zero byte.
pub(crate) unsafe fn string(text: *const c_char) -> String {
    // SAFETY: the caller's promise.
    if text.is_null() { String::new() } else { unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned() }
}
