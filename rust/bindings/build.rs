//! Copies the sources of operations and kernels to where maturin packs them into the wheel, for `rushlight source`.
//! On Linux it also prepares what `rushlight runtime` writes.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

const FOLDERS: [&str; 6] = ["base/src", "bindings/src", "tensor/src", "cpu/src", "cuda/src", "cuda/kernels"];

fn copy_folder(from: &Path, to: &Path) -> io::Result<()> {
    fs::create_dir_all(to)?;
    for entry in fs::read_dir(from)? {
        let (path, name) = entry.map(|entry| (entry.path(), entry.file_name()))?;
        if path.is_dir() {
            copy_folder(&path, &to.join(name))?;
        } else {
            fs::copy(path, to.join(name))?;
        }
    }
    Ok(())
}

fn prepare_runtime(out: &Path) -> io::Result<()> {
    // A copy of the extension is the C library. Helper threads outlive a call, so `dlclose` must leave their code.
    println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,librushlight_runtime.so");
    println!("cargo::rerun-if-changed=launcher.c");
    let mut compiler = cc::Build::new().get_compiler().to_command();
    let status = compiler.args(["launcher.c", "-s", "-ldl", "-o"]).arg(out.join("rushlight-model")).status()?;
    if status.success() { Ok(()) } else { Err(io::Error::other("launcher.c did not compile")) }
}

fn main() -> io::Result<()> {
    let out = PathBuf::from(env::var_os("OUT_DIR").expect("cargo sets it"));
    if env::var("CARGO_CFG_TARGET_OS").is_ok_and(|system| system == "linux") {
        prepare_runtime(&out)?;
    }
    let target = out.join("rust");
    // A file that has since been deleted must not stay.
    let _ = fs::remove_dir_all(&target);
    for folder in FOLDERS {
        println!("cargo::rerun-if-changed=../{folder}");
        copy_folder(&Path::new("..").join(folder), &target.join(folder))?;
    }
    Ok(())
}
