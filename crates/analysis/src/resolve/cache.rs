//! What paths mean from one folder, with one set of mounts and copies, and the answers that were found there.
//!
//! Most jobs give the same words to the same programs. An answer depends on its view and its text alone, so it is
//! worked out once, and what it counted is added to each evaluation that asks again.

use std::cell::{Cell, RefCell};
use std::mem::replace;
use std::rc::Rc;
use std::sync::Arc;

use ixbuild_core::tree::{Kind, Node};
use rustc_hash::FxHashMap;

use super::Resolver;
use super::paths::{Usage, is_distinct, tidy};
use crate::collected::Collected;
use crate::files::Log;
use crate::value::{COMPUTED, HOST, Text, WORKSPACE, is_number};

/// The folder, and digests of the mounts and the copies.
pub type ViewKey = (Text, u128, u128);

#[derive(Default)]
pub struct Views {
    all: FxHashMap<ViewKey, Rc<Kept<View>>>,
    current: Option<(ViewKey, Rc<Kept<View>>)>,
    /// The answer to most questions.
    nothing: Rc<Kept<Answer>>,
    /// Counts evaluations.
    turn: u64,
    /// What is counted now is kept apart from the evaluation.
    is_apart: bool,
    /// How often an answer has depended on the job's outputs.
    pub special_cases: usize,
}

pub struct View {
    /// The workspace's folders that it may be, unless it could be anywhere.
    folders: Option<Vec<Arc<Node>>>,
    /// The first names of the copies below it.
    copied: Vec<String>,
    /// The first names of the absolute paths that lead into the workspace.
    tops: Vec<String>,
    answers: RefCell<Answers>,
}

type Answers = FxHashMap<(Question, Text), Rc<Kept<Answer>>>;

/// What is asked of a text. One that can lead to a Python module holds the value of `PYTHONPATH`.
#[derive(PartialEq, Eq, Hash)]
pub enum Question {
    Absolute,
    Nodes(Usage),
    Mention(Usage),
    Argument(Usage),
    Written,
    Passed,
    Forgotten,
    ImportFolders,
    ConsoleScript(Text),
    /// It holds the value of `PATH`.
    OnPath(Text),
    Scan(Text),
    ScanCode(Text),
    Module(Text),
    PythonFile(Text),
    PythonCode(Text),
}

#[derive(Default)]
pub struct Answer {
    pub nodes: Vec<Arc<Node>>,
    pub texts: Vec<Text>,
}

/// A value, with all that working it out added to an evaluation.
pub struct Kept<T> {
    value: T,
    found: Option<Box<(Collected, Log)>>,
    forgotten: Vec<Text>,
    /// It rests on nothing that is the job's own.
    is_general: bool,
    used_in: Cell<u64>,
}

impl<T> std::ops::Deref for Kept<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.value
    }
}

impl Default for Kept<Answer> {
    fn default() -> Self {
        Self {
            value: Answer::default(),
            found: None,
            forgotten: Vec::new(),
            is_general: true,
            used_in: Cell::new(0),
        }
    }
}

impl Kept<Answer> {
    fn is_nothing(&self) -> bool {
        self.is_general
            && self.found.is_none()
            && self.forgotten.is_empty()
            && self.nodes.is_empty()
            && self.texts.is_empty()
    }
}

fn ascii_start(text: &str) -> &str {
    &text[..text.bytes().position(|byte| !byte.is_ascii()).unwrap_or(text.len())]
}

impl Views {
    pub fn next_evaluation(&mut self) {
        (self.turn, self.current) = (self.turn + 1, None);
    }
}

impl Resolver<'_, '_> {
    /// `work` may add to what is found, but must change nothing else.
    pub fn ask(
        &mut self,
        question: Question,
        text: &Text,
        work: impl FnOnce(&mut Self) -> Answer,
    ) -> Rc<Kept<Answer>> {
        let (view, key) = (self.view(), (question, text.clone()));
        let known = view.answers.borrow().get(&key).cloned();
        known.filter(|known| self.reuse(known)).unwrap_or_else(|| {
            let answer = Some(self.record(work))
                .filter(|answer| !answer.is_nothing())
                .unwrap_or_else(|| self.views.nothing.clone());
            view.answers.borrow_mut().insert(key, answer.clone());
            answer
        })
    }

    /// As [`Resolver::ask`], where all that matters is what `work` counts.
    pub fn once(&mut self, question: Question, text: &Text, work: impl FnOnce(&mut Self)) {
        self.ask(question, text, |this| {
            work(this);
            Answer::default()
        });
    }

    fn record<T>(&mut self, work: impl FnOnce(&mut Self) -> T) -> Rc<Kept<T>> {
        let own_facts = |this: &Self| (this.symbols.particulars.questions_asked(), this.views.special_cases);
        let (before, forgotten) = (own_facts(self), self.symbols.forgotten.len());
        // It must collect even what the evaluation has already, since others will rely on it.
        let inner = Collected { location: self.found.location.clone(), ..Collected::default() };
        let (outer, outer_log) = (replace(self.found, inner), self.files.swap_log(Log::default()));
        let was_apart = replace(&mut self.views.is_apart, true);
        let value = work(self);
        self.views.is_apart = was_apart;
        let (found, log) = (replace(self.found, outer), self.files.swap_log(outer_log));
        self.found.absorb(&found);
        self.files.replay(&log);
        Rc::new(Kept {
            value,
            found: (!found.is_empty() || !log.is_empty()).then(|| Box::new((found, log))),
            forgotten: self.symbols.forgotten[forgotten..].to_vec(),
            is_general: own_facts(self) == before,
            used_in: Cell::new(if self.views.is_apart { 0 } else { self.views.turn }),
        })
    }

