//! The time and peak memory of commands, and a table row that compares two.

use std::fmt;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

use crate::Result;

#[derive(Clone, Copy)]
pub struct Cost {
    seconds: f64,
    megabytes: f64,
}

impl fmt::Display for Cost {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{:.2} s, {:.0} MB", self.seconds, self.megabytes)
    }
}

/// Runs a line of bash, in which `ixbuild` is this build.
pub fn once(folder: &Path, line: &str) -> Result<Cost> {
    let (peak, binary) = (tempfile::NamedTempFile::new()?, Path::new(env!("CARGO_BIN_EXE_ixbuild")));
    let mut time = Command::new("time");
    time.args(["--format", "%M", "--output"]).arg(peak.path()).args(["bash", "-ec", line]);
    time.env("PATH", format!("{}:{}", binary.with_file_name("").display(), std::env::var("PATH")?));
    // Cargo sets this, and it would slow the start of every process of a job.
    time.env_remove("LD_LIBRARY_PATH");
    time.env_remove("IXBUILD_REMOTE").env_remove("IXBUILD_SCOPE").current_dir(folder).stdout(Stdio::null());
    let start = Instant::now();
    let output = time.output()?;
    let seconds = start.elapsed().as_secs_f64();
    if !output.status.success() {
        return Err(format!("`{line}` failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(Cost { seconds, megabytes: fs::read_to_string(peak.path())?.trim().parse::<f64>()? / 1000.0 })
}

/// The commands take turns, so that a change in the machine's load falls on all of them.
pub fn medians<const N: usize>(rounds: usize, commands: [(&Path, &str); N]) -> Result<[Cost; N]> {
    let mut costs = [const { Vec::new() }; N];
    for _ in 0..rounds {
        for (costs, (folder, line)) in costs.iter_mut().zip(commands) {
            costs.push(once(folder, line)?);
        }
    }
    Ok(costs.map(|mut costs| {
        costs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        costs[rounds / 2]
    }))
}

pub fn show(work: &str, own: Cost, peer_name: &str, peer: Cost) {
    let ratio = own.seconds / peer.seconds;
    let ratio =
        if ratio < 1.0 { format!("{:.1}× as fast", 1.0 / ratio) } else { format!("{ratio:.1}× as long") };
    println!("| {work} | {own} | {peer_name}: {peer} | {ratio} |");
}
