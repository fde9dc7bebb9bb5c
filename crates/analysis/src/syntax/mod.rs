//! The syntax tree of a bash script. It holds no comments and no layout.

pub mod parse;
mod spelling;
mod words;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use smallvec::SmallVec;

use crate::value::Text;
use crate::value::pattern::Scope;

/// The digest of a command's words. The residual program of a job is a list of these.
pub type Token = u128;
pub type Block = Vec<Statement>;

/// A word or name as it is written. Its id lets a thread find its own copy without reading it.
#[derive(Debug, Clone)]
pub struct Literal {
    text: Box<str>,
    id: usize,
}

impl From<&Literal> for Text {
    fn from(literal: &Literal) -> Self {
        Self::of_literal(literal.id, literal)
    }
}

impl From<&str> for Literal {
    fn from(text: &str) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(0);
        Self { text: text.into(), id: NEXT.fetch_add(1, Ordering::Relaxed) }
    }
}

impl std::ops::Deref for Literal {
    type Target = str;

    fn deref(&self) -> &str {
        &self.text
    }
}

#[derive(Debug, Default)]
pub struct Script {
    pub body: Block,
    /// The `#!` and `#SBATCH` lines, which are code.
    pub header: Token,
    /// Every word and keyword in order: equal for scripts that differ only in comments and layout.
    pub words: String,
    /// The functions and branches, outermost first, for naming where a line stands.
    pub regions: Vec<Region>,
}

#[derive(Debug)]
pub struct Region {
    pub lines: Lines,
    pub name: String,
}

/// First and last line, from 1. Zero where the parser gives none.
pub type Lines = (u32, u32);

#[derive(Debug)]
pub enum Statement {
    Simple(Simple),
    Test(Test, Token, Lines),
    Arithmetic(Arithmetic, Token, Lines),
    And(Box<Statement>, Box<Statement>),
    Or(Box<Statement>, Box<Statement>),
    Not(Box<Statement>),
    /// `time`, with whether it has `-p`.
    Timed(Box<Statement>, bool),
    Pipe(Block),
    Background(Box<Statement>),
    Subshell(Block),
    Group(Block),
    If {
        condition: Block,
        then: Block,
        otherwise: Block,
    },
    Case {
        subject: Word,
        token: Token,
        arms: Vec<CaseArm>,
    },
    For {
        name: Literal,
        values: Option<Vec<Word>>,
        token: Token,
        lines: Lines,
        body: Block,
    },
    /// `until` is `while !`, and `for ((...))` has a `step`.
    While {
        condition: Block,
        body: Block,
        step: Block,
    },
    Define(Arc<Function>),
    Redirected(Box<Statement>, Vec<Redirect>, Token),
}

#[derive(Debug)]
pub struct Function {
    pub name: Literal,
    /// A digest of the name.
    pub token: Token,
    pub body: Statement,
    /// As [`Script::words`].
    pub words: String,
}

