//! Redirections, and which streams lead to the job's log.

use super::Interpreter;
use super::effects::{Reach, Tag};
use super::expand::Mode;
use super::record::{STDERR, STDOUT};
use super::state::{ExitStatus, mix};
use super::term::{END, digest};
use crate::resolve::Access;
use crate::syntax::{Redirect, RedirectKind};
use crate::value::{Join, OUTSIDE, Text, is_wild};

/// What redirections need to know of their command.
pub(super) struct Command {
    /// The command may change the shell, so it matters that a failed redirection skips it.
    pub changes_shell: bool,
    /// How the command reads its input.
    pub access: Access,
}

impl Command {
    pub const ANY: Self = Self { changes_shell: true, access: Access::Read };
}

/// The combined result of a command's redirections.
#[derive(Default)]
struct Opened {
    term: String,
    can_fail: bool,
    /// Standard output goes to a file.
    to_file: bool,
    /// Some redirection leads elsewhere than to the log or `/dev/null`.
    is_effect: bool,
}

impl Interpreter<'_> {
    /// Runs `inner` with its redirections.
    pub(super) fn redirected(
        &mut self,
        redirects: &[Redirect],
        command: Command,
        inner: impl FnOnce(&mut Self),
    ) {
        if redirects.is_empty() {
            return inner(self);
        }
        let Command { changes_shell, access } = command;
        let outer = (self.process.input.clone(), self.process.capturing, self.process.logs);
        let mut opened = Opened::default();
        redirects.iter().for_each(|redirect| self.redirect(redirect, access, &mut opened));
        let reach = if opened.is_effect { Reach::World } else { Reach::Structure };
        let mark = self.open(reach, Tag::Redirection, digest(&opened.term), |this| {
            format!("with {}", this.terms().show(&opened.term))
        });
        let skipped = (opened.can_fail && changes_shell).then(|| self.state.clone());
        // What goes into a file may name others, for whatever reads it later.
        let outer_output = opened.to_file.then(|| std::mem::take(&mut self.state.output));
        self.process.capturing |= opened.to_file;
        inner(self);
        if let Some(outer_output) = outer_output {
            let written = std::mem::replace(&mut self.state.output, outer_output);
            self.resolver().scan_code(&written);
            // A `return` or `exit` inside has carried the file's text along as output.
            self.process.is_output_imprecise |= changes_shell;
        }
        self.close(mark, self.state.live.into());
        if let Some(skipped) = skipped {
            self.store.join(&mut self.state, skipped, Join::Arms, mark.clock);
        }
        if opened.can_fail {
            self.state.status = ExitStatus::Unknown(mix(self.state.status.token(), self.clock()));
            self.state.is_checked = false;
            self.process.is_output_imprecise |= !opened.to_file;
        }
        (self.process.input, self.process.capturing, self.process.logs) = outer;
    }

    fn redirect(
        &mut self,
        Redirect { descriptor, operator, kind, word }: &Redirect,
        access: Access,
        opened: &mut Opened,
    ) {
        // Bash splits a file's name and matches it as a pattern, unless it is quoted.
        let (target, term) = self.word(word, Mode::Text);
        let is_one_word =
            target.is_plain() && !target.contains(|char: char| is_wild(char) || char.is_whitespace());
        let quotes =
            word.0.iter().filter(|_| !is_one_word && *kind != RedirectKind::Text).any(|part| !part.quoted);
        if *descriptor != i32::from(operator.contains('>')) {
            opened.term += &descriptor.to_string();
        }
        let gap = if quotes || *kind == RedirectKind::Duplicate && is_one_word { "" } else { " " };
        opened.term += &format!("{operator}{gap}{term}{END}");
        match kind {
            RedirectKind::Read => {
                let content = self.resolver().read_file(&target, access);
                opened.can_fail |=
                    !target.starts_with("/dev/") && !target.starts_with(&format!("{OUTSIDE}/fd/"));
                self.feed(*descriptor, content);
            }
            RedirectKind::Text => self.feed(*descriptor, target.clone()),
            RedirectKind::Write => {
                self.process.capturing &= *descriptor != 1;
                self.process.is_output_imprecise |=
                    target.starts_with("/dev/") && !matches!(&*target, "/dev/null" | "/dev/stderr");
                if !target.starts_with("/dev/") {
                    self.resolver().write_file(&target);
                    opened.can_fail = true;
                    opened.to_file |= *descriptor == 1;
                }
            }
            RedirectKind::Duplicate => match (*descriptor, &*target) {
                (1, "2") => self.process.capturing = false,
                (2, "1") if !self.process.capturing => {}
                (0, _) => self.process.input = self.fs.opened.clone(),
                (_, other) => {
                    self.process.is_output_imprecise = true;
                    if other.parse::<u8>().is_err() && other != "-" {
                        self.resolver().write_file(&target);
                    }
                }
            },
        }
        let to_log = match (kind, &*term) {
            (RedirectKind::Write, "/dev/null") => true,
            (RedirectKind::Write, "/dev/stdout") | (RedirectKind::Duplicate, "1") => self.is_log(STDOUT),
            (RedirectKind::Write, "/dev/stderr") | (RedirectKind::Duplicate, "2") => self.is_log(STDERR),
            _ => false,
        };
        // `>&FILE` is `&>FILE`.
        let is_both =
            operator.starts_with('&') || *kind == RedirectKind::Duplicate && target.parse::<u8>().is_err();
        if *descriptor == 1 {
            self.process.logs[STDOUT] = to_log;
        }
        if *descriptor == 2 || *descriptor == 1 && is_both {
            self.process.logs[STDERR] = to_log;
        }
        opened.is_effect |= !to_log;
    }

    fn feed(&mut self, descriptor: i32, text: Text) {
        match descriptor {
            0 => self.process.input = text,
            _ => self.fs.opened = self.store.symbols.one_of([self.fs.opened.clone(), text]),
        }
    }

    /// Makes the redirections permanent: a stream that does not lead to the log now may never do so again.
    pub(super) fn keep_redirections(&mut self, logs: [bool; 2]) {
        let reopened = [STDOUT, STDERR].map(|stream| self.process.reopened[stream] || !logs[stream]);
        // The earlier commands of a loop must be looked at again.
        self.fs.version += usize::from(reopened != self.process.reopened);
        self.process.reopened = reopened;
    }
}
