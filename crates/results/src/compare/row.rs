//! One metric of one point on both sides of a change, as data and as a row of a table.

use ixbuild_config::steps::Better;
use ixbuild_core::job::JobId;
use ixbuild_core::text::figure;
use serde::Serialize;

use super::sides::{Side, Sides};
use crate::judge::{Judgement, Verdict};
use ixbuild_metrics::picking::{Series, SeriesKey};
use ixbuild_metrics::statistics::Estimate;
use ixbuild_metrics::units::Unit;

/// A metric on one side.
#[derive(Debug, Serialize)]
pub struct Summary {
    #[serde(flatten)]
    pub estimate: Estimate,
    /// The range of the samples, and their number.
    pub least: f64,
    pub most: f64,
    pub results: usize,
    pub behind: bool,
}

impl Summary {
    fn of(series: &Series, behind: bool) -> Self {
        let extreme =
            |pick: fn(f64, f64) -> f64| series.values.iter().copied().fold(series.newest.value, pick);
        let (least, most) = (extreme(f64::min), extreme(f64::max));
        Self { estimate: series.estimate(), least, most, results: series.values.len(), behind }
    }
}

#[derive(Debug, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Comparison<'a> {
    pub job: &'a JobId,
    pub key: &'a str,
    /// The base's job that it is compared with, if that has another id.
    pub replaces: Option<&'a JobId>,
    /// Which of a job's several rows this is.
    pub point: Option<String>,
    /// Empty where the verdict is on a whole job.
    pub metric: String,
    pub unit: Option<String>,
    pub better: Option<Better>,
    pub before: Option<Summary>,
    pub after: Option<Summary>,
    #[serde(flatten)]
    pub judgement: Judgement,
    /// Why a side failed, or why the verdict is inconclusive if noise is not the cause.
    pub reason: Option<String>,
    /// The head's result is behind, so the change has not been measured in full.
    pub behind: bool,
    /// The text shown for each side that has no value, such as `no result`.
    #[serde(skip)]
    pub lacks: [String; 2],
    #[serde(skip)]
    pub is_time: bool,
    /// Some samples of the job lack this metric.
    #[serde(skip)]
    pub is_patchy: bool,
    /// The factor that scales the values for a table, and the unit that they then have.
    #[serde(skip)]
    pub(super) shown_as: (f64, String),
}

/// The factor and the unit with which a series' values of about this size are shown. Seconds get a unit that suits them.
/// Other units are shown unless the metric's name says them.
pub fn shown_as(series: &Series, size: f64) -> (f64, String) {
    if !series.newest.any_unit().is_some_and(|unit| unit.is_seconds()) {
        return (1.0, series.newest.unit.as_ref().map(|unit| format!(" {}", unit.text)).unwrap_or_default());
    }
    let units = [(1.0, " s"), (1e3, " ms"), (1e6, " µs"), (1e9, " ns")];
    let fitting = units.iter().find(|(factor, _)| size.abs() * factor >= 1.0);
    let (factor, unit) = fitting.unwrap_or(&units[if size == 0.0 { 0 } else { 3 }]);
    (*factor, (*unit).to_owned())
}

