//! What a shell knows at one point of a script, and how the states of two arms join.
//!
//! A state is a few shared vectors of small numbers, so forking it at an unknown condition is cheap. The
//! values themselves stand in [`Memory`], which only grows.

use std::rc::Rc;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::symbols::{COMPUTED, HOST, Join, OUTSIDE, Sources, Symbols, Text, Truth, WORD, WORKSPACE, hole};
use super::syntax::{Function, Token};
use crate::config::settings::List;
use crate::tree::Node;

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Scalar(Text),
    Array(Rc<[Text]>),
}

impl Value {
    pub fn items(&self) -> &[Text] {
        match self {
            Self::Scalar(text) => std::slice::from_ref(text),
            Self::Array(items) => items,
        }
    }
}

#[derive(Debug, Clone, PartialEq)]
pub struct Variable {
    pub value: Value,
    pub set: Truth,
    pub exported: Truth,
    pub read_only: bool,
    /// It has an attribute that is not modelled, such as `-i` or `-A`.
    pub odd: bool,
}

impl Variable {
    pub fn of(text: Text) -> Self {
        Self {
            value: Value::Scalar(text),
            set: Truth::Yes,
            exported: Truth::No,
            read_only: false,
            odd: false,
        }
    }

    pub fn unset() -> Self {
        Self { set: Truth::No, ..Self::of("".into()) }
    }

    pub fn exported(text: Text) -> Self {
        Self { exported: Truth::Yes, ..Self::of(text) }
    }

    pub fn of_host(text: Text) -> Self {
        Self { set: Truth::Maybe, ..Self::exported(text) }
    }
}

/// An exit status.
#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Status {
    Code(u8),
    /// Zero for the status of the last command traced; otherwise a digest of how it came about.
    Unknown(Token),
}

impl Status {
    pub const UNKNOWN: Self = Self::Unknown(0);

    pub fn of(truth: Truth) -> Self {
        match truth {
            Truth::Yes => Self::Code(0),
            Truth::No => Self::Code(1),
            Truth::Maybe => Self::UNKNOWN,
        }
    }

    pub fn succeeded(self) -> Truth {
        if let Self::Code(code) = self { (code == 0).into() } else { Truth::Maybe }
    }

    pub fn token(self) -> Token {
        match self {
            Self::Code(code) => Token::from(code) + 1,
            Self::Unknown(token) => token,
        }
    }

    pub fn join(self, other: Self) -> Self {
        if self == other { self } else { Self::Unknown(mix(self.token(), other.token())) }
    }
}

/// Combines tokens that are digests already, or small numbers.
pub fn mix(one: Token, other: Token) -> Token {
    const ODD: Token = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    (one.wrapping_add(ODD).wrapping_mul(ODD).rotate_left(61) ^ other).wrapping_mul(ODD).rotate_left(67)
}

/// Where code stands: its file, if it has one, and the name by which the shell knows that file.
#[derive(Debug)]
pub struct Origin {
    pub file: Option<Arc<Node>>,
    pub name: Text,
}

/// The functions that a name can stand for; `None` if it may stand for none.
pub type Definitions = Rc<[Option<(Arc<Function>, Rc<Origin>)>]>;

/// Shell options, each true if it may be on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Options {
    pub errexit: bool,
    pub nounset: bool,
    pub pipefail: bool,
    pub allexport: bool,
    pub odd_globs: bool,
    /// Tests may not mean what bash's defaults make them mean, so none is folded.
    pub odd_tests: bool,
    /// Unknown code has run in this shell, so an unknown command may be one of its functions.
    pub tainted: bool,
}

/// A variable that a local one hides.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hidden {
    pub slot: usize,
    id: u32,
    /// Only some of the paths here made it local.
    pub maybe: bool,
}

#[derive(Debug, Clone)]
pub struct State {
    /// False where no path leads, as after `exit`.
    pub live: bool,
    /// For each name's slot, its variable in [`Memory`]; zero if nothing has set it.
    variables: Rc<Vec<u32>>,
    /// Variables older than this may have been changed by code that was not followed.
    doubted_below: u32,
    pub hidden: Vec<Hidden>,
    pub functions: Rc<FxHashMap<Arc<str>, Definitions>>,
    pub arguments: Rc<[Text]>,
    pub folder: Text,
    pub status: Status,
    /// What has been printed, while a command substitution collects it.
    pub output: Text,
    pub options: Options,
    /// The code of every trap that may be set.
    pub traps: Vec<Text>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            live: true,
            variables: Rc::default(),
            doubted_below: 0,
            hidden: Vec::new(),
            functions: Rc::default(),
            arguments: Rc::new([]),
            folder: WORKSPACE.into(),
            status: Status::Code(0),
            output: "".into(),
            options: Options::default(),
            traps: Vec::new(),
        }
    }
}

