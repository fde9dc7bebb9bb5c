//! Compiles the preloaded library, which `src/lib.rs` embeds.

use std::path::PathBuf;
use std::{env, fs};

fn main() {
    println!("cargo::rerun-if-changed=library");
    let variable = |name| env::var(name).expect("Cargo sets it");
    let library = PathBuf::from(variable("OUT_DIR")).join("observer.so");
    let is_supported = variable("CARGO_CFG_TARGET_ENV") == "gnu"
        && ["x86_64", "aarch64"].contains(&&*variable("CARGO_CFG_TARGET_ARCH"));
    if !is_supported {
        return fs::write(library, "").expect("the folder is writable");
    }
    let files = fs::read_dir("library").expect("it is part of the crate").flatten().map(|file| file.path());
    let mut sources: Vec<_> = files.filter(|file| file.extension().is_some_and(|end| end == "c")).collect();
    sources.sort();
    // `dlopen` relies on the optimiser in every profile.
    let compiler = cc::Build::new().opt_level(2).debug(false).pic(true).get_compiler();
    let status = compiler
        .to_command()
        .args(["-O2", "-std=gnu11", "-D_GNU_SOURCE", "-U_FORTIFY_SOURCE", "-Wno-unused-parameter"])
        .args(["-shared", "-fvisibility=hidden", "-s", "-Wl,-z,now,-Bsymbolic", "-o"])
        .arg(library)
        .args(sources)
        .arg("-ldl")
        .status();
    assert!(status.expect("a C compiler is installed").success(), "the library does not compile");
}
