//! Words to text and to fields: substitution, splitting and globbing.

use ixbuild_core::text::clip;

use super::effects::{Reach, Tag};
use super::redirect::Command;
use super::state::{ExitStatus, Value, mix};
use super::term::{END, Fields, UNQUOTED, digest, is_exact};
use super::{Interpreter, Shell};
use crate::syntax::{Name, Operation, Piece, Spelling, Statement, Token, Word, WordPart};
use crate::value::{
    self as symbols, COMPUTED, HOST, MANY, OUTSIDE, Text, Truth, bare, hole, is_blank, is_many, is_symbol,
    is_wild, many, pattern,
};

const BLANKS: &str = " \t\n";
/// More fields than this in one list are not told apart.
const MOST_FIELDS: usize = 4096;

#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum Mode {
    #[default]
    Fields,
    Text,
    /// Text in which what was quoted is escaped.
    Pattern,
}

/// The fields or the text that a word expands to, built up part by part.
#[derive(Default)]
pub(super) struct Builder {
    mode: Mode,
    fields: Vec<Text>,
    /// The current field while it is a single interned text, which saves copying it.
    whole: Option<Text>,
    /// The current field once it has several parts.
    current: String,
    /// The current field exists even if it is empty, because it has quotes.
    started: bool,
    /// The current field may be none, or several.
    many: bool,
    /// Where the current field has unquoted glob characters.
    wild: Vec<usize>,
}

#[derive(Clone, Copy, PartialEq)]
struct Extent {
    fields: usize,
    bytes: usize,
    wild: usize,
    many: bool,
}

impl Builder {
    fn push(&mut self, text: &Text) {
        match self.is_empty() {
            true => self.whole = Some(text.clone()),
            false => *self.spelt() += text,
        }
    }

    fn is_empty(&self) -> bool {
        self.current.is_empty() && self.whole.as_ref().is_none_or(|whole| whole.is_empty())
    }

    fn text(&self) -> &str {
        self.whole.as_deref().unwrap_or(&self.current)
    }

    fn extent(&self) -> Extent {
        Extent { fields: self.fields.len(), bytes: self.text().len(), wild: self.wild.len(), many: self.many }
    }

    /// What the current field has gained, unless it has also ended, or gained wildcards or an unknown number of fields.
    fn added_since(&self, before: Extent) -> Option<&str> {
        (Extent { bytes: before.bytes, ..self.extent() } == before)
            .then(|| self.text().get(before.bytes..))?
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

    /// Adds unquoted text, whose wildcards take effect.
    fn push_bare(&mut self, text: &str) {
        let start = self.spelt().len();
        self.wild.extend(text.match_indices(is_wild).map(|(at, _)| start + at));
        self.current += text;
    }
}

impl Interpreter<'_> {
    pub(super) fn fields(&mut self, words: &[Word]) -> Fields {
        let mut builder = Builder { fields: Vec::with_capacity(words.len()), ..Builder::default() };
        let mut term = String::with_capacity(128);
        for word in words {
            let (first, start, assumed) = (builder.fields.len(), term.len(), self.operands.assumed);
            let is_list = self.add_with_term(&mut builder, word, &mut term);
            let has_quotes = builder.started;
            self.end_field(&mut builder);
            let fields = &builder.fields[first..];
            if self.operands.assumed == assumed && fields.iter().all(|field| is_exact(field)) {
                term.truncate(start);
                for field in fields {
                    self.terms().push_exact(&mut term, field, &self.store.symbols);
                    term.push(END);
                }
            } else if term[start..].contains(UNQUOTED) {
                // The word's fields depend on `IFS`, and on the files that exist now.
                let word = term.split_off(start);
                let split =
                    digest(&format!("{has_quotes} {} {word}", self.store.describe_separators(&self.state)));
                term += &self.terms().unknown_fields(mix(split, self.clock()), || self.terms().show(&word));
                term.push(END);
            } else if !is_list {
                term.push(END);
            }
        }
        if builder.fields.len() > MOST_FIELDS {
            let rest = builder.fields.split_off(MOST_FIELDS);
            builder.fields.push(self.store.symbols.many_of(&rest));
        }
        Fields { texts: builder.fields.into(), term: term.into() }
    }

    /// If expanding these words only reads variables, does those reads and returns true.
    pub(super) fn read_if_simple(&mut self, words: &[Word]) -> bool {
        let parts = || words.iter().flat_map(|word| &word.0);
        let is_simple =
            |part: &WordPart| part.quoted && matches!(part.piece, Piece::Text(_) | Piece::Variable(_));
        if !parts().all(is_simple) {
            return false;
        }
        for part in parts() {
            if let Piece::Variable(name) = &part.piece {
                self.operation(|this| {
                    let variable = this.variable(&name.into());
                    this.value_of(&variable);
                });
            }
        }
        true
    }

