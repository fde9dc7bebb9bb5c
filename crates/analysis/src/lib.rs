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

mod analyzer;
mod assumptions;
mod closure;
mod collected;
mod dependencies;
mod files;
mod fingerprint;
mod graph;
mod matching;
mod memo;
mod mentions;
mod notes;
mod python;
pub mod recipe;
mod resolve;
mod shell;
#[cfg(test)]
mod tests;
mod value;
mod worker;

pub use self::analyzer::Analyzer;
pub use self::assumptions::{Assumptions, Variants};
pub use self::dependencies::{Analysis, Dependencies, EntryPoint};
pub use self::graph::{Graph, Location};
pub use self::memo::Memo;
pub use self::mentions::is_prose;
pub use self::mentions::is_shell_name;
pub use self::notes::{Lack, Missing, Note, NoteKind, Topic};
pub use self::shell::EffectLine;
pub use self::shell::syntax::Script;
pub use self::worker::Worker;