impl State {
    pub fn unreached() -> Self {
        Self { live: false, ..Self::default() }
    }

    pub fn with_status(&self, status: Status) -> Self {
        Self { status, ..self.clone() }
    }

    pub fn slots(&self) -> usize {
        self.variables.len()
    }

    pub fn id(&self, slot: usize) -> u32 {
        self.variables.get(slot).copied().unwrap_or(0)
    }

    fn point(&mut self, slot: usize, id: u32) {
        let variables = Rc::make_mut(&mut self.variables);
        if variables.len() <= slot {
            variables.resize(slot + 1, 0);
        }
        variables[slot] = id;
    }

    /// The slots whose variables differ from those of an earlier state.
    pub fn changed_since(&self, earlier: &Self) -> Vec<usize> {
        (0..self.variables.len().max(earlier.variables.len()))
            .filter(|&slot| self.id(slot) != earlier.id(slot))
            .collect()
    }

    /// From here on no variable is ever certain again.
    pub fn doubt_for_good(&mut self) {
        self.doubted_below = u32::MAX;
    }

    pub fn clear_variables(&mut self) {
        (self.variables, self.doubted_below) = (Rc::default(), 0);
    }
}

/// What bash, a host, a container's image or Slurm sets. Everything else that nothing sets is unset.
const HOST_WORDS: &[&str] = &[
    "USER", "LOGNAME", "HOSTNAME", "UID", "EUID", "PPID", "BASHPID", "SHLVL", "OSTYPE", "HOSTTYPE",
    "MACHTYPE", "OPTIND", "GROUPS",
];
const HOST_TEXTS: &[&str] = &[
    "PATH",
    "SHELL",
    "TERM",
    "LANG",
    "LC_ALL",
    "LD_LIBRARY_PATH",
    "PYTHONPATH",
    "COLUMNS",
    "LINES",
    "PS4",
    "BASH",
    "SHELLOPTS",
    "BASHOPTS",
    "CUDA_VISIBLE_DEVICES",
    "ROCR_VISIBLE_DEVICES",
    "HIP_VISIBLE_DEVICES",
    "GPU_DEVICE_ORDINAL",
    "RUNNER_NAME",
];
/// These change by themselves, whatever was assigned.
const RESTLESS: &[&str] = &["RANDOM", "SRANDOM", "SECONDS", "EPOCHSECONDS", "EPOCHREALTIME"];

pub struct Memory<'a> {
    pub symbols: Symbols,
    slots: FxHashMap<Rc<str>, usize>,
    pub names: Vec<Rc<str>>,
    /// Each variable, and the index of the parameter that it is.
    variables: Vec<(Variable, Option<usize>)>,
    /// The parameters that have been read.
    pub read: Vec<bool>,
    /// Slots that a trap may assign at any moment.
    pub restless: Vec<usize>,
    host_env: &'a List,
}

impl<'a> Memory<'a> {
    pub fn new(host_env: &'a List) -> Self {
        let variables = vec![(Variable::unset(), None)];
        let slots = FxHashMap::with_capacity_and_hasher(256, Default::default());
        Self {
            symbols: Symbols::default(),
            slots,
            names: Vec::new(),
            variables,
            read: Vec::new(),
            restless: Vec::new(),
            host_env,
        }
    }

    pub fn slot(&mut self, name: &str) -> usize {
        if let Some(&slot) = self.slots.get(name) {
            return slot;
        }
        let (name, slot): (Rc<str>, _) = (name.into(), self.names.len());
        self.restless.extend(RESTLESS.contains(&&*name).then_some(slot));
        self.slots.insert(name.clone(), slot);
        self.names.push(name);
        slot
    }

    /// Sets the job's next parameter.
    pub fn import(&mut self, state: &mut State, name: &str, value: &str) {
        let index = self.read.len();
        let value = super::literal(value);
        let mut text = String::with_capacity(value.len());
        for piece in pieces(&value) {
            match piece {
                (_, Some(number)) if index < Sources::BITS as usize => {
                    text += &self.symbols.number(number, 1 << index)
                }
                (piece, _) => text += piece,
            }
        }
        let text = text.into();
        self.import_hidden(state, name, text);
    }

    /// As [`Memory::import`], for a value that may have holes.
    pub fn import_hidden(&mut self, state: &mut State, name: &str, text: Text) {
        let slot = self.slot(name);
        state.point(slot, self.variables.len() as u32);
        self.variables.push((Variable::exported(text), Some(self.read.len())));
        self.read.push(false);
    }

