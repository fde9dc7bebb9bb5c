//! CSV as people save it: with any usual separator, lines above the header, and numbers in their own spelling.

use indexmap::IndexSet;
use ixbuild_core::job::Params;
use ixbuild_core::text::count;
use ixbuild_core::{limits, yaml};
use serde_json::Value;

use crate::picking::direction::{self, Direction};
use crate::units::{self, Written};

const SEPARATORS: [u8; 4] = *b"\t;,|";
/// How many lines are searched for the header.
const SEARCHED_LINES: usize = 100;

/// One line below the header.
pub struct Line {
    pub number: u64,
    pub fields: Params,
    /// The columns whose numbers could be read in two ways, as `1,200` can.
    pub ambiguous: Vec<String>,
}

#[derive(Clone)]
struct Record {
    line: u64,
    cells: Vec<String>,
}

impl Record {
    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    /// Whether a cell holds a number, or a word such as `N/A` in the place of one.
    fn has_number(&self) -> bool {
        let is_number = |cell: &str| Written::parse(cell).is_some() || units::is_blank(cell);
        self.cells.iter().any(|cell| !cell.is_empty() && is_number(cell))
    }

    /// How many cells read as the names of metrics.
    fn metric_names(&self) -> usize {
        self.cells.iter().filter(|cell| direction::of_name(cell) != Direction::Unknown).count()
    }
}

/// The lines that hold something.
fn records(text: &str, separator: u8) -> impl Iterator<Item = Record> {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).trim(csv::Trim::All).has_headers(false).flexible(true);
    // The text is valid and lines may differ in length, so no record is an error.
    let records = builder.from_reader(text.as_bytes()).into_records().flatten().map(|cells| {
        // The reader places a record where the one before it ended.
        let (line, start) = cells.position().map_or((0, 0), |at| (at.line(), at.byte() as usize));
        let line = line + text.bytes().skip(start).take_while(|byte| *byte == b'\n').count() as u64;
        Record { line, cells: cells.iter().map(str::to_owned).collect() }
    });
    records.filter(|record| record.filled() > 0)
}

/// Finds the header: a line of text with numbers below it. Of several, it picks the one that names the most metrics,
/// then the fullest, and then the first that has an empty line above it.
fn header(records: &[Record]) -> Option<&Record> {
    let heads_numbers = |&position: &usize| {
        let (record, below) =
            (&records[position], records[position + 1..].iter().find(|below| below.has_number()));
        !record.has_number() && below.is_some_and(|below| below.cells.len() == record.cells.len())
    };
    let merit = |&position: &usize| {
        let (record, above) = (&records[position], position.checked_sub(1).map(|above| &records[above]));
        let follows_gap = above.is_some_and(|above| above.line + 1 < record.line);
        std::cmp::Reverse((record.metric_names(), record.filled(), follows_gap))
    };
    (0..records.len()).filter(heads_numbers).min_by_key(merit).map(|position| &records[position])
}

/// The separator and the header. The right separator splits the header and most other lines alike.
fn layout(text: &str) -> Option<(u8, Record)> {
    let layouts = SEPARATORS.into_iter().filter_map(|separator| {
        let records = Vec::from_iter(records(text, separator).take(SEARCHED_LINES));
        let header = header(&records).or(records.first())?;
        let alike = records.iter().filter(|record| record.cells.len() == header.cells.len());
        let score = (header.cells.len() > 1, alike.filter(|record| record.has_number()).count());
        Some((score, separator, header.clone()))
    });
    let (_, separator, header) = layouts.min_by_key(|(score, ..)| std::cmp::Reverse(*score))?;
    Some((separator, header))
}

/// The decimal mark that these numbers agree on, if any of them shows it.
fn common_mark<'n>(numbers: impl Iterator<Item = &'n Written<'n>>) -> Option<char> {
    let marks = IndexSet::<_>::from_iter(numbers.filter_map(Written::mark));
    marks.first().copied().filter(|_| marks.len() == 1)
}

/// `3.10` may be a version and `1234e56` a commit, so a cell stays text unless it reads back as it was written.
fn value(cell: &str) -> Value {
    let number = cell.parse().ok().filter(|number: &serde_json::Number| number.to_string() == cell);
    number.map_or_else(|| Value::from(cell), Value::Number)
}