impl<'a> Comparison<'a> {
    pub const COLUMNS: [&'static str; 6] = ["Job", "Metric", "Before", "After", "Change", "Noise"];

    pub(super) fn new(
        sides: &Sides<'a>,
        key: &SeriesKey,
        series: [Option<&Series>; 2],
        verdict: Verdict,
    ) -> Self {
        let (both, known) = ([&sides.before, &sides.after], series[1].or(series[0]));
        let lack = |side: &Side, otherwise: &str| match &side.failure {
            Some(failure) => failure.to_string(),
            None if side.readings.is_empty() && side.is_behind => "behind".to_owned(),
            None if side.readings.is_empty() => "no result".to_owned(),
            None => otherwise.to_owned(),
        };
        let is_lacking = matches!(verdict, Verdict::Failed | Verdict::Missing);
        let failure = sides.after.failure.as_ref().or(sides.before.failure.as_ref());
        let lacks_before = verdict == Verdict::Missing && sides.earlier.is_some();
        let lost = if series[0].is_some() && series[1].is_none() { "lost" } else { "" };
        let is_patchy = |(series, side): (&Option<&Series>, &Side)| {
            series.is_some_and(|series| series.values.len() < side.readings.len())
        };
        Self {
            job: &sides.job.id,
            key: &sides.job.key,
            replaces: sides.earlier.map(|job| &job.id).filter(|id| **id != sides.job.id),
            point: key.0.clone(),
            metric: key.1.clone(),
            unit: known.and_then(|series| series.newest.any_unit()).map(|Unit { text, .. }| text),
            better: known.and_then(|series| series.newest.better()),
            before: series[0].map(|series| Summary::of(series, sides.before.is_behind)),
            after: series[1].map(|series| Summary::of(series, sides.after.is_behind)),
            judgement: verdict.into(),
            reason: failure.filter(|_| is_lacking).map(ToString::to_string),
            behind: sides.after.is_behind,
            lacks: [
                if lacks_before { lack(both[0], "") } else { String::new() },
                if is_lacking { lack(both[1], lost) } else { String::new() },
            ],
            is_time: known.is_some_and(|series| series.newest.is_time()),
            is_patchy: series.iter().zip(both).any(is_patchy),
            shown_as: known.map_or((1.0, String::new()), |series| shown_as(series, series.newest.value)),
        }
    }

    pub(super) fn in_doubt(sides: &Sides<'a>, key: &SeriesKey, why: String) -> Self {
        Self { reason: Some(why), ..Self::new(sides, key, [None; 2], Verdict::Inconclusive) }
    }

    /// Whether the metric moved past its tolerance and the noise, in either direction.
    pub fn has_moved(&self) -> bool {
        let Judgement { verdict, percent, noise_percent, tolerance_percent, .. } = self.judgement;
        let [size, noise, tolerance] =
            [percent, noise_percent, tolerance_percent].map(|value| value.unwrap_or_default().abs());
        match verdict {
            Verdict::Worse | Verdict::Better | Verdict::Changed | Verdict::Accepted => true,
            // It has no direction to be judged by, but it has moved all the same.
            Verdict::Inconclusive => self.reason.is_some() && size > tolerance.max(noise),
            _ => false,
        }
    }

    fn value(&self, side: &Summary) -> String {
        let ((factor, unit), Estimate { value, low, high, .. }) = (&self.shown_as, side.estimate);
        let [value, low, high] = [value, low, high].map(|number| figure(number * factor));
        let interval = if low == high { String::new() } else { format!(" [{low}, {high}]") };
        format!("{value}{unit}{interval}{}", if side.behind { ", behind" } else { "" })
    }

    pub fn cells(&self) -> Vec<String> {
        let Judgement { percent, noise_percent, pairs, .. } = self.judgement;
        let side = |side: &Option<Summary>, lack: &String| {
            side.as_ref().map_or(lack.clone(), |side| self.value(side))
        };
        let point = self.point.iter().map(|point| format!(", {point}"));
        let replaces = self.replaces.iter().map(|id| format!(" (was {id})"));
        let noise = match noise_percent {
            Some(noise) => {
                noise_text(noise) + &pairs.map(|pairs| format!(" in {pairs} pairs")).unwrap_or_default()
            }
            None => percent.map_or("", |_| "unknown").to_owned(),
        };
        vec![
            [self.job.to_string()].into_iter().chain(point).chain(replaces).collect(),
            self.metric.clone(),
            side(&self.before, &self.lacks[0]),
            side(&self.after, &self.lacks[1]),
            percent.map(|percent| format!("{percent:+.1}%")).unwrap_or_default(),
            noise,
        ]
    }
}

/// Formats a noise margin. Two samples can give one of many thousand percent, whose digits say nothing.
pub fn noise_text(percent: f64) -> String {
    if percent < 1000.0 { format!("±{percent:.1}%") } else { "over ±1000%".to_owned() }
}
