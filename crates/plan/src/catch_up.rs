//! Which of the jobs that are behind to measure again, within a budget.

use std::cmp::Reverse;

use indexmap::IndexMap;
use ixbuild_core::error::Result;
use ixbuild_core::job::JobKind;
use ixbuild_core::text::count;
use ixbuild_validity::ledger::Depth;
use ixbuild_validity::stale::Stale;

use crate::cost::Budget;
use crate::{Action, Plan};

impl Plan<'_> {
    /// Runs the jobs at these positions, in this order for as long as the budget lasts, and no others.
    pub fn spot_check(&mut self, chosen: &[usize], budget: &Budget) -> Result<()> {
        let (mut taken, mut hours) = (Vec::new(), 0.0);
        for &position in chosen {
            let more = budget.reserve(&[&self.items[position]], &self.items)?;
            if budget.excess(taken.len() + 1, hours + more).is_none() {
                hours += more;
                taken.push(position);
            }
        }
        self.over_budget = (taken.len() < chosen.len()).then(|| {
            format!(
                "The budget leaves out {} of the spot check's {}.",
                chosen.len() - taken.len(),
                count(chosen.len(), "job")
            )
        });
        taken.into_iter().for_each(|position| self.items[position].measure_again(Stale::SpotCheck));
        self.items
            .retain(|item| item.action == Action::Reuse || matches!(item.verdict, Err(Stale::SpotCheck)));
        Ok(())
    }

    /// Runs the curves that are behind, whole, as far as the budget that other jobs leave allows. Those that a spot check
    /// showed to move come first, and then those that have been behind longest.
    pub(super) fn catch_up(&mut self, budget: &Budget) -> Result<()> {
        let head = &self.revisions.head;
        let mut curves: IndexMap<String, (Option<Depth>, Vec<usize>)> = IndexMap::new();
        for (index, item) in self.items.iter().enumerate() {
            let Some(measured) = item.behind() else { continue };
            let (depth, jobs) = curves.entry(item.job.profile.curve.clone()).or_default();
            if budget.is_limited() {
                *depth = self.freshness.edits_since(measured)?.first().map(|lag| lag.depth).max(*depth);
            }
            jobs.push(index);
        }
        if head.config.settings.whole_curves.0 {
            for (index, item) in self.items.iter().enumerate() {
                if item.action == Action::Reuse && !item.is_behind() && item.job.kind == JobKind::Throughput {
                    curves.entry(item.job.profile.curve.clone()).and_modify(|(_, jobs)| jobs.push(index));
                }
            }
        }
        curves.sort_by_key(|name, (depth, _)| Reverse((self.urgent_curves.get(name).copied(), *depth)));
        let due: Vec<_> = self.items.iter().filter(|item| item.action == Action::Run).collect();
        let (stale, stale_hours) = (due.len(), budget.reserve(&due, &self.items)?);
        let (mut jobs, mut hours) = (stale, stale_hours);
        self.over_budget = budget.excess(jobs, hours).map(|why| {
            format!("`run` would refuse this: {why}. Stale jobs come first; to leave them out, name the keys to catch up.")
        });
        for (name, (_, curve)) in curves {
            let more = budget
                .reserve(&Vec::from_iter(curve.iter().map(|&index| &self.items[index])), &self.items)?;
            if let Some(why) = budget.excess(jobs + curve.len(), hours + more) {
                let first = (stale > 0).then(|| format!(" That includes {}.", count(stale, "stale job")));
                let note =
                    format!("The curve {name} stays behind: with it, {why}.{}", first.unwrap_or_default());
                self.over_budget.get_or_insert(note);
            } else {
                (jobs, hours) = (jobs + curve.len(), hours + more);
                for index in curve {
                    let item = &mut self.items[index];
                    let stale = if item.is_behind() { Stale::CaughtUp } else { Stale::WithCurve };
                    item.measure_again(stale);
                }
            }
        }
        Ok(())
    }
}