    pub(super) fn text(&mut self, word: &Word) -> Text {
        self.single(word, Mode::Text)
    }

    /// Expands a word without splitting it, and adds it to the current operation's operands.
    pub(super) fn single(&mut self, word: &Word, mode: Mode) -> Text {
        let (text, term) = self.word(word, mode);
        self.operands.push(&term);
        text
    }

    /// Expands a word without splitting it, and returns its term too.
    pub(super) fn word(&mut self, word: &Word, mode: Mode) -> (Text, String) {
        let (mut builder, mut term) = (Builder { mode, ..Builder::default() }, String::with_capacity(64));
        self.add_with_term(&mut builder, word, &mut term);
        (self.store.symbols.bounded(builder.take()), term)
    }

    /// Adds a word and its term. Returns whether the word is a whole list, whose term has its own [`END`]s.
    fn add_with_term(&mut self, builder: &mut Builder, word: &Word, term: &mut String) -> bool {
        if let ([part @ WordPart { piece: Piece::Parameter(parameter), quoted: true, .. }], Mode::Fields) =
            (&word.0[..], builder.mode)
            && let Some(list) = self.term_of_list(parameter)
        {
            self.operation(|this| this.add_part(builder, part, true, false));
            *term += &list;
            return true;
        }
        for part in &word.0 {
            let (before, assumed) = (builder.extent(), self.operands.assumed);
            let outer = self.operands.open();
            let part_term = self.add_part(builder, part, part.quoted, false);
            let added = builder
                .added_since(before)
                .filter(|added| is_exact(added) && self.operands.assumed == assumed);
            let is_live = !part.quoted
                && (builder.mode == Mode::Pattern || builder.mode == Mode::Fields && added.is_none());
            term.extend(is_live.then_some(UNQUOTED));
            match (added, part_term, &part.piece) {
                (Some(text), ..) => self.terms().push_exact(term, text, &self.store.symbols),
                (_, Some(part_term), _) => *term += &part_term,
                (_, _, Piece::Text(text)) if part.spelling.is_none() => *term += text,
                _ => *term += &self.term_of_operation(part, builder.mode),
            }
            term.extend(is_live.then_some(UNQUOTED));
            self.operands.close(outer);
        }
        false
    }

    /// The term of a part whose value is not known, made from its spelling and its operands.
    fn term_of_operation(&mut self, part: &WordPart, mode: Mode) -> String {
        let spelling = match &part.piece {
            Piece::Arithmetic(arithmetic) => Some(&arithmetic.spelling),
            _ => part.spelling.as_deref(),
        };
        let text = spelling.map_or("", |spelling| &spelling.text);
        // A list is joined by `IFS`, unless it stays a list.
        if text.contains(['@', '*', '!']) {
            self.operands.push(&self.store.describe_separators(&self.state));
        }
        let label = || match &part.piece {
            Piece::Arithmetic(_) => format!("$(({text}))"),
            Piece::Variable(name) => format!("${}", &**name),
            _ => text.to_owned(),
        };
        match mode == Mode::Fields && text.contains(['@', '!']) {
            true => self.terms().unknown_fields(self.operands.digest(), label),
            false => self.terms().unknown(self.operands.digest(), label),
        }
    }

    /// Adds a spelling to the current operation, with the variables that it may read and its syntax tree omits.
    pub(super) fn read_spelling(&mut self, spelling: &Spelling) {
        self.operands.push_token(spelling.shape);
        // Holes in a spelling come from the code that the last recorded command was given.
        if !symbols::is_plain(&spelling.text) {
            self.operands.push_token(self.clock());
        }
        if spelling.is_partial {
            spelling.names().for_each(|name| _ = self.variable(&name.into()));
            if spelling.text.contains("${!") || spelling.text.matches('$').count() > 1 {
                self.read_all_variables();
                self.read_status();
            }
        }
    }

    /// `nested` is for the word in `${name:-word}`, whose plain text splits like any expansion.
    pub(super) fn add_word(&mut self, builder: &mut Builder, word: &Word, quoted: bool, nested: bool) {
        word.0.iter().for_each(|part| _ = self.add_part(builder, part, quoted || part.quoted, nested));
    }