    fn untouched(&self, name: &str) -> Variable {
        match name {
            "IFS" => Variable::of(" \t\n".into()),
            "HOME" => Variable::exported(OUTSIDE.into()),
            "TMPDIR" => Variable { set: Truth::Maybe, ..Variable::of(OUTSIDE.into()) },
            "OLDPWD" | "_" | "DIRSTACK" => Variable::of_host(hole(COMPUTED)),
            _ if HOST_WORDS.contains(&name) => Variable::of_host(hole(WORD)),
            _ if HOST_TEXTS.contains(&name)
                || name.starts_with("SLURM")
                || (name.starts_with("BASH_") && name != "BASH_ENV")
                || self.host_env.matches(name) =>
            {
                Variable::of_host(hole(HOST))
            }
            _ => Variable::unset(),
        }
    }

    /// The variable as it was last set, without counting as a read of its value.
    pub fn stored(&self, state: &State, slot: usize) -> &Variable {
        &self.variables[state.id(slot) as usize].0
    }

    /// A variable's attributes, for one that is about to be replaced.
    pub fn attributes(&self, state: &State, slot: usize) -> Variable {
        let id = state.id(slot);
        let variable =
            if id == 0 { self.untouched(&self.names[slot]) } else { self.stored(state, slot).clone() };
        let exported =
            if id < state.doubted_below { variable.exported.join(Truth::Yes) } else { variable.exported };
        Variable { exported, ..variable }
    }

    /// The value that a variable was last given, doubts aside.
    pub fn peek(&mut self, state: &State, slot: usize) -> Value {
        self.view(state.id(slot), 0, slot).value
    }

    pub fn get(&mut self, state: &State, slot: usize) -> Variable {
        self.view(state.id(slot), state.doubted_below, slot)
    }

    fn view(&mut self, id: u32, doubted_below: u32, slot: usize) -> Variable {
        let (mut variable, parameter) = self.variables[id as usize].clone();
        if let Some(index) = parameter {
            self.read[index] = true;
        }
        if id == 0 {
            variable = self.untouched(&self.names[slot]);
            if variable.set == Truth::Maybe
                && variable.value.items().iter().all(|text| self.symbols.is_empty(text) == Truth::No)
            {
                let either = self.symbols.one_of([variable.value.items()[0].clone(), "".into()]);
                variable.value = Value::Scalar(either);
            }
        }
        if id >= doubted_below && !self.restless.contains(&slot) {
            return variable;
        }
        let unknown = Value::Scalar(hole(HOST));
        let value = if variable.set == Truth::No {
            unknown
        } else {
            self.join_values(&variable.value, &unknown, Join::Arms)
        };
        Variable { value, set: Truth::Maybe, exported: variable.exported.join(Truth::Yes), ..variable }
    }

    pub fn put(&mut self, state: &mut State, slot: usize, variable: Variable) {
        state.point(slot, self.variables.len() as u32);
        self.variables.push((variable, None));
    }

    /// Every variable may now be anything, as well as what it was.
    pub fn doubt(&self, state: &mut State) {
        state.doubted_below = state.doubted_below.max(self.variables.len() as u32);
    }

    /// Starts a local variable, which keeps the old one's value until it is set.
    pub fn hide(&self, state: &mut State, slot: usize) {
        state.hidden.push(Hidden { slot, id: state.id(slot), maybe: false });
    }

    /// Ends the local variables from index `from` on.
    pub fn reveal(&mut self, state: &mut State, from: usize) {
        while state.hidden.len() > from {
            let Hidden { slot, id, maybe } = state.hidden.pop().expect("it is not empty");
            if maybe {
                let (inner, outer) = (self.get(state, slot), self.view(id, state.doubted_below, slot));
                let either = self.join_variables(&outer, &inner, Join::Arms);
                self.put(state, slot, either);
            } else {
                state.point(slot, id);
            }
        }
    }

