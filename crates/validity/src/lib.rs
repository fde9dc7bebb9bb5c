//! Which stored results still count.

pub mod carrier;
pub mod carry;
pub mod change;
pub mod comparison;
pub mod invalidations;
pub mod origins;
pub mod outside;
pub mod replaced;
pub mod revisions;
pub mod route;
pub mod steps;
pub mod upgrade;
pub mod verdict;

pub use self::revisions::{Base, Revisions};
