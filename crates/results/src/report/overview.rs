//! The table that a report opens with: one line for each benchmark. That is a key or, where its jobs hold several
//! benchmarks as pytest-benchmark's do, each of those.

use std::collections::HashMap;

use html_escape::encode_safe as escape;
use indexmap::IndexMap;
use ixbuild_core::text::{count, figure};

use super::families::Family;
use super::history::{History, Step};
use super::points::{Point, State};
use super::table;
use crate::compare::{Comparison, Review, shown_as};
use crate::judge::Verdict;

/// A key, and a row if that is a benchmark of its own.
type Name<'r> = (&'r str, Option<&'r str>);

#[derive(Default)]
struct Benchmark<'r> {
    family: Option<&'r Family<'r>>,
    values: Vec<f64>,
    /// How many of its points are in each state that needs attention.
    states: IndexMap<String, usize>,
    /// Its most urgent comparison with the base, and the largest step in its history.
    change: Option<&'r Comparison<'r>>,
    step: Option<&'r Step>,
}

fn percent(percent: Option<f64>) -> String {
    percent.map(|percent| format!("{percent:+.1}% ")).unwrap_or_default()
}

impl Benchmark<'_> {
    fn range(&self) -> Option<String> {
        let family = self.family?;
        let (factor, unit) = shown_as(
            &family.metrics[family.position_of(&family.y)?].like,
            self.values.iter().copied().reduce(f64::max)?,
        );
        let [least, most] = [f64::min, f64::max]
            .map(|pick| self.values.iter().copied().reduce(pick).map(|value| figure(value * factor)));
        Some(if least == most {
            format!("{}{unit}", most?)
        } else {
            format!("{} to {}{unit}", least?, most?)
        })
    }

    fn html(&self, (key, row): Name, has_change: bool, has_steps: bool) -> String {
        let name = escape(&row.map_or(key.to_owned(), |row| format!("{key}, {row}"))).into_owned();
        let name = match self.family {
            Some(family) => {
                let row = row.map(|row| format!(" data-row=\"{}\"", escape(row))).unwrap_or_default();
                format!(
                    "<a href=#explorer data-chart=\"{}\" data-key=\"{}\"{row}>{name}</a>",
                    escape(&family.name),
                    escape(key)
                )
            }
            None => name,
        };
        let cell = |verdict: Option<Verdict>, text: String| {
            format!(
                "<td{}>{}",
                verdict.map(|verdict| format!(" class={verdict:?}")).unwrap_or_default(),
                escape(&text)
            )
        };
        let mut html = format!("<tr><td>{name}");
        if has_change {
            let words = |row: &Comparison| {
                let metric =
                    if self.family.is_some_and(|family| family.y != row.metric) && !row.metric.is_empty() {
                        format!(" in {}", row.metric)
                    } else {
                        String::new()
                    };
                format!("{}{}{metric}", percent(row.judgement.percent), row.judgement.verdict)
            };
            html += &cell(
                self.change.map(|row| row.judgement.verdict),
                self.change.map_or("unchanged".to_owned(), words),
            );
        }
        if has_steps {
            let words = |step: &Step| {
                format!(
                    "{}at {}{}",
                    percent(step.percent),
                    step.commit,
                    if step.is_unsure { ", or noise" } else { "" }
                )
            };
            html += &cell(
                self.step.filter(|step| !step.is_unsure).map(|step| step.verdict),
                self.step.map(words).unwrap_or_default(),
            );
        }
        html += &cell(None, self.range().unwrap_or_default());
        html += &cell(None, self.family.map(|family| family.y.clone()).unwrap_or_default());
        let states = self.states.iter().map(|(state, points)| format!("{points} {state}"));
        let points = (!self.values.is_empty()).then(|| count(self.values.len(), "point"));
        html + &cell(None, Vec::from_iter(points.into_iter().chain(states)).join(", "))
    }
}

pub fn html<'r>(
    points: &[&'r Point],
    families: &'r [Family],
    review: &'r Review,
    history: &'r History,
) -> String {
    let keys = HashMap::<_, _>::from_iter(points.iter().map(|point| (&point.job.id, &*point.job.key)));
    let mut all = IndexMap::<Name, Benchmark>::new();
    for family in families {
        let y = family.position_of(&family.y);
        for dot in family.dots.iter().filter(|dot| dot.state != State::Before) {
            let benchmark = all
                .entry((keys[dot.job], dot.row.as_deref().filter(|_| family.rows_are_benchmarks())))
                .or_default();
            if benchmark.family.get_or_insert(family).name == family.name {
                benchmark.values.extend(y.and_then(|y| Some(dot.values.get(&y)?[0])));
            }
            if matches!(dot.state, State::Waived | State::Behind) {
                *benchmark.states.entry(dot.state.to_string()).or_default() += 1;
            }
        }
    }
    for point in points {
        if point.readings.is_err() {
            *all.entry((&point.job.key, None)).or_default().states.entry(point.status()).or_default() += 1;
        }
    }
    let name_of = |all: &IndexMap<Name, Benchmark>, key, row: &'r Option<String>| {
        Some((key, row.as_deref())).filter(|name| all.contains_key(name)).unwrap_or((key, None))
    };
    for row in &review.comparisons {
        all.entry(name_of(&all, row.key, &row.point)).or_default().change.get_or_insert(row);
    }
    for line in &history.lines {
        let Some(benchmark) = all.get_mut(&name_of(&all, keys[line.job], &line.row)) else { continue };
        let steps =
            line.steps.iter().filter(|_| benchmark.family.is_some_and(|family| family.y == line.metric));
        let size = |step: &&Step| step.percent.map_or(f64::MAX, f64::abs);
        benchmark.step = steps.chain(benchmark.step).max_by(|one, other| size(one).total_cmp(&size(other)));
    }
    all.sort_by_key(|name, benchmark| {
        (
            benchmark.change.is_none(),
            benchmark.change.map(|row| row.judgement.verdict),
            std::cmp::Reverse(
                benchmark.step.map(|step| step.percent.map_or(u64::MAX, |size| size.abs() as u64)),
            ),
            name.0,
        )
    });
    let (has_change, has_steps) =
        (!review.comparisons.is_empty(), all.values().any(|benchmark| benchmark.step.is_some()));
    let names = [
        ("Benchmark", true),
        ("Change", has_change),
        ("Largest step", has_steps),
        ("Value", true),
        ("Metric", true),
        ("Results", true),
    ];
    let names = Vec::from_iter(names.into_iter().filter(|(_, is_shown)| *is_shown).map(|(name, _)| name));
    format!(
        "<div id=overview>{}</div>\n",
        table(&names, all.iter().map(|(name, benchmark)| benchmark.html(*name, has_change, has_steps)))
    )
}
