//! One number of one sample, with its unit, and the same number over a job's samples.

use heck::ToSnakeCase;
use ixbuild_config::steps::Better;
use ixbuild_core::job::Params;
use ixbuild_core::text::{clip, is_among};
use serde_json::Value;

use super::direction::{self, Direction};
use crate::paths::{self, Found};
use crate::statistics::{Estimate, Side, median};
use crate::units::{self, Unit};

pub const TOLERANCE: f64 = 0.05;
/// The fields to which a sibling field named just `unit` applies, besides those that the settings name.
const VALUES: &str = "value values result score avg average mean median min max";

#[derive(Debug, Clone)]
pub struct Measure {
    pub metric: String,
    /// The number's path in its row.
    pub path: String,
    pub value: f64,
    /// The unit that the file or its format gives. One that only the metric's name implies is left out.
    pub unit: Option<Unit>,
    /// The program's own repetitions, and its own estimate of the value's standard error.
    pub repetitions: Vec<f64>,
    pub standard_error: Option<f64>,
    pub direction: Direction,
    pub tolerance: f64,
    /// A less noisy number of the same run, such as CPU time.
    pub settled_by: Option<Box<Measure>>,
}

/// A number, or each one of an array. Text that spells a number and nothing else counts.
pub fn numbers(value: &Value) -> Vec<f64> {
    let all =
        paths::items(value).iter().filter_map(|item| item.as_f64().or_else(|| item.as_str()?.parse().ok()));
    all.filter(|number| number.is_finite()).collect()
}

/// The unit in a field beside a value: `scoreUnit` for `score`, `time_unit` for `real_time`, or just `unit`.
fn unit_beside(found: &Found, is_named: bool) -> Option<Unit> {
    let (fields, name) = (found.objects.last()?.0, found.field.to_snake_case());
    let is_percentile =
        name.strip_prefix('p').is_some_and(|rest| rest.starts_with(|char: char| char.is_ascii_digit()));
    let takes_plain = is_named
        || is_among(VALUES, &name)
        || is_percentile
        || direction::of_name(&name) != Direction::Unknown;
    let units = fields.iter().filter(|(field, _)| field.to_lowercase().contains("unit"));
    let fitting = units.filter_map(|(field, unit)| {
        let field = field.to_snake_case();
        let subject = field.trim_end_matches('s').strip_suffix("unit")?.trim_end_matches('_');
        let fits = match subject {
            "" => takes_plain && direction::unit_of_name(&name).is_none(),
            _ => name == subject || name.ends_with(&format!("_{subject}")),
        };
        Some((subject.len(), unit.as_str().filter(|unit| fits && !unit.trim().is_empty())?))
    });
    fitting.max().map(|(_, unit)| Unit::parse(unit))
}

/// What a value in one unit is multiplied by to be in another.
fn factor(from: Option<&Unit>, to: Option<&Unit>) -> Result<f64, String> {
    let name = |unit: Option<&Unit>| unit.map_or("no unit".to_owned(), |unit| format!("`{}`", unit.text));
    let factor = match (from, to) {
        (Some(from), Some(to)) => from.factor_to(to),
        (from, to) => (from == to).then_some(1.0),
    };
    factor.ok_or_else(|| format!("it has {} in one place and {} in another", name(from), name(to)))
}

impl Measure {
    pub fn new(metric: &str, value: f64) -> Self {
        Self {
            metric: metric.to_owned(),
            path: metric.to_owned(),
            value,
            unit: None,
            repetitions: Vec::new(),
            standard_error: None,
            direction: direction::of_name(metric),
            tolerance: TOLERANCE,
            settled_by: None,
        }
    }

    /// The median of all numbers that a path leads to, if there are any, or why one of them cannot be read. `is_named`
    /// says that the settings or a format name this path.
    pub fn at(fields: &Params, path: &str, is_named: bool) -> Option<Result<Self, String>> {
        let mut quantities = Vec::new();
        for found in paths::find(fields, path) {
            let beside = unit_beside(&found, is_named);
            for item in paths::items(found.value) {
                let (value, unit) = match item {
                    Value::Number(number) => (number.as_f64()?, None),
                    Value::String(text) if !units::is_blank(text) => match units::quantity(text) {
                        Some(quantity) => quantity,
                        None => return Some(Err(format!("`{}` is no number", clip(text, 40)))),
                    },
                    _ => continue,
                };
                quantities.push((value, unit.or(beside.clone())));
            }
        }
        let unit = quantities.first()?.1.clone();
        let converted =
            quantities.iter().map(|(value, from)| Ok(value * factor(from.as_ref(), unit.as_ref())?));
        let measure = |repetitions: Vec<f64>| {
            let measure = Self::new(path, median(&repetitions));
            Self { repetitions, unit: unit.clone(), ..measure }
        };
        Some(converted.collect::<Result<_, String>>().map(measure))
    }

