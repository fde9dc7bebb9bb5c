//! The variables that states point at, and how the states of two arms join.

use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::text::{List, is_among};
use rustc_hash::FxHashMap;

use super::{ExitStatus, Hidden, SlotList, State, Value, Variable, mix};
use crate::shell::term::{END, Terms, digest};
use crate::syntax::{Function, Token};
use crate::value::{COMPUTED, HOST, Join, OUTSIDE, Symbols, Text, Truth, WORD, hole};

/// A longer term is replaced by its digest.
const LONGEST_TERM: usize = 64 << 10;

/// Variables that a host may set to any text.
const SET_BY_HOST: &str = "PATH SHELL TERM LANG LC_ALL LD_LIBRARY_PATH PYTHONPATH COLUMNS LINES PS4 BASH \
                           SHELLOPTS BASHOPTS CUDA_VISIBLE_DEVICES ROCR_VISIBLE_DEVICES HIP_VISIBLE_DEVICES \
                           GPU_DEVICE_ORDINAL RUNNER_NAME";

/// Whether a variable changes by itself, whatever was assigned.
fn is_volatile(name: &str) -> bool {
    matches!(name, "RANDOM" | "SRANDOM" | "SECONDS" | "EPOCHSECONDS" | "EPOCHREALTIME")
}

/// The slots of the variables that evaluation itself reads often.
const IFS: usize = 0;
const PYTHONPATH: usize = 1;
const PATH: usize = 2;

pub struct VariableStore<'a> {
    pub symbols: Symbols,
    pub terms: Terms,
    slots: FxHashMap<Text, usize>,
    /// Each slot's name, and its variable while nothing has set it.
    names: Vec<(Text, Option<Variable>)>,
    variables: Vec<Variable>,
    /// The id of the variable that [`VariableStore::watch`] picked, and whether it has been read.
    watched: (u32, bool),
    /// Slots that a trap may assign at any moment.
    pub volatile: Vec<usize>,
    host_env: &'a List,
    /// Further variables that something outside may set.
    external: Vec<Text>,
    unset_reads: Vec<usize>,
    /// The number of reads so far, and that number as of the last read of each slot and of all slots at once.
    reads: usize,
    last_reads: FxHashMap<usize, usize>,
    last_read_of_all: usize,
}

impl<'a> VariableStore<'a> {
    pub fn new(host_env: &'a List, external: Vec<Text>, symbols: Symbols, terms: Terms) -> Self {
        let mut store = Self {
            symbols,
            terms,
            slots: FxHashMap::with_capacity_and_hasher(400, Default::default()),
            names: Vec::with_capacity(400),
            variables: Vec::with_capacity(1024),
            watched: (u32::MAX, false),
            volatile: Vec::new(),
            host_env,
            external,
            unset_reads: Vec::new(),
            reads: 0,
            last_reads: FxHashMap::default(),
            last_read_of_all: 0,
        };
        store.variables.push(Variable::unset());
        assert_eq!(
            ["IFS", "PYTHONPATH", "PATH"].map(|name| store.slot(&name.into())),
            [IFS, PYTHONPATH, PATH]
        );
        store
    }

    pub fn slot(&mut self, name: &Text) -> usize {
        if let Some(&slot) = self.slots.get(name) {
            return slot;
        }
        let slot = self.names.len();
        if is_volatile(name) {
            self.volatile.push(slot);
        }
        self.slots.insert(name.clone(), slot);
        self.names.push((name.clone(), None));
        slot
    }

    pub fn name(&self, slot: usize) -> &Text {
        &self.names[slot].0
    }

    /// Notes whether the variable that this slot holds now is ever read.
    pub fn watch(&mut self, state: &State, slot: usize) {
        self.watched = (state.id(slot), false);
    }

    pub fn has_read_watched(&self) -> bool {
        self.watched.1
    }

    /// `IFS`, unless nothing has set it.
    pub fn separators(&mut self, state: &State) -> Option<Text> {
        match self.stored(state, IFS).set {
            Truth::No => None,
            Truth::Maybe => Some(hole(COMPUTED)),
            Truth::Yes => Some(self.get(state, IFS).value.items().first().cloned().unwrap_or_default()),
        }
    }

    /// All that tells one `IFS` from another, for a term.
    pub fn describe_separators(&self, state: &State) -> String {
        self.describe(self.stored(state, IFS))
    }

    pub fn python_path(&mut self, state: &State) -> Text {
        match self.peek(state, PYTHONPATH) {
            Value::Scalar(text) => text,
            Value::Array(items) => self.symbols.one_of(items.iter().cloned()),
        }
    }

