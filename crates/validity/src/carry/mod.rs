//! Carries a result across edits that were waived or deferred.
//!
//! The tree that the result was measured on is rebuilt from the store, and the covered edits are replayed on it, as
//! `git rebase` would. The result is carried if the job has the same inputs there as at the head. Nothing but covered
//! edits is replayed, so no other edit can ride along, and no commit of a pull request has to outlive it.

mod builds;
mod merge;
mod replay;
mod step;

pub use self::builds::KnownBuilds;
pub use self::replay::{Chain, Replay, Subject, is_replaced};
pub use self::step::{Carried, Edit, Step};
