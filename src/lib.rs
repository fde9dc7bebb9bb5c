//! Runs only the benchmark jobs whose inputs have changed, and reuses every other result.
//!
//! Data flows one way: [`tree`] → [`config`] → [`job`] → [`deps`] → [`manifest`] ([`snapshot`] ties these
//! together) → [`plan`] → [`run`] → [`store`] → [`results`]. Only [`cli`] prints. `docs/architecture.md` has
//! the map.

pub mod audit;
pub mod carry;
pub mod check;
pub mod cli;
pub mod config;
pub mod deps;
pub mod digest;
pub mod edit;
pub mod error;
pub mod explain;
pub mod graph;
pub mod inferencex;
pub mod init;
pub mod job;
pub mod lazy;
pub mod limits;
pub mod machine;
pub mod manifest;
pub mod observe;
pub mod plan;
pub mod registry;
pub mod results;
pub mod rule;
pub mod run;
pub mod snapshot;
pub mod store;
pub mod text;
pub mod tree;
pub mod upgrade;
pub mod yaml;
