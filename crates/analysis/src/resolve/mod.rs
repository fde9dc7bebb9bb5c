//! From the words of a script to the files of the workspace: through the current folder, mounts, copies and links.
//!
//! The resolver knows nothing of control flow, and cannot change a shell's state. It adds to what has been collected,
//! and to the model of what the job has done to its files.

mod arguments;
mod cache;
mod file_system;
mod files;
mod globs;
mod naming;
mod paths;
mod projects;
mod python;

use ixbuild_core::digest::Digest;

pub use self::arguments::Code;
pub use self::cache::{ContextKey, LookupCache};
pub use self::file_system::FileSystem;
pub use self::files::Target;
pub use self::paths::Access;
use crate::analyzer::Analyzer;
use crate::collected::Collected;
use crate::dependencies::EntryPoint;
use crate::files::Files;
use crate::value::{Symbols, Text};

/// For a container: each path inside, and the path that is mounted there.
#[derive(Default)]
pub struct Mounts {
    pub list: Vec<(String, String)>,
    digest: u128,
}

impl From<Vec<(String, String)>> for Mounts {
    fn from(list: Vec<(String, String)>) -> Self {
        Self { digest: Digest::of_value(&list).as_u128(), list }
    }
}

/// All that the meaning of a path depends on, at one command.
pub struct Resolver<'r, 'a> {
    pub analyzer: &'a Analyzer,
    pub files: &'r Files<'a>,
    pub job: &'r EntryPoint<'r>,
    pub folder: &'r Text,
    pub mounts: &'r Mounts,
    pub python_path: Text,
    /// The command runs on every path through the script.
    pub is_certain: bool,
    /// The command's failure is tested for, and so need not fail the job.
    pub may_fail: bool,
    pub symbols: &'r mut Symbols,
    pub fs: &'r mut FileSystem,
    pub lookups: &'r mut LookupCache,
    pub collected: &'r mut Collected,
}