    /// Names the metric, and derives its unit and direction from that name.
    pub fn named(mut self, name: &str) -> Result<Self, String> {
        let by_name = direction::of_name(name).or(self.direction);
        let by_unit = self.unit.as_ref().map_or(Direction::Unknown, |unit| direction::of_unit(name, unit));
        // A unit is surer than a name: a `speed` in ms is better lower.
        (self.metric, self.direction) = (name.to_owned(), by_unit.or(by_name));
        if let Some(implied) = direction::unit_of_name(name).filter(|_| self.unit.is_some()) {
            self.scale(factor(self.unit.as_ref(), Some(&implied))?);
            self.unit = None;
        }
        Ok(self)
    }

    fn scale(&mut self, factor: f64) {
        let all = [&mut self.value].into_iter().chain(&mut self.repetitions).chain(&mut self.standard_error);
        all.for_each(|value| *value *= factor);
    }

    pub fn better(&self) -> Option<Better> {
        self.direction.better()
    }

    /// The unit that the file states or the metric's name implies.
    pub fn any_unit(&self) -> Option<Unit> {
        self.unit.clone().or_else(|| direction::unit_of_name(&self.metric))
    }

    pub fn is_time(&self) -> bool {
        self.unit.as_ref().map_or_else(|| direction::is_time(&self.metric), Unit::is_time)
    }
}

/// One metric of one point, over a job's samples.
#[derive(Debug, Clone)]
pub struct Series {
    pub newest: Measure,
    /// Newest first, in the unit of the newest.
    pub values: Vec<f64>,
    /// For each value, the position of its sample. A sample may lack the metric.
    pub positions: Vec<usize>,
    pub settled_by: Option<Box<Series>>,
}

impl Series {
    pub fn new(position: usize, mut measure: Measure) -> Self {
        let settled_by = measure.settled_by.take().map(|other| Box::new(Self::new(position, *other)));
        Self { values: vec![measure.value], positions: vec![position], newest: measure, settled_by }
    }

    /// Adds an older sample.
    pub fn push(&mut self, position: usize, measure: Measure) -> Result<(), String> {
        self.values.push(measure.value * factor(measure.unit.as_ref(), self.newest.unit.as_ref())?);
        self.positions.push(position);
        match self.settled_by.as_mut().zip(measure.settled_by) {
            Some((series, other)) => series.push(position, *other),
            None => Ok(()),
        }
    }

    /// Converts the values to the unit of another series.
    pub fn convert_like(&mut self, other: &Self) -> Result<(), String> {
        let factor = factor(self.newest.unit.as_ref(), other.newest.unit.as_ref())?;
        self.values.iter_mut().for_each(|value| *value *= factor);
        self.newest.scale(factor);
        self.newest.unit = other.newest.unit.clone();
        match self.settled_by.as_mut().zip(other.settled_by.as_ref()) {
            Some((series, other)) => series.convert_like(other),
            None => Ok(()),
        }
    }

    pub fn estimate(&self) -> Estimate {
        match self.values[..] {
            [value] if self.newest.repetitions.len() > 1 => {
                Estimate { value, samples: 1, ..Estimate::of(&self.newest.repetitions) }
            }
            _ => Estimate::of(&self.values),
        }
    }

    /// The series as one side of a comparison. With one sample, the noise is that of the program's own repetitions.
    /// They share the state of the machine, so they do not count as further samples.
    pub fn side(&self) -> Side<'_> {
        let spread = [&self.values, &self.newest.repetitions].into_iter().find(|values| values.len() > 1);
        Side {
            value: median(&self.values),
            samples: self.values.len(),
            spread: spread.map_or(&[], Vec::as_slice),
            standard_error: self.newest.standard_error.filter(|_| spread.is_none()),
        }
    }
}
