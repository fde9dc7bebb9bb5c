//! What a shell knows at one point of a script.
//!
//! A state is a few shared vectors of small numbers, so forking it at an unknown condition is cheap. The
//! values themselves stand in [`VariableStore`], which only grows.

mod store;

use std::cell::RefCell;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use ixbuild_core::tree::Node;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

pub use self::store::VariableStore;
use super::term::{Fields, Term, is_exact};
use crate::graph;
use crate::syntax::{Function, Token};
use crate::value::{Text, Truth, WORKSPACE};

#[derive(Debug, Clone, PartialEq)]
pub enum Value {
    Scalar(Text),
    Array(Rc<[Text]>),
}

impl Value {
    pub fn is_exact(&self) -> bool {
        self.items().iter().all(|item| is_exact(item))
    }

    pub fn items(&self) -> &[Text] {
        match self {
            Self::Scalar(text) => std::slice::from_ref(text),
            Self::Array(items) => items,
        }
    }
}

pub type Table = std::collections::BTreeMap<String, Text>;

#[derive(Debug, Clone, PartialEq)]
pub struct Variable {
    pub value: Value,
    pub set: Truth,
    pub exported: Truth,
    pub read_only: bool,
    /// The variable has an attribute that is not modelled, such as `-i` or `-A`.
    pub is_unmodelled: bool,
    /// The variable has `-l`, `-u` or `-c`, and so changes the case of what is assigned.
    pub recased: bool,
    /// For an associative array, if all of its keys and values are known.
    pub table: Option<Rc<Table>>,
    /// Identifies the value, and the paths on which it is set and exported. `None` if the other fields do.
    pub term: Option<Term>,
}

impl Variable {
    pub fn of(text: Text) -> Self {
        Self {
            value: Value::Scalar(text),
            set: Truth::Yes,
            exported: Truth::No,
            read_only: false,
            is_unmodelled: false,
            recased: false,
            table: None,
            term: None,
        }
    }

    /// Whether two variables have the same possible values and attributes, whatever their terms.
    pub fn is_like(&self, other: &Self) -> bool {
        self.value == other.value && self.table == other.table && self.flags() == other.flags()
    }

    fn flags(&self) -> [u8; 7] {
        let is_array = matches!(self.value, Value::Array(_));
        [
            self.set as u8,
            self.exported as u8,
            self.read_only.into(),
            self.is_unmodelled.into(),
            self.recased.into(),
            is_array.into(),
            self.table.is_some().into(),
        ]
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
pub enum ExitStatus {
    Code(u8),
    /// Holds a digest of how the status came about. Zero is a placeholder, which `name_status` fills in.
    Unknown(Token),
}

impl ExitStatus {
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

impl std::fmt::Display for ExitStatus {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        if let Self::Code(code) = self { code.fmt(out) } else { out.write_str("$?") }
    }
}

/// Combines tokens that are digests already, or small numbers.
pub fn mix(one: Token, other: Token) -> Token {
    const ODD: Token = 0x9e37_79b9_7f4a_7c15_f39c_c060_5ced_c835;
    (one.wrapping_add(ODD).wrapping_mul(ODD).rotate_left(61) ^ other).wrapping_mul(ODD).rotate_left(67)
}

/// Where code stands: its file, if it has one, and the name by which the shell knows that file.
#[derive(Debug)]
pub struct SourceFile {
    pub file: Option<Arc<Node>>,
    pub name: Text,
    /// The lines of the commands that have been reached in the file.
    pub reached: RefCell<FixedBitSet>,
}

impl SourceFile {
    pub fn new(file: Option<Arc<Node>>, name: Text) -> Rc<Self> {
        Rc::new(Self { file, name, reached: RefCell::default() })
    }

    /// The graph's node for a function that is defined here.
    pub fn node_of(&self, function: &Function) -> graph::Vertex {
        graph::Vertex::Function {
            name: (*function.name).into(),
            file: self.file.as_ref().map(|file| file.path.clone()),
        }
    }
}

/// The functions that a name can stand for; `None` if it may stand for none.
pub type Definitions = Rc<[Option<(Arc<Function>, Rc<SourceFile>)>]>;

/// Shell options, each true if it may be on.
#[derive(Debug, Clone, Copy, Default, PartialEq)]
pub struct Options {
    pub errexit: bool,
    pub nounset: bool,
    pub pipefail: bool,
    pub allexport: bool,
    pub unusual_globs: bool,
    /// Tests may not mean what bash's defaults make them mean, so none is folded.
    pub unusual_tests: bool,
    /// Unknown code has run in this shell, so an unknown command may be one of its functions.
    pub tainted: bool,
    /// The unknown code may have been the repository's own, and so may have entered any of its folders.
    pub may_change_folder: bool,
    pub xtrace: bool,
    /// The text of each command counts, as well as its effects.
    pub verbatim: bool,
    /// The shell has a trap for something other than `EXIT`, and one for `ERR`.
    pub traps_signals: bool,
    pub traps_errors: bool,
}

impl Options {
    fn join(self, other: Self) -> Self {
        Self {
            errexit: self.errexit || other.errexit,
            nounset: self.nounset || other.nounset,
            pipefail: self.pipefail || other.pipefail,
            allexport: self.allexport || other.allexport,
            unusual_globs: self.unusual_globs || other.unusual_globs,
            unusual_tests: self.unusual_tests || other.unusual_tests,
            tainted: self.tainted || other.tainted,
            may_change_folder: self.may_change_folder || other.may_change_folder,
            xtrace: self.xtrace || other.xtrace,
            verbatim: self.verbatim || other.verbatim,
            traps_errors: self.traps_errors || other.traps_errors,
            traps_signals: self.traps_signals || other.traps_signals,
        }
    }
}

/// A variable that a local one hides.
#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Hidden {
    pub slot: usize,
    id: u32,
    /// The variable was made local on only some of the paths that lead here.
    pub maybe: bool,
}

/// For each name's slot, its variable in [`VariableStore`]; zero if nothing has set it. Stored in rows of 16, so that
/// comparing two states vectorises.
#[derive(Debug, Clone, Default)]
pub struct Slots(Rc<Vec<[u32; ROW]>>);

const ROW: usize = 16;

pub type SlotList = SmallVec<[usize; 32]>;

impl Slots {
    pub fn id(&self, slot: usize) -> u32 {
        self.0.get(slot / ROW).map_or(0, |row| row[slot % ROW])
    }

