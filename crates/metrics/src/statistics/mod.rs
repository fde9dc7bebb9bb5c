//! Medians, their confidence intervals, and how large a difference noise alone can make.
//!
//! Noise grows with a value, so positive values are compared by their logarithms. A difference of medians is held
//! against a t-test on Yuen's trimmed variance, so that one wild sample neither raises an alarm nor hides one. A few
//! samples say little about their own variance, so each point's is moderated by those of the sweep's other points
//! (Smyth, 2004). Bonferroni's correction makes the rate of false alarms that of the whole sweep.
//!
//! This module compares two sides that were measured apart, and [`paired`] two that were measured in turns.

pub mod paired;

use std::collections::HashMap;
use std::fmt;

use ixbuild_core::text::figure;
use serde::Serialize;
use statrs::distribution::{Binomial, ContinuousCDF, DiscreteCDF, StudentsT};
use statrs::function::factorial::binomial;
use statrs::function::gamma::digamma;
use statrs::statistics::{Data, Median, Statistics};

/// The chance that noise alone makes any point of a sweep look worse.
const FALSE_ALARMS: f64 = 0.005;
/// The chance that the true move of a point lies past one of its [bounds](Noise::bounds). A sweep passes only if every
/// point does, so this needs no correction for their number.
const MISSES: f64 = 0.005;
const CONFIDENCE: f64 = 0.95;
/// The degrees of freedom of a standard error that a program states.
const STATED_FREEDOM: f64 = 100.0;
/// The share of samples at each end that is trimmed or winsorized.
const TRIMMED: f64 = 0.2;
/// How much more a median varies than a trimmed mean does, for normal noise.
const MEDIAN_VARIANCE: f64 = 1.35;
/// With fewer points, their variances say too little about each other.
const LEAST_POINTS: usize = 5;
/// The most degrees of freedom that other points may lend.
const MOST_BORROWED: f64 = 20.0;

pub fn median(values: &[f64]) -> f64 {
    Data::new(values.to_vec()).median()
}

/// A median, with a confidence interval that assumes no distribution.
#[derive(Debug, Clone, Copy, PartialEq, Serialize)]
pub struct Estimate {
    pub value: f64,
    pub low: f64,
    pub high: f64,
    /// At least 0.95 from six samples on. With fewer, the interval is the samples' range, and the confidence is lower.
    pub confidence: f64,
    pub samples: usize,
}

impl Estimate {
    /// `values` must not be empty.
    pub fn of(values: &[f64]) -> Self {
        let (mut sorted, samples) = (values.to_vec(), values.len());
        sorted.sort_by(f64::total_cmp);
        let below = Binomial::new(0.5, samples as u64).expect("a half is a probability");
        let confidence = |left_out: usize| 1.0 - 2.0 * below.cdf(left_out as u64);
        let left_out = (1..samples / 2).take_while(|&cut| confidence(cut) >= CONFIDENCE).last().unwrap_or(0);
        let (low, high) = (sorted[left_out], sorted[samples - 1 - left_out]);
        let confidence = (confidence(left_out) * 1e4).round() / 1e4;
        Self { value: median(&sorted), low, high, confidence, samples }
    }
}

impl fmt::Display for Estimate {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&figure(self.value))?;
        if self.low < self.high {
            write!(out, " [{}, {}]", figure(self.low), figure(self.high))?;
        }
        Ok(())
    }
}

/// One side of a comparison.
#[derive(Clone, Copy)]
pub struct Side<'a> {
    pub value: f64,
    /// How many samples `value` is the median of.
    pub samples: usize,
    /// Values that vary as one sample does.
    pub spread: &'a [f64],
    /// The program's own estimate, for a side with no spread.
    pub standard_error: Option<f64>,
}

/// How far the later side lies above the earlier, in the values' own unit.
#[derive(Debug, Clone, Copy)]
pub struct Shift {
    pub rise: f64,
    /// `None` if the samples are too few to show the noise.
    pub noise: Option<Noise>,
}

#[derive(Debug, Clone, Copy)]
pub struct Noise {
    /// The largest move that noise explains, in the direction in which the value moved.
    pub margin: f64,
    /// The least and the greatest true rise that fit the samples.
    pub bounds: [f64; 2],
}

/// Quantiles of Student's t, which are slow to work out and mostly the same for all points.
#[derive(Default)]
struct Quantiles(HashMap<[u64; 2], f64>);

