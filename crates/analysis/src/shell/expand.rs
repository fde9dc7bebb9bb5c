//! Words to text and to fields: substitution, splitting and globbing.

use super::syntax::{Piece, Statement, Word, WordPart};
use super::{Interpreter, Shell};
use crate::value::{
    self as symbols, COMPUTED, HOST, MANY, OUTSIDE, Text, Truth, bare, hole, is_blank, is_many, is_symbol,
    is_wild, many, pattern,
};

const BLANKS: &str = " \t\n";
/// More fields than this in one list are not told apart.
const MOST_FIELDS: usize = 4096;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Mode {
    Fields,
    Text,
    /// Text in which what was quoted is escaped.
    Pattern,
}

pub(super) struct Builder {
    mode: Mode,
    fields: Vec<Text>,
    /// The current field, while it is one text as it was given.
    whole: Option<Text>,
    /// The current field, once it has more to it.
    current: String,
    /// The current field exists even if it is empty, because it has quotes.
    started: bool,
    /// The current field may be none, or several.
    many: bool,
    /// Where the current field has unquoted glob characters.
    wild: Vec<usize>,
}

impl Builder {
    fn new(mode: Mode) -> Self {
        Self {
            mode,
            fields: Vec::new(),
            whole: None,
            current: String::new(),
            started: false,
            many: false,
            wild: Vec::new(),
        }
    }

    fn push(&mut self, text: &Text) {
        match self.is_empty() {
            true => self.whole = Some(text.clone()),
            false => *self.spelt() += text,
        }
    }

    fn is_empty(&self) -> bool {
        self.current.is_empty() && self.whole.as_ref().is_none_or(|whole| whole.is_empty())
    }

    fn spelt(&mut self) -> &mut String {
        self.current.reserve(if self.current.is_empty() { 256 } else { 0 });
        self.current.extend(self.whole.take().as_deref());
        &mut self.current
    }

    fn take(&mut self) -> Text {
        let text = self.whole.take().unwrap_or_else(|| self.current.as_str().into());
        self.current.clear();
        text
    }

    /// Adds text whose wildcards are live.
    fn push_bare(&mut self, text: &str) {
        let start = self.spelt().len();
        self.wild.extend(text.match_indices(is_wild).map(|(at, _)| start + at));
        self.current += text;
    }
}

