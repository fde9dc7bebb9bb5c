//! Which results still count. Every command asks the same function, [`judge::judge`].
//!
//! ```text
//! git -> History -> Ledger -+
//!                           +-> judge -> Verdict
//! stored result, import  ---+     |
//! or base tree: Evidence          +-- asks Decisions for what takes analysis or a replay
//! ```
//!
//! Start with [`judge`], which holds the rules. [`freshness`] applies them to the results in a store, and [`change`] to
//! the base of a pull request.

pub mod change;
pub mod decisions;
pub mod diff;
pub mod freshness;
pub mod history;
pub mod judge;
pub mod lags;
pub mod ledger;
mod processed;
pub mod range;
mod reads;
mod refresh;
pub mod relabel;
pub mod replay;
mod revisions;
pub mod stale;
pub mod steps;
mod stored;
pub mod upgrade;

pub use self::revisions::{Base, Revisions};