    /// Adds one part of a word. Returns its term if the part only passes a value on.
    fn add_part(
        &mut self,
        builder: &mut Builder,
        part: &WordPart,
        quoted: bool,
        nested: bool,
    ) -> Option<String> {
        if let Some(spelling) = &part.spelling {
            self.read_spelling(spelling);
        }
        match &part.piece {
            Piece::Text(text) => match Text::from(text) {
                text if nested || !text.is_plain() => self.add_value(builder, &text, quoted),
                text => self.add_text(builder, &text, quoted),
            },
            Piece::Variable(name) => {
                let variable = self.variable(&name.into());
                let value = self.value_of(&variable);
                self.add_value(builder, &value, quoted);
                let is_scalar = matches!(variable.value, Value::Scalar(_));
                return variable.term.filter(|_| is_scalar).map(|term| term.to_string());
            }
            Piece::Parameter(parameter) => {
                self.add_parameter(builder, parameter, quoted);
                if let (Name::Positional(number), false, Operation::None) =
                    (&parameter.name, parameter.indirect, &parameter.operation)
                {
                    return self.state.arguments.term_of(number - 1).map(str::to_owned);
                }
            }
            Piece::Output(block) => {
                let (printed, term) = self.output_of(block);
                self.add_value(builder, &printed, quoted);
                return Some(term);
            }
            Piece::Process(block) => {
                self.fs.note_unknown_writes();
                let (status, substituted) = (self.state.status, self.substituted);
                let outer = std::mem::replace(&mut self.process.input, hole(HOST));
                let mark = self.open(Reach::World, Tag::Background, self.operands.digest(), |_| {
                    "through a pipe".to_owned()
                });
                let printed = self.substitute(block);
                self.close(mark, 0);
                self.operands.push_token(self.clock());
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
                self.is_impure = true;
                self.resolver().scan_code(&code.as_str().into());
                self.unknown_code("a word is not modelled");
                self.operands.push_token(self.clock());
                self.add_value(builder, &hole(COMPUTED), quoted);
            }
        }
        None
    }

    /// Expands `$(...)`. A pure query such as `$(date)` is no effect: its commands go into its term, and count only if
    /// that is used.
    fn output_of(&mut self, block: &[Statement]) -> (Text, String) {
        let mark = self.mark();
        self.heading(|_| "$(…)".to_owned());
        let printed = self.substitute(block);
        self.effects.depth -= 1;
        let commands = self.effects.lines_since(mark).iter().filter(|line| {
            !line.is_heading && line.words.first().is_some_and(|name| name != "export" && name != "unset")
        });
        let label = Vec::from_iter(commands.map(|line| line.words.join(" ")).take(3)).join("; ");
        let mut name = self.clock();
        if !self.effects.reaches_world_since(mark) {
            name = mix(self.effects.digest_since(mark), mark.clock);
            self.effects.truncate(mark);
            self.store.terms.clock = mark.clock;
            if let ExitStatus::Unknown(_) = self.state.status {
                self.state.status = ExitStatus::Unknown(name);
                self.substituted = Some(self.state.status);
            }
        }
        let term =
            self.terms().unknown(mix(Tag::Subshell as Token, name), || format!("$({})", clip(&label, 60)));
        self.operands.push(&term);
        (printed, term)
    }

    fn substitute(&mut self, block: &[Statement]) -> Text {
        let printed = self.subshell(Shell::Captured, |this| match block {
            // `$(<file)` prints the file.
            [Statement::Simple(only)] if only.words.is_empty() && !only.redirects.is_empty() => {
                this.residual.push(only.token);
                let command = Command { changes_shell: false, ..Command::ANY };
                this.redirected(&only.redirects, command, |this| this.print(&this.process.input.clone()));
            }
            _ => this.block(block),
        });
        self.is_impure = true;
        self.substituted = Some(self.state.status);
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
        if let Some(separators) = self.store.separators(&self.state).filter(|ifs| **ifs != *BLANKS) {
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

    /// Adds text that is split by an unusual `IFS`. The pieces may be known, but not their number.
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
            None => builder.push(&self.store.symbols.altered(text.into())),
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
            Some(any) => self.store.symbols.altered(any.into()),
            None => item.clone(),
        };
        let texts = Vec::from_iter(items.iter().map(spelt));
        Vec::from_iter(texts.iter().map(|text| &**text)).join(separator).into()
    }

    fn end_field(&mut self, builder: &mut Builder) {
        let exists = builder.started || builder.many || !builder.is_empty();
        if !exists {
            return;
        }
        let field = builder.take();
        let opens = |wanted| builder.wild.iter().any(|&at| field[at..].starts_with(wanted));
        let is_glob = opens('*')
            || opens('?')
            || opens('[') && opens(']')
            || opens('(') && field.contains(['@', '!', '+']);
        if is_glob {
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
