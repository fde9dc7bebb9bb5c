//! Results that programs print as text. Each reader gives a document that `formats.yaml` has an entry for.

use std::sync::LazyLock;

use indexmap::IndexMap;
use ixbuild_core::job::{Params, Scenario};
use regex::Regex;
use serde_json::{Value, json};

use super::{Format, tables};
use crate::units::Unit;

/// Criterion's interval holds 95%, and so is this many standard errors wide.
const ERRORS_IN_INTERVAL: f64 = 3.92;

/// The documents in what known programs printed. Empty for any other text.
pub fn documents_in_text(text: &str) -> Vec<Params> {
    let text = &*console::strip_ansi_codes(text);
    let readers =
        [criterion, bencher, hyperfine, tables::divan, tables::google_benchmark, tables::pytest_benchmark];
    let times = Vec::from_iter(readers.into_iter().flat_map(|read| read(text)));
    let found = [("go_test", go_test(text)), ("printed_times", times)];
    let found = found.into_iter().filter(|(_, rows)| !rows.is_empty());
    found.map(|(field, rows)| Params::from_iter([(field.to_owned(), rows.into())])).collect()
}

/// The documents in a job's log: the JSON that known programs printed, and their text. A program may print its results
/// in both ways, so a row of text is left out if the JSON has its name.
pub fn documents_in_log(text: &str) -> Vec<Params> {
    let (mut objects, mut rest) = (Vec::new(), text);
    while !rest.is_empty() {
        let mut values = serde_json::Deserializer::from_str(rest).into_iter::<Value>();
        let value = rest.starts_with(['{', '[']).then(|| values.next()?.ok()).flatten();
        let items = value.into_iter().flat_map(|value| match value {
            Value::Array(items) => items,
            value => vec![value],
        });
        objects.extend(items.filter_map(|item| serde_json::from_value::<Params>(item).ok()));
        rest = rest[values.byte_offset()..].split_once('\n').map_or("", |(_, below)| below);
    }
    let mut documents = unwrap(objects);
    documents.retain(|document| Format::of(document, Scenario::Matrix).is_some());
    let json = json!(documents).to_string();
    for mut printed in documents_in_text(text) {
        let Some(rows) = printed.values_mut().find_map(Value::as_array_mut) else { continue };
        rows.retain(|row| !json.contains(&format!(":{}", row["name"])));
        if !rows.is_empty() {
            documents.push(printed);
        }
    }
    documents
}

/// A time that is printed as a number and a unit, in seconds.
pub(super) fn seconds(value: &str, unit: &str) -> Option<f64> {
    Some(value.replace(',', "").parse::<f64>().ok()? * Unit::parse(unit).factor_to(&Unit::parse("s"))?)
}

/// A row of the format `printed_times`.
pub(super) fn time_row(name: &str, seconds: f64) -> Value {
    json!({ "name": name, "time": seconds, "time_unit": "s" })
}

/// `go test -json` wraps its text in events, and may split a line over several. Other documents stay as they are.
pub fn unwrap(documents: Vec<Params>) -> Vec<Params> {
    let mut packages = IndexMap::<_, String>::new();
    for event in documents.iter().filter(|event| event.contains_key("Action")) {
        let output = event.get("Output").and_then(Value::as_str).unwrap_or_default();
        packages.entry(event.get("Package").and_then(Value::as_str)).or_default().push_str(output);
    }
    let unwrapped = documents_in_text(&String::from_iter(packages.into_values()));
    if unwrapped.is_empty() { documents } else { unwrapped }
}

/// A line such as `BenchmarkSum-8  1000  10.5 ns/op  16 B/op`, once for each `-count`. What a benchmark prints comes
/// between its name and its numbers.
fn go_test(text: &str) -> Vec<Value> {
    static NAME: LazyLock<Regex> = LazyLock::new(|| regex(r"^(Benchmark(?:[^a-z\s]\S*)?)(?:\s+|$)"));
    static NUMBERS: LazyLock<Regex> = LazyLock::new(|| regex(r"^\s*[0-9]+((?:\s+[-+0-9.e]+ \S+)+)\s*$"));
    let mut benchmarks = IndexMap::<(&str, &str), (IndexMap<&str, Vec<f64>>, [usize; 2])>::new();
    let (mut package, mut current) = ("", None);
    for mut line in text.lines() {
        package = line.strip_prefix("pkg: ").map_or(package, str::trim);
        if let Some(found) = NAME.captures(line) {
            (current, line) = (found.get(1).map(|name| name.as_str()), &line[found[0].len()..]);
        }
        let failed =
            line.trim_start().strip_prefix("--- FAIL: ").and_then(|rest| NAME.captures(rest)?.get(1));
        if let Some(name) = failed {
            benchmarks.entry((package, name.as_str())).or_default().1[1] += 1;
            current = None;
        } else if let Some(numbers) = NUMBERS.captures(line).and_then(|found| found.get(1))
            && let Some(name) = current.take()
        {
            let (values, [passed, _]) = benchmarks.entry((package, name)).or_default();
            *passed += 1;
            for pair in Vec::from_iter(numbers.as_str().split_whitespace()).chunks_exact(2) {
                values.entry(pair[1]).or_default().extend(pair[0].parse::<f64>());
            }
        }
    }
    let rows = benchmarks.into_iter().map(|((package, name), (values, [passed, failed]))| {
        let mut row = json!({ "name": name, "pkg": package, "passed": passed, "failed": failed });
        values.into_iter().for_each(|(unit, values)| row[unit] = values.into());
        row
    });
    rows.collect()
}

/// A line such as `sum/10  time: [158 ns 227 ns 315 ns]`. A long name stands alone on the line before.
fn criterion(text: &str) -> Vec<Value> {
    static TIME: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"(?m)^(\S.*?)\s+time: +\[([0-9.]+) (\S*s) ([0-9.]+) (\S*s) ([0-9.]+) (\S*s)\]")
    });
    let rows = TIME.captures_iter(text).filter_map(|found| {
        let [low, time, high] = [2, 4, 6].map(|group| seconds(&found[group], &found[group + 1]));
        let error = (high? - low?) / ERRORS_IN_INTERVAL;
        Some(json!({ "name": &found[1], "time": time?, "time_unit": "s", "standard_error": error }))
    });
    rows.collect()
}

/// A line such as `test sum ... bench: 1,227 ns/iter (+/- 31)`, from Rust's own harness or Criterion's imitation of it.
fn bencher(text: &str) -> Vec<Value> {
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?m)^test (.+?) +\.\.\. bench: +([0-9,.]+) ns/iter"));
    LINE.captures_iter(text)
        .filter_map(|found| Some(time_row(&found[1], seconds(&found[2], "ns")?)))
        .collect()
}

/// A line such as `Benchmark 1: sort`, and below it `Time (mean ± σ):  13.1 ms ± 1.2 ms`.
fn hyperfine(text: &str) -> Vec<Value> {
    static RESULT: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?m)^Benchmark #?[0-9]+: (.+)\n +Time \([^)]*\): +([0-9.]+) (\S*s)"));
    let rows = RESULT.captures_iter(text);
    rows.filter_map(|found| Some(time_row(&found[1], seconds(&found[2], &found[3])?))).collect()
}

pub fn regex(pattern: &str) -> Regex {
    Regex::new(pattern).expect("the pattern is valid")
}
