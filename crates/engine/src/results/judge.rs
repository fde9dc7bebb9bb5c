//! Whether a metric got worse, got better, or moved no more than noise and its tolerance allow.

use ixbuild_config::steps::Better;
use serde::Serialize;

use super::metrics::Series;
use super::statistics;

/// In the order in which a reader needs them.
#[derive(
    Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, strum::Display, strum::VariantArray,
)]
#[serde(rename_all = "kebab-case")]
#[strum(serialize_all = "lowercase")]
pub enum Verdict {
    Worse,
    /// A side has no result, or the change has lost this metric.
    #[strum(to_string = "without a result")]
    Missing,
    Better,
    /// It moved, and nothing says which way is better.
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
    /// The largest move that noise explains. One sample on each side does not say.
    pub noise_percent: Option<f64>,
    pub tolerance_percent: Option<f64>,
}

impl Judgement {
    pub fn is_hidden_by_noise(&self) -> bool {
        let is_past = |(percent, tolerance): (f64, f64)| percent.abs() > tolerance + 1e-9;
        self.verdict == Verdict::WithinNoise && self.percent.zip(self.tolerance_percent).is_some_and(is_past)
    }
}

impl From<Verdict> for Judgement {
    fn from(verdict: Verdict) -> Self {
        Self { verdict, percent: None, noise_percent: None, tolerance_percent: None }
    }
}

/// Judges each earlier and later series. They are judged together, since many points give noise many chances.
pub fn judge(pairs: &[[&Series; 2]]) -> Vec<Judgement> {
    let sides = Vec::from_iter(pairs.iter().map(|pair| (&*pair[1].newest.metric, pair.map(Series::side))));
    let judge = |([earlier, later], noise): (&[&Series; 2], Option<f64>)| {
        let (before, after) = (earlier.side(), later.side());
        let (rise, size, tolerance) =
            (after.value - before.value, before.value.abs(), later.newest.tolerance);
        // Exactly the tolerance must not pass it by a rounding error.
        let allowed = (tolerance * size).max(noise.unwrap_or_default()) + size * 1e-12;
        let verdict = match later.newest.better {
            _ if rise.abs() <= allowed => Verdict::WithinNoise,
            None => Verdict::Changed,
            Some(better) if (better == Better::Higher) == (rise > 0.0) => Verdict::Better,
            Some(_) => Verdict::Worse,
        };
        let percent = |value: f64| Some(value / size * 100.0).filter(|percent| percent.is_finite());
        let tolerance_percent = Some(tolerance * 100.0);
        Judgement {
            verdict,
            percent: percent(rise),
            noise_percent: noise.and_then(percent),
            tolerance_percent,
        }
    };
    pairs.iter().zip(statistics::noise(&sides)).map(judge).collect()
}
