//! Interned strings: each thread keeps a text once, so copying, comparing and hashing cost the same at any length.

use std::borrow::{Borrow, Cow};
use std::cell::RefCell;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::ops::Deref;
use std::rc::Rc;

use compact_str::CompactString;
use rustc_hash::FxHashSet;

use super::{HOST, is_blank, is_choice, is_symbol, is_wild};

/// An interned string. Its hash is its address, so the order of a hash map of texts must never matter.
#[derive(Clone)]
pub struct Text(Rc<Interned>);

struct Interned {
    text: CompactString,
    has_symbol: bool,
    has_choice: bool,
    is_one_word: bool,
}

/// A text that is hashed and compared by content, for the intern table. Equal contents are one text.
#[derive(PartialEq, Eq)]
struct ByContent(Text);

#[derive(Default)]
struct Table {
    all: FxHashSet<ByContent>,
    empty: Option<Text>,
    /// The texts that are a single hole.
    holes: [Option<Text>; 4],
    /// Texts by literal id. A script's literals have neighbouring ids, so they are kept in pages.
    literals: Vec<Option<Box<[Option<Text>; PAGE]>>>,
    bytes: usize,
}

const PAGE: usize = 128;

thread_local!(static TABLE: RefCell<Table> = RefCell::default());

impl Text {
    /// The text that is this symbol alone.
    pub fn of_symbol(symbol: char) -> Self {
        TABLE.with_borrow_mut(|table| {
            let at = (symbol as usize).wrapping_sub(HOST as usize);
            table.holes.get(at).cloned().flatten().unwrap_or_else(|| {
                let text = table.text(symbol.encode_utf8(&mut [0; 4]));
                table.holes.get_mut(at).map_or(text.clone(), |kept| kept.insert(text).clone())
            })
        })
    }

    /// A word of a script. Its id finds this thread's copy without reading it.
    pub fn of_literal(id: usize, literal: &str) -> Self {
        let (page, at) = (id / PAGE, id % PAGE);
        TABLE.with_borrow_mut(|table| {
            table.literals.get(page).and_then(|page| page.as_ref()?[at].clone()).unwrap_or_else(|| {
                let text = table.text(literal);
                table.literals.resize(table.literals.len().max(page + 1), None);
                table.literals[page].get_or_insert_with(|| Box::new([const { None }; PAGE]))[at] =
                    Some(text.clone());
                text
            })
        })
    }

    pub fn is_plain(&self) -> bool {
        !self.0.has_symbol
    }

    pub fn has_choice(&self) -> bool {
        self.0.has_choice
    }

    /// Whether the text is sure to stay as it is when expanded without quotes.
    pub fn is_one_word(&self) -> bool {
        self.0.is_one_word
    }

    /// Roughly the memory that this thread's texts have taken since the last [`Text::free_unused`].
    pub fn bytes_held() -> usize {
        TABLE.with_borrow(|table| table.bytes)
    }

    pub fn free_unused() {
        TABLE.with_borrow_mut(|table| {
            table.literals.clear();
            table.all.retain(|listed| Rc::strong_count(&listed.0.0) > 1);
            table.bytes = 0;
        });
    }
}

impl Table {
    fn text(&mut self, text: &str) -> Text {
        if let Some(known) =
            if text.is_empty() { self.empty.as_ref() } else { self.all.get(text).map(|listed| &listed.0) }
        {
            return known.clone();
        }
        let has_symbol = !text.is_ascii() && text.contains(is_symbol);
        let new = Text(Rc::new(Interned {
            text: text.into(),
            has_symbol,
            has_choice: has_symbol && text.contains(is_choice),
            is_one_word: !has_symbol && !text.contains(|char| is_blank(char) || is_wild(char)),
        }));
        self.bytes += text.len() + size_of::<Interned>();
        match text.is_empty() {
            true => self.empty = Some(new.clone()),
            false => _ = self.all.insert(ByContent(new.clone())),
        }
        new
    }
}

impl From<&str> for Text {
    fn from(text: &str) -> Self {
        TABLE.with_borrow_mut(|table| table.text(text))
    }
}

impl From<String> for Text {
    fn from(text: String) -> Self {
        text.as_str().into()
    }
}

impl From<Cow<'_, str>> for Text {
    fn from(text: Cow<str>) -> Self {
        text.as_ref().into()
    }
}

impl Default for Text {
    fn default() -> Self {
        "".into()
    }
}

impl Deref for Text {
    type Target = str;

    fn deref(&self) -> &str {
        &self.0.text
    }
}

impl PartialEq for Text {
    fn eq(&self, other: &Self) -> bool {
        Rc::ptr_eq(&self.0, &other.0)
    }
}

impl Eq for Text {}

impl Hash for Text {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        Rc::as_ptr(&self.0).hash(hasher);
    }
}

impl fmt::Display for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(self)
    }
}

impl fmt::Debug for Text {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        fmt::Debug::fmt(&**self, out)
    }
}

impl Borrow<str> for ByContent {
    fn borrow(&self) -> &str {
        &self.0
    }
}

impl Hash for ByContent {
    fn hash<H: Hasher>(&self, hasher: &mut H) {
        (*self.0).hash(hasher);
    }
}