    /// `PATH`, if the job has set it.
    pub fn search_path(&self, state: &State) -> Option<Text> {
        self.stored(state, PATH).value.items().first().filter(|_| state.id(PATH) != 0).cloned()
    }

    fn initial(&mut self, slot: usize) -> Variable {
        let variable = self.initial_on_host(slot);
        if self.terms.inherits_unknown && variable.set == Truth::No && !self.name(slot).starts_with("BASH") {
            // Mark it as not exported, so that programs are not taken to read what the job assigns to it.
            return Variable { exported: Truth::No, ..Variable::of_host(hole(HOST)) };
        }
        variable
    }

    /// Whether nothing but an image or an outside launcher can have set this variable.
    pub fn is_only_inherited(&mut self, state: &State, slot: usize) -> bool {
        self.terms.inherits_unknown && state.id(slot) == 0 && self.initial_on_host(slot).set == Truth::No
    }

    fn initial_on_host(&mut self, slot: usize) -> Variable {
        if let Some(known) = &self.names[slot].1 {
            return known.clone();
        }
        let mut variable = self.untouched(&self.names[slot].0);
        if let (Truth::Maybe, Value::Scalar(text)) = (variable.set, &variable.value)
            && self.symbols.is_empty(text) == Truth::No
        {
            variable.value = Value::Scalar(self.symbols.one_of([text.clone(), "".into()]));
        }
        self.names[slot].1.insert(variable).clone()
    }

    /// What bash, a host, a container's image or Slurm sets. Everything else that nothing sets is unset.
    fn untouched(&self, name: &str) -> Variable {
        match name {
            "IFS" => Variable::of(" \t\n".into()),
            "HOME" => Variable::exported(OUTSIDE.into()),
            "TMPDIR" => Variable { set: Truth::Maybe, ..Variable::of(OUTSIDE.into()) },
            "OLDPWD" | "_" | "DIRSTACK" => Variable::of_host(hole(COMPUTED)),
            "USER" | "LOGNAME" | "HOSTNAME" | "UID" | "EUID" | "PPID" | "BASHPID" | "SHLVL" | "OSTYPE"
            | "HOSTTYPE" | "MACHTYPE" | "OPTIND" | "GROUPS" => Variable::of_host(hole(WORD)),
            _ if is_among(SET_BY_HOST, name)
                || name.starts_with("SLURM")
                || name.starts_with("BASH_") && !matches!(name, "BASH_ENV" | "BASH_REMATCH")
                || self.host_env.matches(name)
                || self.external.iter().any(|suspect| **suspect == *name) =>
            {
                Variable::of_host(hole(HOST))
            }
            _ => self.variables[0].clone(),
        }
    }

    /// The variable as it was last set, without counting as a read of its value.
    pub fn stored(&self, state: &State, slot: usize) -> &Variable {
        &self.variables[state.id(slot) as usize]
    }

    /// A variable's attributes, for one that is about to be replaced.
    pub fn attributes(&mut self, state: &State, slot: usize) -> Variable {
        let id = state.id(slot);
        let variable = if id == 0 { self.initial(slot) } else { self.stored(state, slot).clone() };
        let exported =
            if id < state.havoc_below { variable.exported.join(Truth::Yes) } else { variable.exported };
        Variable { exported, ..variable }
    }

    /// The value that a variable was last given, as if nothing had havocked it.
    pub fn peek(&mut self, state: &State, slot: usize) -> Value {
        match state.id(slot) {
            0 => self.initial(slot).value,
            id => self.value_of(id, 0, slot).value,
        }
    }

    /// As [`VariableStore::get`], for a script's own use of the variable.
    pub fn read(&mut self, state: &State, slot: usize) -> Variable {
        self.reads += 1;
        self.last_reads.insert(slot, self.reads);
        let variable = self.get(state, slot);
        if variable.set == Truth::No && state.id(slot) == 0 {
            self.unset_reads.push(slot);
        }
        variable
    }

    pub fn note_read_of_all(&mut self) {
        self.reads += 1;
        self.last_read_of_all = self.reads;
    }

    pub fn reads_so_far(&self) -> usize {
        self.reads
    }

    pub fn is_read_since(&self, slot: usize, reads: usize) -> bool {
        self.last_read_of_all > reads || self.last_reads.get(&slot).is_some_and(|&last| last > reads)
    }

    pub fn digest_at(&mut self, state: &State, slot: usize) -> Token {
        let variable = self.get(state, slot);
        digest(&self.describe(&variable))
    }

