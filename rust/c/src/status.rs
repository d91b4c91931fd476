//! Errors and panics as a code, with a message for the thread that met them.

use rushlight::{Error, ErrorKind};
use std::cell::RefCell;
use std::ffi::{CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};

#[derive(Clone, Copy, Debug, PartialEq)]
#[repr(i32)]
pub enum Status {
    Ok = 0,
    InvalidArgument = 1,
    CannotRead = 2,
    BadFile = 3,
    NewerFile = 4,
    NotFound = 5,
    RunFailed = 6,
    OutOfMemory = 7,
    InternalError = 8,
}

pub struct Failure(pub Status, pub String);

pub type Outcome<T = ()> = Result<T, Failure>;

impl Status {
    /// This status for `error`, unless that is a lack of memory.
    pub fn of(self, error: Error) -> Failure {
        Failure(if error.kind() == ErrorKind::OutOfMemory { Status::OutOfMemory } else { self }, error.to_string())
    }
}

pub fn invalid(message: impl Into<String>) -> Failure {
    Failure(Status::InvalidArgument, message.into())
}

pub fn given<T>(argument: Option<T>, name: &str) -> Outcome<T> {
    argument.ok_or_else(|| invalid(format!("`{name}` is NULL")))
}

pub fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\\0")).unwrap_or_default()
}

thread_local! {
    static MESSAGE: RefCell<Option<CString>> = const { RefCell::new(None) };
}

pub fn guard(body: impl FnOnce() -> Outcome) -> Status {
    let outcome = catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(|panic| {
        let text = panic.downcast_ref::<String>().map(String::as_str).or(panic.downcast_ref::<&str>().copied());
        Err(Failure(Status::InternalError, format!("a bug in rushlight: {}", text.unwrap_or("it panicked"))))
    });
    let Err(Failure(status, message)) = outcome else { return Status::Ok };
    // A thread that is ending has nowhere to keep it.
    let _ = MESSAGE.try_with(|kept| kept.replace(Some(c_string(&message))));
    status
}

#[unsafe(no_mangle)]
pub extern "C" fn rushlight_last_error() -> *const c_char {
    MESSAGE.try_with(|kept| kept.borrow().as_deref().map(|text| text.as_ptr())).ok().flatten().unwrap_or(c"".as_ptr())
}

#[test]
fn a_panic_becomes_a_status_with_its_message() {
    assert_eq!(guard(|| panic!("step {} fell over", 1 + 2)), Status::InternalError);
    // SAFETY: the message lasts until this thread's next failure.
    let message = unsafe { std::ffi::CStr::from_ptr(rushlight_last_error()) };
    assert_eq!(message, c"a bug in rushlight: step 3 fell over");
}
