//! Assignments, and the builtins that declare or unset variables.

use ixbuild_core::job::is_variable_name;

use super::Interpreter;
use super::builtins::{Call, split_options};
use super::expand::Mode;
use super::state::{ExitStatus, Table, Value, Variable, mix};
use super::term::{END, digest};
use crate::syntax::{Assigned, Assignment, Token};
use crate::value::{Text, Truth, bare, is_many};

/// An assignment with its words expanded.
#[derive(Default)]
pub(super) struct Setting {
    pub name: Text,
    /// The value with its term. `None` for a bare name, as in `export NAME`.
    value: Option<(Value, String)>,
    /// For one element: its index if that is known, and a digest of its subscript.
    element: Option<(Option<i64>, Token)>,
    append: bool,
    keyed: bool,
    /// The assignment has the form `NAME=${NAME:-default}`.
    is_default: bool,
    /// The entries that are added to an associative array, if they are known.
    entries: Option<Table>,
}

impl Setting {
    pub fn is_array(&self) -> bool {
        matches!(self.value, Some((Value::Array(_), _)))
    }
}

impl Interpreter<'_> {
    /// Sets a scalar, keeping the variable's attributes.
    pub(super) fn assign(&mut self, name: &Text, text: Text) {
        self.set(name, Value::Scalar(text), false);
    }

    /// Sets a variable to what the current operation, or the last recorded command, gives.
    pub(super) fn set(&mut self, name: &Text, value: Value, append: bool) {
        let term = self.derived_term(&value);
        self.set_to(name, value, term, append);
    }

    fn derived_term(&mut self, value: &Value) -> String {
        match value {
            Value::Scalar(text) => self.derived(text),
            Value::Array(items) => self.derived_fields(items).term.to_string(),
        }
    }

    pub(super) fn set_to(&mut self, name: &Text, value: Value, term: String, append: bool) {
        self.store_value(name, value, term, append);
        // If an image has exported this name, programs get the new value.
        let slot = self.store.slot(name);
        let stored = self.store.stored(&self.state, slot);
        let is_private = stored.exported == Truth::No && matches!(stored.value, Value::Scalar(_));
        if self.terms().inherits_unknown && is_private {
            self.record_variable(slot);
        }
    }

    /// As [`Interpreter::set_to`], for a variable that gets its own value or a default. One that an image has set stays in
    /// the environment as it was, and one that it has not set does not get there.
    pub(super) fn store_value(&mut self, name: &Text, value: Value, term: String, append: bool) {
        let slot = self.store.slot(name);
        let stored = self.store.stored(&self.state, slot);
        let needs_old =
            append || stored.read_only || stored.is_unmodelled || matches!(stored.value, Value::Array(_));
        let old = if needs_old {
            self.store.get(&self.state, slot)
        } else {
            self.store.attributes(&self.state, slot)
        };
        let is_array = |value: &Value| matches!(value, Value::Array(_));
        let is_plain = !old.is_unmodelled && !old.read_only && old.exported != Truth::Maybe;
        let term = match (is_array(&old.value), is_array(&value)) {
            (false, false) | (true, true) if is_plain && append => Ok(self.store.term(&old) + &term),
            (false, true) if is_plain && old.set == Truth::No => Ok(term),
            (false, _) | (true, true) if is_plain && !append => Ok(term),
            // What becomes of the new value depends on the old variable.
            _ => Err((digest(&format!("{}\0{append} {term}", self.store.describe(&old))), term)),
        };
        let symbols = &mut self.store.symbols;
        let value = match (&old.value, value) {
            (was, value) if old.is_unmodelled => {
                let mut items = [was.items(), value.items()].concat();
                for text in
                    value.items().iter().filter(|_| old.recased).flat_map(|item| symbols.versions(item))
                {
                    let (lower, upper) = (text.to_ascii_lowercase(), text.to_ascii_uppercase());
                    let capitalised: String = upper.chars().take(1).chain(lower.chars().skip(1)).collect();
                    items.extend([lower, upper, capitalised].map(Text::from));
                }
                Value::Array([symbols.many_of(&items)].into())
            }
            (Value::Scalar(was), Value::Scalar(text)) if append => {
                Value::Scalar(symbols.bounded([&**was, &text].concat().into()))
            }
            (Value::Scalar(was), Value::Array(items)) if append && old.set != Truth::No => {
                let first = if old.set == Truth::Yes { was.clone() } else { symbols.many_of([was]) };
                Value::Array([&[first], &*items].concat().into())
            }
            (Value::Array(was), Value::Array(items)) if append => {
                Value::Array(self.bounded_list([&**was, &items].concat()))
            }
            // A scalar assigned to an array replaces its first element.
            (Value::Array(was), Value::Scalar(text))
                if was.len() > usize::from(!append) || was.iter().any(|item| is_many(item)) =>
            {
                let joined =
                    format!("{}{text}", was.first().filter(|_| append).map(bare).unwrap_or_default());
                Value::Array([symbols.many_of(&[&**was, &[joined.into()]].concat())].into())
            }
            (_, value) => value,
        };
        let exported =
            if self.state.options.allexport { old.exported.join(Truth::Yes) } else { old.exported };
        let variable = Variable { value, set: Truth::Yes, exported, table: None, term: None, ..old.clone() };
        let mut variable = match term {
            Ok(term) if variable.value.is_exact() && term == self.store.exact_term(&variable.value) => {
                variable
            }
            Ok(term) => Variable { term: Some(term.into()), ..variable },
            Err((name, term)) => self.store.with_unknown(variable, name, || self.terms().show(&term)),
        };
        if old.read_only {
            self.may_abort();
            variable = self.store.either(&old, &variable);
        }
        self.store.put(&mut self.state, slot, variable);
        if self.terms().keeps_labels() {
            self.effects.assignments.insert(slot, self.position());
        }
        // For the variables below it matters when they are assigned, and not only what is read of them.
        self.state.options.verbatim |= matches!(&**name, "BASH_XTRACEFD" | "GLOBIGNORE");
        if self.is_verbatim() || self.state.options.allexport || self.store.volatile.contains(&slot) {
            self.record_variable(slot);
        }
    }

    fn bounded_list(&mut self, items: Vec<Text>) -> std::rc::Rc<[Text]> {
        if items.len() > 1024 { [self.store.symbols.many_of(&items)].into() } else { items.into() }
    }

    pub(super) fn setting(&mut self, assignment: &Assignment) -> Setting {
        let (name, assumed) = (Text::from(&assignment.name), self.operands.assumed);
        let subscript = assignment.index.as_ref().filter(|_| self.table(&name).is_some());
        let key = subscript.and_then(|index| self.key(index));
        let element = match (&key, &assignment.index) {
            (Some(key), _) => Some((None, digest(key))),
            (_, index) => {
                index.as_ref().map(|index| self.operation(|this| (this.index(index), this.operands.digest())))
            }
        };
        let (value, keyed, entries) = match &assignment.value {
            Assigned::Scalar(word) => {
                let (text, term) = self.word(word, Mode::Text);
                let entry = key
                    .filter(|_| !assignment.append)
                    .and_then(|key| self.entries(&[key.into(), text.clone()]));
                ((Value::Scalar(text), term), false, entry)
            }
            Assigned::Array { items, keyed } => {
                let fields = self.fields(items);
                let entries = items.is_empty().then(Table::new);
                ((Value::Array(fields.texts), fields.term.to_string()), *keyed, entries)
            }
            Assigned::Table(words) => {
                let (texts, terms): (Vec<_>, Vec<_>) =
                    words.iter().map(|word| self.word(word, Mode::Text)).unzip();
                let (term, entries) =
                    (terms.iter().map(|term| format!("{term}{END}")).collect(), self.entries(&texts));
                ((Value::Array(texts.into()), term), true, entries)
            }
        };
        let entries = entries.filter(|_| self.operands.assumed == assumed);
        let (append, is_default) = (assignment.append, assignment.is_default());
        Setting { name, value: Some(value), element, append, keyed, is_default, entries }
    }

    pub(super) fn apply(&mut self, mut setting: Setting) {
        let (name, keeps_entries) = (setting.name.clone(), setting.append || setting.element.is_some());
        let table = setting.entries.take().and_then(|entries| {
            let old = self.table(&name)?;
            let kept = old.iter().filter(|_| keeps_entries).map(|(key, value)| (key.clone(), value.clone()));
            Some(kept.chain(entries).collect())
        });
        self.apply_to_list(setting);
        if let Some(table) = table {
            self.set_table(&name, table);
        }
    }

    fn apply_to_list(&mut self, setting: Setting) {
        let Setting { name, value: Some((value, term)), element, append, keyed, is_default, .. } = setting
        else {
            return;
        };
        let Some((index, subscript)) = element else {
            if keyed {
                self.change(&name, |variable| variable.is_unmodelled = true);
            }
            return if is_default {
                self.store_value(&name, value, term, false)
            } else {
                self.set_to(&name, value, term, append)
            };
        };
        let old = self.operation(|this| this.variable(&name));
        let is_exact = old.term.is_none() && term == self.store.exact_term(&value);
        let edit = digest(&format!("{}\0{append} {term}", self.store.describe(&old)));
        let mut items = if old.set == Truth::No { Vec::new() } else { old.value.items().to_vec() };
        let dense = old.set != Truth::Maybe && !append && !items.iter().any(|item| is_many(item));
        let index = index.and_then(|index| usize::try_from(index).ok());
        match index.filter(|&index| dense && index <= items.len()) {
            Some(index) => _ = items.splice(index..items.len().min(index + 1), value.items().iter().cloned()),
            None => {
                self.change(&name, |variable| variable.is_unmodelled = true);
                items = value.items().to_vec();
            }
        }
        let (items, slot) = (Value::Array(items.into()), self.store.slot(&name));
        let term = match is_exact && items.is_exact() && !self.store.stored(&self.state, slot).is_unmodelled {
            true => self.store.exact_term(&items),
            false => {
                format!("{}{END}", self.terms().unknown_fields(mix(edit, subscript), || format!("${name}")))
            }
        };
        self.set_to(&name, items, term, false);
    }

    /// Changes a variable's attributes.
    fn change(&mut self, name: &Text, change: impl FnOnce(&mut Variable)) {
        let slot = self.store.slot(name);
        let mut variable = self.store.get(&self.state, slot);
        change(&mut variable);
        variable.table.take_if(|_| variable.recased);
        self.store.put(&mut self.state, slot, variable);
    }

    pub(super) fn export(&mut self, name: &Text) {
        self.change(name, |variable| variable.exported = Truth::Yes);
    }

    /// Reads `NAME` or `NAME=value` from a field. A name that is not known puts every variable in doubt.
    pub(super) fn setting_in(&mut self, field: &Text) -> Option<Setting> {
        let (name, value) = field
            .split_once('=')
            .map_or((&**field, None), |(name, value)| (name, Some(Value::Scalar(value.into()))));
        let (name, append) = name.strip_suffix('+').map_or((name, false), |name| (name, true));
        let is_list = value.as_ref().is_some_and(|value| value.items()[0].starts_with('('));
        match self.store.symbols.known(name).filter(|name| is_variable_name(name) && !is_list) {
            Some(name) => {
                let name = Text::from(name);
                let value = value.map(|value| (value.clone(), self.derived_term(&value)));
                Some(Setting { name, value, append, ..Setting::default() })
            }
            None => {
                self.resolver().scan(field);
                self.havoc();
                None
            }
        }
    }

    /// `export`, `local`, `declare`, `typeset` and `readonly`.
    pub(super) fn declare(&mut self, call: Call) -> ExitStatus {
        let (options, operands) = split_options(call.arguments, "");
        let has = |letter| options.iter().any(|option| option.starts_with('-') && option.contains(letter));
        // `local -` may turn `set -x` on again when the function returns.
        self.state.options.verbatim |= operands.iter().any(|name| &**name == "-");
        if has('f') || has('F') {
            self.count_all_functions("functions are printed or exported");
            self.widening.exports_functions = true;
            return self.printed_unknown();
        }
        if has('p') || (operands.is_empty() && call.declared.is_empty()) {
            self.scan_variables();
            return self.printed_unknown();
        }
        if has('n') && call.name != "export" {
            self.scan_variables();
            self.havoc_for_good();
        }
        // What is assigned to an integer is arithmetic, which reads other variables.
        if has('i') {
            self.record_all_variables();
            self.state.options.verbatim = true;
        }
        let frame = self.frames().iter().rfind(|frame| frame.function.is_some()).map(|frame| frame.locals);
        let locals = frame.filter(|_| !matches!(call.name, "export" | "readonly") && !has('g'));
        let mut may_fail = call.name == "local" && locals.is_none();
        if may_fail || has('g') && !self.state.hidden.is_empty() {
            self.havoc();
            self.may_abort();
        }
        let named: Vec<_> = operands.iter().filter_map(|field| self.setting_in(field)).collect();
        for setting in call.declared.into_iter().chain(named) {
            let (name, slot) = (setting.name.clone(), self.store.slot(&setting.name));
            let hidden = self.state.hidden.iter().skip(locals.unwrap_or_default());
            let mut of_frame = hidden.filter(|hidden| hidden.slot == slot);
            if locals.is_some() && of_frame.clone().all(|hidden| hidden.maybe) {
                let maybe_local = of_frame.next().is_some();
                let outer = self.store.attributes(&self.state, slot);
                let mut fresh = Variable { exported: outer.exported, ..Variable::unset() };
                // A local that has no value yet still passes the outer one on to programs.
                if maybe_local || outer.read_only || (setting.value.is_none() && outer.exported != Truth::No)
                {
                    let outer = self.store.get(&self.state, slot);
                    fresh = self.store.either(&outer, &fresh);
                }
                self.store.hide(&mut self.state, slot);
                self.store.put(&mut self.state, slot, fresh);
            }
            let is_unmodelled = ['A', 'i', 'l', 'u', 'c', 'I'].into_iter().any(has);
            // An image can only have set a scalar, which a list replaces.
            let replaces_inherited =
                setting.is_array() && !setting.append && self.store.is_only_inherited(&self.state, slot);
            let old = self.store.stored(&self.state, slot);
            may_fail |= old.read_only
                || has('A') && old.set != Truth::No && old.table.is_none() && !replaces_inherited;
            let is_new_table =
                has('A') && (self.store.get(&self.state, slot).set == Truth::No || replaces_inherited);
            if is_unmodelled {
                self.change(&name, |variable| variable.is_unmodelled = true);
            }
            if is_new_table {
                self.set_table(&name, Table::new());
            }
            if ['l', 'u', 'c'].into_iter().any(has) {
                self.change(&name, |variable| variable.recased = true);
            }
            self.apply(setting);
            let unexport =
                has('n') || options.iter().any(|option| option.starts_with('+') && option.contains('x'));
            let exported = (call.name == "export" || has('x') || unexport).then(|| Truth::from(!unexport));
            let read_only = call.name == "readonly" || has('r');
            if exported.is_some() || read_only {
                self.change(&name, |variable| {
                    variable.exported = exported.unwrap_or(variable.exported);
                    variable.read_only |= read_only;
                });
            }
        }
        if may_fail { ExitStatus::UNKNOWN } else { ExitStatus::Code(0) }
    }

    pub(super) fn unset(&mut self, call: Call) -> ExitStatus {
        let (options, names) = split_options(call.arguments, "");
        let functions = options.iter().any(|option| option.contains('f'));
        for name in names {
            let known = self.store.symbols.known(name).map(Text::from).unwrap_or_default();
            if self.state.functions.contains_key(&known)
                || (known.is_empty() && !self.state.functions.is_empty())
            {
                for (function, kept) in std::rc::Rc::make_mut(&mut self.state.functions) {
                    if (known.is_empty() || *function == known) && kept.iter().all(Option::is_some) {
                        *kept = kept.iter().cloned().chain([None]).collect();
                    }
                }
            }
            match known.split_once('[') {
                _ if functions => {}
                Some((array, _)) => {
                    let forget =
                        |variable: &mut Variable| (variable.is_unmodelled, variable.table) = (true, None);
                    self.change(&array.into(), forget)
                }
                None if is_variable_name(&known) => self.unset_variable(&known),
                None => self.unset_any(),
            }
        }
        ExitStatus::Code(0)
    }

    pub(super) fn unset_variable(&mut self, name: &Text) {
        let slot = self.store.slot(name);
        let mut variable = Variable::unset();
        // Unsetting a local can uncover the variable that it hid, and a read-only variable stays.
        if self.store.stored(&self.state, slot).read_only
            || self.state.hidden.iter().any(|hidden| hidden.slot == slot)
        {
            let mut outer = self.state.clone();
            while let Some(innermost) = outer.hidden.len().checked_sub(1) {
                let hid = self.store.get(&outer, slot);
                variable = self.store.either(&variable, &hid);
                self.store.reveal(&mut outer, innermost);
            }
            let global = self.store.get(&outer, slot);
            variable = self.store.either(&variable, &global);
        }
        self.store.put(&mut self.state, slot, variable);
    }

    /// Any one variable, or one item of an array, may be gone. None gains a value that it never had.
    pub(super) fn unset_any(&mut self) {
        for slot in self.state.variables.used() {
            let (name, mut kept) = (self.store.name(slot).clone(), self.store.get(&self.state, slot));
            kept.is_unmodelled |= kept.value.items().len() > 1;
            kept.table = None;
            self.unset_variable(&name);
            let gone = self.store.get(&self.state, slot);
            // Whether the variable is removed depends on its name.
            let either = self.store.either(&kept, &gone);
            let cause = digest(&format!("{name}={}", self.store.describe(&either)));
            let either =
                self.store.with_unknown(either, cause, || self.terms().show(&self.store.term(&kept)));
            self.store.put(&mut self.state, slot, either);
        }
    }

    /// Sets the variable that a field names.
    pub(super) fn set_named(&mut self, name: &Text, value: Value) {
        match self.store.symbols.known(name).filter(|name| is_variable_name(name)).map(Text::from) {
            Some(name) => self.set(&name, value, false),
            None => self.havoc(),
        }
    }
}
