//! The settings for what comes before and after a measurement, and for judging its numbers.

use std::time::Duration;

use ixbuild_core::limits;
use ixbuild_core::text::List;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// The value of `reset` or `stall` that says that there is none.
pub const NONE: &str = "none";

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
    /// For a build: folders that hold its tool's cache, such as `target`. They are carried to the next build, and not hashed.
    pub keep: List,
}

/// A server that jobs share. In an override, `{}` takes it away.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
#[serde(expecting = "fields, as in `{ command: bash serve.sh, ready: bash ready.sh, reset: none }`")]
pub struct Serve {
    /// Bash that runs the server on `$PORT`, in the foreground.
    pub command: String,
    /// The parameters that it sees. Jobs share it if they agree on these, on the runner and on the number of GPUs.
    pub by: List,
    /// Bash that succeeds once the server answers.
    pub ready: String,
    /// Bash that runs before each job, and undoes what earlier ones left in the server. `none` says that they leave nothing.
    pub reset: String,
    /// Globs of files that the server depends on, on top of what analysis finds.
    pub inputs: List,
}

/// Where a curve ends. In an override, `{}` takes the limit away.
#[derive(Debug, Clone, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields, expecting = "fields, as in `{ along: conc, when: p99_ms > 500 }`")]
pub struct Stop {
    /// A numeric parameter. The jobs that differ only in it run in rising order.
    pub along: String,
    /// A metric, a comparison and a number, as in `p99_ms > 500`. The first job for which it holds is the last to run.
    pub when: Option<Condition>,
}

#[derive(Debug, Clone, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Condition {
    pub metric: String,
    #[serde(skip)]
    operator: &'static str,
    limit: f64,
}

impl TryFrom<String> for Condition {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        let read = |operator| {
            let (metric, limit) = text.split_once(operator)?;
            let limit = limit.trim().parse().ok().filter(|limit: &f64| limit.is_finite())?;
            let is_name = !metric.trim().is_empty() && !metric.contains(['<', '>', '=']);
            is_name.then(|| Self { metric: metric.trim().to_owned(), operator, limit })
        };
        let condition = [">=", "<=", ">", "<"].into_iter().find_map(read);
        condition.ok_or(
            "expected a metric, one of `>`, `>=`, `<` and `<=`, and a bare number, as in `p99_ms > 500`",
        )
    }
}

impl Condition {
    pub fn holds_for(&self, value: f64) -> bool {
        let sign = if value == self.limit {
            '='
        } else if value > self.limit {
            '>'
        } else {
            '<'
        };
        self.operator.contains(sign)
    }
}

impl std::fmt::Display for Condition {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        write!(out, "{} {} {}", self.metric, self.operator, self.limit)
    }
}

/// A duration, or none.
#[derive(Debug, Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "String")]
pub struct Stall(pub Option<Duration>);

impl TryFrom<String> for Stall {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        match humantime::parse_duration(&text) {
            _ if text == NONE => Ok(Self(None)),
            Ok(limit) if !limit.is_zero() => Ok(Self(Some(limit))),
            _ => Err("expected a duration such as `30m`, or `none`"),
        }
    }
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