    /// The variables that have been read, since the last call, though nothing had set them.
    pub fn take_unset_reads(&mut self) -> Vec<Text> {
        self.unset_reads.drain(..).map(|slot| self.names[slot].0.clone()).collect()
    }

    pub fn get(&mut self, state: &State, slot: usize) -> Variable {
        self.value_of(state.id(slot), state.havoc_below, slot)
    }

    fn value_of(&mut self, id: u32, havoc_below: u32, slot: usize) -> Variable {
        self.watched.1 |= id == self.watched.0;
        let variable = if id == 0 { self.inherited(slot) } else { self.variables[id as usize].clone() };
        if id >= havoc_below && !self.volatile.contains(&slot) {
            return variable;
        }
        let unknown = Value::Scalar(hole(HOST));
        let value = if variable.set == Truth::No {
            unknown
        } else {
            self.join_values(&variable.value, &unknown, Join::Arms)
        };
        let (was, exported) = (digest(&self.describe(&variable)), variable.exported.join(Truth::Yes));
        let havocked = Variable { value, set: Truth::Maybe, exported, table: None, ..variable };
        self.named(havocked, slot, mix(was, self.terms.clock))
    }

    /// A variable that the job has not set, with a term for what something else may have set it to.
    fn inherited(&mut self, slot: usize) -> Variable {
        let (variable, name) = (self.initial(slot), &self.names[slot].0);
        if variable.value.is_exact() && (variable.set == Truth::Yes || !self.terms.is_foreign) {
            return variable;
        }
        let is_kept_by_bash = name.starts_with("BASH") || matches!(&**name, "OLDPWD" | "DIRSTACK" | "OPTIND");
        self.named(variable, slot, if is_kept_by_bash { self.terms.clock } else { self.terms.environment })
    }

    /// Gives a variable the term for "what this name holds at that time".
    fn named(&self, variable: Variable, slot: usize, time: Token) -> Variable {
        let name = self.name(slot);
        self.with_unknown(variable, mix(digest(name), time), || format!("${name}"))
    }

    pub fn with_unknown(
        &self,
        variable: Variable,
        digest: Token,
        label: impl FnOnce() -> String,
    ) -> Variable {
        let term = match variable.value {
            Value::Scalar(_) => self.terms.unknown(digest, label),
            Value::Array(_) => format!("{}{END}", self.terms.unknown_fields(digest, label)),
        };
        Variable { term: Some(term.into()), ..variable }
    }

    /// Gives a slot's variable a new term, and leaves it as it is otherwise.
    pub fn rename(&mut self, state: &mut State, slot: usize, digest: Token) {
        let variable = self.get(state, slot);
        let renamed = self.with_unknown(variable, digest, || format!("${}", self.name(slot)));
        self.put(state, slot, renamed);
    }

    pub fn term(&self, variable: &Variable) -> String {
        variable.term.as_ref().map_or_else(|| self.exact_term(&variable.value), |term| term.to_string())
    }

    pub fn exact_term(&self, value: &Value) -> String {
        let mut term = String::new();
        self.push_exact(&mut term, value);
        term
    }

    fn push_exact(&self, term: &mut String, value: &Value) {
        for item in value.items() {
            self.terms.push_exact(term, item, &self.symbols);
            term.extend(matches!(value, Value::Array(_)).then_some(END));
        }
    }

    /// All that tells a variable from another, but its name.
    pub fn describe(&self, variable: &Variable) -> String {
        let mut all = String::with_capacity(64);
        match &variable.term {
            Some(term) => all.push_str(term),
            None => self.push_exact(&mut all, &variable.value),
        }
        all.extend(variable.flags().map(|flag| char::from(b'0' + flag)));
        all
    }

    pub fn put(&mut self, state: &mut State, slot: usize, variable: Variable) {
        let variable = match variable.term.clone() {
            None if !variable.value.is_exact() => self.named(variable, slot, self.terms.clock),
            Some(term) if term.len() > LONGEST_TERM => {
                self.with_unknown(variable, digest(&term), || "…".to_owned())
            }
            _ => variable,
        };
        state.variables.point(slot, self.variables.len() as u32);
        self.variables.push(variable);
    }

    /// Every variable may now be anything, as well as what it was.
    pub fn havoc(&self, state: &mut State) {
        state.havoc_below = state.havoc_below.max(self.variables.len() as u32);
    }

    /// Starts a local variable, which keeps the old one's value until it is set.
    pub fn hide(&self, state: &mut State, slot: usize) {
        let id = state.id(slot);
        Rc::make_mut(&mut state.hidden).push(Hidden { slot, id, maybe: false });
    }