    /// Leaves what a new process inherits.
    pub fn keep_exported(&mut self, state: &mut State) {
        for slot in 0..state.variables.len() {
            let (id, variable) = (state.id(slot), self.stored(state, slot));
            match (variable.exported, &variable.value) {
                _ if id == 0 || id < state.doubted_below => {}
                (Truth::No, _) | (_, Value::Array(_)) => state.point(slot, 0),
                (Truth::Yes, _) if !variable.read_only && &*self.names[slot] != "IFS" => {}
                _ => {
                    let (given, missing) = (self.get(state, slot), self.view(0, 0, slot));
                    let either = self.join_variables(&given, &missing, Join::Arms);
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

    pub fn join_variables(&mut self, one: &Variable, other: &Variable, how: Join) -> Variable {
        Variable {
            value: self.join_values(&one.value, &other.value, how),
            set: one.set.join(other.set),
            exported: one.exported.join(other.exported),
            read_only: one.read_only || other.read_only,
            odd: one.odd || other.odd,
        }
    }

    /// Makes `into` cover `other` too, and says whether it had to change for that.
    pub fn join(&mut self, into: &mut State, other: State, how: Join) -> bool {
        if !other.live {
            return false;
        }
        if !into.live {
            *into = other;
            return true;
        }
        let before = into.clone();
        if !Rc::ptr_eq(&into.variables, &other.variables) {
            for slot in into.changed_since(&other) {
                let (ours, theirs) = (self.get(into, slot), self.get(&other, slot));
                let either = self.join_variables(&ours, &theirs, how);
                if either != ours {
                    self.put(into, slot, either);
                }
            }
        }
        // Doubt spreads with every round of a loop, but only matters once it covers a variable more.
        let newly_doubted = |id: &u32| (into.doubted_below..other.doubted_below).contains(id);
        let mut changed = newly_doubted(&0) || before.variables.iter().any(newly_doubted);
        into.doubted_below = into.doubted_below.max(other.doubted_below);
        if into.hidden != other.hidden {
            let shared =
                into.hidden.iter().zip(&other.hidden).take_while(|(ours, theirs)| ours == theirs).count();
            into.hidden[shared..]
                .iter_mut()
                .for_each(|ours| ours.maybe |= !other.hidden[shared..].contains(ours));
            for theirs in &other.hidden[shared..] {
                if !into.hidden[shared..].iter().any(|ours| (ours.slot, ours.id) == (theirs.slot, theirs.id))
                {
                    into.hidden.push(Hidden { maybe: true, ..*theirs });
                }
            }
        }
        if !Rc::ptr_eq(&into.functions, &other.functions) {
            changed |= join_functions(into, &other);
        }
        if !Rc::ptr_eq(&into.arguments, &other.arguments) {
            into.arguments = self.symbols.join_fields(&into.arguments, &other.arguments, how).into();
        }
        into.folder = self.symbols.join(&into.folder, &other.folder, how);
        into.output = self.symbols.join(&into.output, &other.output, how);
        into.status = into.status.join(other.status);
        let (ours, theirs) = (&mut into.options, other.options);
        ours.errexit |= theirs.errexit;
        ours.nounset |= theirs.nounset;
        ours.pipefail |= theirs.pipefail;
        ours.allexport |= theirs.allexport;
        ours.odd_globs |= theirs.odd_globs;
        ours.odd_tests |= theirs.odd_tests;
        ours.tainted |= theirs.tainted;
        into.traps.extend(other.traps.into_iter().filter(|code| !before.traps.contains(code)));
        changed
            || !Rc::ptr_eq(&into.variables, &before.variables)
            || (&into.arguments, &into.folder, &into.output)
                != (&before.arguments, &before.folder, &before.output)
            || (into.options, into.traps.len(), into.status.succeeded())
                != (before.options, before.traps.len(), before.status.succeeded())
            || matches!((before.status, into.status), (Status::Code(_), Status::Unknown(_)))
    }
}

fn join_functions(into: &mut State, other: &State) -> bool {
    let names: Vec<_> = into.functions.keys().chain(other.functions.keys()).cloned().collect();
    let mut changed = false;
    for name in names {
        let of =
            |state: &State| state.functions.get(&name).map_or(vec![None], |definitions| definitions.to_vec());
        let address = |definition: &Option<(Arc<Function>, _)>| {
            definition.as_ref().map(|(function, _)| Arc::as_ptr(function))
        };
        let ours = of(into);
        let extra: Vec<_> = of(other)
            .into_iter()
            .filter(|theirs| !ours.iter().any(|own| address(own) == address(theirs)))
            .collect();
        if !extra.is_empty() {
            Rc::make_mut(&mut into.functions).insert(name.clone(), ours.into_iter().chain(extra).collect());
            changed = true;
        }
    }
    changed
}

/// Splits a parameter into text and the numbers that need not be looked at: the whole of it, or those that
/// a name such as `model_tp8_conc4` holds after its first `_`.
pub fn pieces(value: &str) -> impl Iterator<Item = (&str, Option<i64>)> {
    let start = if plain_number(value).is_some() {
        0
    } else {
        value.find('_').filter(|_| !value.contains('/')).unwrap_or(value.len())
    };
    let (name, mut rest) = value.split_at(start);
    let runs = std::iter::from_fn(move || {
        let digits = rest.bytes().next()?.is_ascii_digit();
        let (run, after) = rest
            .split_at(rest.bytes().position(|byte| byte.is_ascii_digit() != digits).unwrap_or(rest.len()));
        rest = after;
        Some((run, plain_number(run)))
    });
    [(name, None)].into_iter().chain(runs)
}

/// A number that prints as it was given, and is small enough that sums and products stay positive.
fn plain_number(text: &str) -> Option<i64> {
    let digits = (1..=6).contains(&text.len()) && text.bytes().all(|byte| byte.is_ascii_digit());
    (digits && (text == "0" || !text.starts_with('0'))).then(|| text.parse().ok()).flatten()
}
