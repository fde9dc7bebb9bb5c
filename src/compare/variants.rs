//! `ixbuild compare --by`.

use std::io::Write;

use console::style;
use indexmap::IndexMap;
use ixbuild_core::error::Error;
use ixbuild_core::text::some_of;
use ixbuild_plan::failing::Failures;
use ixbuild_results::compare::samples::{self, Carried};
use ixbuild_results::compare::variants::{self, Variant, Variants};
use ixbuild_results::compare::{self, Comparison, Criteria, Outcome, Review};
use ixbuild_results::judge::Verdict;
use ixbuild_validity::freshness::VerifyLevel;
use serde_json::{Value, json};

use super::{Compare, as_json};
use crate::output::{self, Format, cell};
use crate::{Done, Session};

impl Compare {
    pub(super) fn variants(&self, by: &str, session: &Session, out: &mut dyn Write) -> Done {
        let revisions = session.revisions(None, self.head.as_deref())?;
        let (head, store) = (&revisions.head, session.store(revisions.head.workspace)?);
        // The first that is named is the one that the others are held against.
        let mut jobs = indexmap::IndexSet::new();
        for name in self.names.chunks(1).chain(self.names.is_empty().then_some(&[][..])) {
            jobs.extend(revisions.named(name)?.into_iter().filter(|&job| head.job(job).is_selected(false)));
        }
        let variants = variants::of(head, &Vec::from_iter(jobs), by)?;
        head.resolve(&Vec::from_iter(variants.others.iter().flat_map(|variant| variant.jobs.concat())))?;
        let sides_of = |variants: &[Variant]| {
            let (judge, failures) =
                (revisions.freshness(revisions.index(&store)?, VerifyLevel::Quick), Failures::of(&store));
            let jobs = variants.iter().flat_map(|variant| &variant.jobs);
            jobs.map(|both| samples::between(both.map(|job| (&judge, job)), &failures, Carried::Counts))
                .collect::<Result<Vec<_>, Error>>()
        };
        let (criteria, mut notes) =
            (Criteria { metrics: self.metric.clone(), ..Criteria::default() }, Vec::new());
        if self.measure
            && let Some(code) = self.measure(
                session,
                &store,
                [revisions; 2],
                (&|| sides_of(&variants.others), &criteria),
                &mut notes,
            )?
        {
            return Ok(code);
        }
        let all = sides_of(&variants.others)?;
        if all
            .iter()
            .flat_map(|sides| [&sides.before, &sides.after])
            .all(|side| side.readings.is_empty() && side.failure.is_none())
        {
            return Err(Error::input(
                "none of these jobs has a result",
                "add --measure, or use `ixbuild run` first",
            )
            .into());
        }
        // They are judged together, since many variants give noise many chances.
        let review = Review::of(&all, &criteria);
        compare::lacking_metrics(revisions, &revisions.index(&store)?, &all, (&review, &criteria))?;
        if review.comparisons.iter().any(|row| row.judgement.verdict == Verdict::Missing) {
            notes.push(
                "`ixbuild run` measures the jobs that have no result, and so does `--measure`.".to_owned(),
            );
        }
        if !variants.unmatched.is_empty() {
            notes.push(format!(
                "With no counterpart: {}.",
                some_of(variants.unmatched.iter().map(|&job| head.job(job).id.as_str()), 4)
            ));
        }
        let (outcome, mut reviews) =
            (review.outcome(), Vec::from_iter(variants.others.iter().map(|_| Review::default())));
        let mut variant_of = IndexMap::new();
        for (position, variant) in variants.others.iter().enumerate() {
            variant_of.extend(variant.jobs.iter().map(|&[_, job]| (&head.job(job).id, position)));
        }
        review.comparisons.into_iter().for_each(|row| reviews[variant_of[row.job]].comparisons.push(row));

        let written = if self.format == Format::Json {
            let variant = |(variant, review): (&Variant, &Review)| {
                let all = as_json(review, &[], &[]);
                json!({ "name": variant.name, "outcome": all["outcome"], "points": all["points"] })
            };
            let others = Value::from_iter(variants.others.iter().zip(&reviews).map(variant));
            let passed = outcome == Outcome::NotWorse;
            output::json(
                out,
                &json!({ "outcome": outcome, "passed": passed, "against": variants.baseline, "variants": others, "notes": notes }),
            )
        } else {
            let order = indexmap::IndexSet::<_>::from_iter(
                all.iter().filter_map(|sides| sides.earlier).map(|job| job.id.as_str()),
            );
            let (heading, rows) = side_by_side(&variants, &reviews, &order);
            let headline = |(variant, review)| headline(variant, review);
            let headlines = Vec::from_iter(variants.others.iter().zip(reviews).map(headline));
            print(
                out,
                self.format,
                &format!("Against {}", variants.baseline),
                &headlines,
                (heading, rows),
                &notes,
            )
        };
        self.exit_code(written, outcome)
    }
}

