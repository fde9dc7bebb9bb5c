//! The verdict in one sentence that names benchmarks, as in "Worse: sort is 30% slower at all 8 points."

use std::collections::HashSet;

use indexmap::{IndexMap, IndexSet};
use ixbuild_core::text::count;

use super::{Comparison, Outcome, Review};
use crate::judge::Verdict;
use ixbuild_metrics::picking::FAILED;

/// How many benchmarks a headline names.
const MOST_NAMED: usize = 3;
const LONGEST_NAME: usize = 100;

/// "30%" or "20% to 35%".
fn range(percents: impl Iterator<Item = f64> + Clone) -> Option<String> {
    let text =
        |percent: f64| if percent < 9.95 { format!("{percent:.1}%") } else { format!("{percent:.0}%") };
    let (least, most) = (text(percents.clone().reduce(f64::min)?), text(percents.reduce(f64::max)?));
    Some(if least == most { least } else { format!("{least} to {most}") })
}

/// The end of a long name, which is what tells a test from the others of its file.
fn ending(name: &str) -> String {
    let start = name.char_indices().nth_back(LONGEST_NAME - 1).map_or(0, |(start, _)| start);
    format!("{}{}", if start > 0 { "…" } else { "" }, &name[start..])
}

/// Says what happened to a benchmark, in the first metric of `same`: comparisons that have one verdict.
fn event(name: &str, same: &[&Comparison], names_metric: bool) -> String {
    let Comparison { metric, judgement, reason, is_time, before, after, lacks, .. } = same[0];
    let percents = same.iter().filter(|row| row.metric == *metric).filter_map(|row| row.judgement.percent);
    let size = range(percents.map(f64::abs)).map(|size| size + " ").unwrap_or_default();
    let has_risen = match (judgement.percent, before, after) {
        (Some(percent), ..) => percent > 0.0,
        (None, Some(before), Some(after)) => after.estimate.value > before.estimate.value,
        _ => true,
    };
    let verb = if judgement.verdict == Verdict::Inconclusive { "may be" } else { "is" };
    let in_metric = if names_metric { format!(" in {metric}") } else { String::new() };
    match judgement.verdict {
        Verdict::Failed => format!("{name} {}", lacks[1]),
        Verdict::Missing if lacks[1] == "lost" => format!("{name} has lost {metric}"),
        Verdict::Missing if after.is_none() && !lacks[1].is_empty() => format!("{name} has no result"),
        Verdict::Missing => format!("{name} has no result on the base"),
        Verdict::Inconclusive if reason.is_some() => format!("{name} could not be judged"),
        Verdict::Inconclusive if !judgement.looks_worse => format!("{name} is too noisy to judge"),
        _ if metric == FAILED => format!("{name} has {} failures", if has_risen { "more" } else { "fewer" }),
        _ if *is_time && has_risen => format!("{name} {verb} {size}slower{in_metric}"),
        _ if *is_time => format!("{name} takes {size}less time{in_metric}"),
        _ => format!("{metric} of {name} {verb} {size}{}", if has_risen { "higher" } else { "lower" }),
    }
}

/// The phrases for the comparisons of one key that have one verdict. `all` are all comparisons of that key.
fn phrases(same: &[&Comparison], all: &[&Comparison]) -> Vec<String> {
    fn points<'c>(comparisons: &[&'c Comparison]) -> IndexSet<(&'c str, &'c Option<String>)> {
        comparisons.iter().map(|row| (row.job.point(), &row.point)).collect()
    }
    let is_of_jobs = same[0].point.is_none();
    let jobs = HashSet::<_>::from_iter(all.iter().map(|row| row.job)).len();
    let (hit, total) = (points(same), if is_of_jobs { jobs } else { points(all).len() });
    let judged = all.iter().filter(|row| row.better.is_some() && row.metric != FAILED);
    let names_metric = HashSet::<_>::from_iter(judged.map(|row| &row.metric)).len() > 1;
    let key = same[0].key;
    // The rows of a key's only job are its benchmarks.
    if jobs == 1 && !is_of_jobs && hit.len() <= MOST_NAMED {
        let phrase = |(_, point): &(&str, &Option<String>)| {
            let of_point = Vec::from_iter(same.iter().copied().filter(|row| row.point == **point));
            let name = point.as_ref().map_or(key.to_owned(), |point| format!("{key} ({})", ending(point)));
            event(&name, &of_point, names_metric)
        };
        return hit.iter().map(phrase).collect();
    }
    let place = match (hit.len(), hit[0]) {
        _ if total == 1 => String::new(),
        (1, (job, None)) => format!(" at {job}"),
        (2, _) if total == 2 => " at both points".to_owned(),
        (hit, _) if hit >= total => format!(" at all {total} points"),
        (hit, _) => format!(" at {hit} of {total} points"),
    };
    vec![event(key, same, names_metric) + &place]
}

