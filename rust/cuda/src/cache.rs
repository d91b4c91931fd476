//! Compiled kernels on disk. A missing, damaged or unwritable cache only costs a recompile.
//!
//! An entry is named by a hash of all that went into it. It holds a checksum of the rest, which starts with that
//! hash, then the kernel's name for the linker, a zero byte, and the image.

use crate::compile::{Target, compile, headers_of, version};
use crate::libraries::NVRTC;
use crate::{Gpu, Source};
use cudarc::driver::sys::CUfunction;
use rushlight_base::{Backend, ErrorKind, Result};
use std::ffi::CString;
use std::hash::{BuildHasher, RandomState};
use std::io::Read;
use std::path::{Path, PathBuf};
use std::ptr::null_mut;
use xxhash_rust::xxh3::xxh3_128;

const LARGEST_ENTRY: u64 = 64 << 20;

/// Where compiled kernels are kept, if the user has a place for that.
pub fn cache_folder() -> Option<PathBuf> {
    let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty()).map(PathBuf::from);
    let users = || variable("XDG_CACHE_HOME").or(variable("LOCALAPPDATA")).or(Some(variable("HOME")?.join(".cache")));
    Some(variable("RUSHLIGHT_CACHE_DIR").or_else(|| Some(users()?.join("rushlight")))?.join("kernels"))
}

/// Loads one instance into the current context, from the cache if it can.
#[cold]
pub(crate) fn load(gpu: &Gpu, source: Source, instance: &str) -> Result<CUfunction> {
    let target = Target::for_device(gpu.capability())?;
    let headers: Vec<_> = headers_of(source).iter().map(|header| header.text).collect();
    let compiler = (version()?, NVRTC.search().path());
    let key = xxh3_128(format!("{:?}", (instance, target.options(), compiler, source.text, headers)).as_bytes());
    let path = cache_folder().map(|folder| folder.join(format!("{key:032x}")));
    if let Some((name, image)) = path.as_deref().and_then(|path| read(path, key))
        && let Ok(function) = load_image(gpu, &name, &image)
    {
        return Ok(function);
    }
    let compiled = compile(source, &[instance.into()], target, &[])?;
    let name = CString::new(compiled.names[0].as_str()).expect("it was a C string");
    if let Some(path) = path {
        let _ = write(&path, key, &name, &compiled.image);
    }
    load_image(gpu, &name, &compiled.image)
}

fn load_image(gpu: &Gpu, name: &CString, image: &[u8]) -> Result<CUfunction> {
    let attempt = || {
        let (mut module, mut function) = (null_mut(), null_mut());
        // SAFETY: the image is whole, as NVRTC made it. The module is never unloaded, so the function stays valid.
        unsafe {
            call!(driver::cuModuleLoadData(&mut module, image.as_ptr().cast()))?;
            call!(driver::cuModuleGetFunction(&mut function, module, name.as_ptr()))?;
        }
        Ok(function)
    };
    attempt().or_else(|error: rushlight_base::Error| match error.kind() {
        ErrorKind::OutOfMemory => {
            gpu.empty_cache();
            attempt()
        }
        _ => Err(error),
    })
}

fn read(path: &Path, key: u128) -> Option<(CString, Vec<u8>)> {
    let mut bytes = Vec::new();
    // Opening a pipe would wait for ever.
    let file = path.is_file().then(|| std::fs::File::open(path))?.ok()?;
    file.take(LARGEST_ENTRY).read_to_end(&mut bytes).ok()?;
    let (checksum, rest) = bytes.split_first_chunk()?;
    let body = rest.strip_prefix(&key.to_le_bytes()).filter(|_| xxh3_128(rest) == u128::from_le_bytes(*checksum))?;
    let name = std::ffi::CStr::from_bytes_until_nul(body).ok()?;
    Some((name.into(), body[name.count_bytes() + 1..].to_vec()))
}

fn write(path: &Path, key: u128, name: &CString, image: &[u8]) -> std::io::Result<()> {
    let rest = [&key.to_le_bytes(), name.as_bytes_with_nul(), image].concat();
    std::fs::create_dir_all(path.parent().expect("an entry is in a folder"))?;
    // Other processes may be reading the same entry, so it appears whole or not at all.
    let partial = path.with_extension(format!("{:x}", RandomState::new().hash_one(std::process::id())));
    let written = std::fs::write(&partial, [&xxh3_128(&rest).to_le_bytes()[..], &rest].concat());
    written.and_then(|()| std::fs::rename(&partial, path)).inspect_err(|_| drop(std::fs::remove_file(&partial)))
}

#[test]
fn only_a_whole_entry_is_read() {
    let folder = std::env::temp_dir().join(format!("rushlight-cache-test-{}", std::process::id()));
    let (path, name) = (folder.join("entry"), CString::new("kernel").unwrap());
    write(&path, 5, &name, b"image\0more").unwrap();
    assert_eq!(read(&path, 5), Some((name, b"image\0more".to_vec())));
    assert_eq!(read(&path, 6), None);
    let whole = std::fs::read(&path).unwrap();
    for position in 0..whole.len() {
        let mut changed = whole.clone();
        changed[position] ^= 1;
        for damaged in [&changed[..], &whole[..position]] {
            std::fs::write(&path, damaged).unwrap();
            assert_eq!(read(&path, 5), None);
        }
    }
    std::fs::remove_dir_all(folder).unwrap();
}