    /// Ends the local variables from index `from` on.
    pub fn reveal(&mut self, state: &mut State, from: usize) {
        while state.hidden.len() > from {
            let Hidden { slot, id, maybe } = Rc::make_mut(&mut state.hidden).pop().expect("it is not empty");
            if maybe {
                let (inner, outer) = (self.get(state, slot), self.value_of(id, state.havoc_below, slot));
                let either = self.either(&outer, &inner);
                self.put(state, slot, either);
            } else {
                state.variables.point(slot, id);
            }
        }
    }

    /// Reduces a state's variables to those that a new process inherits.
    pub fn keep_exported(&mut self, state: &mut State) {
        for slot in state.variables.used() {
            let (id, variable) = (state.id(slot), self.stored(state, slot));
            match (variable.exported, &variable.value) {
                _ if id < state.havoc_below => {}
                (Truth::No, _) | (_, Value::Array(_)) => state.variables.point(slot, 0),
                (Truth::Yes, _) if !variable.read_only && slot != IFS => {}
                _ => {
                    let (given, missing) = (self.get(state, slot), self.value_of(0, 0, slot));
                    let either = self.either(&given, &missing);
                    self.put(state, slot, Variable { read_only: false, ..either });
                }
            }
        }
    }

    fn join_values(&mut self, one: &Value, other: &Value, how: Join) -> Value {
        match (one, other) {
            (Value::Scalar(one), Value::Scalar(other)) => Value::Scalar(self.symbols.join(one, other, how)),
            (Value::Array(one), Value::Array(other)) => {
                Value::Array(self.symbols.join_fields(one, other, how).into())
            }
            // A scalar may be unset, and then has no elements.
            (Value::Array(items), Value::Scalar(text)) | (Value::Scalar(text), Value::Array(items)) => {
                let any = self.symbols.many_of([text]);
                Value::Array(self.symbols.join_fields(items, &[any], how).into())
            }
        }
    }

    /// A variable that is either of two. The effects so far decide which.
    pub fn either(&mut self, one: &Variable, other: &Variable) -> Variable {
        self.join_variables(one, other, Join::Arms, self.terms.clock)
    }

    fn join_variables(&mut self, one: &Variable, other: &Variable, how: Join, condition: Token) -> Variable {
        if one == other {
            return one.clone();
        }
        let either = Variable {
            value: self.join_values(&one.value, &other.value, how),
            set: one.set.join(other.set),
            exported: one.exported.join(other.exported),
            read_only: one.read_only || other.read_only,
            is_unmodelled: one.is_unmodelled || other.is_unmodelled,
            recased: one.recased || other.recased,
            table: one.table.clone().filter(|_| one.table == other.table),
            term: None,
        };
        let both = [self.describe(one), self.describe(other)].join("\0");
        self.with_unknown(either, mix(condition, digest(&both)), || {
            let [one, other] = [one, other].map(|variable| self.terms.show(&self.term(variable)));
            if one == other { one } else { format!("{{{one}|{other}}}") }
        })
    }

    /// Makes `into` cover `other` too, and returns whether it may then have other values. `condition` is a digest of
    /// what decides between the two.
    pub fn join(&mut self, into: &mut State, other: State, how: Join, condition: Token) -> bool {
        if !other.live {
            return false;
        }
        if !into.live {
            *into = other;
            return true;
        }
        let slots = into.variables.changed_since(&other.variables);
        self.join_live(into, &other, slots, how, condition)
    }

    /// Adds a state to those that jump to one place.
    pub fn gather(&mut self, into: &mut State, jumped: State) {
        let (condition, jumps) =
            (jumped.jumps, if into.live { mix(into.jumps, jumped.jumps) } else { jumped.jumps });
        self.join(into, jumped, Join::Arms, condition);
        into.jumps = jumps;
    }

    /// Joins a state in which a shell ends. Only a trap can still read its variables, and those that have not
    /// changed since the `last` such state are covered already.
    pub fn join_ending(&mut self, into: &mut State, other: &State, last: &mut State) {
        if !into.live {
            *into = other.clone();
        } else if other.traps.is_empty() {
            into.status = into.status.join(other.status);
            into.output = self.symbols.join(&into.output, &other.output, Join::Arms);
            return;
        } else {
            let since = if last.live && last.havoc_below == other.havoc_below { &*last } else { &*into };
            let slots = other.variables.changed_since(&since.variables);
            self.join_live(into, other, slots, Join::Arms, self.terms.clock);
        }
        *last = other.clone();
    }