impl Interpreter<'_> {
    pub(super) fn fields(&mut self, words: &[Word]) -> Vec<Text> {
        let mut builder = Builder { fields: Vec::with_capacity(words.len()), ..Builder::new(Mode::Fields) };
        for word in words {
            self.add_word(&mut builder, word, false, false);
            self.end_field(&mut builder);
        }
        if builder.fields.len() > MOST_FIELDS {
            let rest = builder.fields.split_off(MOST_FIELDS);
            builder.fields.push(self.store.symbols.many_of(&rest));
        }
        builder.fields
    }

    /// Does all that expanding these words would, if that is no more than reading variables.
    pub(super) fn skim(&mut self, words: &[Word]) -> bool {
        let parts = || words.iter().flat_map(|word| &word.0);
        let is_simple =
            |part: &WordPart| part.quoted && matches!(part.piece, Piece::Text(_) | Piece::Variable(_));
        if !parts().all(is_simple) {
            return false;
        }
        for part in parts() {
            if let Piece::Variable(name) = &part.piece {
                self.value_of(name);
            }
        }
        true
    }

    pub(super) fn text(&mut self, word: &Word) -> Text {
        self.single(word, Mode::Text)
    }

    pub(super) fn single(&mut self, word: &Word, mode: Mode) -> Text {
        let mut builder = Builder::new(mode);
        self.add_word(&mut builder, word, false, false);
        self.store.symbols.bounded(builder.take())
    }

    /// `nested` is for the word in `${name:-word}`, whose plain text splits like any expansion.
    pub(super) fn add_word(&mut self, builder: &mut Builder, word: &Word, quoted: bool, nested: bool) {
        for part in &word.0 {
            let quoted = quoted || part.quoted;
            match &part.piece {
                Piece::Text(text) => match Text::from(text) {
                    text if nested || !text.is_plain() => self.add_value(builder, &text, quoted),
                    text => self.add_text(builder, &text, quoted),
                },
                Piece::Variable(name) => {
                    let value = self.value_of(name);
                    self.add_value(builder, &value, quoted);
                }
                Piece::Parameter(parameter) => self.add_parameter(builder, parameter, quoted),
                Piece::Output(block) => {
                    let printed = self.substitute(block);
                    self.add_value(builder, &printed, quoted);
                }
                Piece::Process(block) => {
                    self.fs.note_unknown_writes();
                    let (status, substituted) = (self.state.status, self.substituted);
                    let outer = std::mem::replace(&mut self.process.input, hole(HOST));
                    let printed = self.substitute(block);
                    self.resolver().scan(&printed);
                    (self.state.status, self.substituted, self.process.input) = (status, substituted, outer);
                    self.process.is_output_imprecise = true;
                    // What is read from this path is what the commands printed.
                    let kind = self.store.symbols.derived(&printed);
                    self.add_text(builder, &format!("{OUTSIDE}/fd/{kind}").into(), true);
                }
                Piece::Arithmetic(arithmetic) => {
                    let number = self.arithmetic_text(arithmetic);
                    self.add_value(builder, &number, quoted);
                }
                Piece::Opaque(code) => {
                    self.effects = true;
                    self.resolver().scan_code(&code.as_str().into());
                    self.unknown_code("a word is not modelled");
                    self.add_value(builder, &hole(COMPUTED), quoted);
                }
            }
        }
    }

    fn substitute(&mut self, block: &[Statement]) -> Text {
        let printed = self.subshell(Shell::Captured, |this| match block {
            // `$(<file)` prints the file.
            [Statement::Simple(only)] if only.words.is_empty() && !only.redirects.is_empty() => {
                this.residual.push(only.token);
                this.redirected(&only.redirects, false, |this| this.print(&this.process.input.clone()));
            }
            _ => this.block(block),
        });
        (self.effects, self.substituted) = (true, Some(self.state.status));
        self.map_options(&printed, |_, option| option.trim_end_matches('\n').into())
    }

    /// Applies a function of known text to each text that this one can be.
    pub(super) fn map_options(&mut self, text: &Text, mut map: impl FnMut(&mut Self, &Text) -> Text) -> Text {
        if !text.has_choice() {
            return map(self, text);
        }
        let mapped: Vec<_> =
            self.store.symbols.options(text).iter().map(|option| map(self, option)).collect();
        self.store.symbols.one_of(mapped)
    }

    fn add_text(&mut self, builder: &mut Builder, text: &Text, quoted: bool) {
        builder.started |= quoted;
        match builder.mode {
            Mode::Pattern if quoted => pattern::escape(text, builder.spelt()),
            Mode::Fields if !quoted && !text.is_one_word() => builder.push_bare(text),
            _ => builder.push(text),
        }
    }

    /// Adds the result of an expansion, which splits unless it is quoted.
    pub(super) fn add_value(&mut self, builder: &mut Builder, text: &Text, quoted: bool) {
        if builder.mode == Mode::Pattern && quoted && text.has_choice() {
            return builder.push(&hole(COMPUTED));
        }
        if quoted || builder.mode != Mode::Fields {
            return self.add_text(builder, text, quoted);
        }
        if let Some(separators) = self.store.separators(&self.state).filter(|own| **own != *BLANKS) {
            return self.add_oddly_split(builder, text, &separators);
        }
        if text.is_one_word() {
            return builder.push(text);
        }
        for (index, piece) in text.split(is_blank).enumerate() {
            if index > 0 {
                self.end_field(builder);
            }
            if !symbols::is_plain(piece) {
                let symbols = &self.store.symbols;
                let unsteady = |char| is_blank(char) || is_wild(char) || matches!(char, HOST | COMPUTED);
                let mut unknown = piece.match_indices(is_symbol).map(|(_, symbol)| symbol);
                let may_vanish =
                    builder.is_empty() && !builder.started && symbols.is_empty(piece) != Truth::No;
                builder.many |= may_vanish || unknown.any(|symbol| symbols.any(symbol, &unsteady));
            }
            builder.push_bare(piece);
        }
    }

    /// With another `IFS`, the pieces are known but not their number.
    fn add_oddly_split(&mut self, builder: &mut Builder, text: &str, separators: &str) {
        let known = self.store.symbols.known(text).filter(|_| symbols::is_plain(separators)).map(Text::from);
        match known {
            Some(text) if !text.contains(|char| separators.contains(char)) => {
                return self.add_text(builder, &text, false);
            }
            Some(text) => {
                let pieces = text.split(|char| separators.contains(char)).map(Text::from).chain([hole(HOST)]);
                builder.push(&self.store.symbols.one_of(pieces));
            }
            None => {
                let unknown = hole(self.store.symbols.derived(text));
                builder.push(&self.store.symbols.one_of([text.into(), unknown]));
            }
        }
        builder.many = true;
    }

    pub(super) fn separators(&mut self) -> Text {
        self.store.separators(&self.state).unwrap_or_else(|| BLANKS.into())
    }

    /// Adds `$@` or `${array[@]}`; `joined` is for the forms with a star.
    pub(super) fn add_list(&mut self, builder: &mut Builder, items: &[Text], quoted: bool, joined: bool) {
        if builder.mode != Mode::Fields || (quoted && joined) {
            let separators = if joined { self.separators() } else { " ".into() };
            let text = self.join_list(items, &separators.chars().take(1).collect::<String>());
            return self.add_value(builder, &text, quoted);
        }
        for (index, item) in items.iter().enumerate() {
            if index > 0 {
                self.end_field(builder);
            }
            builder.many |= is_many(item);
            self.add_value(builder, &bare(item), quoted);
        }
    }

    pub(super) fn join_list(&mut self, items: &[Text], separator: &str) -> Text {
        let spelt = |item: &Text| match item.strip_prefix(MANY) {
            Some(any) => {
                let unknown = hole(self.store.symbols.derived(any));
                self.store.symbols.one_of([any.into(), unknown])
            }
            None => item.clone(),
        };
        items
            .iter()
            .map(spelt)
            .collect::<Vec<_>>()
            .iter()
            .map(|item| &**item)
            .collect::<Vec<_>>()
            .join(separator)
            .into()
    }

    fn end_field(&mut self, builder: &mut Builder) {
        let exists = builder.started || builder.many || !builder.is_empty();
        if !exists {
            return;
        }
        let field = builder.take();
        let opens = |wanted| builder.wild.iter().any(|&at| field[at..].starts_with(wanted));
        if opens('*')
            || opens('?')
            || (opens('[') && opens(']'))
            || (opens('(') && field.contains(['@', '!', '+']))
        {
            let mut glob = String::new();
            for (at, char) in field.char_indices() {
                if char == '\\' || is_wild(char) && !builder.wild.contains(&at) {
                    glob.push('\\');
                }
                glob.push(char);
            }
            let is_plain = !builder.many && !self.state.options.unusual_globs;
            let matches = self.resolver().glob(&glob, &field, is_plain);
            builder.fields.extend(matches);
        } else if builder.many {
            builder.fields.push(many(&field));
        } else {
            builder.fields.push(field);
        }
        builder.wild.clear();
        (builder.started, builder.many) = (false, false);
    }
}
