//! Reads of a tree: what was asked, and a digest of the answer. Each distinct read has a number, and is checked at most
//! once against a tree, however many results depend on it.

use std::hash::Hash;
use std::sync::RwLock;

use indexmap::{Equivalent, IndexSet};
use ixbuild_core::digest::Digest;
use ixbuild_core::tree::path;
use rustc_hash::FxBuildHasher;
use serde::{Deserialize, Serialize};

pub const UNPOISONED: &str = "no thread panics under this lock";

/// The kinds of read. Each is a method of [`Files`](crate::files::Files).
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Question {
    Node,
    Resolve,
    Content,
    Matching,
    HasChild,
    HasChildStarting,
    HasNumberedChild,
    ChildrenLike,
    FilesUnder { ignored_too: bool },
    FilesAbove,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Query<S> {
    pub question: Question,
    pub folder: S,
    /// A path, a name or a pattern, as the question needs.
    pub text: S,
}

impl Query<&str> {
    pub fn to_owned(&self) -> Query<Box<str>> {
        Query { question: self.question, folder: self.folder.into(), text: self.text.into() }
    }
}

impl Query<Box<str>> {
    pub fn borrowed(&self) -> Query<&str> {
        Query { question: self.question, folder: &self.folder, text: &self.text }
    }

    pub fn path(&self) -> String {
        path::join(&self.folder, &self.text).replace(crate::value::is_symbol, "*")
    }
}

impl Equivalent<Query<Box<str>>> for Query<&str> {
    fn equivalent(&self, other: &Query<Box<str>>) -> bool {
        *self == other.borrowed()
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Answer {
    /// The folder or file that was asked about is not there, or cannot be read.
    None,
    Truth(bool),
    Digest([u8; 16]),
}

impl Answer {
    pub fn of(value: impl Hash) -> Self {
        Self::Digest(Digest::of_value(&value).as_u128().to_le_bytes())
    }
}

pub type Read = (Query<Box<str>>, Answer);
pub type ReadId = u32;
pub type ReadSet = roaring::RoaringBitmap;

/// Every read so far, of any tree. A read's position is its id.
#[derive(Default)]
pub struct Reads(RwLock<IndexSet<Read, FxBuildHasher>>);

impl Reads {
    pub fn new(reads: Vec<Read>) -> Self {
        Self(RwLock::new(reads.into_iter().collect()))
    }

    pub fn intern(&self, query: Query<Box<str>>, answer: Answer) -> ReadId {
        self.0.write().expect(UNPOISONED).insert_full((query, answer)).0 as ReadId
    }

    pub fn get(&self, id: ReadId) -> Read {
        self.0.read().expect(UNPOISONED)[id as usize].clone()
    }

    pub fn query(&self, id: ReadId) -> Query<Box<str>> {
        self.get(id).0
    }
}
