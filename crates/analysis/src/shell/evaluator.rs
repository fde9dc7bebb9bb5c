//! One thread's evaluations, and what they share.

use std::mem::take;
use std::rc::Rc;
use std::sync::Arc;

use fixedbitset::FixedBitSet;
use ixbuild_core::job::Env;
use ixbuild_core::text::shell_word;

use super::Interpreter;
use super::state::{SourceFile, VariableStore};
use super::widen::Failure;
use crate::collected::Collected;
use crate::dependencies::EntryPoint;
use crate::files::Files;
use crate::notes::{Note, NoteKind};
use crate::resolve::LookupCache;
use crate::value::numbers::Condition;
use crate::value::{Symbols, Text, WORD, hole};

/// When a thread's texts take more memory than this, it starts afresh.
const MOST_BYTES: usize = 16 << 20;
/// How often a job is evaluated again with more of its unset variables taken for unknown.
const MOST_RETRIES: usize = 8;

/// Evaluates jobs. What it keeps between evaluations only saves time, and never changes a result.
pub struct Evaluator<'a> {
    files: Rc<Files<'a>>,
    symbols: Symbols,
    lookups: LookupCache,
    /// Evaluations also list their effects for people.
    pub lists_effects: bool,
}

/// A job's variables, with a symbol for each of its numbers.
pub type Shape = Vec<(Text, Text)>;

pub struct Evaluation {
    pub collected: Collected,
    /// For each run of a script, the lines of the commands reached.
    pub lines: Vec<(Arc<str>, FixedBitSet)>,
    pub effects: Vec<super::EffectLine>,
    pub reads_runner_name: bool,
}

impl<'a> Evaluator<'a> {
    pub fn new(files: Rc<Files<'a>>) -> Self {
        Self { files, symbols: Symbols::default(), lookups: LookupCache::default(), lists_effects: false }
    }

    /// Starts on a job, and returns its shape.
    pub fn import(&mut self, job: &EntryPoint) -> Shape {
        let is_digest = |(name, value): &(&String, &String)| {
            value.len() == 64
                && job.digests.contains(&name.as_str())
                && value.bytes().all(|byte| byte.is_ascii_hexdigit())
        };
        let mut shape = self.symbols.numbers.import(job.env.iter().filter(|variable| !is_digest(variable)));
        shape.extend(job.env.iter().filter(is_digest).map(|(name, _)| (name.as_str().into(), hole(WORD))));
        shape
    }

    /// Evaluates the job's commands in turn, for a node of `family`.
    ///
    /// A job that seems sure to fail may yet have a result, as when its image sets a variable that it asks for.
    /// So it is evaluated again, with each variable unknown that it found unset on its way to the failure.
    pub fn evaluate(&mut self, job: &EntryPoint, shape: &Shape, family: Option<&str>) -> Evaluation {
        let mut external = Vec::new();
        let (mut evaluation, mut failures) = self.attempt(job, shape, family, &external);
        let (missing, mut notes) = (take(&mut evaluation.collected.missing), Vec::new());
        while missing.is_empty()
            && notes.len() < MOST_RETRIES
            && let Some((at, unset)) = failures.into_iter().find(|(_, unset)| !unset.is_empty())
        {
            let what =
                "all that variables set from outside could lead to, because the job fails without them";
            notes.push(Note { at, ..Note::new(NoteKind::Widened, what) });
            external.extend(unset);
            (evaluation, failures) = self.attempt(job, shape, family, &external);
        }
        notes.into_iter().for_each(|note| evaluation.collected.note(note));
        evaluation.collected.missing = missing;
        evaluation
    }

    /// What a script reaches when a program in `folder` starts it, whatever the job.
    pub fn started(&mut self, script: &str, folder: &str) -> Collected {
        let [script, folder] =
            [script, folder].map(|path| format!("\"$GITHUB_WORKSPACE\"/{}", shell_word(path)));
        let (command, env) = (format!("cd {folder}; program {script}"), Env::new());
        let job = EntryPoint::new(&command, &env);
        let shape = self.import(&job);
        self.attempt(&job, &shape, None, &[]).0.collected
    }

    fn attempt(
        &mut self,
        job: &EntryPoint,
        shape: &Shape,
        family: Option<&str>,
        external: &[Text],
    ) -> (Evaluation, Vec<Failure>) {
        self.lookups.next_evaluation();
        let store = VariableStore::new(
            &self.files.analyzer.assumed.host_env,
            external.to_vec(),
            take(&mut self.symbols),
            super::term::Terms::new(self.lists_effects),
        );
        let mut interpreter = Interpreter::new(&self.files, job, store, take(&mut self.lookups));
        interpreter.run_job(shape, family);
        let lines =
            |origin: &Rc<SourceFile>| Some((origin.file.as_ref()?.path.clone(), origin.reached.take()));
        let evaluation = Evaluation {
            lines: interpreter.scripts.iter().filter_map(lines).collect(),
            reads_runner_name: interpreter.store.has_read_watched(),
            collected: interpreter.collected,
            effects: interpreter.effects.into_lines(),
        };
        self.symbols = interpreter.store.symbols;
        self.lookups = interpreter.lookups;
        (evaluation, interpreter.widening.failures)
    }

    /// What the evaluations since the last call needed to know of the job's numbers.
    pub fn take_conditions(&mut self) -> Vec<Condition> {
        self.symbols.numbers.take_conditions()
    }

    /// Whether the current job can share evaluations that were made for another job of the same shape.
    pub fn meets(&self, conditions: &[Condition]) -> bool {
        self.symbols.numbers.meet(conditions)
    }

    /// Whether the symbols have run out, so that the last result may be wider than a new evaluator's.
    pub fn has_overflowed(&self) -> bool {
        self.symbols.is_full()
    }

    pub fn is_bloated(&self) -> bool {
        Text::bytes_held() > MOST_BYTES
    }

    /// Forgets everything. Shapes and conditions from before mean nothing afterwards.
    pub fn reset(&mut self) {
        *self = Self::new(self.files.clone());
        Text::free_unused();
    }
}
