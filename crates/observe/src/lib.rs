//! Observed inputs: what a job's processes used, in the workspace and outside it.
//!
//! These inputs are stored with the result, beside its fingerprint. The result is valid only while each still has its
//! recorded value. [`Observer`] records them, and [`differences`] checks them.

mod derivations;
pub mod gpus;
mod host;
mod inside;
mod installed;
pub mod machine;
mod mounts;
mod observer;
mod outside;
pub mod products;
mod usage;
mod view;
mod writes;

use ixbuild_core::manifest::{Difference, ManifestEntry, Part};
use ixbuild_core::tree::path::Globs;
pub use ixbuild_store::Mode;
use rayon::prelude::*;

pub use self::derivations::{Derivation, is_readme};
pub use self::host::{Host, SEARCH_VARIABLES, is_executable, outside_globs};
pub use self::observer::{Findings, Foreseen, Observer, WatchSpec};
pub use self::view::{BYTECODE, View};

/// The value of an input that changed while its job ran. Nothing equals it.
const UNSETTLED: &str = "changed during the job";
/// The value of a look-up that finds nothing.
const NOTHING: &str = "none";

/// The failure message for a job that read an old product of its build from the work tree.
pub fn read_leftover(path: &str) -> String {
    format!(
        "it reads the work tree's old {path}, which its build makes anew: add that to the build's `outputs`"
    )
}

/// The observed inputs whose values are no longer the recorded ones. `ignored` covers outside paths that do not count.
pub fn differences(view: &View, host: &Host, ignored: &Globs, observed: &Part) -> Vec<Difference> {
    let homes = Host::homes_in(observed);
    let differs = |entry: &ManifestEntry| {
        let now = match entry.section.is_of_host() {
            true => host.changed_value(entry, &homes).filter(|_| !ignored.covers(&entry.name))?,
            false => view.changed_value(entry)?,
        };
        Some(Difference { entry: entry.clone(), was: Some(entry.value.clone()), now })
    };
    observed.entries().par_iter().filter_map(differs).collect()
}
