//! What each job does for itself in an evaluation that it shares: looking up its own recipe.
//!
//! An errand takes a path with the recipe's name written out, counts what it finds, and gives an outcome, such as
//! whether the file is there. Evaluation goes on from the outcome alone. So it holds for any other job whose errands
//! have the same outcomes, and that job depends on what its own errands count.

use std::rc::Rc;

use super::disk::Disk;
use super::state::Origin;
use super::text::Text;
use super::{Machine, Mounts};
use crate::found::Found;
use crate::recipe;

/// Runs an errand for the current job, and gives what it counts if the outcome is the same.
type Run = dyn Fn(&mut Machine) -> Option<Found>;

pub(super) struct Errand {
    folder: Text,
    mounts: Rc<Mounts>,
    disk: Disk,
    origin: Rc<Origin>,
    line: u32,
    run: Box<Run>,
}

impl Machine<'_> {
    /// Does `work` on a text with its recipe's name written out. `work` may add to what is found, but must change
    /// nothing else, and read no more of the machine than an [`Errand`] keeps.
    pub(super) fn errand<T: Clone + PartialEq + 'static>(
        &mut self,
        text: &Text,
        work: impl Fn(&mut Machine, &Text) -> T + 'static,
    ) -> T {
        if !text.has_name() {
            return work(self, text);
        }
        if self.views.is_apart() || !recipe::is_yaml(recipe::split(text).0) {
            return work(self, &self.memory.symbols.spell_names(text));
        }
        let text = text.clone();
        let run = move |this: &mut Machine| {
            let own = this.memory.symbols.particulars.with_own_names(&text).into();
            this.apart(|this| work(this, &own))
        };
        // What it asks and counts is this job's alone, and comes back with `run_errands`.
        self.view();
        let asked = self.memory.symbols.particulars.questions_asked();
        let (outcome, _) = run(self);
        self.memory.symbols.particulars.forget_questions(asked);
        let first = outcome.clone();
        self.errands.push(Errand {
            folder: self.state.folder.clone(),
            mounts: self.process.mounts.clone(),
            disk: self.disk.files(),
            origin: self
                .frames
                .last()
                .map_or_else(|| Origin::new(None, "".into()), |frame| frame.origin.clone()),
            line: self.line,
            run: Box::new(move |this| {
                let (outcome, found) = run(this);
                (outcome == first).then_some(found)
            }),
        });
        outcome
    }

    /// Whether all have the outcomes that they had. If so, what they count has been found.
    pub(super) fn run_errands(&mut self, errands: &mut [Errand]) -> bool {
        // Jobs part ways late, over the commands in their recipes.
        let holds = errands.iter_mut().rev().all(|errand| {
            (self.state.folder, self.process.mounts) = (errand.folder.clone(), errand.mounts.clone());
            self.line = errand.line;
            let mut counted = None;
            std::mem::swap(&mut self.disk, &mut errand.disk);
            self.in_frame(&errand.origin, None, |this| {
                this.view();
                counted = (errand.run)(this);
            });
            std::mem::swap(&mut self.disk, &mut errand.disk);
            counted.map(|counted| self.found.add(&counted)).is_some()
        });
        // Evaluation has counted these already.
        self.memory.symbols.forgotten.clear();
        holds
    }

    /// The text with the recipes' names written out, those in its choices too. Only jobs with the same recipes
    /// can share the evaluation then.
    pub(super) fn named(&mut self, text: &Text) -> Text {
        if text.is_plain() || !self.memory.symbols.any(text, &super::symbols::is_name) {
            return text.clone();
        }
        self.map_options(text, |this, option| this.memory.symbols.spell_names(option))
    }
}
