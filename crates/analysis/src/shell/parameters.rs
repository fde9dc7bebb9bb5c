//! `$name` and `${...}`.

use super::Interpreter;
use super::effects::{Reach, Tag};
use super::expand::{Builder, Mode};
use super::state::{ExitStatus, Value, Variable, mix};
use super::term::{digest, is_exact};
use crate::syntax::parse::token;
use crate::syntax::{Arithmetic, Name, Operation, Parameter, Piece, Token, Word};
use crate::value::pattern::Pattern;
use crate::value::{COMPUTED, HOST, MANY, Text, Truth, WORD, hole, is_many, is_plain, many};

/// The value of a parameter, and whether it is set.
struct Held {
    items: Items,
    set: Truth,
}

enum Items {
    One(Text),
    List { items: Vec<Text>, joined: bool },
}

impl Held {
    fn known(text: Text) -> Self {
        Self { items: Items::One(text), set: Truth::Yes }
    }

    fn list(items: &[Text], joined: bool) -> Self {
        let is_sure = items.is_empty() || items.iter().any(|item| !is_many(item));
        let set = if is_sure { (!items.is_empty()).into() } else { Truth::Maybe };
        Self { items: Items::List { items: items.to_vec(), joined }, set }
    }
}

impl Interpreter<'_> {
    pub(super) fn add_parameter(&mut self, builder: &mut Builder, parameter: &Parameter, quoted: bool) {
        let assumed = self.operands.assumed;
        let mut held = self.held(&parameter.name);
        if parameter.indirect {
            held = self.indirect(&held);
        }
        if let Operation::Fallback { sign, or_empty, word } = &parameter.operation {
            // A script that gives a default says itself what an unset variable means.
            if held.set == Truth::No {
                self.operands.assumed = assumed;
            }
            return self.add_fallback(builder, parameter, held, (*sign, *or_empty, word), quoted);
        }
        self.require(held.set);
        let items = match (&parameter.operation, held.items) {
            (Operation::None, items) => items,
            (operation, Items::One(text)) => Items::One(self.operate(operation, &text)),
            (_, Items::List { items, joined }) => self.operate_on_list(parameter, items, joined),
        };
        self.add_items(builder, &items, quoted);
    }

    /// The term of `$@` or `${name[@]}`, if it is just that of the list.
    pub(super) fn term_of_list(&mut self, parameter: &Parameter) -> Option<String> {
        match (&parameter.name, parameter.indirect, &parameter.operation) {
            (Name::Arguments { joined: false }, false, Operation::None) => {
                Some(self.state.arguments.term.to_string())
            }
            (Name::Elements { name, joined: false }, false, Operation::None) => {
                let variable = self.operation(|this| this.variable(&name.into()));
                matches!(variable.value, Value::Array(_)).then(|| self.store.term(&variable))
            }
            _ => None,
        }
    }

    /// `$name`
    pub(super) fn value_of(&mut self, variable: &Variable) -> Text {
        let held = self.element(variable, Some(0));
        self.require(held.set);
        self.as_text(&held.items)
    }

    /// Under `set -u`, reading what is not set ends the shell.
    fn require(&mut self, set: Truth) {
        if self.state.options.nounset && set != Truth::Yes {
            self.is_impure = true;
            self.may_abort();
        }
    }

    fn add_items(&mut self, builder: &mut Builder, items: &Items, quoted: bool) {
        match items {
            Items::One(text) => self.add_value(builder, text, quoted),
            Items::List { items, joined } => self.add_list(builder, items, quoted, *joined),
        }
    }

    fn as_text(&mut self, items: &Items) -> Text {
        match items {
            Items::One(text) => text.clone(),
            Items::List { items, .. } => self.join_list(items, " "),
        }
    }

    fn add_fallback(
        &mut self,
        builder: &mut Builder,
        parameter: &Parameter,
        held: Held,
        (sign, or_empty, word): (char, bool, &Word),
        quoted: bool,
    ) {
        let text = self.as_text(&held.items);
        let has_value = if or_empty { !self.store.symbols.is_empty(&text) } else { held.set };
        let takes_word = if sign == '+' { has_value } else { !has_value };
        let kept = if sign == '+' { Items::One("".into()) } else { held.items };
        if takes_word == Truth::No {
            return self.add_items(builder, &kept, quoted);
        }
        if takes_word == Truth::Yes && matches!(sign, '-' | '+') {
            self.add_value(builder, &"".into(), quoted && word.0.is_empty());
            return self.add_word(builder, word, quoted, true);
        }
        let mut other = Text::default();
        self.perhaps(|this| other = this.text(word), |_| ());
        if sign == '?' {
            self.is_impure = true;
            if takes_word == Truth::Yes && self.unknown_branches == self.process.unknown_branches_at_start {
                self.record_certain_failure();
            }
            self.may_abort();
            return self.add_items(builder, &kept, quoted);
        }
        // Assume the default. Otherwise a script found by `${ROOT:-/workspace}` could be any, and all code would count.
        let is_default_path = sign != '+'
            && self.store.symbols.spell(&other).contains('/')
            && matches!(&parameter.name, Name::Variable(name) if {
                let slot = self.store.slot(&name.into());
                self.store.is_only_inherited(&self.state, slot)
            });
        if is_default_path {
            self.collected.assume(
                "an image leaves the paths that scripts give as defaults, unless `host-env` lists them"
                    .to_owned(),
            );
        }
        let mut options = vec![other];
        if takes_word == Truth::Maybe && !is_default_path {
            let kept = self.as_text(&kept);
            let kept = self.store.symbols.options(&kept).into_iter();
            options.extend(kept.filter(|option| sign == '+' || !or_empty || !option.is_empty()));
        }
        let either = self.store.symbols.one_of(options);
        match (&parameter.name, sign) {
            (Name::Variable(name), '=') if !parameter.indirect => {
                let term = self.derived(&either);
                self.store_value(&name.into(), Value::Scalar(either.clone()), term, false)
            }
            (_, '=') => self.havoc(),
            _ => {}
        }
        self.is_impure |= sign == '=';
        // The word may hold a list, whose fields would stay apart even inside quotes.
        let is_list = |piece: &Piece| match piece {
            Piece::Parameter(inner) => matches!(inner.name, Name::Elements { .. } | Name::Arguments { .. }),
            _ => false,
        };
        let spreads = matches!(kept, Items::List { .. }) || word.0.iter().any(|part| is_list(&part.piece));
        match spreads {
            true => self.add_list(builder, &[many(&either)], quoted, false),
            false => self.add_value(builder, &either, quoted),
        }
    }

    fn held(&mut self, name: &Name) -> Held {
        match name {
            Name::Variable(name) => {
                let variable = self.variable(&name.into());
                self.element(&variable, Some(0))
            }
            Name::Element(name, index) => {
                if let Some(table) = self.table(&name.into())
                    && let Some(key) = self.key(index)
                {
                    let (text, set) =
                        (table.get(&key).cloned().unwrap_or_default(), table.contains_key(&key));
                    self.operands
                        .push(&format!("{set} {}", self.store.exact_term(&Value::Scalar(text.clone()))));
                    return Held { items: Items::One(text), set: set.into() };
                }
                let (index, variable) = (self.index(index), self.variable(&name.into()));
                self.element(&variable, index)
            }
            Name::Elements { name, joined } => match self.variable(&name.into()) {
                variable if variable.set == Truth::No => Held::list(&[], *joined),
                variable
                    if variable.is_unmodelled
                        || (variable.set == Truth::Maybe && matches!(variable.value, Value::Scalar(_))) =>
                {
                    let any = self.store.symbols.many_of(variable.value.items());
                    Held::list(&[any], *joined)
                }
                variable => Held::list(variable.value.items(), *joined),
            },
            Name::Positional(number) => {
                let arguments = self.state.arguments.clone();
                let term = arguments.term_of(number - 1);
                let texts = arguments.get(number - 1).map_or(&[][..], std::slice::from_ref);
                self.read_term(term.unwrap_or(&arguments.term), texts);
                self.operands.push(if term.is_some() { "one" } else { "" });
                self.nth(&arguments, Some(*number as i64 - 1))
            }
            Name::Arguments { joined } => {
                let arguments = self.state.arguments.clone();
                self.read_term(&arguments.term, &arguments);
                Held::list(&arguments, *joined)
            }
            Name::Special('#') => {
                self.operands.push(&self.state.arguments.term);
                Held::known(count(&self.state.arguments))
            }
            Name::Special('?') => {
                self.read_status();
                Held::known(match self.state.status {
                    ExitStatus::Code(code) => code.to_string().into(),
                    ExitStatus::Unknown(_) => hole(WORD),
                })
            }
            Name::Special(sign @ ('0' | '$')) => {
                self.operands.push_token(self.terms().environment);
                Held::known(if *sign == '0' { self.process.name.clone() } else { hole(WORD) })
            }
            Name::Special(sign) => {
                self.operands.push_token(self.clock());
                if *sign == '!' && self.state.has_background {
                    return Held::known(hole(WORD));
                }
                self.maybe_one_of([hole(WORD)])
            }
        }
    }

    /// Adds the term of `texts` to the current operation's operands.
    fn read_term(&mut self, term: &str, texts: &[Text]) {
        self.operands.push(term);
        if !term.is_ascii() && texts.iter().all(|text| is_exact(text)) {
            let exact = self.store.exact_term(&Value::Array(texts.into()));
            self.operands.assumed += usize::from(!texts.is_empty() && !exact.starts_with(term));
        }
    }

    /// Reads a variable, and adds it to the current operation's operands.
    pub(super) fn variable(&mut self, name: &Text) -> Variable {
        let variable = self.kept_by_bash(name).unwrap_or_else(|| self.ordinary_variable(name));
        self.operands.assumed += usize::from(variable.term.is_some() && variable.value.is_exact());
        self.operands.push(&self.store.describe(&variable));
        variable
    }

    fn ordinary_variable(&mut self, name: &Text) -> Variable {
        // Each read moves the generator on.
        if matches!(&**name, "RANDOM" | "SRANDOM") {
            self.record(Reach::World, Tag::Assignment, digest(name));
        }
        let slot = self.store.slot(name);
        let variable = self.store.read(&self.state, slot);
        if !variable.is_unmodelled {
            return variable;
        }
        let items = [variable.value.items(), &[hole(HOST)]].concat();
        let (any, was) = (self.store.symbols.many_of(&items), digest(&self.store.describe(&variable)));
        let variable = Variable { value: Value::Array([any].into()), set: Truth::Maybe, ..variable };
        self.store.with_unknown(variable, was, || format!("${name}"))
    }

    /// A variable that bash sets itself, to say where the shell is and what it has done.
    fn kept_by_bash(&mut self, name: &str) -> Option<Variable> {
        let list =
            |items: Vec<Text>| Variable { value: Value::Array(items.into()), ..Variable::of("".into()) };
        let (variable, cause) = match name {
            "PWD" => (Variable::exported(self.state.folder.clone()), self.clock()),
            "BASH_SOURCE" => {
                let names = self.frames().iter().rev().map(|frame| frame.origin.name.clone());
                (list(names.filter(|name| !name.is_empty()).collect()), self.digest_of_calls())
            }
            "LINENO" => (Variable::of_host(hole(HOST)), mix(self.line.into(), self.failed_lines())),
            "BASH_LINENO" => (Variable::of_host(hole(HOST)), self.digest_of_calls()),
            "FUNCNAME" => (Variable::of_host(hole(COMPUTED)), self.digest_of_calls()),
            "PIPESTATUS" => {
                self.status_reads += 1;
                let cause = mix(mix(self.state.status.token(), self.state.pipeline), self.clock());
                (list(vec![hole(WORD), format!("{MANY}{WORD}").into()]), cause)
            }
            // These hold words of an earlier command, which may have left no effect.
            "_" | "BASH_COMMAND" => {
                self.record_all_variables();
                self.record(Reach::World, Tag::Verbatim, self.residual.digest());
                (Variable::of_host(hole(COMPUTED)), self.clock())
            }
            _ => return None,
        };
        Some(match variable.value.is_exact() {
            true => variable,
            false => self.store.with_unknown(variable, mix(digest(name), cause), || format!("${name}")),
        })
    }

    /// The functions and scripts that are open, and the lines that they were entered from.
    pub(super) fn digest_of_calls(&self) -> Token {
        let call = |frame: &super::Frame| mix(mix(frame.name, token(&frame.origin.name)), frame.line.into());
        self.frames().iter().map(call).fold(mix(self.terms().environment, self.failed_lines()), mix)
    }

    fn failed_lines(&self) -> Token {
        if self.state.options.traps_errors { self.checked_lines } else { 0 }
    }

    pub(super) fn index(&mut self, index: &Arithmetic) -> Option<i64> {
        let number = self.arithmetic(index)?;
        self.store.symbols.numbers.value(number)
    }

    fn element(&mut self, variable: &Variable, index: Option<i64>) -> Held {
        match &variable.value {
            Value::Scalar(text) if index == Some(0) => {
                Held { items: Items::One(text.clone()), set: variable.set }
            }
            // Unknown code may have made it an array.
            Value::Scalar(text) if variable.set == Truth::Maybe => self.nth(&[many(text)], None),
            _ if variable.set == Truth::No => self.nth(&[], index),
            value => self.nth(value.items(), index),
        }
    }

    fn nth(&mut self, items: &[Text], index: Option<i64>) -> Held {
        let certain = items.iter().take_while(|item| !is_many(item)).count();
        let index = index.and_then(|index| {
            usize::try_from(if index < 0 && certain == items.len() { index + certain as i64 } else { index })
                .ok()
        });
        match index {
            Some(index) if index < certain => Held::known(items[index].clone()),
            Some(_) if certain == items.len() => Held { items: Items::One("".into()), set: Truth::No },
            _ => {
                let candidates = &items[if index.is_some() { certain } else { 0 }..];
                let fields = Vec::from_iter(candidates.iter().map(|item| self.store.symbols.any_field(item)));
                self.maybe_one_of(fields)
            }
        }
    }

    /// A parameter that is unset, or any of these.
    fn maybe_one_of(&mut self, texts: impl IntoIterator<Item = Text>) -> Held {
        let any = self.store.symbols.one_of(texts.into_iter().chain(["".into()]));
        Held { items: Items::One(any), set: Truth::Maybe }
    }

    fn indirect(&mut self, pointer: &Held) -> Held {
        let text = self.as_text(&pointer.items);
        let (mut values, mut set) = (Vec::new(), Vec::new());
        for option in self.store.symbols.options(&text) {
            let held = match self.store.symbols.known(&option).map(Text::from) {
                Some(name) if ixbuild_core::job::is_variable_name(&name) => {
                    let variable = self.variable(&name);
                    self.element(&variable, Some(0))
                }
                _ => {
                    self.scan_variables();
                    self.operands.push_token(self.clock());
                    Held::list(&[format!("{MANY}{HOST}").into()], false)
                }
            };
            match held.items {
                Items::One(value) => values.push(value),
                Items::List { .. } => return held,
            }
            set.push(held.set);
        }
        Held { items: Items::One(self.store.symbols.one_of(values)), set: Truth::of_all(set) }
    }

    fn operate_on_list(&mut self, parameter: &Parameter, items: Vec<Text>, joined: bool) -> Items {
        let Parameter { operation, name, .. } = parameter;
        let certain = !items.iter().any(|item| is_many(item));
        let items = match operation {
            Operation::Length => return Items::One(count(&items)),
            Operation::Keys if certain => (0..items.len()).map(|index| index.to_string().into()).collect(),
            Operation::Keys | Operation::Other => {
                vec![self.store.symbols.many_of(items.iter().chain([&hole(HOST)]))]
            }
            Operation::Slice { offset, length } => {
                let first = i64::from(matches!(name, Name::Arguments { .. }));
                let offset = self.index(offset).and_then(|offset| usize::try_from(offset - first).ok());
                let length = length
                    .as_ref()
                    .map_or(Some(usize::MAX), |length| usize::try_from(self.index(length)?).ok());
                match offset.zip(length).filter(|_| certain) {
                    Some((offset, length)) => items.into_iter().skip(offset).take(length).collect(),
                    None => {
                        let name = (first == 1).then_some(&self.process.name);
                        vec![self.store.symbols.many_of(items.iter().chain(name))]
                    }
                }
            }
            _ => {
                let mut apply = |item: &Text| {
                    let any = self.store.symbols.any_field(item);
                    let result = self.operate(operation, &any);
                    if is_many(item) { many(&result) } else { result }
                };
                items.iter().map(&mut apply).collect()
            }
        };
        Items::List { items, joined }
    }

    fn pattern(&mut self, word: &Word) -> Option<Pattern> {
        let text = self.single(word, Mode::Pattern);
        Pattern::new(&self.store.symbols.known(&text)?).filter(|_| !self.state.options.unusual_tests)
    }

    /// Applies `map` to each option of a text. An option for which it gives `None` becomes a hole.
    fn transform(&mut self, text: &Text, map: impl Fn(&str) -> Option<String>) -> Text {
        self.map_options(text, |this, option| {
            let symbols = &this.store.symbols;
            let result = map(option).or_else(|| map(&symbols.spell(option)));
            result.map_or_else(|| hole(symbols.derived(option)), Text::from)
        })
    }

    fn operate(&mut self, operation: &Operation, text: &Text) -> Text {
        match operation {
            Operation::Length => match self.store.symbols.known(text).filter(|text| text.is_ascii()) {
                Some(text) => text.len().to_string().into(),
                None => hole(WORD),
            },
            Operation::Trim { from_end, longest, pattern } => {
                let pattern = self.pattern(pattern);
                self.transform(text, |text| {
                    pattern.as_ref()?.trim(text, *from_end, *longest).map(str::to_owned)
                })
            }
            Operation::Replace { scope, pattern, with } => {
                let (pattern, with) = (self.pattern(pattern), self.text(with));
                let replaced = self.transform(text, |text| pattern.as_ref()?.replace(text, &with, *scope));
                let is_sure = is_plain(&replaced) || is_plain(&with);
                if is_sure { replaced } else { self.store.symbols.one_of([replaced, hole(COMPUTED)]) }
            }
            Operation::Slice { offset, length } => {
                let (offset, length) = (self.index(offset), length.as_ref().map(|length| self.index(length)));
                // The start of a word is a word.
                if *text == hole(WORD) && matches!((offset, length), (Some(0), Some(Some(1..)))) {
                    return text.clone();
                }
                self.transform(text, |text| {
                    let (size, offset) = (text.is_ascii().then_some(text.len())? as i64, offset?);
                    let start =
                        usize::try_from(if offset < 0 { size + offset } else { offset.min(size) }).ok()?;
                    let end = match length {
                        None => size,
                        Some(length) if length? < 0 => size + length?,
                        Some(length) => size.min(length?.saturating_add(start as i64)),
                    };
                    text.get(start..usize::try_from(end).ok()?).map(str::to_owned)
                })
            }
            Operation::Case { upper } => {
                let recase = if *upper { str::to_ascii_uppercase } else { str::to_ascii_lowercase };
                self.transform(text, |text| text.is_ascii().then(|| recase(text)))
            }
            _ => self.store.symbols.altered(text.clone()),
        }
    }
}

fn count(items: &[Text]) -> Text {
    if items.iter().any(|item| is_many(item)) { hole(WORD) } else { items.len().to_string().into() }
}
