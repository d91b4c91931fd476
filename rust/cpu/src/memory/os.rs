//! Address space from the operating system: reserved in large pieces, and backed by memory on demand.

pub(super) use platform::*;

#[cfg(unix)]
mod platform {
    use libc::{MAP_ANON, MAP_FAILED, MAP_PRIVATE, PROT_NONE, PROT_READ, PROT_WRITE, c_void};

    pub fn page_size() -> usize {
        // SAFETY: a query without pointers.
        unsafe { libc::sysconf(libc::_SC_PAGESIZE) as usize }
    }

    /// Whether address space is rationed, as by `ulimit -v`, so that a large reservation would starve others.
    pub fn addresses_are_scarce() -> bool {
        let mut limit = libc::rlimit { rlim_cur: 0, rlim_max: 0 };
        // SAFETY: `limit` is a valid place for the answer.
        unsafe { libc::getrlimit(libc::RLIMIT_AS, &mut limit) != 0 || limit.rlim_cur != libc::RLIM_INFINITY }
    }

    pub fn reserve(bytes: usize) -> Option<usize> {
        // SAFETY: a new anonymous mapping disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON, -1, 0) };
        (start != MAP_FAILED).then_some(start as usize)
    }

    /// Makes reserved pages usable. This is where the system refuses what it could never provide.
    pub unsafe fn commit(start: usize, bytes: usize) -> bool {
        // SAFETY: the caller has reserved these pages.
        unsafe { libc::mprotect(start as *mut c_void, bytes, PROT_READ | PROT_WRITE) == 0 }
    }

    #[cfg(target_os = "linux")]
    pub unsafe fn prefer_huge_pages(start: usize, bytes: usize) {
        // SAFETY: the caller has reserved these pages, and the advice changes no content.
        unsafe { libc::madvise(start as *mut c_void, bytes, libc::MADV_HUGEPAGE) };
    }

    #[cfg(not(target_os = "linux"))]
    pub unsafe fn prefer_huge_pages(_start: usize, _bytes: usize) {}

    /// Gives the memory back, and keeps the addresses.
    pub unsafe fn discard(start: usize, bytes: usize) {
        // SAFETY: the caller has reserved these pages and needs their content no more.
        unsafe {
            if cfg!(target_os = "linux") {
                libc::madvise(start as *mut c_void, bytes, libc::MADV_DONTNEED);
            } else {
                // Elsewhere that advice is only a hint, so map fresh pages over the old.
                libc::mmap(start as *mut c_void, bytes, PROT_NONE, MAP_PRIVATE | MAP_ANON | libc::MAP_FIXED, -1, 0);
            }
        }
    }

    pub unsafe fn unreserve(start: usize, bytes: usize) {
        // SAFETY: the caller passes a whole reservation that nobody uses.
        unsafe { libc::munmap(start as *mut c_void, bytes) };
    }

    /// glibc keeps freed memory that lies below a block in use, until it is asked to give it back.
    pub fn trim_system_allocator() {
        #[cfg(all(target_os = "linux", target_env = "gnu"))]
        // SAFETY: it touches only memory that is free.
        unsafe {
            libc::malloc_trim(0)
        };
    }

    /// Has `before` called ahead of every fork, and one of the others in each process behind it.
    pub fn around_fork(before: extern "C" fn(), in_parent: extern "C" fn(), in_child: extern "C" fn()) {
        // SAFETY: function pointers live as long as the library does.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    }
}

#[cfg(windows)]
mod platform {
    const MEM_COMMIT: u32 = 0x1000;
    const MEM_RESERVE: u32 = 0x2000;
    const MEM_DECOMMIT: u32 = 0x4000;
    const MEM_RELEASE: u32 = 0x8000;
    const PAGE_READWRITE: u32 = 4;

    #[link(name = "kernel32")]
    unsafe extern "system" {
        fn VirtualAlloc(start: usize, bytes: usize, action: u32, protection: u32) -> usize;
        fn VirtualFree(start: usize, bytes: usize, action: u32) -> i32;
    }

    pub fn page_size() -> usize {
        4096
    }

    pub fn addresses_are_scarce() -> bool {
        false
    }

    pub fn reserve(bytes: usize) -> Option<usize> {
        // SAFETY: a new reservation disturbs nothing.
        Some(unsafe { VirtualAlloc(0, bytes, MEM_RESERVE, PAGE_READWRITE) }).filter(|&start| start != 0)
    }

    pub unsafe fn commit(start: usize, bytes: usize) -> bool {
        // SAFETY: the caller has reserved these pages.
        unsafe { VirtualAlloc(start, bytes, MEM_COMMIT, PAGE_READWRITE) != 0 }
    }

    pub unsafe fn prefer_huge_pages(_start: usize, _bytes: usize) {}

    pub unsafe fn discard(start: usize, bytes: usize) {
        // SAFETY: the caller has reserved these pages and needs their content no more.
        unsafe { VirtualFree(start, bytes, MEM_DECOMMIT) };
    }

    pub unsafe fn unreserve(start: usize, _bytes: usize) {
        // SAFETY: the caller passes a whole reservation that nobody uses.
        unsafe { VirtualFree(start, 0, MEM_RELEASE) };
    }

    pub fn trim_system_allocator() {}

    pub fn around_fork(_before: extern "C" fn(), _in_parent: extern "C" fn(), _in_child: extern "C" fn()) {}
}
