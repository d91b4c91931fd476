//! Giving a loaded library another name, which is how cudarc comes to use the file that we chose.
//!
//! cudarc cannot be given a path. It asks Linux's loader for bare names, `libcublas.so` first, and would take a toolkit
//! of any version that has one. It never asks for `libnccl.so.2`. But the loader answers a name with a loaded library
//! that calls itself so, and looks for a function in that library's dependencies too. So the alias is a library with no
//! code, which has the name and depends on our file.

use std::fs::File;
use std::io::{Error, Result, Write};
use std::os::fd::{AsRawFd, FromRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::Path;

/// Makes the loader answer `name` with the functions of `target`, for the rest of the process.
pub(crate) fn alias(name: &str, target: &Path) -> Result<()> {
    // SAFETY: the label ends in a zero byte, and nothing else owns the new descriptor.
    let mut file = unsafe {
        match libc::memfd_create(c"rushlight-alias".as_ptr(), libc::MFD_CLOEXEC) {
            -1 => return Err(Error::last_os_error()),
            descriptor => File::from_raw_fd(descriptor),
        }
    };
    file.write_all(&image(name.as_bytes(), target.as_os_str().as_bytes()))?;
    // A debugger opens this path too, and must not take `self` for itself.
    let path = Path::new("/proc/self/fd").canonicalize()?.join(file.as_raw_fd().to_string());
    // SAFETY: the library has no code, and its dependency is loaded already.
    let library = unsafe { libloading::Library::new(path) }.map_err(Error::other)?;
    // The loader knows the library by its path, which another file must not come to have.
    std::mem::forget((file, library));
    Ok(())
}

/// A 64-bit ELF library: its header, three segments' headers, its dynamic section, an empty symbol, and the strings.
fn image(name: &[u8], dependency: &[u8]) -> Vec<u8> {
    const SEGMENTS_AT: u64 = 64;
    const DYNAMIC_AT: u64 = SEGMENTS_AT + 3 * 56;
    const SYMBOLS_AT: u64 = DYNAMIC_AT + 7 * 16;
    const STRINGS_AT: u64 = SYMBOLS_AT + 24;
    const READ_WRITE: u64 = 6;
    let strings = [b"\0", name, b"\0", dependency, b"\0"].concat();
    let (machine, length) = (if cfg!(target_arch = "aarch64") { 183 } else { 62 }, strings.len() as u64);

    let mut image = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0".to_vec();
    let mut put = |fields: &[u64], widths: &[usize]| {
        fields.iter().zip(widths).for_each(|(field, &width)| image.extend(&field.to_le_bytes()[..width]))
    };
    // ET_DYN, of version 1, with no entry point and no sections.
    put(&[3, machine, 1, 0, SEGMENTS_AT, 0, 0, 64, 56, 3, 64, 0, 0], &[2, 2, 4, 8, 8, 8, 4, 2, 2, 2, 2, 2, 2]);
    // PT_LOAD, PT_DYNAMIC and PT_GNU_STACK, without which the stack would be made executable.
    for (kind, start, size, alignment) in
        [(1, 0, STRINGS_AT + length, 1 << 16), (2, DYNAMIC_AT, SYMBOLS_AT - DYNAMIC_AT, 8), (0x6474_e551, 0, 0, 16)]
    {
        put(&[kind, READ_WRITE, start, start, start, size, size, alignment], &[4, 4, 8, 8, 8, 8, 8, 8]);
    }
    // DT_SONAME, DT_NEEDED, DT_STRTAB, DT_STRSZ, DT_SYMTAB, DT_SYMENT and DT_NULL.
    for entry in [[14, 1], [1, name.len() as u64 + 2], [5, STRINGS_AT], [10, length], [6, SYMBOLS_AT], [11, 24], [0, 0]]
    {
        put(&entry, &[8, 8]);
    }
    put(&[0; 3], &[8; 3]);
    [image, strings].concat()
}

#[test]
fn an_alias_leads_to_its_targets_functions() {
    // SAFETY: the C library's mathematics may be loaded at any time, and `cbrt` has this signature.
    unsafe {
        assert!(libloading::Library::new("librushlight-test.so").is_err());
        alias("librushlight-test.so", Path::new("libm.so.6")).unwrap();
        let library = libloading::Library::new("librushlight-test.so").unwrap();
        assert_eq!(library.get::<extern "C" fn(f64) -> f64>("cbrt").unwrap()(8.0), 2.0);
    }
}
