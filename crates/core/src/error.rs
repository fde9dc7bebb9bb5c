//! What can go wrong, as data: the library returns it and the command line renders it.

use std::sync::Arc;

use crate::diagnostic::Diagnostic;

pub type Result<T, E = Error> = std::result::Result<T, E>;

#[derive(Debug, Clone, thiserror::Error)]
pub enum Error {
    /// A fault that the user can mend: a bad file, name or option.
    #[error("{0}")]
    Input(Box<Diagnostic>),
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
        Diagnostic::new(message).hint(hint).into()
    }
}

impl From<Diagnostic> for Error {
    fn from(diagnostic: Diagnostic) -> Self {
        Self::Input(Box::new(diagnostic))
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
