//! Seeded sweeps on simulated machines. With `--nocapture`, the tests print the tables of `docs/concepts/statistics.md`.
//!
//! Each sweep has 100 unchanged points and one that got slower. Its tolerance is 5%.

use statrs::distribution::{ContinuousCDF, Normal};

use super::{Contrast, Judgement, Verdict, judge};
use ixbuild_metrics::picking::{Measure, Series};
use ixbuild_metrics::statistics::paired::LOOKS;

const POINTS: usize = 101;

#[derive(Clone, Copy)]
struct Conditions {
    /// The standard deviation of a point's samples.
    noise: fn(usize) -> f64,
    /// The share of samples that are outliers, 50% slower than the rest.
    outliers: f64,
    /// How much slower the machine gets with each sample.
    drift: f64,
    /// The chance, at each sample, that the machine turns 30% slower or recovers from that.
    shifts: f64,
    /// How much slower the first point has become.
    slowdown: f64,
}

const fn steady(noise: fn(usize) -> f64, slowdown: f64) -> Conditions {
    Conditions { noise, outliers: 0.0, drift: 0.0, shifts: 0.0, slowdown }
}

struct Machine {
    conditions: Conditions,
    random: fastrand::Rng,
    age: f64,
    is_slowed: bool,
    /// The samples of each point, before and after the change.
    series: Vec<[Option<Series>; 2]>,
}

impl Machine {
    fn sample(&mut self, point: usize, side: usize) {
        let Conditions { noise, outliers, drift, shifts, slowdown } = self.conditions;
        self.age *= 1.0 + drift;
        self.is_slowed ^= self.random.f64() < shifts;
        let factors = [
            (self.is_slowed, 1.3),
            (self.random.f64() < outliers, 1.5),
            ((point, side) == (0, 1), 1.0 + slowdown),
        ];
        let factor: f64 = factors.iter().filter(|(applies, _)| *applies).map(|(_, factor)| factor).product();
        let value =
            self.age * factor * Normal::new(1.0, noise(point)).unwrap().inverse_cdf(self.random.f64());
        static MS: std::sync::LazyLock<Measure> = std::sync::LazyLock::new(|| Measure::new("ms", 0.0));
        let measure = Measure { value, ..MS.clone() };
        match &mut self.series[point][side] {
            Some(series) => series.push(series.values.len(), measure).unwrap(),
            empty => *empty = Some(Series::new(0, measure)),
        }
    }

    fn judge(&self, is_paired: bool) -> Vec<Judgement> {
        let sides = self.series.iter().map(|sides| sides.each_ref().map(|side| side.as_ref().unwrap()));
        judge(&Vec::from_iter(sides.map(|[before, after]| Contrast { before, after, is_paired })))
    }

    /// Takes all samples of the base, and then all of the head.
    fn measure_apart(&mut self, samples: usize) -> Vec<Judgement> {
        for side in [0, 1] {
            (0..samples * POINTS).for_each(|number| self.sample(number % POINTS, side));
        }
        self.judge(false)
    }

    /// Takes pairs until each point is decided, as `compare --measure` does.
    fn measure_in_pairs(&mut self) -> Vec<Judgement> {
        let (mut open, mut taken, mut judgements) = (Vec::from_iter(0..POINTS), 0, Vec::new());
        for look in LOOKS {
            for pair in std::mem::replace(&mut taken, look)..look {
                for &point in &open {
                    [pair % 2, 1 - pair % 2].into_iter().for_each(|side| self.sample(point, side));
                }
            }
            judgements = self.judge(true);
            open.retain(|&point| !judgements[point].is_decided);
        }
        judgements
    }
}

/// Shares of the sweeps in percent, and the mean number of pairs.
#[derive(Debug, Default)]
struct Rates {
    /// An unchanged point was judged worse.
    false_alarms: f64,
    /// An unchanged point was inconclusive.
    doubts: f64,
    /// The slower point was judged worse, or was let pass.
    caught: f64,
    passed: f64,
    pairs_if_unchanged: f64,
    pairs_if_slower: f64,
}

