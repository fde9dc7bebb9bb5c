//! Tests of the binary, as users meet it. The ignored ones need servers or tools, which `.ci/run` provides.

mod adopt;
mod analysis;
mod audit;
mod bad_input;
mod changelog;
mod check;
mod faults;
mod fuzz;
mod github;
mod idioms;
mod import;
mod inferencex;
mod lab;
mod memo;
mod particulars;
mod plan;
mod results;
mod run;
mod share;
mod slurm;
mod soundness;
mod store;
