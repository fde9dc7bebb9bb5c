//! Which jobs exist, and what each depends on.
//!
//! [`load`] reads a tree's configs, [`keys`] expands them to jobs, and a [`snapshot`] works out each job's manifest.

mod exclusions;
pub mod generator;
pub mod graph;
pub mod history;
pub mod keys;
pub mod load;
pub mod preset;
pub mod snapshot;