    fn point(&mut self, slot: usize, id: u32) {
        let rows = Rc::make_mut(&mut self.0);
        if rows.len() <= slot / ROW {
            rows.resize(slot / ROW + 1, [0; ROW]);
        }
        rows[slot / ROW][slot % ROW] = id;
    }

    /// The slots that something has set.
    pub fn used(&self) -> SlotList {
        self.changed_since(&Self::default())
    }

    /// The slots whose variables differ from those of an earlier state.
    pub fn changed_since(&self, earlier: &Self) -> SlotList {
        let mut changed = SlotList::new();
        let rows = if Rc::ptr_eq(&self.0, &earlier.0) { 0 } else { self.0.len().max(earlier.0.len()) };
        for row in 0..rows {
            let [now, then] = [self, earlier].map(|slots| slots.0.get(row).unwrap_or(&[0; ROW]));
            let mut differing = (0..ROW).fold(0_u32, |bits, at| bits | u32::from(now[at] != then[at]) << at);
            while differing != 0 {
                changed.push(row * ROW + differing.trailing_zeros() as usize);
                differing &= differing - 1;
            }
        }
        changed
    }
}

#[derive(Debug, Clone)]
pub struct State {
    /// False where no path leads, as after `exit`.
    pub live: bool,
    pub variables: Slots,
    /// Variables older than this may have been changed by code that was not followed.
    pub havoc_below: u32,
    pub hidden: Rc<Vec<Hidden>>,
    pub functions: Rc<FxHashMap<Text, Definitions>>,
    pub arguments: Fields,
    pub folder: Text,
    pub status: ExitStatus,
    /// The `set -e` check of `status` has been recorded.
    pub is_checked: bool,
    /// Identifies the pipe that `PIPESTATUS` may describe. The end of a function or a sourced script resets it.
    pub pipeline: Token,
    /// Every path here has started a process in the background, so `$!` is set.
    pub has_background: bool,
    /// For a state on its way to a jump's target: a digest of the jumps taken, or zero for a certain one.
    pub jumps: Token,
    /// What has been printed, while a command substitution collects it.
    pub output: Text,
    pub options: Options,
    /// The code of every trap that may be set.
    pub traps: Rc<Vec<Text>>,
}

impl Default for State {
    fn default() -> Self {
        Self {
            live: true,
            variables: Slots::default(),
            havoc_below: 0,
            hidden: Rc::default(),
            functions: Rc::default(),
            arguments: Fields::default(),
            is_checked: true,
            pipeline: 0,
            has_background: false,
            jumps: 0,
            folder: WORKSPACE.into(),
            status: ExitStatus::Code(0),
            output: "".into(),
            options: Options::default(),
            traps: Rc::default(),
        }
    }
}

impl State {
    pub fn unreached() -> Self {
        Self { live: false, ..Self::default() }
    }

    /// Whether the status needs no further `set -e` check.
    pub fn passes_errexit(&self) -> bool {
        self.is_checked || self.status == ExitStatus::Code(0)
    }

    fn id(&self, slot: usize) -> u32 {
        self.variables.id(slot)
    }

    /// From here on no variable is ever certain again.
    pub fn havoc_for_good(&mut self) {
        self.havoc_below = u32::MAX;
    }

    pub fn is_havocked_for_good(&self) -> bool {
        self.havoc_below == u32::MAX
    }

    pub fn clear_traps(&mut self) {
        if !self.traps.is_empty() {
            self.traps = Rc::default();
        }
    }

    pub fn clear_variables(&mut self) {
        (self.variables, self.havoc_below) = (Slots::default(), 0);
    }
}
