//! How a server and its points talk: through files in the server's attempt folder, which works on this machine and on a
//! Slurm node alike.
//!
//! | File | Written by | Means |
//! |---|---|---|
//! | `pid`, `ready` | `start.sh` | The server has started; it answers, on this port |
//! | `observing` | The server's observer | A point can ask what the server has read |
//! | `request` | `handover.sh`, after a point | It asks. The observer removes the file once it has written its findings |

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use ixbuild_core::text::shell_word;
use ixbuild_core::tree::checkout::Contents;
use ixbuild_observe::Observer;

use crate::executor::{CONTENTS, FINDINGS, LOG, Launch};

/// How long a server gets between SIGTERM and SIGKILL. It may have a container to stop, or GPU memory to free.
pub const GRACE: Duration = Duration::from_secs(30);
pub const HANDOVER_LIMIT: Duration = Duration::from_secs(600);

pub const READY: &str = "ready";
/// In a point's attempt folder: its copies of the server's log and findings.
pub const SERVER_LOG: &str = "server.log";
pub const SERVER_FINDINGS: &str = "server-findings.json";

/// A script with `ix_NAME=VALUE` lines in place of its `#@DATA@` line. Each value is bash already.
pub fn fill(script: &str, data: impl IntoIterator<Item = (&'static str, String)>) -> String {
    let lines = Vec::from_iter(data.into_iter().map(|(name, value)| format!("ix_{name}={value}")));
    script.replacen("#@DATA@", &lines.join("\n"), 1)
}

pub fn path_word(path: &Path) -> String {
    shell_word(&path.to_string_lossy())
}

/// The bash that starts a server. `timeout` bounds the wait for `ready`.
pub fn start_script(folder: &Path, command: &str, ready: &str, timeout: Option<Duration>) -> String {
    let seconds = timeout.map_or(0, |limit| limit.as_secs_f64().ceil() as u64).to_string();
    let data = [
        ("server", path_word(folder)),
        ("command", shell_word(command)),
        ("ready", shell_word(ready)),
        ("timeout", seconds),
    ];
    fill(include_str!("start.sh"), data)
}

/// A server that answers.
pub struct Ready {
    pub folder: PathBuf,
    workspace: PathBuf,
    pub port: String,
    /// The length of its log at that moment.
    log_length: u64,
}

fn log_length(folder: &Path) -> u64 {
    folder.join(LOG).metadata().map_or(0, |log| log.len())
}

impl Ready {
    /// `None` until the server has answered.
    pub fn of(Launch { folder, workspace, .. }: &Launch) -> Option<Self> {
        let port = fs::read_to_string(folder.join(READY)).ok()?.strip_suffix('\n')?.to_owned();
        Some(Self {
            folder: folder.clone(),
            workspace: workspace.clone(),
            port,
            log_length: log_length(folder),
        })
    }

    /// The bash that runs after a point which starts now, in the attempt folder `point`.
    pub fn handover_script(&self, point: &Path, ready: &str) -> String {
        let data = [
            ("server", path_word(&self.folder)),
            ("workspace", path_word(&self.workspace)),
            ("point", path_word(point)),
            ("ready", shell_word(ready)),
            ("ready_at", self.log_length.to_string()),
            ("point_at", log_length(&self.folder).max(self.log_length).to_string()),
        ];
        fill(include_str!("handover.sh"), data)
    }
}

/// Answers each point's request for what the server has read so far, until this process ends. A point is stored as soon as
/// it has run, so it cannot wait for the server to end.
pub fn answer_requests(observer: Arc<Observer>, folder: &Path) -> std::io::Result<()> {
    fs::write(folder.join("observing"), "")?;
    let (request, findings, contents) =
        (folder.join("request"), folder.join(FINDINGS), Contents::read(&folder.join(CONTENTS)));
    std::thread::spawn(move || {
        loop {
            std::thread::sleep(Duration::from_millis(20));
            if request.exists() {
                // If this fails the point finds no findings, and so fails too.
                _ = fs::write(&findings, "")
                    .and_then(|()| observer.write_findings(true, contents.as_ref(), &findings));
                _ = fs::remove_file(&request);
            }
        }
    });
    Ok(())
}
