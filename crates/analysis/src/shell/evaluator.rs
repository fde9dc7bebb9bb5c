//! One thread's evaluations, and what they share.

use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;

use super::Machine;
use super::errands::Errand;
use super::particulars::Condition;
use super::state::{Memory, Origin};
use super::symbols::{Symbols, WORD, hole};
use super::text::Text;
use super::views::Views;
use super::widen::Failure;
use crate::found::{Found, Note, NoteKind};
use crate::{Analyzer, Start};
use ixbuild_core::job::Env;
use ixbuild_core::text::shell_word;

/// When a thread's texts take more memory than this, it starts afresh.
const MOST_BYTES: usize = 16 << 20;
/// How many failures, one behind the other, a job is helped past.
const MOST_RETRIES: usize = 8;

/// What it keeps between evaluations only saves time: each gives the same result as it would alone.
pub struct Evaluator<'a> {
    analyzer: &'a Analyzer<'a>,
    symbols: Symbols,
    views: Views,
}

/// A job's variables, with a symbol for each of its particulars.
pub type Shape = Vec<(Text, Text)>;

pub struct Evaluation {
    /// All but what its errands count.
    pub found: Found,
    errands: Vec<Errand>,
    /// For each run of a script, the lines of the commands reached.
    pub lines: Vec<(Arc<str>, FixedBitSet)>,
    /// It looked at the node's name.
    pub needs_family: bool,
}

impl Evaluation {
    /// Whether every job that shares it finds the same.
    pub fn is_whole(&self) -> bool {
        self.errands.is_empty()
    }
}

impl<'a> Evaluator<'a> {
    pub fn new(analyzer: &'a Analyzer<'a>) -> Self {
        Self { analyzer, symbols: Symbols::default(), views: Views::default() }
    }

    /// Starts on a job.
    pub fn import(&mut self, start: &Start) -> Shape {
        let is_digest = |(name, value): &(&String, &String)| {
            value.len() == 64
                && start.digests.contains(&name.as_str())
                && value.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut shape =
            self.symbols.particulars.import(start.env.iter().filter(|variable| !is_digest(variable)));
        shape.extend(start.env.iter().filter(is_digest).map(|(name, _)| (name.as_str().into(), hole(WORD))));
        shape
    }

    /// Evaluates the job's commands in turn, for a node of `family`.
    ///
    /// A job that seems sure to fail may yet have a result, as when its image sets a variable that it asks for.
    /// So it is evaluated again, with each variable unknown that it found unset on its way to the failure.
    pub fn evaluate(&mut self, start: &Start, shape: &Shape, family: Option<&str>) -> Evaluation {
        let mut suspects = Vec::new();
        let (mut evaluation, mut failures) = self.attempt(start, shape, family, &suspects);
        let (missing, mut notes) = (take(&mut evaluation.found.missing), Vec::new());
        while missing.is_empty()
            && notes.len() < MOST_RETRIES
            && let Some((at, unset)) = failures.into_iter().find(|(_, unset)| !unset.is_empty())
        {
            let what =
                "all that variables set from outside could lead to, because the job fails without them";
            notes.push(Note { kind: NoteKind::Widened, what: what.to_owned(), at });
            suspects.extend(unset);
            // These led here, so they too must have the same outcomes for a job that shares this.
            let earlier = take(&mut evaluation.errands);
            (evaluation, failures) = self.attempt(start, shape, family, &suspects);
            evaluation.errands.extend(earlier);
        }
        notes.into_iter().for_each(|note| evaluation.found.note(note));
        evaluation.found.missing = missing;
        self.analyzer.keep_misses(&mut evaluation.found);
        evaluation
    }

    /// What a script reaches when a program in `folder` starts it, whatever the job.
    pub fn started(&mut self, script: &str, folder: &str) -> Found {
        let [script, folder] =
            [script, folder].map(|path| format!("\"$GITHUB_WORKSPACE\"/{}", shell_word(path)));
        let (command, env) = (format!("cd {folder}; program {script}"), Env::new());
        let (inputs, outputs) = (Vec::new(), Vec::new());
        let start = Start {
            commands: vec![&command],
            env: &env,
            unknown: &[],
            digests: &[],
            families: &[None],
            inputs,
            outputs,
        };
        let shape = self.import(&start);
        self.attempt(&start, &shape, None, &[]).0.found
    }

    fn attempt(
        &mut self,
        start: &Start,
        shape: &Shape,
        family: Option<&str>,
        suspects: &[Text],
    ) -> (Evaluation, Vec<Failure>) {
        self.with_machine(start, suspects, |machine| {
            let needs_family = machine.run_job(shape, family);
            let lines =
                |origin: &Rc<Origin>| Some((origin.file.as_ref()?.path.clone(), origin.reached.take()));
            let lines = machine.scripts.iter().filter_map(lines).collect();
            let (found, errands) = (take(&mut machine.found), take(&mut machine.errands));
            (Evaluation { found, errands, lines, needs_family }, take(&mut machine.widening.failures))
        })
    }

    fn with_machine<T>(
        &mut self,
        start: &Start,
        suspects: &[Text],
        work: impl FnOnce(&mut Machine) -> T,
    ) -> T {
        self.views.next_evaluation();
        let memory = Memory::new(&self.analyzer.assumed.host_env, suspects.to_vec(), take(&mut self.symbols));
        let mut machine = Machine::new(self.analyzer, start, memory, take(&mut self.views));
        let value = work(&mut machine);
        (self.symbols, self.views) = (machine.memory.symbols, machine.views);
        value
    }

    /// All that an evaluation finds for the current job, unless one of its errands has another outcome for it.
    pub fn found_by(&mut self, start: &Start, evaluation: &mut Evaluation) -> Option<Found> {
        if evaluation.is_whole() {
            return Some(evaluation.found.clone());
        }
        let own = self.with_machine(start, &[], |machine| {
            machine.run_errands(&mut evaluation.errands).then(|| take(&mut machine.found))
        });
        // Each job asks these anew.
        self.take_conditions();
        let (mut own, mut found) = (own?, evaluation.found.clone());
        self.analyzer.keep_misses(&mut own);
        found.add(&own);
        Some(found)
    }

    /// What the evaluations since the last call needed to know of the job's particulars.
    pub fn take_conditions(&mut self) -> Vec<Condition> {
        self.symbols.particulars.take_conditions()
    }

    /// Whether evaluations that were made for another job of this one's shape hold for it too.
    pub fn meets(&self, conditions: &[Condition]) -> bool {
        self.symbols.particulars.meet(conditions)
    }

    /// It has run out of symbols, so its last result may be wider than a new evaluator's.
    pub fn has_overflowed(&self) -> bool {
        self.symbols.is_full()
    }

    pub fn is_bloated(&self) -> bool {
        Text::bytes_held() > MOST_BYTES
    }

    /// Forgets everything. Shapes and conditions from before mean nothing afterwards.
    pub fn reset(&mut self) {
        *self = Self::new(self.analyzer);
        Text::free_unused();
    }
}
