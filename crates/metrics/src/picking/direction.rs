//! Which way a metric is better, where its name or unit allows one reading only.

use heck::ToSnakeCase;
use ixbuild_config::steps::Better;
use ixbuild_core::text::is_among;

use crate::units::{Unit, seconds_in};

const HIGHER: &str = "throughput tput goodput speed speedup bandwidth accuracy intvty qps rps tps fps iops";
const TIMES: &str = "time latency elapsed duration runtime wall walltime ttft tpot itl e2el";
const COSTS: &str = "cycles instructions rss";
/// Words that mark a number as a detail of a measurement, such as its spread or its start time.
const ASIDES: &str =
    "std stddev stdev stderr variance start end timestamp date count n samples limit timeout";
/// Words that may reverse a name's meaning: `time_saved`, `accuracy_loss`, `errors_per_second`.
const REVERSING: &str = "saved left remaining idle between drop loss delta diff change ratio inverse used \
                      reduction gain improvement savings \
                      error errors failures faults misses drops retries allocs cost dollars joules";
/// Measures of performance that go either way.
const EITHER: &str = "score flops gflops tflops hz";
/// Words that may make a rate when a unit of time follows: `tok_s`, `mb_sec`. So may any plural.
const COUNTED: &str =
    "tok token req request op it iter img image msg frame item row query b kb mb gb kib mib gib";

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Direction {
    Known(Better),
    /// The name is surely a measure of performance, but either way may be better.
    Ambiguous,
    Unknown,
}

impl Direction {
    pub fn better(self) -> Option<Better> {
        if let Self::Known(better) = self { Some(better) } else { None }
    }

    pub fn or(self, other: Self) -> Self {
        if self.better().is_some() || other == Self::Unknown { self } else { other }
    }
}

impl From<Option<Better>> for Direction {
    fn from(better: Option<Better>) -> Self {
        better.map_or(Self::Unknown, Self::Known)
    }
}

fn words_of(name: &str) -> Vec<String> {
    name.replace('/', " per ").to_snake_case().split('_').map(str::to_owned).collect()
}

fn is_plural(word: &str) -> bool {
    word.len() > 2 && word.ends_with('s') && !word.ends_with("ss") && seconds_in(word).is_none()
}

/// `min` is more often the least value than a minute.
fn is_time_unit(word: &str) -> bool {
    seconds_in(word).is_some() && !is_among("min h", word)
}

/// The unit in a name such as `time (ms)` or `rate [MB/s]`.
fn bracketed_unit(name: &str) -> Option<Unit> {
    Unit::known(name.trim_end().strip_suffix([')', ']'])?.rsplit_once(['(', '['])?.1)
}

/// The unit that a name such as `seconds`, `peak_mb` or `time (ms)` says that its values are in.
pub fn unit_of_name(name: &str) -> Option<Unit> {
    let (words, is_cost) = (words_of(name), of_name(name) == Direction::Known(Better::Lower));
    let last = words.last().filter(|_| !words.iter().any(|word| word == "per"));
    let last =
        last.filter(|word| is_cost && is_time_unit(word) || is_among("bytes kb mb gb kib mib gib", word));
    bracketed_unit(name).or_else(|| Unit::known(last?))
}

/// A name as a chart spells it, less the unit that it ends in: `median_ttft_ms` is "Median time to first token".
pub fn in_words(name: &str) -> String {
    const SHORT: [(&str, &str); 10] = [
        ("conc", "concurrency"),
        ("e2el", "end-to-end latency"),
        ("gpu", "GPU"),
        ("gpus", "GPUs"),
        ("intvty", "interactivity"),
        ("itl", "inter-token latency"),
        ("tpot", "time per output token"),
        ("tput", "throughput"),
        ("ttft", "time to first token"),
        ("cpu", "CPU"),
    ];
    let words = match without_unit(name) {
        Some(words) if words.is_empty() && is_time(name) => return "Time".to_owned(),
        Some(words) if !words.is_empty() => words,
        _ if name.contains([' ', '/']) => return name.to_owned(),
        _ => words_of(name),
    };
    let spelt = words
        .iter()
        .map(|word| SHORT.iter().find(|(short, _)| short == word).map_or(word.as_str(), |(_, long)| long));
    let text = Vec::from_iter(spelt).join(" ");
    let mut letters = text.chars();
    letters.next().map_or(name.to_owned(), |first| first.to_uppercase().chain(letters).collect())
}

/// The words of a name that ends in a unit, without the unit.
pub fn without_unit(name: &str) -> Option<Vec<String>> {
    let words = words_of(name);
    let unit_words = words_of(&unit_of_name(name)?.text).len();
    Some(words[..words.len().saturating_sub(unit_words)].to_vec())
}