    /// Whether something that was kept holds for this evaluation. If so, it counts for it from here on.
    fn reuse<T>(&mut self, kept: &Kept<T>) -> bool {
        let is_counted = !self.views.is_apart && kept.used_in.get() == self.views.turn;
        if !is_counted && kept.is_general {
            if !self.views.is_apart {
                kept.used_in.set(self.views.turn);
            }
            if let Some((found, log)) = kept.found.as_deref() {
                self.found.absorb(found);
                self.files.replay(log);
            }
            self.symbols.forgotten.extend_from_slice(&kept.forgotten);
        }
        is_counted || kept.is_general
    }

    /// Paths mean the same wherever this is the same.
    pub fn view_key(&self) -> ViewKey {
        (self.folder.clone(), self.mounts.digest, self.disk.copies_digest)
    }

    fn view(&mut self) -> Rc<Kept<View>> {
        let key = self.view_key();
        if let Some((_, view)) = self.views.current.as_ref().filter(|(current, _)| *current == key) {
            return view.clone();
        }
        let view = self.views.all.get(&key).cloned().filter(|known| self.reuse(known)).unwrap_or_else(|| {
            let view = self.record(Self::look_around);
            self.views.all.insert(key.clone(), view.clone());
            view
        });
        self.views.current = Some((key, view.clone()));
        view
    }

    fn look_around(&mut self) -> View {
        let top =
            |absolute: &str| absolute.split('/').find(|name| !name.is_empty()).unwrap_or_default().to_owned();
        let (mounts, assumed) = (self.mounts, &self.analyzer.assumed);
        let mounted: Vec<_> =
            mounts.list.iter().map(|(inside, _)| inside).chain(assumed.mounts.iter()).collect();
        let tops = mounted
            .iter()
            .map(|inside| inside.as_str())
            .chain(self.disk.copies.iter().map(|copy| &*copy.to).filter(|to| !to.starts_with(WORKSPACE)))
            .map(top)
            .collect();
        // A container's folder may lie above a mount.
        let own = self.symbols.options(self.folder);
        let is_below = |inside: &String| {
            own.iter().any(|folder| {
                self.symbols.below(inside, folder.trim_end_matches('/')).is_some_and(|rest| !rest.is_empty())
            })
        };
        let is_above_mount = mounted.iter().copied().any(is_below);
        let (mut folders, mut copied) = (Some(Vec::new()), Vec::new());
        for absolute in self.absolute(".") {
            let here = tidy(&absolute);
            let below = self.disk.copies.iter().filter_map(|copy| self.symbols.below(&copy.to, &here));
            copied.extend(below.map(|rest| top(&rest)));
            let mut above = is_above_mount;
            for source in self.sources(&here) {
                above |=
                    source.contains([HOST, COMPUTED]) && !is_distinct(&source) || source.starts_with('/');
                let nodes = if above { Vec::new() } else { self.nodes_at(&source, Usage::Searched) };
                above |= nodes.iter().any(|node| node.kind != Kind::Folder);
                folders.iter_mut().for_each(|folders| folders.extend_from_slice(&nodes));
            }
            folders = folders.filter(|_| !above);
        }
        View { folders, copied, tops, answers: RefCell::default() }
    }

    /// Whether a text is sure to name nothing in the workspace. Most arguments and variables do not, and
    /// their first name is enough to tell.
    pub fn leads_nowhere(&mut self, text: &str) -> bool {
        let view = self.view();
        let (absolute, rest) = text.strip_prefix('/').map_or((false, text), |rest| (true, rest));
        let first = &rest[..rest.bytes().position(|byte| byte == b'/').unwrap_or(rest.len())];
        let known = ascii_start(first);
        let is_number = known.is_empty() && first.starts_with(is_number);
        let could_be = |name: &str| match known.len() == first.len() {
            true => name == first,
            false => {
                name.starts_with(known)
                    && (!is_number || name.starts_with(|char: char| char.is_ascii_digit()))
            }
        };
        // The names of mounts and copies may have symbols too.
        let could_be_own =
            |name: &String| could_be(name) || !name.is_ascii() && known.starts_with(ascii_start(name));
        if matches!(first, "" | ".") || text.contains("..") || (known.is_empty() && !is_number) {
            return false;
        }
        if absolute {
            return !view.tops.iter().any(could_be_own);
        }
        let Some(folders) = &view.folders else { return false };
        let holds = |folder: &Arc<Node>| match (known.len() == first.len(), is_number) {
            (true, _) => self.files.has_child(folder, first),
            (false, true) => self.files.has_numbered_child(folder, ""),
            (false, false) => self.files.has_child_starting(folder, known),
        };
        !view.copied.iter().any(could_be_own) && !folders.iter().any(holds)
    }
}
