//! An axis that suits its values: linear, logarithmic, or one place for each name.

use std::ops::Range;

use ixbuild_core::text::{clip, figure};
use plotters::coord::ranged1d::{KeyPointHint, NoDefaultFormatting, Ranged, ValueFormatter};
use plotters::coord::types::RangedCoordf64;

/// Positive values that span this factor get a logarithmic axis.
const LOGARITHMIC_SPAN: f64 = 30.0;

#[derive(Debug, Clone, PartialEq)]
pub enum Axis {
    Linear(Range<f64>),
    Logarithmic(Range<f64>),
    /// A value is a position in the list.
    Names(Vec<String>),
}

impl Axis {
    /// `None` if there are no values, or they are too large or small to draw.
    pub fn of(values: impl Iterator<Item = f64> + Clone) -> Option<Self> {
        let (least, most) = (values.clone().reduce(f64::min)?, values.reduce(f64::max)?);
        if least > 1e-100 && most < 1e100 && most / least >= LOGARITHMIC_SPAN {
            let margin = (most / least).powf(0.04);
            return Some(Self::Logarithmic(least / margin..most * margin));
        }
        let (least, most) = (least.min(0.0), most.max(0.0));
        let width = if most > least { most - least } else { 1.0 };
        (1e-100..1e100).contains(&width).then_some(Self::Linear(least..least + width * 1.06))
    }

    pub fn title(&self, name: &str) -> String {
        if let Self::Logarithmic(_) = self { format!("{name} (log scale)") } else { name.to_owned() }
    }
}

impl Ranged for Axis {
    type FormatOption = NoDefaultFormatting;
    type ValueType = f64;

    fn map(&self, value: &f64, limit: (i32, i32)) -> i32 {
        match self {
            Self::Logarithmic(range) => {
                RangedCoordf64::from(range.start.ln()..range.end.ln()).map(&value.ln(), limit)
            }
            _ => RangedCoordf64::from(self.range()).map(value, limit),
        }
    }

    fn key_points<Hint: KeyPointHint>(&self, hint: Hint) -> Vec<f64> {
        let most = hint.max_num_points();
        let thinned = |all: Vec<f64>| {
            all.iter().copied().step_by(all.len().div_ceil(most.max(1)).max(1)).take(most).collect()
        };
        match self {
            Self::Linear(range) => RangedCoordf64::from(range.clone()).key_points(hint),
            Self::Names(names) => thinned((0..names.len()).map(|position| position as f64).collect()),
            Self::Logarithmic(range) => {
                let at = |factors: &[f64]| {
                    let powers = range.start.log10().floor() as i32..=range.end.log10() as i32;
                    let all = powers
                        .flat_map(|power| factors.iter().map(move |factor| factor * 10_f64.powi(power)));
                    Vec::from_iter(all.filter(|value| range.contains(value)))
                };
                let fine = at(&[1.0, 2.0, 5.0]);
                if fine.len() <= most { fine } else { thinned(at(&[1.0])) }
            }
        }
    }

    fn range(&self) -> Range<f64> {
        match self {
            Self::Linear(range) | Self::Logarithmic(range) => range.clone(),
            Self::Names(names) => -0.5..names.len() as f64 - 0.5,
        }
    }
}

impl ValueFormatter<f64> for Axis {
    fn format_ext(&self, value: &f64) -> String {
        match self {
            Self::Names(names) => names.get(*value as usize).map(|name| clip(name, 12)).unwrap_or_default(),
            _ => figure(*value),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_positive_values_that_span_a_large_factor_get_a_logarithmic_axis() {
        let is_logarithmic =
            |values: [f64; 2]| matches!(Axis::of(values.into_iter()), Some(Axis::Logarithmic(_)));
        assert_eq!(
            [[1.0, 9.0], [1.0, 64.0], [0.0, 64.0], [-64.0, -1.0]].map(is_logarithmic),
            [false, true, false, false]
        );
        assert_eq!(
            Axis::of([1.0, 64.0].into_iter()).unwrap().key_points(8),
            [1.0, 2.0, 5.0, 10.0, 20.0, 50.0]
        );
    }
}
