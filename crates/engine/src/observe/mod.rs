//! Observed inputs: what a job read though analysis had not foreseen it.
//!
//! They are stored with the result, as manifest entries beside the fingerprint, and the result holds only while
//! each has the value that it had then. [`Observer`] finds them, and this module gives their values now.

mod events;
mod host;
mod observer;
mod programs;
mod view;

use std::sync::Arc;

use ixbuild_core::manifest::{Difference, ManifestEntry, Part, Section};
pub use ixbuild_store::Mode;
use rayon::prelude::*;

pub use self::events::Watcher;
pub use self::host::{Host, is_executable};
pub use self::observer::{Findings, Observer, WatchSpec};
pub use self::programs::named_paths;
pub use self::view::{BYTECODE, View};

/// The value of an input that changed while its job ran. Nothing equals it.
const UNSETTLED: &str = "changed during the job";

/// Why a job that uses a leftover of its build has no result.
pub fn read_leftover(path: &str) -> String {
    format!(
        "it reads the work tree's old {path}, which its build makes anew: add that to the build's `outputs`"
    )
}

/// An observed input's value now, if it exists.
pub fn value(view: &View, host: &Host, entry: &ManifestEntry) -> Option<Arc<str>> {
    match entry.section {
        Section::Program | Section::Packages => host.value(entry.section, &entry.name),
        section => view.value(section, &entry.name),
    }
}

/// The observed inputs whose values are no longer the recorded ones.
pub fn differences(view: &View, host: &Host, observed: &Part) -> Vec<Difference> {
    let differs = |entry: &ManifestEntry| {
        let (was, now) = (Some(entry.value.clone()), value(view, host, entry));
        (was != now).then(|| Difference { entry: entry.clone(), was, now })
    };
    observed.entries().par_iter().filter_map(differs).collect()
}
