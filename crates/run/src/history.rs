//! A summary of each past run on this machine. No result depends on the summaries, so they can be deleted.

use std::fs;

use ixbuild_core::error::{Context, Result};
use ixbuild_store::{RUNS, Store, make_folder, short_hash};
use jiff::Timestamp;
use serde::{Deserialize, Serialize};

#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default, rename_all = "kebab-case")]
pub struct Summary {
    pub id: String,
    pub scope: String,
    pub started: Timestamp,
    pub seconds: f64,
    pub ran: usize,
    pub reused: usize,
    /// Builds and processings that ran.
    pub built: usize,
    pub processed: usize,
    pub failed: usize,
    /// Blocked, skipped and cancelled jobs.
    pub not_run: usize,
    pub held: usize,
    pub gpu_hours_spent: f64,
    pub gpu_hours_saved: f64,
    /// How long the reused jobs took when they were measured.
    pub seconds_saved: f64,
}

impl Summary {
    pub fn save(&self, store: &Store) -> Result<()> {
        let folder = store.home.join(RUNS);
        let path =
            folder.join(format!("{}_{:016x}.json", self.started.as_microsecond(), short_hash(&self.id)));
        let bytes = serde_json::to_vec(self).expect("a summary serialises");
        make_folder(&folder)
            .and_then(|()| fs::write(&path, bytes))
            .context(|| format!("cannot write {}", path.display()))
    }

    /// All saved summaries, oldest first.
    pub fn all(store: &Store) -> Vec<Self> {
        let files = fs::read_dir(store.home.join(RUNS)).into_iter().flatten().flatten();
        let mut runs: Vec<Self> =
            files.filter_map(|file| serde_json::from_slice(&fs::read(file.path()).ok()?).ok()).collect();
        runs.sort_by_key(|run| run.started);
        runs
    }
}
