//! Why each job of a plan has its action, in a line or a few.

use ixbuild_config::changelog::Cover;
use ixbuild_core::job::Step;
use ixbuild_validity::diff::ChangeKind;
use ixbuild_validity::judge::Decision;
use ixbuild_validity::stale::Stale;
use ixbuild_validity::steps::Sample;

use crate::{Action, Item, Plan};

impl Plan<'_> {
    /// How a decision reads in a reason.
    pub fn describe(&self, carried: Decision) -> String {
        let label = |position: usize| self.revisions.changelog.entries[position].label();
        match carried {
            Decision::Entry(_, position)
                if !self.revisions.changelog.entries[position].relabel.is_empty() =>
            {
                format!("relabelled by {}", label(position))
            }
            Decision::Entry(Cover::Waiver, position) | Decision::WaivedLater { waiver: position, .. } => {
                format!("waived by {}", label(position))
            }
            Decision::Entry(Cover::Deferral, position) => format!("behind, deferred by {}", label(position)),
            Decision::DeferLanded { .. } => {
                "behind, since edits have landed after it was measured".to_owned()
            }
        }
    }

    /// What there is to say of a job's other steps.
    pub fn steps_note(&self, item: &Item) -> Option<&'static str> {
        match (item.action, item.awaits_build, item.process_action()) {
            (Action::Run, true, _) => {
                Some("It is built first, and measured only if the build gives other outputs")
            }
            (Action::Hold, true, _) => Some(
                "If its build gives the same outputs it is unchanged; `ixbuild run --step build` finds out",
            ),
            (Action::Reuse, ..) if item.is_due(Step::Accept) => Some(
                "Its `accept` runs on the stored outputs, and it needs a new measurement only if that fails",
            ),
            (Action::Reuse, _, Some(Action::Run)) => Some("Its `process` runs, from the stored outputs"),
            _ => None,
        }
    }

    /// Why a job has its action, most telling first.
    pub fn reasons(&self, item: &Item) -> Vec<String> {
        let mut reasons: Vec<_> = item.resolved.blockers.iter().map(|fault| fault.to_string()).collect();
        let lacks_result = item.verdict.is_err() || item.samples.iter().any(Sample::is_due);
        if lacks_result
            && !matches!(
                item.verdict,
                Err(Stale::Forced | Stale::CaughtUp | Stale::SpotCheck | Stale::WithCurve)
            )
        {
            let failure =
                self.failures.last(&self.freshness, &item.job, &item.resolved, item.samples.first());
            reasons.extend(failure.ok().flatten().map(|failure| format!("its last attempt {failure}")));
        }
        let changes = item.impact.iter().flat_map(|impact| &impact.diff.differences).map(ToString::to_string);
        let status = item.impact.as_ref().map(|impact| impact.diff.status);
        match &item.verdict {
            Ok(_) if item.action == Action::Run => {
                reasons.push(format!("has {} of its {} samples", item.samples.len(), item.repeat))
            }
            Ok(valid) if valid.carried.is_empty() => {
                reasons.extend(item.resolved.blockers.is_empty().then(|| "has a valid result".to_owned()))
            }
            Ok(valid) => {
                let mut carried = valid.carried.clone();
                carried.sort_by_key(|decision| decision.cover() == Cover::Waiver);
                reasons.extend(carried.into_iter().map(|decision| self.describe(decision)));
                reasons.dedup();
            }
            Err(Stale::NeverRun | Stale::InputsChanged { .. }) if status == Some(ChangeKind::New) => {
                reasons.push("new".to_owned())
            }
            Err(Stale::NeverRun | Stale::InputsChanged { .. }) if status == Some(ChangeKind::Changed) => {}
            Err(Stale::NeverRun) if status.is_some() => {
                reasons.push("unchanged, but has no result".to_owned())
            }
            Err(stale) => reasons.extend(self.freshness.describe(stale)),
        }
        reasons.extend(changes);
        if let (Action::Hold, Some(impact)) = (item.action, &item.impact)
            && !matches!(item.verdict, Err(Stale::KeepsFailing(_)))
        {
            reasons.push(match impact.cover() {
                Some(cover) => format!("{}, with no result to carry", cover.participle()),
                None if impact.is_undeclared() => "no entry declares it".to_owned(),
                None => "no entry asks for it to run".to_owned(),
            });
        }
        reasons
    }
}
