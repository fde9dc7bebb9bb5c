//! Runs jobs inside their server's allocation. The server's batch script starts each, so they take no place in Slurm's queue.

use std::collections::BTreeMap;
use std::fs;
use std::io;
use std::path::{Path, PathBuf};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::{Duration, Instant};

use crate::executor::{End, ExitReport, LOG, Launch, Update};

const HEARTBEAT: Duration = Duration::from_secs(10);
/// By then a server whose run was killed has missed the heartbeat, and has ended the job that it was running.
const ORPHAN_LIMIT: Duration = Duration::from_secs(180);

struct Point {
    launch: Launch,
    is_running: bool,
    is_cancelled: bool,
    /// When this run took it over from an earlier one.
    adopted: Option<Instant>,
}

#[derive(Default)]
pub struct Points {
    all: BTreeMap<usize, Point>,
    /// For each server, by its folder: what keeps its heartbeat going.
    heartbeats: BTreeMap<PathBuf, Sender<()>>,
}

impl Points {
    /// Tells a server's batch script that this run is alive, until the server has ended. That takes a thread, since the
    /// scheduler may be busy with a large upload.
    pub fn start_heartbeat(&mut self, server: &Path) {
        let ((sender, receiver), file) = (channel(), server.join("heartbeat"));
        self.heartbeats.insert(server.to_owned(), sender);
        std::thread::spawn(move || {
            for beat in 0_u64.. {
                _ = fs::write(&file, format!("{beat}\n"));
                if receiver.recv_timeout(HEARTBEAT) != Err(RecvTimeoutError::Timeout) {
                    break;
                }
            }
        });
    }

    pub fn note_end_of(&mut self, server: &Path) {
        self.heartbeats.remove(server);
    }

    pub fn submit(&mut self, job: usize, launch: Launch, server: &Path) -> io::Result<()> {
        fs::write(server.join("next.partial"), launch.folder.as_os_str().as_encoded_bytes())?;
        fs::rename(server.join("next.partial"), server.join("next"))?;
        self.all.insert(job, Point { launch, is_running: false, is_cancelled: false, adopted: None });
        Ok(())
    }

    pub fn adopt(&mut self, job: usize, launch: Launch) {
        self.all.insert(
            job,
            Point { launch, is_running: true, is_cancelled: false, adopted: Some(Instant::now()) },
        );
    }

    pub fn cancel(&mut self, jobs: &[usize]) {
        for (_, point) in self.all.iter_mut().filter(|(job, _)| jobs.contains(job)) {
            point.is_cancelled = true;
            _ = fs::write(point.launch.folder.join("cancel"), "");
        }
    }

    /// `nodes_of` gives the nodes of the server in a folder.
    pub fn poll(&mut self, nodes_of: impl Fn(&Path) -> String) -> Vec<(usize, Update)> {
        let mut updates = Vec::new();
        self.all.retain(|&job, point| {
            let (folder, server) =
                (&point.launch.folder, point.launch.server.as_deref().unwrap_or(Path::new("")));
            if !point.is_running && folder.join(LOG).exists() {
                point.is_running = true;
                updates.push((job, Update::Running(nodes_of(server))));
            }
            let may_go_on = self.heartbeats.contains_key(server)
                || !point.is_cancelled && point.adopted.is_some_and(|since| since.elapsed() < ORPHAN_LIMIT);
            let end = match ExitReport::read(folder).map(|status| status.end()) {
                None if may_go_on => return true,
                None | Some(End::Cancelled) if point.is_cancelled => End::Cancelled,
                None | Some(End::Cancelled) => End::Lost("its server's allocation ended".to_owned()),
                Some(end) => end,
            };
            updates.push((job, Update::Ended(end)));
            false
        });
        updates
    }
}
