//! Writes a run's outputs where the caller wants them.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use super::{Outcome, Report};
use crate::error::{Context, Error, Result};
use crate::plan::{Item, Plan};
use crate::snapshot::patterns;
use crate::store::{self, Record, Unreadable};
use crate::tree::path;

impl Report {
    /// Writes each job's outputs to `folder/<job id>`. Its earlier outputs go, even if it has no result now, so
    /// that they cannot pass for new ones. Other files stay.
    pub fn deliver(&mut self, plan: &Plan, folder: &Path) -> Result<()> {
        for (item, outcome) in plan.items.iter().zip(&mut self.outcomes) {
            let target = folder.join(item.job.id.as_str());
            if target.is_symlink() || target.parent().is_some_and(Path::is_symlink) {
                return Err(Error::input(
                    format!("{} is reached through a symbolic link", target.display()),
                    "remove the link, or pick another --out",
                ));
            }
            let restored = outcome.stored().map(|stored| {
                let record = stored.record()?;
                stored.restore(&record, &target, &sort_files(plan, item, Some(&record), &target)?.1)
            });
            match restored {
                Some(Ok(())) => continue,
                Some(Err(Unreadable::Failed(error))) => return Err(error),
                Some(Err(Unreadable::Damaged(what))) => {
                    *outcome = Outcome::Failed {
                        why: format!("its stored result was damaged during the run: {what}"),
                        tail: String::new(),
                    };
                    self.summary.failed += 1;
                }
                None => {}
            }
            match sort_files(plan, item, None, &target)? {
                (_, others) if others.is_empty() => store::remove_folder(&target)?,
                (outputs, _) => outputs
                    .iter()
                    .try_for_each(|file| fs::remove_file(target.join(file)))
                    .context(|| format!("cannot clear {}", target.display()))?,
            }
        }
        Ok(())
    }
}

/// The files below `folder` that are or were the job's outputs, and the others.
fn sort_files(
    plan: &Plan,
    item: &Item,
    now: Option<&Record>,
    folder: &Path,
) -> Result<(Vec<PathBuf>, Vec<PathBuf>)> {
    let entries = WalkDir::new(folder).min_depth(1).into_iter().filter(|_| folder.is_dir());
    let entries =
        entries.collect::<Result<Vec<_>, _>>().context(|| format!("cannot list {}", folder.display()))?;
    let files = entries.iter().filter(|entry| !entry.file_type().is_dir());
    let files: Vec<_> =
        files.filter_map(|file| file.path().strip_prefix(folder).ok()).map(Path::to_owned).collect();
    let outputs = now.into_iter().flat_map(|record| &record.outputs).map(|output| Path::new(&output.path));
    // What stands in the way of an output goes too.
    let mut own: HashSet<_> = outputs.flat_map(Path::ancestors).map(Path::to_owned).collect();
    if files.iter().all(|file| own.contains(file)) {
        return Ok((files, Vec::new()));
    }
    let earlier = plan.judge.index.of_job(&item.job.id).filter_map(|stored| stored.record().ok());
    own.extend(earlier.flat_map(|record| record.outputs).map(|output| output.path.into()));
    let task = &item.resolved.setup.task;
    let globs = patterns(
        task.outputs.iter().chain(task.optional_outputs.iter()),
        &plan.span.head.env(&item.job, task),
    );
    let globs: Vec<_> = globs.iter().filter_map(|glob| path::glob(glob).ok()).collect();
    let matches = |file: &Path| globs.iter().any(|glob| glob.is_match(file));
    Ok(files.into_iter().partition(|file| own.contains(file) || file.ancestors().any(matches)))
}
