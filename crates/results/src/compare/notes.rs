//! What a reader of the verdict should know or do next.

use ixbuild_core::text::{count, shell_word, some_of};

use super::sides::{Changed, Doubt, Remarks, Sides};
use super::{Comparison, Review};
use crate::judge::Verdict;
use ixbuild_metrics::statistics::paired::LOOKS;

/// How many distinct reasons for an inconclusive verdict are given.
const MOST_REASONS: usize = 10;

impl Review<'_> {
    /// The notes below the verdict, of a sentence or two each. `base` is the revision as the caller would type it.
    pub fn notes(&self, changed: &Changed, base: &str) -> Vec<String> {
        let Changed { sides: all, gone, remarks, .. } = changed;
        let mut reasons = Remarks::new();
        let mut add = |why: String, job| _ = reasons.entry(why).or_default().insert(job);
        for row in self.comparisons.iter().filter(|row| row.judgement.verdict == Verdict::Inconclusive) {
            row.reason.iter().for_each(|why| add(why.clone(), row.job.as_str()));
        }
        for sides in all {
            let job = sides.job.id.as_str();
            if let Some(cause) = &sides.outside {
                add(format!("its base is its last result from before this: {cause}"), job);
            }
            for file in sides.after.readings.iter().take(1).flat_map(|reading| &reading.unread) {
                add(
                    format!("{file} is not read, since there is JSON; name its numbers under `metrics`"),
                    job,
                );
            }
        }
        reasons.extend(remarks.clone());
        let more = reasons.len().saturating_sub(MOST_REASONS);
        let mut notes = Vec::from_iter(
            reasons.iter().take(MOST_REASONS).map(|(why, jobs)| format!("{}: {why}.", some_of(jobs, 2))),
        );
        notes.extend((more > 0).then(|| format!("`--format json` gives {}.", count(more, "more reason"))));
        notes.extend(unaffected(changed, base));
        notes.extend(lacking_results(all, base));
        notes.extend(self.noise_notes(all.iter().any(|sides| sides.can_measure_base)));
        if let Some(Comparison { metric, job, .. }) = self.comparisons.iter().find(|row| row.is_patchy) {
            notes.push(format!("Some samples lack a metric that others have, such as {metric} of {job}."));
        }
        if !self.unjudged.is_empty() {
            let moves = self.unjudged.iter().map(|(path, percent)| match percent.is_finite() {
                true => format!("{path} ({percent:+.0}%)"),
                false => format!("{path} (from 0)"),
            });
            notes.push(format!("warning: these numbers differ and were not judged: {}. To judge one, say under `metrics` which way is better.", some_of(moves, 8)));
        }
        if !gone.is_empty() {
            let gone = some_of(gone.iter().map(|job| job.id.as_str()), 4);
            notes.push(format!("Gone or skipped, and so not compared: {gone}"));
        }
        let mut judgements = self.comparisons.iter().map(|row| row.judgement);
        if judgements.any(|judged| judged.verdict == Verdict::Worse && judged.looks_worse) {
            let entry = ", or add `slower: true` to its entry in perf-changelog.yaml";
            let entry = if changed.has_changelog { entry } else { "" };
            notes
                .push(format!("If a slowdown is meant, give the pull request the label `slower-ok`{entry}."));
        }
        notes
    }

    fn noise_notes(&self, can_pair: bool) -> Vec<String> {
        let judgements =
            || self.comparisons.iter().filter(|row| row.reason.is_none()).map(|row| row.judgement);
        let in_doubt = || judgements().filter(|judged| judged.verdict == Verdict::Inconclusive);
        let most = LOOKS[LOOKS.len() - 1];
        let mut moved =
            judgements().filter(|judged| judged.percent.is_some() && judged.verdict != Verdict::WithinNoise);
        let mut notes = Vec::new();
        if moved.any(|judged| judged.noise_percent.is_none()) {
            let advice = if can_pair { "Add --measure, or set" } else { "Set" };
            notes.push(format!(
                "One sample on each side cannot tell a change from noise. {advice} `repeat: 5`."
            ));
        }
        if can_pair && in_doubt().any(|judged| judged.pairs.is_none()) {
            let note =
                "To settle what noise leaves in doubt, add --measure. It measures the two sides in turns.";
            notes.push(note.to_owned());
        }
        if in_doubt().any(|judged| judged.pairs == Some(most)) {
            notes.push(format!("{most} pairs did not settle it. It takes a quieter machine, a longer benchmark or a wider `tolerance`. If the change cannot affect the job, `ixbuild why` shows what ties them, and `ignore` or a `build` can cut that."));
        }
        notes
    }
}

/// Says what was left out. If that is everything, the reader may have meant another base, or a job may lack a `build`.
fn unaffected(Changed { sides, unaffected, edited, .. }: &Changed, base: &str) -> Option<String> {
    let jobs = count(*unaffected, "job");
    match (sides.is_empty(), edited.is_empty()) {
        _ if *unaffected == 0 => None,
        (false, _) => Some(format!("Skipped {jobs} that the change does not affect.")),
        (true, false) => {
            Some(format!("Skipped {jobs} that these edits do not affect: {}", some_of(edited, 4)))
        }
        (true, true) => {
            Some(format!("No source differs from {base}. To start the change elsewhere, pass --base."))
        }
    }
}

/// How to get the results that a side lacks.
fn lacking_results(all: &[Sides], base: &str) -> Vec<String> {
    let mut notes = Vec::new();
    let failed = all.iter().filter_map(|sides| Some((sides.job, sides.after.failure.as_ref()?.step)));
    if let Some((job, _)) = failed.clone().find(|(_, step)| step.is_measurement()) {
        notes.push(format!("To see why it failed: ixbuild log {}", shell_word(job.id.as_str())));
    }
    let base_failed = all.iter().filter_map(|sides| Some((sides, sides.before.failure.as_ref()?)));
    let (both, alone): (Vec<_>, Vec<_>) = base_failed.partition(|(sides, _)| sides.after.failure.is_some());
    if let Some((sides, failure)) = alone.first() {
        notes.push(format!("It is the base's {} that {failure}.", sides.job.id));
    }
    if !both.is_empty() {
        let jobs = some_of(both.iter().map(|(sides, _)| sides.job.id.as_str()), 4);
        notes.push(format!("The base fails too, so the change may not be the cause: {jobs}. Mend such a job, or remove its key."));
    }
    let is_due = |sides: &&Sides| {
        sides.after.failure.is_none()
            && !sides.is_only_doubt()
            && !matches!(sides.doubt, Some(Doubt::PastLimit(_)))
    };
    let untried = || all.iter().filter(|sides| sides.after.readings.is_empty()).filter(is_due);
    let is_unchanged = |sides: &Sides| matches!(sides.doubt, Some(Doubt::Unobserved | Doubt::Unmeasured(_)));
    if untried().any(|sides| !is_unchanged(sides)) {
        let flag = if untried().any(|sides| sides.after.is_behind) { " --catch-up" } else { "" };
        notes.push(format!(
            "To measure the change: ixbuild run --base {} --undeclared{flag}",
            shell_word(base)
        ));
    }
    let lacks_base = |sides: &Sides| {
        sides.can_measure_base && sides.before.readings.is_empty() && sides.before.failure.is_none()
    };
    if untried().next().is_some() || all.iter().any(lacks_base) {
        notes.push("To measure all that the verdict lacks, add --measure.".to_owned());
    }
    notes
}
