//! Gives the crate a digest of its own source, so that no build recalls the analyses of another.

use std::error::Error;
use std::hash::{DefaultHasher, Hash, Hasher};

fn main() -> Result<(), Box<dyn Error>> {
    let mut hasher = DefaultHasher::new();
    for top in ["src", "Cargo.lock"] {
        println!("cargo::rerun-if-changed={top}");
        for entry in walkdir::WalkDir::new(top).sort_by_file_name() {
            let path = entry?.into_path();
            if path.is_file() {
                (std::fs::read(&path)?, path).hash(&mut hasher);
            }
        }
    }
    println!("cargo::rustc-env=SOURCE_DIGEST={:x}", hasher.finish());
    Ok(())
}