impl Review<'_> {
    /// The phrases for the benchmarks with these verdicts, joined.
    fn benchmarks(&self, verdicts: &[Verdict]) -> String {
        let mut by_key = IndexMap::<_, Vec<_>>::new();
        self.comparisons.iter().for_each(|row| by_key.entry(row.key).or_default().push(row));
        let mut all = Vec::new();
        for comparisons in by_key.values() {
            // A key is described by its most urgent verdict.
            let mut found = comparisons.iter().map(|row| row.judgement.verdict);
            let Some(verdict) = found.find(|verdict| verdicts.contains(verdict)) else { continue };
            let same = comparisons.iter().copied().filter(|row| row.judgement.verdict == verdict);
            all.extend(phrases(&Vec::from_iter(same), comparisons));
        }
        if all.len() > MOST_NAMED {
            let more = all.split_off(MOST_NAMED).len();
            all.push(format!("and {}", count(more, "more benchmark")));
        }
        all.join("; ")
    }

    /// What has moved, in either direction, with no outcome.
    pub fn moves(&self) -> String {
        self.benchmarks(&[Verdict::Worse, Verdict::Better, Verdict::Changed])
    }

    pub fn headline(&self) -> String {
        let outcome = self.outcome();
        let named = self.benchmarks(match outcome {
            Outcome::Worse => &[Verdict::Failed, Verdict::Worse, Verdict::Missing],
            Outcome::Inconclusive => &[Verdict::Inconclusive],
            Outcome::NotWorse => &[Verdict::Better],
        });
        let (accepted, mut points) =
            (self.benchmarks(&[Verdict::Accepted]), [HashSet::new(), HashSet::new()]);
        for row in &self.comparisons {
            points[usize::from(row.judgement.verdict == Verdict::New)].insert((row.job, &row.point));
        }
        let mut sentences = Vec::from_iter((!accepted.is_empty()).then(|| format!("Accepted: {accepted}.")));
        match (points.each_ref().map(HashSet::len), named.is_empty()) {
            ([0, 0], _) => return "Nothing to compare: the change affects no benchmark.".to_owned(),
            ([0, new], _) => return format!("Nothing to compare: {}.", count(new, "new point")),
            (_, false) if outcome == Outcome::NotWorse && !accepted.is_empty() => {
                sentences.push(format!("Better: {named}."))
            }
            (_, false) => sentences.insert(0, format!("{outcome}: {named}.")),
            ([compared, _], true) if accepted.is_empty() => {
                sentences.push(format!("{outcome} at {}.", count(compared, "point")))
            }
            (_, true) => {}
        }
        let judged = self.comparisons.iter().filter(|row| row.better.is_some());
        let quiet = judged.filter(|row| row.judgement.verdict == Verdict::WithinNoise);
        let (known, unknown): (Vec<_>, Vec<_>) = quiet.partition(|row| row.judgement.noise_percent.is_some());
        let hidden = known.iter().filter_map(|row| row.judgement.could_hide_percent).reduce(f64::max);
        if outcome == Outcome::NotWorse {
            if let Some(size) = range(hidden.into_iter()) {
                sentences.push(format!("Noise could hide a move of up to {size}."));
            }
            if unknown.iter().any(|row| row.judgement.percent.is_some()) {
                sentences.push("Where each side has one sample, the noise is unknown.".to_owned());
            }
        }
        sentences.join(" ")
    }
}
