//! Assignments, and the builtins that declare or unset variables.

use ixbuild_core::job::is_variable_name;

use super::Interpreter;
use super::builtins::{Call, split_options};
use super::state::{ExitStatus, Value, Variable};
use super::syntax::{Assigned, Assignment};
use crate::value::{Join, Text, Truth, bare, is_many};

/// An assignment with its words expanded.
pub(super) struct Setting {
    pub name: Text,
    value: Option<Value>,
    /// For one element: its index, if that is known.
    element: Option<Option<i64>>,
    append: bool,
    keyed: bool,
}

impl Interpreter<'_> {
    /// Sets a scalar, keeping the variable's attributes.
    pub(super) fn assign(&mut self, name: &Text, text: Text) {
        self.set(name, Value::Scalar(text), false);
    }

    pub(super) fn set(&mut self, name: &Text, value: Value, append: bool) {
        let slot = self.store.slot(name);
        let stored = self.store.stored(&self.state, slot);
        let needs_old =
            append || stored.read_only || stored.is_unmodelled || matches!(stored.value, Value::Array(_));
        let old = if needs_old {
            self.store.get(&self.state, slot)
        } else {
            self.store.attributes(&self.state, slot)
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
        let mut variable = Variable { value, set: Truth::Yes, exported, ..old.clone() };
        if old.read_only {
            self.may_abort();
            variable = self.store.join_variables(&old, &variable, Join::Arms);
        }
        self.store.put(&mut self.state, slot, variable);
    }

    fn bounded_list(&mut self, items: Vec<Text>) -> std::rc::Rc<[Text]> {
        if items.len() > 1024 { [self.store.symbols.many_of(&items)].into() } else { items.into() }
    }

    pub(super) fn setting(&mut self, assignment: &Assignment) -> Setting {
        let element = assignment.index.as_ref().map(|index| self.index(index));
        let (value, keyed) = match &assignment.value {
            Assigned::Scalar(word) => (Value::Scalar(self.text(word)), false),
            Assigned::Array { items, keyed } => (Value::Array(self.fields(items).into()), *keyed),
        };
        Setting {
            name: (&assignment.name).into(),
            value: Some(value),
            element,
            append: assignment.append,
            keyed,
        }
    }

    pub(super) fn apply(&mut self, setting: Setting) {
        let Setting { name, value: Some(value), element, append, keyed } = setting else { return };
        let Some(index) = element else {
            self.change(&name, |variable| variable.is_unmodelled |= keyed, keyed);
            return self.set(&name, value, append);
        };
        let old = self.variable(&name);
        let mut items = if old.set == Truth::No { Vec::new() } else { old.value.items().to_vec() };
        let dense = old.set != Truth::Maybe && !append && !items.iter().any(|item| is_many(item));
        match index
            .and_then(|index| usize::try_from(index).ok())
            .filter(|&index| dense && index <= items.len())
        {
            Some(index) => _ = items.splice(index..items.len().min(index + 1), value.items().iter().cloned()),
            None => {
                self.change(&name, |variable| variable.is_unmodelled = true, true);
                items = value.items().to_vec();
            }
        }
        self.set(&name, Value::Array(items.into()), false);
    }

    /// Changes a variable's attributes, if `needed`.
    fn change(&mut self, name: &Text, change: impl FnOnce(&mut Variable), needed: bool) {
        if needed {
            let slot = self.store.slot(name);
            let mut variable = self.store.get(&self.state, slot);
            change(&mut variable);
            self.store.put(&mut self.state, slot, variable);
        }
    }

    pub(super) fn export(&mut self, name: &Text) {
        self.change(name, |variable| variable.exported = Truth::Yes, true);
    }

    /// Reads `NAME` or `NAME=value` from a field. A name that is not known puts every variable in doubt.
    pub(super) fn setting_in(&mut self, field: &Text) -> Option<Setting> {
        let (name, value) = field
            .split_once('=')
            .map_or((&**field, None), |(name, value)| (name, Some(Value::Scalar(value.into()))));
        let (name, append) = name.strip_suffix('+').map_or((name, false), |name| (name, true));
        let is_list = value.as_ref().is_some_and(|value| value.items()[0].starts_with('('));
        match self.store.symbols.known(name).filter(|name| is_variable_name(name) && !is_list) {
            Some(name) => Some(Setting { name: name.into(), value, element: None, append, keyed: false }),
            None => {
                self.resolver().scan(field);
                self.store.havoc(&mut self.state);
                None
            }
        }
    }

    /// `export`, `local`, `declare`, `typeset` and `readonly`.
    pub(super) fn declare(&mut self, call: Call) -> ExitStatus {
        let (options, operands) = split_options(call.arguments, "");
        let has = |letter| options.iter().any(|option| option.starts_with('-') && option.contains(letter));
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
            self.state.havoc_for_good();
        }
        let frame = self.frames().iter().rfind(|frame| frame.function.is_some()).map(|frame| frame.locals);
        let locals = frame.filter(|_| !matches!(call.name, "export" | "readonly") && !has('g'));
        if call.name == "local" && locals.is_none() || has('g') && !self.state.hidden.is_empty() {
            self.store.havoc(&mut self.state);
            self.may_abort();
        }
        let named: Vec<_> = operands.iter().filter_map(|field| self.setting_in(field)).collect();
        for setting in call.declared.into_iter().chain(named) {
            let (name, slot) = (setting.name.clone(), self.store.slot(&setting.name));
            if let Some(from) = locals.filter(|&from| {
                !self.state.hidden[from.min(self.state.hidden.len())..]
                    .iter()
                    .any(|hidden| hidden.slot == slot && !hidden.maybe)
            }) {
                let maybe_local = self.state.hidden.iter().skip(from).any(|hidden| hidden.slot == slot);
                let outer = self.store.attributes(&self.state, slot);
                let mut fresh = Variable { exported: outer.exported, ..Variable::unset() };
                // A local that has no value yet still passes the outer one on to programs.
                if maybe_local || outer.read_only || (setting.value.is_none() && outer.exported != Truth::No)
                {
                    let outer = self.store.get(&self.state, slot);
                    fresh = self.store.join_variables(&outer, &fresh, Join::Arms);
                }
                self.store.hide(&mut self.state, slot);
                self.store.put(&mut self.state, slot, fresh);
            }
            let is_unmodelled = ['A', 'i', 'l', 'u', 'c', 'I'].into_iter().any(has);
            self.change(&name, |variable| variable.is_unmodelled = true, is_unmodelled);
            self.change(&name, |variable| variable.recased = true, ['l', 'u', 'c'].into_iter().any(has));
            self.apply(setting);
            let unexport =
                has('n') || options.iter().any(|option| option.starts_with('+') && option.contains('x'));
            let exported = (call.name == "export" || has('x') || unexport).then(|| Truth::from(!unexport));
            let read_only = call.name == "readonly" || has('r');
            self.change(
                &name,
                |variable| {
                    (variable.exported, variable.read_only) =
                        (exported.unwrap_or(variable.exported), variable.read_only || read_only)
                },
                exported.is_some() || read_only,
            );
        }
        ExitStatus::Code(0)
    }

    pub(super) fn unset(&mut self, call: Call) -> ExitStatus {
        let (options, names) = split_options(call.arguments, "");
        let functions = options.iter().any(|option| option.contains('f'));
        for name in names {
            let known = self.store.symbols.known(name).map(Text::from).unwrap_or_default();
            if self.state.functions.contains_key(&known)
                || (known.is_empty() && !self.state.functions.is_empty())
            {
                let may_go = std::rc::Rc::make_mut(&mut self.state.functions)
                    .iter_mut()
                    .filter(|(own, _)| known.is_empty() || **own == known);
                may_go
                    .filter(|(_, kept)| kept.iter().all(Option::is_some))
                    .for_each(|(_, kept)| *kept = kept.iter().cloned().chain([None]).collect());
            }
            match known.split_once('[') {
                _ if functions => {}
                Some((array, _)) => {
                    self.change(&array.into(), |variable| variable.is_unmodelled = true, true)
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
        // Unsetting a local can bare the variable that it hid, and a read-only one stays.
        if self.store.stored(&self.state, slot).read_only
            || self.state.hidden.iter().any(|hidden| hidden.slot == slot)
        {
            let mut outer = self.state.clone();
            while let Some(innermost) = outer.hidden.len().checked_sub(1) {
                let hid = self.store.get(&outer, slot);
                variable = self.store.join_variables(&variable, &hid, Join::Arms);
                self.store.reveal(&mut outer, innermost);
            }
            let global = self.store.get(&outer, slot);
            variable = self.store.join_variables(&variable, &global, Join::Arms);
        }
        self.store.put(&mut self.state, slot, variable);
    }

    /// Any one variable, or one item of an array, may be gone. None gains a value that it never had.
    pub(super) fn unset_any(&mut self) {
        for slot in self.state.variables.used() {
            let (name, mut kept) = (self.store.name(slot).clone(), self.store.get(&self.state, slot));
            kept.is_unmodelled |= kept.value.items().len() > 1;
            self.unset_variable(&name);
            let gone = self.store.get(&self.state, slot);
            let either = self.store.join_variables(&kept, &gone, Join::Arms);
            self.store.put(&mut self.state, slot, either);
        }
    }

    /// Sets the variable that a field names.
    pub(super) fn set_named(&mut self, name: &Text, value: Value) {
        match self.store.symbols.known(name).filter(|name| is_variable_name(name)).map(Text::from) {
            Some(name) => self.set(&name, value, false),
            None => self.store.havoc(&mut self.state),
        }
    }
}