fn simulate(conditions: Conditions, measure: impl Fn(&mut Machine) -> Vec<Judgement>) -> Rates {
    let sweeps = std::env::var("TEST_SEEDS").map_or(100, |text| text.parse().unwrap());
    let mut rates = Rates::default();
    for seed in 0..sweeps {
        let (random, series) = (fastrand::Rng::with_seed(seed), vec![[None, None]; POINTS]);
        let judgements = measure(&mut Machine { conditions, random, age: 1.0, is_slowed: false, series });
        let (slower, unchanged) = judgements.split_first().unwrap();
        let share = |happened: bool| f64::from(happened) * 100.0 / sweeps as f64;
        let pairs = |judgement: &Judgement| judgement.pairs.unwrap_or_default() as f64 / sweeps as f64;
        rates.false_alarms += share(unchanged.iter().any(|point| point.verdict == Verdict::Worse));
        rates.doubts += share(unchanged.iter().any(|point| point.verdict == Verdict::Inconclusive));
        rates.caught += share(slower.verdict == Verdict::Worse);
        rates.passed += share(!matches!(slower.verdict, Verdict::Worse | Verdict::Inconclusive));
        rates.pairs_if_unchanged += unchanged.iter().map(pairs).sum::<f64>() / unchanged.len() as f64;
        rates.pairs_if_slower += pairs(slower);
    }
    rates
}

#[test]
fn sides_that_were_measured_apart_raise_few_false_alarms_and_pass_no_clear_slowdown() {
    for (name, samples, conditions) in [
        ("1%", 5, steady(|_| 0.01, 0.10)),
        ("2%", 3, steady(|_| 0.02, 0.15)),
        ("2%", 5, steady(|_| 0.02, 0.15)),
        ("5%", 5, steady(|_| 0.05, 0.35)),
        ("5%", 10, steady(|_| 0.05, 0.20)),
        ("1% to 10%, by point", 5, steady(|point| 0.01 * (1 + (point + 1) % 10) as f64, 0.30)),
        (
            "2%, and one sample in twenty is 50% slower",
            5,
            Conditions { outliers: 0.05, ..steady(|_| 0.02, 0.30) },
        ),
    ] {
        let rates @ Rates { false_alarms, doubts, caught, passed, .. } =
            simulate(conditions, |machine| machine.measure_apart(samples));
        let slowdown = conditions.slowdown * 100.0;
        println!(
            "| {name} | {samples} | {false_alarms:.1}% | {doubts:.0}% | {slowdown:.0}% | {caught:.1}% | {passed:.1}% |"
        );
        assert!(false_alarms <= 2.0 && caught >= 80.0 && passed <= 2.0, "{name}: {rates:?}");
    }
}

#[test]
fn a_shift_of_the_machine_fools_sides_that_were_measured_apart() {
    let conditions = Conditions { shifts: 0.002, ..steady(|_| 0.01, 0.0) };
    assert!(simulate(conditions, |machine| machine.measure_apart(5)).false_alarms > 5.0);
}

#[test]
fn pairs_hold_their_rates_under_drift_shifts_and_repeated_looks() {
    let noisy = steady(|_| 0.05, 0.10);
    for (name, conditions) in [
        ("1%", steady(|_| 0.01, 0.10)),
        ("2%", steady(|_| 0.02, 0.10)),
        ("5%", noisy),
        ("5%, and each sample is 1% slower than the last", Conditions { drift: 0.01, ..noisy }),
        ("5%, and a shift of 30% every 50 samples", Conditions { shifts: 0.02, ..noisy }),
        ("5%, and one sample in twenty is 50% slower", Conditions { outliers: 0.05, ..noisy }),
        ("10%", steady(|_| 0.10, 0.20)),
    ] {
        let rates @ Rates { false_alarms, doubts, caught, passed, pairs_if_unchanged, pairs_if_slower } =
            simulate(conditions, Machine::measure_in_pairs);
        let slowdown = conditions.slowdown * 100.0;
        println!(
            "| {name} | {false_alarms:.1}% | {doubts:.0}% | {pairs_if_unchanged:.0} | {slowdown:.0}% | {caught:.1}% | {passed:.1}% | {pairs_if_slower:.0} |"
        );
        assert!(false_alarms <= 2.0 && caught >= 85.0 && passed <= 5.0, "{name}: {rates:?}");
    }
}
