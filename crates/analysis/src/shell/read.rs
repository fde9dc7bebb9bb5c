//! `read`, `mapfile` and `readarray`. Only a line that the command itself is given is split exactly: how much
//! of any other input is left is not tracked.

use super::Interpreter;
use super::builtins::{Call, split_options};
use super::state::{ExitStatus, Value};
use crate::value::{HOST, Text, hole, is_blank, is_number, is_symbol, many};

impl Interpreter<'_> {
    pub(super) fn read(&mut self, call: Call) -> ExitStatus {
        let is_read = call.name == "read";
        let (options, names) = split_options(call.arguments, if is_read { "adinNptu" } else { "dnOsuCc" });
        if is_read && self.read_known(options, names).is_some() {
            return ExitStatus::Code(0);
        }
        let has =
            |letter| options.iter().position(|option| option.starts_with('-') && option.ends_with(letter));
        if has('C').is_some() {
            self.unknown_code("`mapfile` has a callback");
        }
        // With `-O`, the array keeps some of its elements.
        if !is_read && options.iter().any(|option| option.contains('O')) {
            self.havoc();
        }
        let input = if has('u').is_some() { self.fs.opened.clone() } else { self.process.input.clone() };
        let unknown = hole(if input.is_empty() { HOST } else { self.store.symbols.derived(&input) });
        let list = Value::Array([many(&unknown)].into());
        let default = [Text::from(if is_read { "REPLY" } else { "MAPFILE" })];
        if let Some(array) = has('a').and_then(|at| options.get(at + 1)) {
            self.set_named(array, list.clone());
        } else if options.iter().any(|option| is_read && option.starts_with('-') && option.contains('a')) {
            self.havoc();
        }
        for name in if names.is_empty() { &default } else { names } {
            self.set_named(name, if is_read { Value::Scalar(unknown.clone()) } else { list.clone() });
        }
        ExitStatus::UNKNOWN
    }

    /// Sets the variables, if the line, the separators and the options leave no doubt.
    fn read_known(&mut self, options: &[Text], names: &[Text]) -> Option<()> {
        let array = match &options.iter().map(|option| &**option).collect::<Vec<_>>()[..] {
            [] | ["-r"] if !names.is_empty() => None,
            ["-a" | "-ra", _] | ["-r", "-a", _] if names.is_empty() => options.last(),
            _ => return None,
        };
        let (input, separators) = (self.process.input.clone(), self.separators());
        let (line, _) = input.split_once('\n').filter(|_| self.has_own_input)?;
        let is_unsure = |char| char == '\\' || is_symbol(char) && !is_number(char);
        if line.contains(is_unsure) || self.state.options.unusual_tests {
            return None;
        }
        let mut can_be_set = |name: &Text| {
            let slot = self.store.slot(name);
            ixbuild_core::job::is_variable_name(name) && !self.store.stored(&self.state, slot).read_only
        };
        if !names.iter().chain(array).all(&mut can_be_set) {
            return None;
        }
        let most = if array.is_some() { usize::MAX } else { names.len() };
        let mut fields = split(line, &separators, most)?.into_iter().map(Text::from);
        match array {
            Some(name) => self.set_named(name, Value::Array(fields.collect())),
            None => names
                .iter()
                .for_each(|name| self.set_named(name, Value::Scalar(fields.next().unwrap_or_default()))),
        }
        Some(())
    }
}

/// A line's fields, of which the last takes the rest. `None` for separators whose rules are not modelled.
fn split<'a>(line: &'a str, separators: &str, most: usize) -> Option<Vec<&'a str>> {
    if separators.chars().all(|char| char.is_ascii_punctuation()) {
        let fields: Vec<_> = line.split_terminator(|char| separators.contains(char)).collect();
        return (fields.len() <= most).then_some(fields);
    }
    let is_separator = |char| separators.contains(char);
    let (mut fields, mut rest) = (Vec::new(), line.trim_matches(is_separator));
    while !rest.is_empty() {
        let (field, after) =
            rest.split_once(is_separator).filter(|_| fields.len() + 1 < most).unwrap_or((rest, ""));
        fields.push(field);
        rest = after.trim_start_matches(is_separator);
    }
    separators.chars().all(is_blank).then_some(fields)
}

#[cfg(test)]
mod tests {
    use super::split;

    #[test]
    fn lines_split_as_in_bash() {
        assert_eq!(split("  a \t b  c ", " \t\n", 9).unwrap(), ["a", "b", "c"]);
        assert_eq!(split("  a \t b  c ", " \t\n", 2).unwrap(), ["a", "b  c"]);
        assert_eq!(split(",a,,b,", ",", 9).unwrap(), ["", "a", "", "b"]);
        assert_eq!(split(" a b ", "", 1).unwrap(), [" a b "]);
        assert_eq!(
            [split("a,b,c", ",", 2), split("a, b", ", ", 9), split("a1b", "1", 9)],
            [None, None, None]
        );
    }
}