/// Whether a name such as `errors`, `num_failed` or `error_rate` can only mean failures. A lone `error` may be a margin.
pub fn counts_failures(name: &str) -> bool {
    let mut words = words_of(name);
    let is_lone = words.len() == 1;
    words.retain(|word| !is_among("num n total count rate requests", word));
    matches!(&words[..], [word] if is_among("errors failures failed timeouts", word)
        || !is_lone && is_among("error failure", word))
}

/// Whether a name says that its number is about a measurement, as `std_ms` and `start_time` do.
pub fn is_aside(name: &str) -> bool {
    words_of(name).iter().any(|word| is_among(ASIDES, word))
}

/// Whether a name says that its number is a length of time.
pub fn is_time(name: &str) -> bool {
    let words = words_of(name);
    of_name(name) == Direction::Known(Better::Lower)
        && words.iter().any(|word| is_among(TIMES, word) || is_time_unit(word))
}

pub fn of_unit(name: &str, unit: &Unit) -> Direction {
    let may_be_reversed =
        words_of(&format!("{name} {}", unit.text)).iter().any(|word| is_among(REVERSING, word));
    match () {
        () if is_aside(name) || !unit.is_time() && !unit.is_rate() => Direction::Unknown,
        () if may_be_reversed => Direction::Ambiguous,
        () => Direction::Known(if unit.is_time() { Better::Lower } else { Better::Higher }),
    }
}

/// Of a dotted name, the last part that says something decides: `latency.p99` is a latency, and `latency.count` is not.
pub fn of_name(name: &str) -> Direction {
    if let Some(unit) = bracketed_unit(name).filter(|unit| unit.is_time() || unit.is_rate()) {
        return of_unit(name, &unit);
    }
    if counts_failures(name) {
        return Direction::Known(Better::Lower);
    }
    for words in name.rsplit('.').map(words_of) {
        let words = Vec::from_iter(words.iter().map(String::as_str));
        match of_words(&words) {
            _ if words.iter().any(|word| is_among(ASIDES, word)) => break,
            Direction::Unknown if words.iter().any(|word| is_plural(word) || is_among(REVERSING, word)) => {
                break;
            }
            Direction::Unknown => {}
            _ if words.iter().any(|word| is_among(REVERSING, word)) => return Direction::Ambiguous,
            direction => return direction,
        }
    }
    Direction::Unknown
}

fn of_words(words: &[&str]) -> Direction {
    let (amount, each) = words.split_at(words.iter().position(|word| *word == "per").unwrap_or(words.len()));
    let has = |list| amount.iter().any(|word| is_among(list, word));
    let unit = amount.iter().position(|word| is_time_unit(word));
    let is_time = has(TIMES) || unit.is_some();
    if each.iter().any(|word| seconds_in(word).is_some()) {
        return if is_time { Direction::Ambiguous } else { Direction::Known(Better::Higher) };
    }
    let may_be_rate =
        unit.is_some_and(|unit| match (unit.checked_sub(1).map(|before| amount[before]), amount[unit]) {
            (None, word) => word == "s" && each.is_empty(),
            (Some(_), "secs" | "seconds") => false,
            (Some(before), word) => {
                is_plural(before)
                    || is_among(COUNTED, before)
                    || is_among("s sec second minute hour day", word)
            }
        });
    match (has(HIGHER), is_time || has(COSTS)) {
        // `throughput_mb_s` ends in a rate, and `time_to_accuracy` is a time.
        (true, true) if may_be_rate && !has(TIMES) => Direction::Known(Better::Higher),
        (true, true) => Direction::Ambiguous,
        (true, false) => Direction::Known(Better::Higher),
        (false, true) if may_be_rate && !has(TIMES) => Direction::Ambiguous,
        (false, true) => Direction::Known(Better::Lower),
        (false, false) if has(EITHER) => Direction::Ambiguous,
        (false, false) => Direction::Unknown,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_gives_a_direction_only_if_it_has_one_reading() {
        for (names, direction) in [
            (
                "ops_per_ms,opsPerSec,MB/s,tput_per_gpu,latency.intvty.p90,throughput_mb_s,rate [GB/s],jobs_per_day",
                Direction::Known(Better::Higher),
            ),
            (
                "ms,latencyMs,wall_s,ns/op,s/it,ms_per_token,p99_e2el,load_ms,build_seconds,load (s),latency.p99,avg_ns",
                Direction::Known(Better::Lower),
            ),
            (
                "tokens_s,ops_sec,req_ms,load_s,score,ns_per_day,ns/day,time_saved,errors_per_second,time_to_accuracy",
                Direction::Ambiguous,
            ),
            ("latency.count,std_ttft,start_time,widgets,min,time.retries,bytes_per_op", Direction::Unknown),
        ] {
            names.split(',').for_each(|name| assert_eq!(of_name(name), direction, "{name}"));
        }
    }
}
