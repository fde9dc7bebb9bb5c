//! A snapshot's jobs on other files, for telling what an edit does to them.

use std::collections::BTreeSet;
use std::sync::Arc;

use ixbuild_analysis::Worker;
use ixbuild_config::settings::{self, Settings};
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Job;
use ixbuild_core::tree::{Kind, Tree};

use super::{JobRef, NEIGHBOURS, Resolved, Snapshot};

impl<'w> Snapshot<'w> {
    /// The same keys, images and hardware on another tree, under that tree's settings. `families` replaces the node
    /// families of one label.
    pub fn on(&self, tree: Arc<Tree>, families: Option<(&str, &[String])>) -> Result<Self> {
        let mut config = self.config.clone();
        let (ours, [in_configs, at_top]) = (self.tree.hiding(&[]), settings::PATHS);
        if !(tree.has_same_version(&ours, in_configs)? && tree.has_same_version(&ours, at_top)?) {
            match crate::load::settings_of(&tree) {
                Err(Error::Input(_)) => {}
                settings => config.settings = settings?,
            }
        }
        if let Some((label, families)) = families {
            config
                .runners
                .labels
                .insert(label.to_owned(), families.iter().map(|name| format!("{name}_")).collect());
        }
        Ok(Self::new(self.workspace, config, tree, false))
    }

    /// Resolves a job of the snapshot that this one was [made from](Snapshot::on). The jobs around it come along,
    /// since they share most of the work.
    pub fn resolve_beside(&self, job: &Job, original: &Self) -> Result<Arc<Resolved>> {
        let Some(twin) = self.counterpart(job).filter(|&twin| self.job(twin).params == job.params) else {
            return self.resolve_other(&mut Worker::new(&self.analyzer), job);
        };
        if self.slot(twin).get().is_none() {
            let JobRef(key, index) = twin;
            let around =
                (index..self.config.keys[key].jobs().len()).take(NEIGHBOURS).map(|index| JobRef(key, index));
            let wanted = around.filter(|&other| other == twin || original.slot(other).get().is_some());
            self.resolve(&wanted.collect::<Vec<_>>())?;
        }
        Ok(self.resolved(twin).clone())
    }

    /// Whether other settings would give a job the same command, build, outputs, variables and hardware.
    pub fn runs_alike_under(&self, job: &Job, settings: &Settings) -> Result<bool> {
        if *settings == self.config.settings {
            return Ok(true);
        }
        let (ours, theirs) = (self.setup(job)?, self.setup_under(job, settings)?);
        Ok(ours.part == theirs.part
            && super::steps::share_alike(job, [&ours.task, &theirs.task])
            && self.env(job, &ours.task) == self.env(job, &theirs.task))
    }

    /// The files that the jobs' commands name and that another tree lacks, such as a benchmark that was only just written. Where
    /// the other tree lacks a file's whole folder, that folder is given instead.
    pub fn scripts_lacking_in(&self, other: &Tree) -> Result<Vec<String>> {
        let mut lacking = BTreeSet::new();
        for job in self.default_jobs().into_iter().map(|job| self.job(job)) {
            let task = &self.setup(job)?.task;
            let env = self.env(job, task);
            let command = ixbuild_config::substitute(&task.command, |name| env.get(name).cloned());
            let words = command.split(|char: char| char.is_whitespace() || "\"';&|<()".contains(char));
            let files = words.filter_map(|word| self.tree.node(word.trim_start_matches("./")));
            for file in files.filter(|file| file.kind == Kind::File && !file.ignored) {
                let ends = file.path.match_indices('/').map(|(end, _)| end).chain([file.path.len()]);
                lacking.extend(
                    ends.map(|end| file.path[..end].to_owned()).find(|path| other.node(path).is_none()),
                );
            }
        }
        Ok(lacking.into_iter().collect())
    }

    /// The workflows that jobs take variables from, as the workspace names them.
    pub fn workflows(&self) -> impl Iterator<Item = String> {
        let sources = self.config.settings.overrides.iter().filter_map(|rule| rule.workflow_env.as_ref());
        sources.map(|source| self.tree.relative(&source.file))
    }
}
