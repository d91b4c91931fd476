//! The object that stands for a tensor in another language. One tensor has one such wrapper at a time.
//!
//! A tensor points to its wrapper without owning it. A gradient's owner and a view do own the wrapper of the gradient
//! and of the base, so that these come back as the very same objects.

use crate::tensor::{Handle, Tensor};
use std::ptr::NonNull;
use std::sync::OnceLock;
use std::sync::atomic::Ordering::Relaxed;

static RELEASE: OnceLock<unsafe fn(NonNull<()>)> = OnceLock::new();

/// A counted reference to a wrapper.
pub struct Wrapper(NonNull<()>);

// SAFETY: the pointer is only handed back to the bindings, whose `release` works on any thread.
unsafe impl Send for Wrapper {}
// SAFETY: as for `Send`.
unsafe impl Sync for Wrapper {}

impl Wrapper {
    /// Says how to give up a reference. It is called once, before any wrapper is made.
    pub fn release_with(release: unsafe fn(NonNull<()>)) {
        RELEASE.get_or_init(|| release);
    }

    /// # Safety
    /// The caller hands over one reference to `object`, which the function given to `release_with` can give up.
    pub unsafe fn new(object: NonNull<()>) -> Wrapper {
        Wrapper(object)
    }

    /// The object.
    pub fn as_ptr(&self) -> *mut () {
        self.0.as_ptr()
    }
}

impl Drop for Wrapper {
    fn drop(&mut self) {
        if let Some(release) = RELEASE.get() {
            // SAFETY: this owns one reference.
            unsafe { release(self.0) }
        }
    }
}

impl Handle {
    /// The wrapper, or null. The bindings' own lock orders all uses of it.
    #[inline]
    pub fn wrapper(&self) -> *mut () {
        self.0.wrapper.load(Relaxed)
    }

    /// Notes the wrapper, or with null that it has gone.
    #[inline]
    pub fn set_wrapper(&self, object: *mut ()) {
        self.0.wrapper.store(object, Relaxed);
    }

    /// Has a view keep the wrapper of its base, if `reference` gives one.
    #[inline]
    pub fn keep_base_wrapper(&self, reference: impl FnOnce(&Handle) -> Option<Wrapper>) {
        if self.0.is_view.load(Relaxed) {
            let mut state = self.0.state.lock();
            let wrapper = state.history.view.as_ref().and_then(|link| reference(&link.base));
            let earlier = std::mem::replace(&mut state.history.base_wrapper, wrapper);
            drop(state);
            drop(earlier);
        }
    }
}

#[doc(hidden)]
impl Tensor {
    /// Keeps `wrapper` for as long as `grad` is this tensor's gradient. Answers whether it was not kept already.
    pub fn keep_grad_wrapper(&self, grad: &Handle, wrapper: Wrapper) -> bool {
        let (address, mut wrapper) = (wrapper.as_ptr(), Some(wrapper));
        if let Some(own) = self.identity.state.lock().history.grad.as_mut().filter(|own| own.handle.is(grad)) {
            std::mem::swap(&mut own.wrapper, &mut wrapper);
        }
        wrapper.is_none_or(|earlier| earlier.as_ptr() != address)
    }
}
