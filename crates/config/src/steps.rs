//! The settings for what comes before and after a measurement, and for judging its numbers.

use ixbuild_core::limits;
use ixbuild_core::text::List;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A `build` or a `process`. In an override, one with no `command` takes the step away.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
#[serde(expecting = "fields, as in `{ command: make, outputs: [bench] }`")]
pub struct StepSettings {
    /// Bash that runs the step.
    pub command: String,
    /// For a build: the parameters that it sees. Jobs that agree on these and on the runner share it.
    pub by: List,
    /// Globs of the files to store. Each must match a file that is not empty, or the step has failed.
    pub outputs: List,
    /// Globs of files to store if the step leaves them.
    pub optional_outputs: List,
    /// Globs of files that the step depends on, on top of what analysis finds.
    pub inputs: List,
}

impl StepSettings {
    pub fn all_outputs(&self) -> impl Iterator<Item = &String> {
        self.outputs.iter().chain(self.optional_outputs.iter())
    }

    pub fn is_empty(&self) -> bool {
        self.command.trim().is_empty()
    }
}

/// A number in a job's outputs.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "fields, as in `{ better: lower }`")]
pub struct Metric {
    /// Field names and array positions with dots between them, as in `runs.0.ms`. `*` stands for every item. The
    /// default is the metric's name.
    pub path: Option<String>,
    /// The default follows from the name or the unit, where that allows one reading only, as `ms` or `throughput` does.
    pub better: Option<Better>,
    /// How much worse it may get, as in `5%`.
    pub tolerance: Option<Share>,
}

/// Where the rows of a job's output files are, and what names each.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "fields, as in `{ at: results, by: [name, size] }`")]
pub struct Rows {
    /// The path of the rows in a JSON file, as in `suites.*.cases`. The default is the top of the file.
    pub at: Option<String>,
    /// The paths of the fields that name a row. The default is the fewest fields that tell the rows apart.
    pub by: List,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, Serialize, JsonSchema)]
#[serde(rename_all = "kebab-case")]
pub enum Better {
    Lower,
    Higher,
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Share(pub f64);

impl TryFrom<String> for Share {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        // A bare `5` or `0.05` could be a percentage, a fraction or the metric's own unit.
        let number = text.strip_suffix('%').or(Some(&*text).filter(|text| *text == "0"));
        let percent = number.and_then(|number| number.trim().parse::<f64>().ok());
        let percent = percent.filter(|percent| percent.is_finite() && *percent >= 0.0);
        percent.map(|percent| Self(percent / 100.0)).ok_or("expected a percentage, such as `5%`")
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
#[schemars(!try_from, transparent)]
pub struct Repeat(pub usize);

impl Default for Repeat {
    fn default() -> Self {
        Self(1)
    }
}

impl TryFrom<String> for Repeat {
    type Error = String;

    fn try_from(text: String) -> Result<Self, String> {
        let number = text.parse().ok().filter(|number| (1..=limits::SAMPLES).contains(number));
        number.map(Self).ok_or_else(|| format!("expected a whole number from 1 to {}", limits::SAMPLES))
    }
}
