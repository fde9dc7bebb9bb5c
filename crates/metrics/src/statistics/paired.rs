//! Compares two sides that were measured in turns on one machine.
//!
//! Whatever slows the machine for a while slows both samples of a pair, so only the differences within pairs are
//! tested, by their trimmed mean (Tukey and McLaughlin, 1963). Sampling stops once a point is decided, which gives noise
//! one chance at each look. The looks are therefore fixed, and share the rate of false alarms between them.

use statrs::statistics::Statistics;

use super::{FALSE_ALARMS, MISSES, Quantiles, Scale, Shift, Side, TRIMMED, last_digit, median, variance};

/// The numbers of pairs after which a point is judged. No point gets more than the last.
pub const LOOKS: [usize; 8] = [4, 6, 8, 14, 20, 28, 38, 50];

/// Compares the pairs of each point, given as its earlier and its later values in the same order. A point with fewer
/// than two pairs has no known noise.
pub fn shifts(points: &[[Vec<f64>; 2]]) -> Vec<Shift> {
    let (chance, mut quantiles) = (FALSE_ALARMS / (points.len() * LOOKS.len()) as f64, Quantiles::default());
    let shift = |values: &[Vec<f64>; 2]| {
        let pairs = values[0].len();
        let sides = values.each_ref().map(|spread| Side {
            value: median(spread),
            samples: pairs,
            spread,
            standard_error: None,
        });
        let (scale, before) = (Scale::of(&sides), sides[0].value);
        let within_pair = |(&before, &after)| scale.relative(after) - scale.relative(before);
        let mut differences = Vec::from_iter(values[0].iter().zip(&values[1]).map(within_pair));
        differences.sort_by(f64::total_cmp);
        let cut = (pairs as f64 * TRIMMED) as usize;
        let difference = differences[cut..pairs - cut].mean();
        // A coarse timer may give the same difference several times by chance, so its rounding counts as noise.
        let rounding = (scale.relative(before + last_digit(&sides)) - scale.relative(before)).powi(2) / 6.0;
        let noise = variance(differences).map(|spread| {
            let widths = [(chance, spread.value.max(rounding)), (MISSES, spread.value)];
            let width = |(chance, variance): (f64, f64)| {
                quantiles.exceeded(chance, spread.freedom) * (variance / pairs as f64).sqrt()
            };
            scale.noise(before, difference, widths.map(width))
        });
        Shift { rise: scale.absolute(difference, before), noise }
    };
    points.iter().map(shift).collect()
}
