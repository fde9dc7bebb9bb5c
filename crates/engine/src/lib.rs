//! Plans, checks and runs sweeps. It prints nothing.
//!
//! The modules stand in layers, lowest first, and each uses only those above it in this list.

pub mod machine;

pub mod sweep;

pub mod observe;

pub mod snapshot;

pub mod upgrade;

pub mod carry;

pub mod plan;

pub mod graph;
pub mod provenance;

pub mod explain;

pub mod audit;
pub mod check;
pub mod edit;
pub mod init;
pub mod results;

pub mod lock;
pub mod run;
