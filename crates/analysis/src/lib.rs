//! What a job can reach: the commands of its scripts, and the files that they lead to.
//!
//! ```text
//! EntryPoint -> shell (with resolve) -> closure -> Graph -> fingerprint -> Dependencies
//! ```
//!
//! `shell` interprets the job's command on [partly known values](value), and `resolve` finds the files that its words
//! name. `closure` follows each of those to what it imports or names in turn. The outcome is a [`Graph`], which
//! `fingerprint` hashes. Every read of the tree goes through `files`, so the [`Memo`] knows when a result still holds.
//!
//! Nothing here runs the repository's code, and nothing here knows any one repository: such facts are [`Assumptions`].
//!
//! Each paragraph of modules below is a layer, and uses only those before it. `tests/layers.rs` checks that.

mod assumptions;
mod graph;
mod value;

mod fingerprint;
mod mentions;
mod notes;

mod collected;
mod dependencies;
mod python;
pub mod recipe;
mod syntax;

mod memo;

mod analyzer;

mod files;

mod resolve;

mod shell;

mod closure;

mod worker;

#[cfg(test)]
mod tests;

pub use self::analyzer::Analyzer;
pub use self::assumptions::{Assumptions, Variants};
pub use self::dependencies::{Dependencies, EntryPoint};
pub use self::graph::{Graph, Location};
pub use self::memo::{Analysis, Memo};
pub use self::mentions::{is_prose, is_shell_name};
pub use self::notes::{Lack, Missing, Note, NoteKind, Topic};
pub use self::shell::EffectLine;
pub use self::syntax::Script;
pub use self::worker::Worker;
