//! Results that programs print as a table. Each reader gives rows of the format `printed_times`.

use std::collections::HashSet;
use std::sync::LazyLock;

use regex::Regex;
use serde_json::Value;

use super::text::{regex, seconds, time_row};

/// Divan prints a tree of modules, benchmarks and arguments. A leaf has the cells `fastest │ slowest │ median`.
pub fn divan(text: &str) -> Vec<Value> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"^(\S+) +fastest +│ slowest +│ median"));
    static BRANCH: LazyLock<Regex> = LazyLock::new(|| {
        regex(r"^([│ ]*)[├╰]─ (.+?)(?: +[0-9.]+ \S*s +│[^│]*│ ([0-9.]+) (\S*s) .*| *│.*|)$")
    });
    let (mut rows, mut path) = (Vec::new(), Vec::new());
    for line in text.lines() {
        if let Some(header) = HEADER.captures(line) {
            path = vec![header[1].to_owned()];
        } else if let Some(branch) = BRANCH.captures(line).filter(|_| !path.is_empty()) {
            // Each level is indented by three characters.
            path.truncate(1 + branch[1].chars().count() / 3);
            path.push(branch[2].to_owned());
            let median = branch.get(3).and_then(|median| seconds(median.as_str(), &branch[4]));
            rows.extend(median.map(|median| time_row(&path.join("/"), median)));
        }
    }
    rows
}

/// A line such as `Copy/8  5.1 ns  5.0 ns  6224781`. With repetitions, the line `NAME_median` stands for them all.
pub fn google_benchmark(text: &str) -> Vec<Value> {
    static HEADER: LazyLock<Regex> = LazyLock::new(|| regex(r"(?m)^Benchmark +Time +CPU +Iterations"));
    static LINE: LazyLock<Regex> =
        LazyLock::new(|| regex(r"(?m)^(\S.*?) +([0-9.e+]+) ([num]?s) +[0-9.e+]+ [num]?s +[0-9]+\b"));
    let table = HEADER.find(text).map_or("", |header| &text[header.end()..]);
    let lines = Vec::from_iter(LINE.captures_iter(table));
    let repeated = HashSet::<_>::from_iter(lines.iter().filter_map(|line| line[1].strip_suffix("_median")));
    let rows = lines.iter().filter_map(|line| {
        let (name, statistic) = line[1].rsplit_once('_').unwrap_or_default();
        let name = match repeated.contains(name) {
            true => Some(name).filter(|_| statistic == "median"),
            false => Some(&line[1]).filter(|name| !repeated.contains(name)),
        };
        Some(time_row(name?, seconds(&line[2], &line[3])?))
    });
    rows.collect()
}

/// A table for each group, whose first heading gives the unit: `Name (time in us)  Min  Max  Mean`. The user picks the columns.
pub fn pytest_benchmark(text: &str) -> Vec<Value> {
    static TABLE: LazyLock<Regex> = LazyLock::new(|| {
        regex(
            r"-+ benchmark(?: '(.*)')?: [0-9]+ tests -+\nName \(time in (\w+)\) +(.+)\n-+\n((?:[^-\n].*\n)+)",
        )
    });
    static GAP: LazyLock<Regex> = LazyLock::new(|| regex(" {2,}"));
    let mut rows = Vec::new();
    for table in TABLE.captures_iter(text) {
        let headings = Vec::from_iter(GAP.split(table[3].trim()));
        let column = |wanted: &&str| headings.iter().position(|heading| heading == wanted);
        let Some(column) = ["Median", "Mean", "Min"].iter().find_map(column) else { continue };
        rows.extend(table[4].lines().filter_map(|line| {
            let cells = Vec::from_iter(GAP.split(line.trim_end()));
            let (name, cells) = cells.split_at(cells.len().checked_sub(headings.len())?);
            let mut row = time_row(&name.join(" "), seconds(cells[column].split(' ').next()?, &table[2])?);
            row["group"] = table.get(1).map(|group| group.as_str()).into();
            Some(row)
        }));
    }
    rows
}
