//! The [`Spelling`] of expansions, which identifies their results together with the values that they read.

use std::sync::LazyLock;

use regex::{Captures, Regex};

use super::parse::{Lowering, token};
use super::words::OPERAND;
use super::{Piece, Spelling, Word, WordPart};
use crate::value::is_plain;

static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(?-u)\b[A-Za-z_]\w*").expect("it is valid"));
static EXPANSION: LazyLock<Regex> =
    LazyLock::new(|| Regex::new(r"(?-u)(\$+|\$\{#?)[A-Za-z_]\w*").expect("it is valid"));

impl Spelling {
    /// Every word of the spelling that could be a variable's name.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        NAME.find_iter(&self.text).map(|name| name.as_str())
    }
}

impl Lowering {
    pub(super) fn spelling(&mut self, text: &str, is_partial: bool) -> Spelling {
        // A quoted or escaped `$name` is text, as is what follows `$$`.
        let keeps_names = is_partial || text.contains(['\'', '\\']) || text.contains("$$");
        let shape = if keeps_names { text.into() } else { EXPANSION.replace_all(text, "${1}_") };
        self.with_shape(text, &shape, is_partial)
    }

    /// `skeleton` is the expression with a name for each expansion in it. A subscript may be a key, and not arithmetic.
    pub(super) fn arithmetic_spelling(
        &mut self,
        text: &str,
        skeleton: &str,
        is_partial: bool,
        is_subscript: bool,
    ) -> Spelling {
        let erase =
            |name: &Captures| if name[0].starts_with(OPERAND) { name[0].to_owned() } else { "_".to_owned() };
        let keeps_names = is_partial || is_subscript || skeleton.contains('#');
        let shape = if keeps_names { skeleton.into() } else { NAME.replace_all(skeleton.trim(), erase) };
        self.with_shape(text, &shape, is_partial)
    }

    fn with_shape(&mut self, text: &str, shape: &str, is_partial: bool) -> Spelling {
        let shape = if is_plain(text) {
            token(shape)
        } else {
            self.holes += 1;
            token(&format!("{} {shape}", self.holes))
        };
        Spelling { text: text.into(), shape, is_partial }
    }

    /// Gives this spelling to the parts that need one and have none.
    pub(super) fn spell(&mut self, parts: &mut [WordPart], text: &str, is_partial: bool) {
        for part in parts.iter_mut().filter(|part| part.spelling.is_none()) {
            let is_needed = match &part.piece {
                Piece::Text(text) => !is_plain(text),
                Piece::Parameter(_) | Piece::Opaque(_) => true,
                Piece::Variable(_) | Piece::Output(_) | Piece::Process(_) | Piece::Arithmetic(_) => false,
            };
            if is_needed {
                part.spelling = Some(Box::new(self.spelling(text, is_partial)));
            }
        }
    }

    pub(super) fn spelt(&mut self, mut word: Word, text: &str) -> Word {
        self.spell(&mut word.0, text, false);
        word
    }
}
