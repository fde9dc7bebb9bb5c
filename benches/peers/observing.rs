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
    println!("\n| Job | By hand | Observed |\n|---|---|---|");
    let timed = |work: &str| {
        format!("start=${{EPOCHREALTIME/./}}\n{work}\necho $((${{EPOCHREALTIME/./}} - start)) >result.txt\n")
    };
    let imports = "/usr/bin/python3 -c 'import asyncio, decimal, email.mime.text, http.server, json, sqlite3, unittest'";
    let files = "/usr/bin/python3 -c 'import os\nall = [top + \"/\" + name for top, _, names in os.walk(\"/usr/include\") for name in names][:2000]\nfor name in all * ROUNDS: os.stat(name); open(name, \"rb\").read()'";
    let hyperfine = "hyperfine -N --runs 200 --export-json times.json 'cat job.sh' >/dev/null 2>&1\n\
                     jq '.results[0].median * 1e6' times.json >result.txt\n";
    for (name, script) in [
        ("Computes", timed("awk 'BEGIN { for (i = 0; i < 5e6; i++) sum += i }'")),
        ("Python imports 200 modules", timed(imports)),
        ("Reads 2,000 files ten times each", timed(&files.replace("ROUNDS", "10"))),
        ("Reads 2,000 files once each", timed(&files.replace("ROUNDS", "1"))),
        ("hyperfine's median for `cat`", hyperfine.to_owned()),
        ("Starts 200 processes that all differ", timed("for n in {1..200}; do /bin/true $n; done")),
    ] {
        let folder = workspaces::one_job(&script, "echo /times.json >>.gitignore")?;
        let ways = [("env -i PATH=$PATH HOME=$HOME bash job.sh", "result.txt"), (RUN, STORED)];
        let mut rounds = [[0.0; 2]; PAIRS];
        for (round, times) in rounds.iter_mut().enumerate() {
            for way in [round % 2, 1 - round % 2] {
                times[way] = figure(folder.path(), ways[way].0, ways[way].1)?;
            }
        }
        let over = 100.0 * (median(rounds.iter().map(|times| times[1] / times[0]).collect()) - 1.0);
        let by_hand = median(rounds.iter().map(|times| times[0] / 1000.0).collect());
        println!("| {name} | {by_hand:.1} ms | {over:+.1}% |");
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
