//! What observing a job costs the job, and what large inputs cost ixbuild.

use std::path::Path;

use crate::cost::{medians, once};
use crate::{Result, workspaces};

/// The machine's speed drifts by more than the effect, so many short rounds are compared in pairs.
const PAIRS: usize = 61;
const RUN: &str = "ixbuild run --force --out out";
const STORED: &str = "out/job/size1/result.txt";

/// The number that a line of bash leaves in a file.
fn figure(folder: &Path, line: &str, file: &str) -> Result<f64> {
    once(folder, line)?;
    Ok(std::fs::read_to_string(folder.join(file))?.trim().parse()?)
}

fn median(mut values: Vec<f64>) -> f64 {
    values.sort_by(f64::total_cmp);
    values[values.len() / 2]
}

pub fn disturbance() -> Result<()> {
    println!("\n| Job | By hand | In a copy | In place |\n|---|---|---|---|");
    let processes = "for _ in {1..200}; do cat job.sh >/dev/null; done";
    for (name, first, work) in [
        ("Starts 200 processes", "", processes),
        ("The same, a quarter of a second in", "sleep 0.25", processes),
        ("Computes", "", "awk 'BEGIN { for (i = 0; i < 1e7; i++) sum += i }'"),
    ] {
        let timed = format!(
            "{first}\nstart=${{EPOCHREALTIME/./}}\n{work}\necho $((${{EPOCHREALTIME/./}} - start)) >result.txt\n"
        );
        let folder = workspaces::one_job(&timed, "true")?;
        let in_place = format!("{RUN} --in-place");
        let ways = [("env -i PATH=$PATH bash job.sh", "result.txt"), (RUN, STORED), (&in_place, STORED)];
        let mut rounds = [[0.0; 3]; PAIRS];
        for (round, times) in rounds.iter_mut().enumerate() {
            for way in (0..3).map(|turn| (turn + round) % 3) {
                times[way] = figure(folder.path(), ways[way].0, ways[way].1)?;
            }
        }
        let over =
            |way: usize| 100.0 * (median(rounds.iter().map(|times| times[way] / times[0]).collect()) - 1.0);
        let by_hand = median(rounds.iter().map(|times| times[0] / 1000.0).collect());
        println!("| {name} | {by_hand:.0} ms | {:+.1}% | {:+.1}% |", over(1), over(2));
    }
    Ok(())
}

pub fn large_inputs() -> Result<()> {
    println!("\n| Input | Second `plan` | Until a job starts | Its whole `run` |\n|---|---|---|---|");
    let files =
        "for n in {1..100}; do mkdir -p data/$n; seq $n $((n + 999)) | split -l1 -a3 - data/$n/; done";
    let ignored = "echo /data >>.gitignore; echo 'inputs: [data]' >>configs/ixbuild.yaml";
    for (name, setup) in [
        ("A file of 5 GB", format!("mkdir data; head -c 5G /dev/zero >data/model; {ignored}")),
        ("100,000 git-ignored files", format!("{files}; {ignored}")),
        ("100,000 files in git", format!("{files}; echo 'inputs: [data]' >>configs/ixbuild.yaml")),
    ] {
        let folder = workspaces::one_job("echo $EPOCHREALTIME >result.txt\n", &setup)?;
        let folder = folder.path();
        once(folder, RUN)?;
        let [plan, run] = medians(5, [(folder, "ixbuild plan"), (folder, RUN)])?;
        let start = || {
            let before = std::time::UNIX_EPOCH.elapsed()?.as_secs_f64();
            Ok(figure(folder, RUN, STORED)? - before)
        };
        let start = median((0..5).map(|_| start()).collect::<Result<_>>()?);
        println!("| {name} | {plan} | {start:.2} s | {run} |");
    }
    Ok(())
}