#[derive(Debug)]
pub struct CaseArm {
    pub patterns: Vec<(Word, Token)>,
    pub body: Block,
    pub end: ArmEnd,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum ArmEnd {
    /// `;;`
    Stop,
    /// `;&`
    FallThrough,
    /// `;;&`
    TestNext,
}

#[derive(Debug, Default)]
pub struct Simple {
    pub assignments: Vec<Assignment>,
    pub words: Vec<Word>,
    /// The `NAME=value` arguments of `export`, `local` and their kin.
    pub declarations: Vec<Assignment>,
    pub redirects: Vec<Redirect>,
    pub token: Token,
    pub lines: Lines,
}

#[derive(Debug)]
pub struct Assignment {
    pub name: Literal,
    pub index: Option<Arithmetic>,
    pub value: Assigned,
    pub append: bool,
}

impl Assignment {
    /// Whether the assignment has the form `NAME=${NAME:-default}`.
    pub fn is_default(&self) -> bool {
        let Assigned::Scalar(Word(parts)) = &self.value else { return false };
        let mut parts =
            parts.iter().filter(|part| !matches!(&part.piece, Piece::Text(text) if text.is_empty()));
        let (Some(WordPart { piece: Piece::Parameter(parameter), .. }), None) = (parts.next(), parts.next())
        else {
            return false;
        };
        matches!(&parameter.name, Name::Variable(name) if **name == *self.name)
            && matches!(parameter.operation, Operation::Fallback { sign: '-', .. })
            && !parameter.indirect
            && !self.append
    }
}

#[derive(Debug)]
pub enum Assigned {
    Scalar(Word),
    /// `keyed` if any element has a `[key]=`.
    Array {
        items: Vec<Word>,
        keyed: bool,
    },
    /// An array in which every element has a `[key]=`. The words are keys and values in turn.
    Table(Vec<Word>),
}

#[derive(Debug)]
pub struct Redirect {
    pub descriptor: i32,
    /// The operator as it is typed. One that starts with `&` is for descriptors 1 and 2.
    pub operator: Box<str>,
    pub kind: RedirectKind,
    pub word: Word,
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum RedirectKind {
    Read,
    Write,
    Duplicate,
    /// A here-document or here-string.
    Text,
}

/// How an expansion is written. If its result is not known, this and the values that it reads name the result.
#[derive(Debug, Default)]
pub struct Spelling {
    pub text: Box<str>,
    /// A digest of the text, less the names of those variables that evaluation is sure to read.
    pub shape: Token,
    /// The syntax tree omits some of the expansion, which may therefore read any variable that it names.
    pub is_partial: bool,
}

#[derive(Debug)]
pub enum Test {
    And(Box<Test>, Box<Test>),
    Or(Box<Test>, Box<Test>),
    Not(Box<Test>),
    /// The operator as it is typed, such as `-f`.
    Unary(String, Word),
    Binary(String, Word, Word, Token),
}

#[derive(Debug, Default)]
pub struct Word(pub SmallVec<[WordPart; 1]>);

#[derive(Debug)]
pub struct WordPart {
    pub piece: Piece,
    pub quoted: bool,
    /// For a parameter, a process, and text that is not all known.
    pub spelling: Option<Box<Spelling>>,
}

#[derive(Debug)]
pub enum Piece {
    Text(Literal),
    /// `$name`, which most parameters are.
    Variable(Literal),
    Parameter(Box<Parameter>),
    /// `$(...)`
    Output(Block),
    /// `<(...)` or `>(...)`
    Process(Block),
    Arithmetic(Box<Arithmetic>),
    /// Syntax that is not modelled. It may run or assign anything.
    Opaque(String),
}

#[derive(Debug)]
pub struct Parameter {
    pub name: Name,
    pub indirect: bool,
    pub operation: Operation,
}

#[derive(Debug)]
pub enum Name {
    Variable(Literal),
    Element(Literal, Arithmetic),
    /// `${name[@]}`, or `${name[*]}` if joined.
    Elements {
        name: Literal,
        joined: bool,
    },
    Positional(usize),
    /// `$@`, or `$*` if joined.
    Arguments {
        joined: bool,
    },
    /// One of `# ? - $ ! 0`.
    Special(char),
}

#[derive(Debug)]
pub enum Operation {
    None,
    Length,
    Keys,
    /// `-`, `=`, `?` or `+`, with `or_empty` for the forms with a colon.
    Fallback {
        sign: char,
        or_empty: bool,
        word: Word,
    },
    Trim {
        from_end: bool,
        longest: bool,
        pattern: Word,
    },
    Replace {
        scope: Scope,
        pattern: Word,
        with: Word,
    },
    Slice {
        offset: Box<Arithmetic>,
        length: Option<Box<Arithmetic>>,
    },
    Case {
        upper: bool,
    },
    /// Some other function of the value.
    Other,
}

#[derive(Debug)]
pub struct Arithmetic {
    /// The expansions inside the expression, which bash performs first.
    pub operands: Vec<Word>,
    pub expression: Expression,
    pub spelling: Spelling,
    /// For a subscript: its reading as the key of an associative array.
    pub key: Option<Word>,
}

#[derive(Debug)]
pub enum Expression {
    Number(i64),
    Variable(Literal),
    Operand(usize),
    /// The operator as it is typed.
    Binary(String, Box<Expression>, Box<Expression>),
    Choose(Box<Expression>, Box<Expression>, Box<Expression>),
    /// Gives the variable's old value if `postfix`.
    Assign {
        name: Literal,
        value: Box<Expression>,
        postfix: bool,
    },
    /// Not modelled; `assigns` if it may set a variable.
    Unknown {
        assigns: bool,
    },
}
