//! Measures ixbuild beside its peers, in one run: `cargo bench --bench peers [-- INFERENCEX_CHECKOUT]`. With the argument
//! `observing` it measures jobs beside their runs by hand, and large inputs. With `gpus` it measures a shared server and
//! the packing of GPUs.
//!
//! It needs git, `ninja`, GNU `time`, hyperfine, jq and Python and, for InferenceX's script, pydantic and PyYAML.

mod cost;
mod gpus;
mod observing;
mod workspaces;

use std::path::Path;

use cost::{medians, once, show};

type Result<T> = std::result::Result<T, Box<dyn std::error::Error>>;

const ROUNDS: usize = 7;
const MASTERS: [&str; 2] = ["configs/amd-master.yaml", "configs/nvidia-master.yaml"];
const SCRIPT: &str = "benchmarks/single_node/fixed_seq_len/dsr1_fp8_h200.sh";
const PLAN: &str = "ixbuild plan";
const FIRST_PLAN: &str = "rm -f .ixcache/analyses; ixbuild plan";

fn inferencex(checkout: &Path) -> Result<()> {
    let [plain, jobs, entries] = [(); 3].map(|()| workspaces::clone_of(checkout));
    let (plain, jobs, entries) = (plain?, jobs?, entries?);
    let (plain, jobs, entries) = (plain.path(), jobs.path(), entries.path());
    let arguments = format!("full-sweep --config-files {}", MASTERS.join(" "));
    let script = format!("python3 -B utils/matrix_logic/generate_sweep_configs.py {arguments}");
    let matrix = format!("ixbuild matrix {arguments}");
    // Each round edits the script anew, so that nothing remembered answers for it.
    let edit = format!("echo \"tool $RANDOM$$\" >>{SCRIPT}; ixbuild");
    let (plan, check) = (format!("{edit} plan --base HEAD"), format!("{edit} check --base HEAD || true"));
    let undo = format!("git checkout -q {SCRIPT} {}", MASTERS[1]);
    let one_key = format!(
        "{undo}; sed -i \"0,/^  image: [a-z]/s//&$RANDOM$$/\" {}; ixbuild plan --base HEAD",
        MASTERS[1]
    );
    let first_one_key = format!("rm -f .ixcache/analyses; {one_key}");
    let lines = [&script, &matrix, FIRST_PLAN, PLAN, &plan, &check, &one_key, &first_one_key, &undo];
    let [script, matrix, first, repeat, plan, check, one_key, first_one_key, _] =
        medians(ROUNDS, lines.map(|line| (plain, line)))?;
    show("`matrix full-sweep` of InferenceX", matrix, "its script", script);
    show("First `plan` of InferenceX", first, "its script", script);
    show("Repeated `plan` of InferenceX", repeat, "its script", script);
    show("`plan --base`, one script edited", plan, "its script", script);
    show("`check --base`, one script edited", check, "its script", script);
    show("`plan --base`, one key edited", one_key, "its script", script);
    show("First `plan --base`, one key edited", first_one_key, "its script", script);

    MASTERS.iter().try_for_each(|file| workspaces::tenfold(&jobs.join(file), workspaces::rename))?;
    workspaces::tenfold(&entries.join("perf-changelog.yaml"), |line, _| line.to_owned())?;
    workspaces::land(entries)?;
    let backlog = workspaces::backlog(checkout, 80)?;
    let folders = [plain, backlog.path(), jobs, entries];
    let [plain_plan, backlog, jobs, entries] = medians(3, folders.map(|folder| (folder, FIRST_PLAN)))?;
    show("First `plan`, with results that are 80 commits old", backlog, "an empty store", plain_plan);
    show("First `plan`, ten times its jobs", jobs, "as it is", plain_plan);
    show("First `plan`, ten times its changelog", entries, "as it is", plain_plan);
    show("`audit` of InferenceX", once(plain, "ixbuild audit")?, "one first `plan`", plain_plan);
    Ok(())
}

fn history() -> Result<()> {
    let (short, long) = (workspaces::history(1_000)?, workspaces::history(10_000)?);
    let [short, long] = medians(3, [&short, &long].map(|folder| (folder.path(), "ixbuild audit")))?;
    show("`audit` of 10,000 commits", long, "1,000 commits", short);
    Ok(())
}

fn ninja() -> Result<()> {
    let (small, large) = (workspaces::sweep(20)?, workspaces::sweep(200)?);
    let (small, large) = (small.path(), large.path());
    let [run, build] = medians(1, [(small, "ixbuild run"), (small, "ninja -j1")])?;
    show("`run` of 2,000 trivial jobs", run, "`ninja -j1`", build);
    let [plan, dry_run] = medians(ROUNDS, [(large, PLAN), (large, "ninja -n")])?;
    show("`plan` of 20,000 jobs, empty store", plan, "`ninja -n`", dry_run);
    once(large, "ixbuild run --jobs 4; ninja")?;
    let [plan, dry_run] = medians(ROUNDS, [(large, PLAN), (large, "ninja -n")])?;
    show("`plan` of 20,000 jobs, full store", plan, "`ninja -n`", dry_run);

    let away = tempfile::tempdir()?;
    let export = format!("ixbuild export --out {}", away.path().display());
    let [new, again] = [once(large, &export)?, once(large, &export)?];
    show("`export` of 20,000 results over an earlier one", again, "to a new folder", new);
    let clone = workspaces::clone_of(large)?;
    let import = once(clone.path(), &format!("ixbuild import {} --measured HEAD", away.path().display()))?;
    show("`import` of 20,000 results", import, "their `export`", new);
    Ok(())
}

fn limits() -> Result<()> {
    let folder = workspaces::sweep(1)?;
    for (what, master) in workspaces::past_limits() {
        std::fs::write(folder.path().join(workspaces::MASTER), master)?;
        println!("| Refusing {what} | {} | | |", once(folder.path(), "ixbuild plan 2>&1 | grep limit")?);
    }
    Ok(())
}

fn main() -> Result<()> {
    if std::env::args().any(|argument| argument == "observing") {
        return observing::disturbance().and_then(|()| observing::large_inputs());
    }
    println!("| Work | ixbuild | Beside | Ratio |\n|---|---|---|---|");
    if std::env::args().any(|argument| argument == "gpus") {
        return gpus::packing().and_then(|()| gpus::server());
    }
    let mut checkouts = std::env::args().skip(1).filter(|argument| !argument.starts_with("--"));
    checkouts.try_for_each(|checkout| inferencex(Path::new(&checkout)))?;
    [history, limits, ninja].iter().try_for_each(|measure| measure())
}
