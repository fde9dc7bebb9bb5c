//! `ixbuild shell`.

use std::io::Write;
use std::os::unix::process::ExitStatusExt;

use clap::Args;
use ixbuild_core::error::{Context, Error};
use ixbuild_core::job::{LOCAL, Step};
use ixbuild_core::text::{clip, count, some_of};
use ixbuild_plan::{Plan, Selection};
use ixbuild_run::shell::JobFolder;

use crate::output::{cell, say};
use crate::{Done, Session, run};

/// Open bash in a job's folder, with its variables and the outputs of its build
#[derive(Args)]
#[command(after_help = "Examples:
  ixbuild shell gzip-text/conc1-level9
  ixbuild shell gzip-text/conc1-level9 -c 'echo $LEVEL; ls'")]
pub struct Shell {
    /// A job id, or a key with one job
    job: String,
    /// Run this bash code in place of a prompt
    #[arg(short = 'c', value_name = "CODE")]
    code: Option<String>,
    /// Take this commit in place of the work tree
    #[arg(long, value_name = "REV")]
    head: Option<String>,
}

impl Shell {
    pub fn run(self, session: &Session, _out: &mut dyn Write) -> Done {
        let revisions = session.revisions(None, self.head.as_deref())?;
        let store = session.store(revisions.head.workspace)?;
        let selection = Selection { names: vec![self.job.clone()], exactly: true, ..Selection::default() };
        let mut plan = Plan::new(revisions, &store, &selection)?;
        let [item] = &plan.items[..] else {
            let ids = plan.items.iter().map(|item| item.job.id.as_str());
            let message = format!("`{}` stands for {}", self.job, count(plan.items.len(), "job"));
            return Err(Error::input(message, format!("name one: {}", some_of(ids, 6))).into());
        };
        if let Some(fault) = item.resolved.blockers.first() {
            return Err(Error::from(fault.clone()).into());
        }
        let options = ixbuild_run::Options { step: Some(Step::Build), ..run::default_options(session) };
        if item.resolved.build.is_some() && item.built.is_none() {
            match run::execute(&plan, &store, &options, None, &mut std::io::stderr())? {
                0 => plan = Plan::new(revisions, &store, &selection)?,
                code => return Ok(code),
            }
        }
        let (item, mut folder) = (&plan.items[0], JobFolder::new(&plan, &store, &options)?);
        folder.bash.args(["--norc", "--noprofile"]);
        if let Some(code) = &self.code {
            folder.bash.args(["-c", code]);
        } else {
            let command = clip(item.resolved.setup.task.command.trim(), 200);
            say(format_args!("The job's command is: {}", cell(command)));
            if item.job.runner() != LOCAL {
                say(format_args!("This shell is on this machine, not on `{}`.", cell(item.job.runner())));
            }
            say("Nothing is stored, and what you write in this folder is removed when you exit.");
            folder.bash.env("PS1", format!("{} \\$ ", item.job.id)).envs(session.env.get_key_value("TERM"));
        }
        let status = folder.bash.status().context(|| "cannot start bash".to_owned())?;
        Ok(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
    }
}
