fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    // Helper threads outlive a call, so `dlclose` must leave their code in place.
    match std::env::var("CARGO_CFG_TARGET_OS").as_deref() {
        Ok("linux" | "android") => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete,-soname,librushlight_runtime.so")
        }
        Ok("macos" | "ios") => {
            println!("cargo::rustc-cdylib-link-arg=-Wl,-install_name,@rpath/librushlight_runtime.dylib")
        }
        _ => {}
    }
}
