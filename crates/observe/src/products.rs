//! Tells the products of compilers from other files, and which edits can change each kind.

use std::fs::File;
use std::io::Read;
use std::path::Path;

use ixbuild_core::text::is_among;
use ixbuild_core::tree::path;

use crate::host::is_executable;

/// What one family of compilers makes, and from what. Each field is a list of words.
#[derive(PartialEq)]
pub struct Toolchain {
    product_endings: &'static str,
    source_endings: &'static str,
    build_files: &'static str,
}

pub const NATIVE: Toolchain = Toolchain {
    product_endings: "so a",
    source_endings: "c cc cpp cxx cu cuh h hh hpp hxx inc inl ipp tpp hip rs go zig pyx pxd f f90 F90 s S asm y l mk cmake bazel bzl ac am",
    build_files: "Makefile makefile GNUmakefile CMakeLists.txt meson.build BUILD Cargo.toml Cargo.lock go.mod setup.py",
};

const TOOLCHAINS: [Toolchain; 3] = [
    NATIVE,
    Toolchain {
        product_endings: "class jar",
        source_endings: "java kt scala groovy gradle kts sbt",
        build_files: "pom.xml",
    },
    Toolchain {
        product_endings: "js mjs cjs wasm",
        source_endings: "ts tsx mts js jsx mjs",
        build_files: "tsconfig.json",
    },
];

fn has_ending(path: &str, endings: &str) -> bool {
    path.rsplit_once('.').is_some_and(|(_, ending)| is_among(endings, ending))
}

fn is_elf(file: &Path) -> bool {
    let mut magic = [0; 4];
    File::open(file).and_then(|mut opened| opened.read_exact(&mut magic)).is_ok() && magic == *b"\x7fELF"
}

impl Toolchain {
    /// The toolchain that could have made a file on disk.
    pub fn of_product(file: &Path) -> Option<&'static Self> {
        let name = path::from_os(file.file_name()?);
        let by_ending = TOOLCHAINS.iter().find(|toolchain| has_ending(&name, toolchain.product_endings));
        by_ending
            .or_else(|| (name.contains(".so.") || is_executable(file) && is_elf(file)).then_some(&NATIVE))
    }

    /// The toolchains whose products an edit of this file can change.
    pub fn of_source(path: &str) -> impl Iterator<Item = &'static Self> {
        TOOLCHAINS.iter().filter(move |toolchain| {
            has_ending(path, toolchain.source_endings) || is_among(toolchain.build_files, path::name(path))
        })
    }
}