impl Quantiles {
    /// The value that t exceeds with this chance.
    fn exceeded(&mut self, chance: f64, freedom: f64) -> f64 {
        *self.0.entry([chance, freedom].map(f64::to_bits)).or_insert_with(|| {
            StudentsT::new(0.0, 1.0, freedom).expect("there is a degree of freedom").inverse_cdf(1.0 - chance)
        })
    }
}

#[derive(Clone, Copy)]
struct Variance {
    value: f64,
    freedom: f64,
}

/// The trimmed variance of one sample.
fn variance(mut sorted: Vec<f64>) -> Option<Variance> {
    let all = sorted.len();
    sorted.sort_by(f64::total_cmp);
    let cut = (all as f64 * TRIMMED) as usize;
    let kept = Some((all - 2 * cut) as f64).filter(|&kept| kept >= 2.0)?;
    let winsorized = sorted.iter().map(|value| value.clamp(sorted[cut], sorted[all - 1 - cut]));
    let squares = winsorized.variance() * (all - 1) as f64;
    Some(Variance { value: squares * all as f64 / (kept * (kept - 1.0)), freedom: kept - 1.0 })
}

/// How a pair's values are made relative, and so comparable with those of other points.
#[derive(Clone, Copy)]
enum Scale {
    Logarithmic,
    DividedBy(f64),
}

impl Scale {
    fn of(sides: &[Side; 2]) -> Self {
        match sides.iter().all(|side| side.value > 0.0 && side.spread.iter().all(|&value| value > 0.0)) {
            true => Self::Logarithmic,
            false => {
                let size = f64::midpoint(sides[0].value.abs(), sides[1].value.abs());
                Self::DividedBy(if size > 0.0 { size } else { 1.0 })
            }
        }
    }

    fn relative(self, value: f64) -> f64 {
        if let Self::DividedBy(size) = self { value / size } else { value.ln() }
    }

    /// The rise in the values' own unit that a relative difference from `before` stands for.
    fn absolute(self, difference: f64, before: f64) -> f64 {
        if let Self::DividedBy(size) = self { difference * size } else { before * difference.exp_m1() }
    }

    /// `difference` is relative, and `widths` are the relative margin and the distance from it to each bound.
    fn noise(self, before: f64, difference: f64, [margin, reach]: [f64; 2]) -> Noise {
        Noise {
            margin: self.absolute(margin.copysign(difference), before).abs(),
            bounds: [difference - reach, difference + reach].map(|bound| self.absolute(bound, before)),
        }
    }
}

/// The variance of the difference, relative to the values. A side with no spread is taken to be as noisy as the other.
fn relative_variance(sides: &[Side; 2]) -> Option<Variance> {
    let scale = Scale::of(sides);
    let relative = |side: Side| Some(Vec::from_iter(side.spread.iter().map(|&value| scale.relative(value))));
    let relative = |side| relative(side).filter(|values| values.iter().all(|value| value.is_finite()));
    // An eval that gave the very same score asked the same questions, so their choice is no noise between the sides.
    let stated = |side: Side| {
        let error =
            side.standard_error?.min(if sides[0].value == sides[1].value { 0.0 } else { f64::INFINITY });
        let size = if let Scale::DividedBy(size) = scale { size } else { side.value };
        Some(Variance { value: (error / size).powi(2), freedom: STATED_FREEDOM })
    };
    let (variances, freedom) = match sides.map(|side| stated(side).or_else(|| variance(relative(side)?))) {
        [Some(one), Some(other)] => ([one, other], 2.0 * one.freedom.min(other.freedom)),
        [one, other] => one.or(other).map(|known| ([known; 2], known.freedom))?,
    };
    let of_median = |(side, variance): (&Side, Variance)| {
        variance.value / side.samples as f64 * if side.samples > 2 { MEDIAN_VARIANCE } else { 1.0 }
    };
    let value = sides.iter().zip(variances).map(of_median).sum::<f64>();
    value.is_finite().then_some(Variance { value, freedom })
}

/// The prior variance that the points share, fitted by the moments of the logarithms of their variances.
fn prior(variances: &[Variance]) -> Option<Variance> {
    let known = Vec::from_iter(variances.iter().filter(|point| point.value > 0.0));
    if known.len() < LEAST_POINTS {
        return None;
    }
    let bias = |freedom: f64| digamma(freedom / 2.0) - (freedom / 2.0).ln();
    // The start of its asymptotic series.
    let trigamma = |x: f64| 1.0 / x + 1.0 / (2.0 * x * x) + 1.0 / (6.0 * x.powi(3));
    let logs = Vec::from_iter(known.iter().map(|point| point.value.ln() - bias(point.freedom)));
    let excess = logs.iter().variance() - known.iter().map(|point| trigamma(point.freedom / 2.0)).mean();
    let freedom = (1.0 + 2.0 / excess.max(0.0)).min(MOST_BORROWED).min(known.len() as f64);
    Some(Variance { value: (logs.mean() + bias(freedom)).exp(), freedom })
}

