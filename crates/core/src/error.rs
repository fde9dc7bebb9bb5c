//! What can go wrong, as data: the library returns it and the command line renders it.

use std::fmt;
use std::sync::Arc;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// The user can mend it: a bad file, name or option.
    #[error("{0}")]
    Input(Box<Problem>),
    /// The system refused: a file, a git object, a process or a server.
    #[error("{action}: {}", describe(.cause.as_ref()))]
    System { action: String, cause: Arc<dyn std::error::Error + Send + Sync> },
}

/// An error and its causes on one line, without the repeats that wrapping errors add.
fn describe(error: &dyn std::error::Error) -> String {
    let mut text = error.to_string();
    for cause in std::iter::successors(error.source(), |cause| cause.source()) {
        let cause = cause.to_string();
        if !text.contains(&cause) {
            text = format!("{text}: {cause}");
        }
    }
    text
}

impl Error {
    pub fn input(message: impl Into<String>, hint: impl Into<String>) -> Self {
        Problem::new(message).hint(hint).into()
    }
}

impl From<Problem> for Error {
    fn from(problem: Problem) -> Self {
        Self::Input(Box::new(problem))
    }
}

pub trait Context<T> {
    /// Names the action that failed, as in "cannot read x".
    fn context(self, action: impl FnOnce() -> String) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> Context<T> for Result<T, E> {
    fn context(self, action: impl FnOnce() -> String) -> Result<T> {
        self.map_err(|cause| Error::System { action: action(), cause: Arc::new(cause) })
    }
}

/// A text file that messages can point into.
#[derive(Debug, PartialEq, Eq)]
pub struct Source {
    pub path: String,
    pub text: String,
}

impl Source {
    pub fn new(path: impl Into<String>, text: impl Into<String>) -> Arc<Self> {
        Arc::new(Self { path: path.into(), text: text.into() })
    }

    /// Lines and columns count from 1; column 0 stands for the whole line.
    pub fn at(self: &Arc<Self>, line: u32, column: u32) -> Place {
        Place { source: self.clone(), line, column }
    }
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Place {
    pub source: Arc<Source>,
    pub line: u32,
    pub column: u32,
}

impl Place {
    pub fn line_text(&self) -> Option<&str> {
        self.source.text.lines().nth(self.line.checked_sub(1)? as usize)
    }
}

impl fmt::Display for Place {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}:{}", self.source.path, self.line)?;
        if self.column > 0 { write!(out, ":{}", self.column) } else { Ok(()) }
    }
}

/// A fault in the user's input: what, where, and how to mend it.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    pub message: String,
    pub place: Option<Place>,
    pub hint: Option<String>,
}

impl Problem {
    pub fn new(message: impl Into<String>) -> Self {
        Self { message: message.into(), place: None, hint: None }
    }

    pub fn at(self, place: Place) -> Self {
        Self { place: Some(place), ..self }
    }

    pub fn hint(self, hint: impl Into<String>) -> Self {
        Self { hint: Some(hint.into()), ..self }
    }

    /// Hints at the known name nearest to a misspelt one, or gives `otherwise`.
    pub fn suggest<'a>(self, word: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> Self {
        let nearest = known.into_iter().map(|name| (strsim::damerau_levenshtein(word, name), name)).min();
        match nearest {
            Some((distance, name)) if distance <= (word.len() / 3).clamp(1, 4) => {
                self.hint(format!("did you mean `{name}`?"))
            }
            _ => self.hint(otherwise),
        }
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match &self.place {
            Some(place) => write!(out, "{} ({place})", self.message),
            None => out.write_str(&self.message),
        }
    }
}