    fn join_live(
        &mut self,
        into: &mut State,
        other: &State,
        slots: SlotList,
        how: Join,
        condition: Token,
    ) -> bool {
        // Havoc spreads with every round of a loop, but only matters once it lets a variable have other values.
        let mut changed = into.havoc_below == 0 && other.havoc_below > 0;
        if into.havoc_below < other.havoc_below {
            let is_newly_havocked = |id: u32| (into.havoc_below..other.havoc_below).contains(&id);
            let mut alike = into.variables.used().into_iter().filter(|&slot| into.id(slot) == other.id(slot));
            changed |= alike.any(|slot| {
                is_newly_havocked(into.id(slot)) && !self.is_havocked_already(into.id(slot), slot)
            });
        }
        for slot in slots {
            let (ours, theirs) = (self.get(into, slot), self.get(other, slot));
            let either = self.join_variables(&ours, &theirs, how, condition);
            changed |= !either.is_like(&ours);
            if either != ours {
                self.put(into, slot, either);
            }
        }
        into.havoc_below = into.havoc_below.max(other.havoc_below);
        if into.hidden != other.hidden {
            join_hidden(Rc::make_mut(&mut into.hidden), &other.hidden);
        }
        if !Rc::ptr_eq(&into.functions, &other.functions) {
            changed |= join_functions(into, other);
        }
        if !Rc::ptr_eq(&into.arguments.texts, &other.arguments.texts) {
            let either = self.symbols.join_fields(&into.arguments, &other.arguments, how);
            changed |= replace(&mut into.arguments.texts, either.into());
        }
        if into.arguments.term != other.arguments.term {
            let both = mix(digest(&into.arguments.term), digest(&other.arguments.term));
            into.arguments.term = self.terms.unknown_arguments(mix(condition, both));
        }
        for (ours, theirs) in [(&mut into.folder, &other.folder), (&mut into.output, &other.output)] {
            let either = self.symbols.join(ours, theirs, how);
            changed |= replace(ours, either);
        }
        for code in other.traps.iter() {
            if !into.traps.contains(code) {
                Rc::make_mut(&mut into.traps).push(code.clone());
                changed = true;
            }
        }
        changed |= matches!(into.status, ExitStatus::Code(_)) && into.status != other.status;
        changed |= into.has_background && !other.has_background;
        into.has_background &= other.has_background;
        if into.pipeline != other.pipeline {
            into.pipeline = mix(mix(into.pipeline, other.pipeline), condition);
        }
        into.is_checked = into.passes_errexit() && other.passes_errexit();
        if into.status != other.status {
            into.status = ExitStatus::Unknown(mix(into.status.join(other.status).token(), condition));
        }
        let options = into.options.join(other.options);
        changed | replace(&mut into.options, options)
    }

    /// Whether a variable has every value that havoc would give it.
    fn is_havocked_already(&mut self, id: u32, slot: usize) -> bool {
        let (stored, havocked) = (self.variables[id as usize].clone(), self.value_of(id, u32::MAX, slot));
        self.join_variables(&stored, &havocked, Join::Rounds, 0).is_like(&stored)
    }
}

/// Stores a value, and returns whether it differs from the old one.
fn replace<T: PartialEq>(place: &mut T, value: T) -> bool {
    std::mem::replace(place, value) != *place
}

fn join_hidden(ours: &mut Vec<Hidden>, theirs: &[Hidden]) {
    let shared = ours.iter().zip(theirs).take_while(|(ours, theirs)| ours == theirs).count();
    ours[shared..].iter_mut().for_each(|our| our.maybe |= !theirs[shared..].contains(our));
    for their in &theirs[shared..] {
        if !ours[shared..].iter().any(|our| (our.slot, our.id) == (their.slot, their.id)) {
            ours.push(Hidden { maybe: true, ..*their });
        }
    }
}

fn join_functions(into: &mut State, other: &State) -> bool {
    let mut grown = Vec::new();
    let only_theirs = other.functions.keys().filter(|name| !into.functions.contains_key(name));
    for name in into.functions.keys().chain(only_theirs) {
        let [ours, theirs] =
            [&*into, other].map(|state| state.functions.get(name).map_or(&[None][..], |all| all));
        let address = |definition: &Option<(Arc<Function>, _)>| {
            definition.as_ref().map(|(function, _)| Arc::as_ptr(function))
        };
        let extra = || theirs.iter().filter(|theirs| !ours.iter().any(|our| address(our) == address(theirs)));
        if extra().next().is_some() {
            grown.push((name.clone(), ours.iter().chain(extra()).cloned().collect()));
        }
    }
    let changed = !grown.is_empty();
    grown.into_iter().for_each(|(name, all)| _ = Rc::make_mut(&mut into.functions).insert(name, all));
    changed
}
