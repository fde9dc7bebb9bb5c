//! What every other crate builds on: trees of files, YAML, jobs, manifests and errors.

pub mod diagnostic;
pub mod digest;
pub mod error;
pub mod job;
pub mod lazy;
pub mod limits;
pub mod manifest;
pub mod rows;
pub mod text;
pub mod tree;
pub mod yaml;