/// The verdict on one variant, which stands where a benchmark's name would.
fn headline<'a>(variant: &'a Variant, mut review: Review<'a>) -> String {
    review.comparisons.iter_mut().for_each(|row| row.key = &variant.name);
    let headline = review.headline();
    if headline.contains(&variant.name) { headline } else { format!("{}: {headline}", variant.name) }
}

/// A row for each metric of each point, with a column for each variant.
fn side_by_side(
    variants: &Variants,
    reviews: &[Review],
    order: &indexmap::IndexSet<&str>,
) -> (Vec<String>, Vec<Vec<String>>) {
    let mut rows = IndexMap::new();
    for (column, review) in reviews.iter().enumerate() {
        for row @ Comparison { replaces, point, metric, judgement, .. } in &review.comparisons {
            let (first, cells) = (replaces.unwrap_or(row.job).as_str(), row.cells());
            let name = point.iter().fold(first.to_owned(), |job, point| format!("{job}, {point}"));
            let blank = vec![String::new(); reviews.len()];
            let start = || [vec![name, metric.clone(), cells[2].clone()], blank].concat();
            let verdict = match (&row.reason, judgement.verdict) {
                (Some(reason), Verdict::Inconclusive) => reason.clone(),
                (_, Verdict::Failed | Verdict::Missing | Verdict::WithinNoise) => String::new(),
                (_, verdict) => verdict.to_string(),
            };
            let noise = if judgement.noise_percent.is_some() { &*cells[5] } else { "" };
            let remarks =
                Vec::from_iter([&*cells[4], noise, &verdict].into_iter().filter(|text| !text.is_empty()))
                    .join(", ");
            let line = rows.entry((order.get_index_of(first), point, metric)).or_insert_with(start);
            line[3 + column] =
                if remarks.is_empty() { cells[3].clone() } else { format!("{} ({remarks})", cells[3]) };
        }
    }
    // What is said of a whole job, such as that it failed, goes into each of its rows.
    for (whole, cells) in rows.clone().into_iter().filter(|((.., metric), _)| metric.is_empty()) {
        let own = Vec::from_iter(rows.iter_mut().filter(|(key, _)| key.0 == whole.0 && **key != whole));
        let has_others = !own.is_empty();
        for (cell, text) in own.into_iter().flat_map(|(_, line)| line.iter_mut().zip(&cells).skip(3)) {
            *cell =
                Vec::from_iter([&*cell, text].into_iter().filter(|text| !text.is_empty()).cloned()).join(" ");
        }
        if has_others {
            rows.swap_remove(&whole);
        }
    }
    rows.sort_keys();
    let names = [&variants.baseline].into_iter().chain(variants.others.iter().map(|variant| &variant.name));
    (
        ["Job".to_owned(), "Metric".to_owned()].into_iter().chain(names.cloned()).collect(),
        rows.into_values().collect(),
    )
}

fn print(
    out: &mut dyn Write,
    format: Format,
    title: &str,
    headlines: &[String],
    (heading, rows): (Vec<String>, Vec<Vec<String>>),
    notes: &[String],
) -> std::io::Result<()> {
    if format == Format::Markdown {
        writeln!(out, "## {}\n", output::markdown(title))?;
        headlines.iter().try_for_each(|line| writeln!(out, "- {}", output::markdown(line)))?;
        writeln!(out)?;
        let heading = Vec::from_iter(heading.iter().map(output::markdown));
        output::markdown_table(out, &Vec::from_iter(heading.iter().map(String::as_str)), rows)?;
        return notes.iter().try_for_each(|note| writeln!(out, "- {}", output::markdown(note)));
    }
    writeln!(out, "{}:", style(cell(title)).bold())?;
    headlines.iter().try_for_each(|line| writeln!(out, "  {}", cell(line)))?;
    writeln!(out)?;
    let heading = heading.iter().map(|name| style(cell(name)).dim().to_string()).collect();
    output::table(out, [heading].into_iter().chain(rows.iter().map(|row| row.iter().map(cell).collect())))?;
    notes.iter().try_for_each(|note| writeln!(out, "{}", cell(note)))
}
