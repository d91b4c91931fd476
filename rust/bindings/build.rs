//! Copies the sources of operations and kernels to where maturin packs them into the wheel, for `rushlight source`.

use std::path::Path;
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

fn main() -> io::Result<()> {
    let target = Path::new(&env::var_os("OUT_DIR").expect("cargo sets it")).join("rust");
    // A file that has since been deleted must not stay.
    let _ = fs::remove_dir_all(&target);
    for folder in FOLDERS {
        println!("cargo::rerun-if-changed=../{folder}");
        copy_folder(&Path::new("..").join(folder), &target.join(folder))?;
    }
    Ok(())
}