pub fn read(bytes: &[u8]) -> Result<Vec<Line>, String> {
    let source = yaml::decode("", bytes).map_err(|_| "it is not UTF-8 text; save it as UTF-8")?;
    let text = source.text.replace("\r\n", "\n").replace('\r', "\n");
    let Some((separator, header)) = layout(&text) else { return Ok(Vec::new()) };
    let mut names = IndexSet::new();
    if let Some(twice) = header.cells.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
        return Err(format!("line {}: two columns are named `{twice}`", header.line));
    }
    let width = header.cells.len();
    let is_remark = |record: &Record| {
        record.cells == header.cells
            || record.cells.len() != width && record.cells[0].starts_with('#')
            || record.cells.len() == 1 && width > 1 && !record.has_number()
    };
    let below = records(&text, separator).filter(|record| record.line > header.line && !is_remark(record));
    let below = Vec::from_iter(below.take(limits::CSV_ROWS + 1));
    if below.len() > limits::CSV_ROWS {
        return Err(format!("it is over the limit of {}", count(limits::CSV_ROWS, "row")));
    }
    let is_ragged =
        |record: &&Record| record.cells.get(width..).is_none_or(|extra| !extra.concat().is_empty());
    if let Some(Record { line, cells }) = below.iter().find(is_ragged) {
        return Err(format!("line {line} has {}, and the header has {width}", count(cells.len(), "cell")));
    }

    let numbers =
        |column: usize| Vec::from_iter(below.iter().map(|record| Written::parse(&record.cells[column])));
    let columns = Vec::from_iter((0..width).map(numbers));
    let usual = common_mark(columns.iter().flatten().flatten());
    let new_line =
        |record: &Record| Line { number: record.line, fields: Params::new(), ambiguous: Vec::new() };
    let mut lines = Vec::from_iter(below.iter().map(new_line));
    for (column, (name, numbers)) in header.cells.iter().zip(&columns).enumerate() {
        let mark = common_mark(numbers.iter().flatten()).or(usual);
        for ((line, record), number) in lines.iter_mut().zip(&below).zip(numbers) {
            let cell = &record.cells[column];
            // Where semicolons separate, `1.200` is as likely to be twelve hundred.
            let is_doubtful = mark.is_none() && (separator == b';' || cell.contains(','));
            let plain = match number {
                Some(number) if number.is_ambiguous() && is_doubtful => {
                    line.ambiguous.push(name.clone());
                    None
                }
                Some(number) => {
                    let plain = number.plain(number.mark().or(mark).unwrap_or('.'));
                    let is_respelt = |plain: &String| !cell.starts_with(plain);
                    plain.filter(is_respelt).map(|plain| format!("{plain} {}", number.unit))
                }
                None => None,
            };
            line.fields.insert(name.clone(), value(plain.as_deref().map_or(cell, str::trim_end)));
        }
    }
    Ok(lines)
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    fn rows(text: &str) -> Result<Value, String> {
        Ok(read(text.as_bytes())?.into_iter().map(|line| line.fields).collect())
    }

    #[test]
    fn a_table_is_the_same_however_it_was_saved() {
        for text in [
            "case,ms\nload,1200.5\nsave,42.5\n",
            "case,ms\rload,1200.5\rsave,42.5\r",
            "\u{feff}case, ms\r\nload,\"1,200.5\"\r\n\r\n,\r\nsave, 42.5\r\n",
            "sep=;\ncase;ms\nload;1.200,5\nsave;42,5",
            "case\tms\nload\t1 200,5\nsave\t42,5\n",
            "case|ms\nload|1'200.5\nsave|42.5\n",
            "Timings, by case,\nRun on,Monday\nThreads,4\n\ncase,ms\nload,1200.5\nsave,42.5\nThe end\n",
            "Timings,\nRun on,Monday\ncase,ms\nload,1200.5\ncase,ms\nsave,42.5,\n",
            "# made by a, b and c, 2 of them\ncase,ms\nload,1200.5\n# a remark\nsave,42.5\n",
        ] {
            let expected = json!([{ "case": "load", "ms": 1200.5 }, { "case": "save", "ms": 42.5 }]);
            assert_eq!(rows(text), Ok(expected), "{text}");
        }
    }

    #[test]
    fn other_numbers_say_which_mark_groups_digits() {
        let first = |text: &str| {
            let line = read(text.as_bytes()).unwrap().swap_remove(0);
            line.ambiguous.is_empty().then(|| line.fields["ms"].clone())
        };
        assert_eq!(first("ms,mb\n\"1,200\",0.5\n"), Some(json!(1200)));
        assert_eq!(first("ms;mb\n1.200;0,5\n"), Some(json!(1200)));
        assert_eq!(first("ms;mb\n1,125;0,5\n"), Some(json!(1.125)));
        assert_eq!(first("ms,mb\n1.125,5\n"), Some(json!(1.125)));
        assert_eq!(first("ms;mb\n1,5 s;1\n"), Some(json!("1.5 s")));
        assert_eq!(first("ms,mb\n\"1,200\",5\n"), None);
        assert_eq!(first("ms;mb\n1.200;5\n"), None);
    }

    #[test]
    fn a_broken_table_is_refused_with_its_line() {
        let fault = |text| rows(text).unwrap_err();
        assert_eq!(fault("case,ms\na,1\n\nb,1,200\n"), "line 4 has 3 cells, and the header has 2");
        assert_eq!(fault("case,ms,ms\na,1,2\n"), "line 1: two columns are named `ms`");
        assert_eq!(fault("c\0a\0"), "it is not UTF-8 text; save it as UTF-8");
    }
}