/// The margin by a rank test, which holds even where a side is very uneven: the part of the difference that lies within
/// the samples. `None` if the sides overlap, or if noise alone would separate them more often than `chance`.
fn margin_of_separation(sides: &[Side; 2], chance: f64) -> Option<f64> {
    let [lower, upper] = if sides[0].value < sides[1].value { *sides } else { [sides[1], sides[0]] };
    let (top, bottom) = (Statistics::max(lower.spread), Statistics::min(upper.spread));
    let orders = binomial((lower.samples + upper.samples) as u64, lower.samples as u64);
    (top < bottom && 1.0 / orders <= chance).then_some((top - lower.value) + (upper.value - bottom))
}

/// One step of the last digit of these values, or 0 if they have many digits.
fn last_digit(sides: &[Side; 2]) -> f64 {
    let values = || sides.iter().flat_map(|side| side.spread);
    let divides_all =
        |step: &f64| values().all(|value| ((value / step).round() * step - value).abs() < step * 1e-9);
    (0..4).map(|digits| 0.1_f64.powi(digits)).find(divides_all).unwrap_or_default()
}

/// Compares each pair of sides, which were measured apart. The points of one metric are taken to have similar noise.
pub fn shifts(points: &[(&str, [Side; 2])]) -> Vec<Shift> {
    let variances = Vec::from_iter(points.iter().map(|(_, sides)| relative_variance(sides)));
    let mut by_metric: HashMap<&str, Vec<Variance>> = HashMap::new();
    for ((metric, _), variance) in points.iter().zip(&variances) {
        by_metric.entry(metric).or_default().extend(*variance);
    }
    let priors: HashMap<_, _> = by_metric.iter().map(|(metric, all)| (*metric, prior(all))).collect();
    let chance =
        FALSE_ALARMS / variances.iter().flatten().filter(|point| point.value > 0.0).count().max(1) as f64;
    let mut quantiles = Quantiles::default();
    let mut noise = |metric: &str, sides @ [before, after]: &[Side; 2], point: Variance| {
        let prior = priors[metric].unwrap_or(Variance { value: 0.0, freedom: 0.0 });
        let freedom = point.freedom + prior.freedom;
        let moderated = (point.value * point.freedom + prior.value * prior.freedom) / freedom;
        // A point that is noisier than the rest is never taken for quieter than it looks.
        let error = moderated.max(point.value).sqrt();
        let (scale, widths) =
            (Scale::of(sides), [chance, MISSES].map(|chance| quantiles.exceeded(chance, freedom) * error));
        let noise =
            scale.noise(before.value, scale.relative(after.value) - scale.relative(before.value), widths);
        // A coarse timer moves a median by one step, with no variance to show for it.
        let varies = sides.iter().any(|side| side.spread.iter().any(|&value| value != side.value));
        let tested = noise.margin.max(if varies { last_digit(sides) } else { 0.0 });
        let margin = margin_of_separation(sides, chance).map_or(tested, |apart| apart.min(tested));
        Noise { margin, ..noise }
    };
    let shift = |((metric, sides), variance): (&(&str, [Side; 2]), Option<Variance>)| Shift {
        rise: sides[1].value - sides[0].value,
        noise: variance.map(|variance| noise(metric, sides, variance)),
    };
    points.iter().zip(variances).map(shift).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_interval_leaves_out_as_many_samples_as_the_confidence_allows() {
        let estimate = |samples: u8| Estimate::of(&Vec::from_iter((1..=samples).map(f64::from)));
        assert_eq!(estimate(1), Estimate { value: 1.0, low: 1.0, high: 1.0, confidence: 0.0, samples: 1 });
        assert_eq!(estimate(5), Estimate { value: 3.0, low: 1.0, high: 5.0, confidence: 0.9375, samples: 5 });
        assert_eq!(
            estimate(10),
            Estimate { value: 5.5, low: 2.0, high: 9.0, confidence: 0.9785, samples: 10 }
        );
    }
}
