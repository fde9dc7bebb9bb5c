//! Whether a metric got worse, got better, moved no more than its tolerance allows, or is lost in noise.

#[cfg(test)]
mod simulation;

use ixbuild_config::steps::Better;
use serde::Serialize;

use ixbuild_metrics::picking::Series;
use ixbuild_metrics::statistics::{self, Shift, paired};

/// A point is inconclusive if noise could hide a move of this many tolerances.
const HIDDEN_TOLERANCES: f64 = 4.0;
/// Pairs are taken until noise could hide no more than this many tolerances.
const DECIDED_TOLERANCES: f64 = 2.0;
/// The least tolerance that the two limits above assume, since no noisy number could meet a tolerance of 0.
const LEAST_TOLERANCE: f64 = 0.01;

/// The verdict on one metric of one point, most urgent first.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    /// The job's last attempt failed.
    Failed,
    Worse,
    /// A side has no result, or the change has lost this metric.
    #[strum(to_string = "without a result")]
    Missing,
    Inconclusive,
    /// The metric is or may be worse, and the change declares that to be intended.
    #[strum(to_string = "accepted as slower")]
    Accepted,
    Better,
    /// The metric moved, and nothing says which way is better.
    Changed,
    /// The base had no such job or point.
    New,
    #[strum(to_string = "within noise or tolerance")]
    WithinNoise,
}

#[derive(Debug, Clone, Copy, Serialize)]
#[serde(rename_all = "kebab-case")]
pub struct Judgement {
    pub verdict: Verdict,
    pub percent: Option<f64>,
    /// The largest move that noise explains. Unknown with one sample on each side.
    pub noise_percent: Option<f64>,
    /// The largest move for the worse that fits the samples.
    pub could_hide_percent: Option<f64>,
    pub tolerance_percent: Option<f64>,
    /// The number of pairs, if the sides were measured in turns.
    pub pairs: Option<usize>,
    /// The metric moved for the worse by more than its tolerance, within the noise or not.
    #[serde(skip)]
    pub looks_worse: bool,
    /// More pairs would add nothing.
    #[serde(skip)]
    pub is_decided: bool,
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self {
            verdict,
            percent: None,
            noise_percent: None,
            could_hide_percent: None,
            tolerance_percent: None,
            pairs: None,
            looks_worse: false,
            is_decided: true,
        }
    }
}

/// One metric of one point on both sides of a change, in one unit.
#[derive(Clone, Copy)]
pub struct Contrast<'s> {
    pub before: &'s Series,
    pub after: &'s Series,
    /// The samples at the same position on each side were taken one right after the other.
    pub is_paired: bool,
}

impl Contrast<'_> {
    /// Each side's values in the complete pairs, if the sides were measured in turns and there are at least two.
    fn pairs(&self) -> Option<[Vec<f64>; 2]> {
        let Self { before, after, is_paired: true } = self else { return None };
        let pair =
            |(position, &value)| Some((value, after.values[after.positions.binary_search(position).ok()?]));
        let (before, after): (Vec<_>, Vec<_>) =
            before.positions.iter().zip(&before.values).filter_map(pair).unzip();
        (before.len() > 1).then_some([before, after])
    }

    fn judge(&self, Shift { rise, noise }: Shift, pairs: Option<usize>) -> Judgement {
        let (better, tolerance) = (self.after.newest.better(), self.after.newest.tolerance);
        let size = self.before.side().value.abs();
        // Exactly the tolerance must not pass it by a rounding error.
        let is_past_tolerance = rise.abs() > (tolerance + 1e-12) * size;
        let is_past_noise = noise.is_none_or(|noise| rise.abs() > noise.margin);
        let looks_worse =
            is_past_tolerance && better == Some(if rise > 0.0 { Better::Lower } else { Better::Higher });
        let could_hide = noise.zip(better).map(|(noise, better)| match better {
            Better::Lower => noise.bounds[1].max(0.0),
            Better::Higher => (-noise.bounds[0]).max(0.0),
        });
        let may_hide = |tolerances: f64| {
            could_hide.is_some_and(|hidden| {
                hidden > tolerances * tolerance.max(LEAST_TOLERANCE) * size && size > 0.0
            })
        };
        let verdict = match (is_past_tolerance && is_past_noise, better) {
            (true, None) => Verdict::Changed,
            (true, Some(_)) if looks_worse => Verdict::Worse,
            (true, Some(_)) => Verdict::Better,
            (false, _) if looks_worse || may_hide(HIDDEN_TOLERANCES) => Verdict::Inconclusive,
            (false, _) => Verdict::WithinNoise,
        };
        let percent = |value: f64| Some(value / size * 100.0).filter(|percent| percent.is_finite());
        Judgement {
            verdict,
            percent: percent(rise),
            noise_percent: noise.and_then(|noise| percent(noise.margin)),
            could_hide_percent: could_hide.and_then(percent),
            tolerance_percent: Some(tolerance * 100.0),
            pairs,
            looks_worse,
            is_decided: match verdict {
                Verdict::WithinNoise => !may_hide(DECIDED_TOLERANCES),
                verdict => verdict != Verdict::Inconclusive,
            },
        }
    }
}

/// Judges all points together, since many points give noise many chances.
pub fn judge(contrasts: &[Contrast]) -> Vec<Judgement> {
    let (mut apart, mut paired, mut counts) = (Vec::new(), Vec::new(), Vec::new());
    for contrast in contrasts {
        let pairs = contrast.pairs();
        counts.push(pairs.as_ref().map(|[before, _]| before.len()));
        match pairs {
            Some(values) => paired.push(values),
            None => {
                apart.push((&*contrast.after.newest.metric, [contrast.before.side(), contrast.after.side()]))
            }
        }
    }
    let mut shifts = [statistics::shifts(&apart), paired::shifts(&paired)].map(Vec::into_iter);
    let judged = contrasts.iter().zip(counts).map(|(contrast, pairs)| {
        contrast.judge(shifts[usize::from(pairs.is_some())].next().expect("each contrast has a shift"), pairs)
    });
    judged.collect()
}
