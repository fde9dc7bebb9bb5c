//! Carries out the plans of the commands that decide what to measure as they go, and reports on standard error.

use std::io;

use ixbuild_core::error::Error;
use ixbuild_core::text::count;
use ixbuild_plan::{Action, Plan};
use ixbuild_run::budgeted::{Runner, Stage};
use ixbuild_run::pairs::MOST_PAIRS;
use ixbuild_run::{Options, Outcome, Report};
use ixbuild_store::Store;

use crate::output::{cell, say};
use crate::run;

pub struct Reporter<'s> {
    store: &'s Store,
    stage: Stage,
    /// The signal that interrupted it.
    signal: usize,
}

impl<'s> Reporter<'s> {
    pub fn new(store: &'s Store) -> Self {
        Self { store, stage: Stage::Head, signal: 0 }
    }

    /// The exit code of a command that was interrupted.
    pub fn exit_code(&self) -> u8 {
        128 + self.signal as u8
    }
}

impl Runner for Reporter<'_> {
    fn announce(&mut self, stage: Stage) {
        if let Stage::Pairs { jobs, until } = stage {
            say(format_args!(
                "Measuring {} on both sides in turns, until pair {until} of at most {MOST_PAIRS}.",
                count(jobs, "job")
            ));
        }
        self.stage = stage;
    }

    fn run(&mut self, plan: &Plan, options: &Options) -> Result<Option<Report>, Error> {
        let jobs = count(plan.items.len() - plan.count(Action::Reuse), "job");
        let side =
            plan.revisions.head.tree.commit().map_or("the work tree".to_owned(), |commit| commit.short());
        match &self.stage {
            Stage::Builds => say(format_args!("Building {side}.")),
            Stage::Head => say(format_args!("Measuring {jobs} of the change.")),
            Stage::Base => say(format_args!("Measuring {jobs} of the base.")),
            Stage::Commit(commit, progress) => say(cell(format_args!("Measuring {commit} ({progress})"))),
            Stage::Pairs { .. } => {}
        }
        let is_pair = matches!(self.stage, Stage::Pairs { .. });
        let (report, signal) = run::carry_out(plan, self.store, options, is_pair)?;
        let has_failed = report.outcomes.iter().any(|outcome| matches!(outcome, Outcome::Failed { .. }));
        if has_failed && is_pair {
            say(format_args!("In {side}:"));
        }
        // Standard error may be closed, which is no reason to stop.
        _ = run::failures(&mut io::stderr(), plan, &report);
        run::warn_of_unsent(&report);
        self.signal = signal;
        Ok((signal == 0).then_some(report))
    }
}
