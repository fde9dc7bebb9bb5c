//! `ixbuild changelog`.

use std::io::Write;
use std::path::PathBuf;

use clap::{Args, Subcommand};
use ixbuild_config::changelog::{self, Cover};
use ixbuild_core::diagnostic::{Diagnostic, Severity};
use ixbuild_core::error::{Context, Error};
use ixbuild_core::text::{count, wildcard};
use ixbuild_core::tree::Tree;
use ixbuild_plan::edit;
use ixbuild_plan::edit::{add, merge};
use ixbuild_results::backlog;

use crate::{Done, Session, output};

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

/// Append entries that declare, waive or defer what the change does
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild changelog add -m 'Raise the batch size' --pr 42
  ixbuild changelog add -m 'Tidy the logs' --perf-neutral
  ixbuild changelog add -m 'Tune the server, and tidy the logs' --perf-neutral benchmarks/lib.sh
  ixbuild changelog add -m 'Only logging' --perf-neutral --commit 3f1c9a7be
  ixbuild changelog add -m 'These always offloaded' --relabel offload
  ixbuild changelog add -m 'Count tokens in the client' --defer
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
    /// The edits of these files, or of all, cannot move a measurement: keep the results, and declare the rest
    #[arg(long, value_name = "PATH", num_args = 0.., conflicts_with = "rerun", visible_alias = "waive")]
    perf_neutral: Option<Vec<String>>,
    /// As --perf-neutral, for edits that may: the results are kept, and marked as behind
    #[arg(long, value_name = "PATH", num_args = 0.., conflicts_with = "rerun")]
    defer: Option<Vec<String>>,
    /// With --perf-neutral: waive this landed commit, for the jobs that it left behind; repeat it for more
    #[arg(long, value_name = "REV", requires = "perf_neutral", conflicts_with_all = ["defer", "append_only"])]
    commit: Vec<String>,
    /// The new values of these parameters only describe what already ran: keep the results
    #[arg(long, value_name = "PARAM", num_args = 1.., conflicts_with_all = ["perf_neutral", "defer", "rerun", "append_only"])]
    relabel: Vec<String>,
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
        let is_covering = self.perf_neutral.is_some() || self.defer.is_some() || !self.relabel.is_empty();
        // Keys can be named where there is no change to look at.
        let revisions = match session.branch(self.base.clone(), None) {
            Err(_) if !self.keys.is_empty() && !is_covering && self.base.is_none() => {
                session.revisions(None, None)?
            }
            revisions => revisions?,
        };
        let Self { mut keys, message: description, pr: pull, rerun, append_only, revive, .. } = self;
        let mut covers = Vec::new();
        for (cover, names) in [(Cover::Waiver, self.perf_neutral), (Cover::Deferral, self.defer)] {
            let Some(names) = names else { continue };
            let is_key = |name: &String| {
                !session.folder.join(name).exists()
                    && revisions.head.config.key_names().any(|key| wildcard(name, key))
            };
            let (named_keys, paths): (Vec<_>, Vec<_>) = names.into_iter().partition(is_key);
            keys.extend(named_keys);
            let paths = paths.iter().map(|path| revisions.head.tree.typed_path(&session.folder, path));
            covers.push((cover, Vec::from_iter(paths)));
        }
        if covers.iter().filter(|(_, paths)| paths.is_empty()).count() > 1 {
            let message = "--perf-neutral and --defer both ask for every edit";
            return Err(Error::input(message, "give one of them its paths").into());
        }
        if let Some(path) =
            covers.iter().flat_map(|(_, paths)| paths).next().filter(|_| !self.commit.is_empty())
        {
            let message = format!("`{path}` is no key, and --commit waives all of a commit's edits");
            return Err(Error::input(message, "name keys, or nothing").into());
        }
        let relabel = self.relabel;
        let mut request = add::Request {
            keys,
            description,
            pull,
            covers,
            relabel,
            rerun,
            append_only,
            revive,
            ..Default::default()
        };
        let file = revisions.head.tree.folder().join(changelog::PATH);
        let store = session.store(revisions.head.workspace)?;
        let results = revisions.index(&store)?;
        if !self.commit.is_empty() {
            backlog::waive_commits(session.revisions(None, None)?, &store, &self.commit, &mut request)?;
        } else if request.covers.iter().any(|(cover, _)| *cover == Cover::Waiver) {
            backlog::cite_checks(revisions, &store, &mut request)?;
        }
        let Some((whole, added)) = add::add(revisions, &results, &edit::read(&file)?, &request)? else {
            if rerun {
                return Err(Error::input(
                    "no job has changed, so --rerun needs keys",
                    "name the keys to measure again",
                )
                .into());
            }
            let since = revisions.base.as_ref().and_then(|base| Some(base.snapshot.tree.commit()?.short()));
            output::say(format_args!(
                "Nothing to add: every job that is new or changed since {} has its entry. --base starts elsewhere, and \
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
        out.flush()?;
        if let Some(gate) =
            revisions.head.config.preset.gate_against_waivers(&revisions.head.tree)?.filter(|_| is_covering)
        {
            let diagnostic =
                Diagnostic::new(format!("{gate} rejects waivers and deferrals while CI runs it"));
            crate::warn(
                Severity::Warning,
                &diagnostic.hint("retire it first; or set `defer-landed: true`, which needs no entry"),
            );
        }
        Ok(0)
    }
}

impl Merge {
    fn run(self, session: &Session) -> Done {
        let landed = merge::landed(&Tree::open(&session.folder)?, self.base.as_deref())?;
        let read = |file: &PathBuf| {
            std::fs::read_to_string(file).context(|| format!("cannot read {}", file.display()))
        };
        let texts = [read(&self.ancestor)?, read(&self.ours)?, read(&self.theirs)?];
        let pull = self.pr.as_deref().filter(|pull| !pull.is_empty());
        let merged = merge::merge(texts.each_ref().map(String::as_str), &landed, pull);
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
        let revisions = session.branch(self.base, None)?;
        let file = revisions.head.tree.folder().join(changelog::PATH);
        let new = revisions.base.as_ref().map_or(&[][..], |base| &base.new_entries);
        let (text, filled) = edit::fill_links(&edit::read(&file)?, new, &self.pr)?;
        if filled > 0 {
            edit::write(&file, &text)?;
        }
        output::say(format_args!("Filled {}.", count(filled, "link")));
        Ok(0)
    }
}
