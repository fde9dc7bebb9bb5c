//! `ixbuild changelog`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};

use super::{Done, Session, output};
use crate::config::changelog;
use crate::edit::{self, add, merge};
use crate::error::{Context, Error};
use crate::text::count;
use crate::tree::{Tree, path};

/// Add to perf-changelog.yaml, merge two versions of it, or fill in its links
#[derive(Args)]
pub struct Changelog {
    #[command(subcommand)]
    action: Action,
}

#[derive(Subcommand)]
enum Action {
    Add(Add),
    Merge(Merge),
    Link(Link),
}

/// Append an entry that names the keys and scenarios which the change reaches
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild changelog add -m 'Raise the batch size' --pr 42
  ixbuild changelog add -m 'Tidy the logs' --perf-neutral
  ixbuild changelog add -m 'New driver' --rerun 'dsr1-*-h200-*'")]
struct Add {
    /// Name these keys or globs, in place of those that the change reaches
    #[arg(value_name = "KEY")]
    keys: Vec<String>,
    /// A line of the description; repeat it for more
    #[arg(short, long, required = true, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    message: Vec<String>,
    /// The pull request; XXX stands in until it is known
    #[arg(long, value_name = "NUMBER|URL")]
    pr: Option<String>,
    /// The change starts at the merge base with REV [default: origin/HEAD, main or master]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
    /// The edit cannot move a measurement: carry the results over
    #[arg(long, conflicts_with_all = ["rerun", "append_only"])]
    perf_neutral: bool,
    /// Measure the jobs again, whatever else changed
    #[arg(long, conflicts_with = "append_only")]
    rerun: bool,
    /// Declare only the new points
    #[arg(long)]
    append_only: bool,
    /// Accept the return of a retired key or script
    #[arg(long)]
    revive: bool,
    /// Print the entry, and write nothing
    #[arg(long)]
    dry_run: bool,
}

/// A git merge driver: keep the base branch's bytes, and append the other branch's entries
#[derive(Args)]
#[command(after_help = "Set it up in each clone:
  git config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'
  echo 'perf-changelog.yaml merge=ixbuild' >> .gitattributes")]
struct Merge {
    ancestor: PathBuf,
    /// It receives the result
    ours: PathBuf,
    theirs: PathBuf,
    /// Fill the appended entries' XXX links with this pull request
    #[arg(long, value_name = "NUMBER|URL", env = "IXBUILD_PR")]
    pr: Option<String>,
    /// The base branch [default: origin/HEAD, main or master]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
}

/// Fill the XXX links of this branch's entries
#[derive(Args)]
struct Link {
    #[arg(value_name = "NUMBER|URL", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pr: String,
    /// The branch starts at the merge base with REV [default: origin/HEAD, main or master]
    #[arg(long, value_name = "REV")]
    base: Option<String>,
}

impl Changelog {
    pub fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        match self.action {
            Action::Add(command) => command.run(session, out),
            Action::Merge(command) => command.run(session),
            Action::Link(command) => command.run(session),
        }
    }
}

impl Add {
    fn run(self, session: &Session, out: &mut dyn Write) -> Done {
        let span =
            if self.keys.is_empty() { session.branch(self.base, None)? } else { session.span(None, None)? };
        let Self { keys, message: description, pr: pull, perf_neutral, rerun, append_only, revive, .. } =
            self;
        let request = add::Request { keys, description, pull, perf_neutral, rerun, append_only, revive };
        let file = span.head.tree.folder().join(changelog::PATH);
        let Some((whole, added)) = add::add(
            span,
            &span.index(&session.store(span.head.workspace)?)?,
            &edit::read(&file)?,
            &request,
        )?
        else {
            if rerun {
                return Err(Error::input(
                    "no job has changed, so --rerun needs keys",
                    "name the keys to measure again",
                )
                .into());
            }
            let since =
                span.base.as_ref().and_then(|base| base.snapshot.tree.commit()).map(|commit| commit.short());
            output::say(format_args!(
                "Nothing to add: every job that is new or changed since {} is declared. --base starts elsewhere, and \
                --rerun measures named keys again.",
                since.unwrap_or_default()
            ));
            return Ok(0);
        };
        if !self.dry_run {
            edit::write(&file, &whole)?;
            output::say(format_args!("Added to {}:", changelog::PATH));
        }
        write!(out, "{added}")?;
        Ok(0)
    }
}

impl Merge {
    fn run(self, session: &Session) -> Done {
        // Git starts a driver at the top of the repository, wherever the workspace lies. The work tree is half
        // merged, so only commits are read.
        let (tree, mut landed) = (Tree::open(&session.folder)?, Vec::new());
        let tips: Vec<_> = match (tree.repo(), &self.base) {
            (Some(repo), Some(base)) => vec![repo.resolve(base)?],
            (repo, _) => repo.into_iter().flat_map(|repo| repo.base_branches()).collect(),
        };
        if tips.is_empty() && tree.repo().is_some_and(|repo| repo.try_resolve("HEAD").is_some()) {
            let hint = "add `--base BRANCH` to the merge driver's command";
            return Err(Error::input(
                "there is no origin/HEAD, main or master to tell whose entries come first",
                hint,
            )
            .into());
        }
        for tip in tips {
            let tree = tree.at(tip)?;
            for file in tree.files().iter().filter(|file| path::name(&file.path) == changelog::PATH) {
                landed.extend(
                    changelog::Changelog::salvage(&file.path, &tree.read(&file.path)?.unwrap_or_default())
                        .marks(),
                );
            }
        }
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file).context(|| format!("cannot read {}", file.display()))
        };
        let texts = [read(&self.ancestor)?, read(&self.ours)?, read(&self.theirs)?];
        let merged = merge::merge(
            texts.each_ref().map(String::as_str),
            &landed,
            self.pr.as_deref().filter(|pull| !pull.is_empty()),
        );
        edit::write(&self.ours, &merged.text)?;
        if merged.conflicts {
            output::say(
                "Both sides edit one changelog entry, or one is not valid YAML. Resolve the marked conflict.",
            );
        }
        Ok(merged.conflicts.into())
    }
}

impl Link {
    fn run(self, session: &Session) -> Done {
        let span = session.branch(self.base, None)?;
        let file = span.head.tree.folder().join(changelog::PATH);
        let new = span.base.as_ref().map_or(&[][..], |base| &base.new_entries);
        let (text, filled) = edit::fill_links(&edit::read(&file)?, new, &self.pr)?;
        if filled > 0 {
            edit::write(&file, &text)?;
        }
        output::say(format_args!("Filled {}.", count(filled, "link")));
        Ok(0)
    }
}
