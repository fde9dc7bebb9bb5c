//! The workspaces that are measured.

use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::Command;

use tempfile::TempDir;

use crate::Result;
use crate::cost::once;

const COMMIT: &str = "git -c user.name=bench -c user.email=bench@example.test -c gc.auto=0 commit -qam Edit";
pub const MASTER: &str = "configs/bench-master.yaml";

/// Scripts that share a library, with 100 jobs each, for both ixbuild and Ninja. They are in git.
pub fn sweep(scripts: usize) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let write = |path: &str, text: &str| fs::write(folder.path().join(path), text);
    ["configs", "jobs"].iter().try_for_each(|name| fs::create_dir(folder.path().join(name)))?;
    write("configs/ixbuild.yaml", "command: bash jobs/$NAME.sh\noutputs: [result.json]\n")?;
    write("jobs/lib.sh", "report() { echo \"{\\\"$NAME\\\": $SIZE}\" >\"${OUT:-result.json}\"; }\n")?;
    let mut master = String::new();
    let mut ninja = "rule job\n  command = NAME=$name SIZE=$size OUT=$out bash $in\n".to_owned();
    for name in (0..scripts).map(|script| format!("s{script}")) {
        write(&format!("jobs/{name}.sh"), "source jobs/lib.sh\nreport\n")?;
        let sizes = Vec::from_iter(1..=100);
        writeln!(
            master,
            "{name}:\n  name: {name}\n  scenarios:\n    matrix:\n      - {{ size: {sizes:?} }}"
        )?;
        for size in sizes {
            writeln!(ninja, "build out/{name}/{size}: job jobs/{name}.sh | jobs/lib.sh")?;
            writeln!(ninja, "  name = {name}\n  size = {size}")?;
        }
    }
    write(MASTER, &master)?;
    write("build.ninja", &ninja)?;
    write(".gitignore", "/out\n/.ninja_*\n")?;
    once(folder.path(), &format!("git init -qb main; git add -A; {COMMIT}"))?;
    Ok(folder)
}

/// A sweep of 2,000 jobs with a history. Each commit edits one script, and no entry declares that.
pub fn history(commits: usize) -> Result<TempDir> {
    let (folder, committer) = (sweep(20)?, "committer bench <bench@example.test> 0 +0000");
    let mut stream = String::new();
    for commit in 0..commits {
        let script = format!("source jobs/lib.sh\nreport {commit}\n");
        let parent = if commit == 0 { "from refs/heads/main^0\n" } else { "" };
        write!(stream, "commit refs/heads/main\n{committer}\ndata 4\nEdit\n{parent}")?;
        writeln!(stream, "M 644 inline jobs/s{}.sh\ndata {}\n{script}", commit % 20, script.len())?;
    }
    fs::write(folder.path().join("stream"), stream)?;
    once(folder.path(), "git fast-import --quiet <stream; git reset -q --hard")?;
    Ok(folder)
}

pub fn clone_of(checkout: &Path) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    let cloned =
        Command::new("git").args(["clone", "-q", "--shared"]).args([checkout, folder.path()]).status()?;
    if cloned.success() { Ok(folder) } else { Err(format!("cannot clone {}", checkout.display()).into()) }
}

/// A clone of InferenceX that defers all that lands, with a made-up result for each job as it was some commits ago.
pub fn backlog(checkout: &Path, commits: usize) -> Result<TempDir> {
    let (clone, results) = (clone_of(checkout)?, tempfile::tempdir()?);
    let plan = results.path().join("plan.json");
    let defer = "mkdir -p configs; echo 'defer-landed: true' >configs/ixbuild.yaml";
    let back =
        format!("git remote remove origin; git checkout -qB main; git checkout -q HEAD~{commits}; {defer}");
    once(clone.path(), &format!("{back}; ixbuild plan --format json >{}", plan.display()))?;
    let plan: serde_json::Value = serde_json::from_slice(&fs::read(plan)?)?;
    for job in plan["jobs"].as_array().into_iter().flatten().filter(|job| job["action"] == "run") {
        let (id, model) =
            job["id"].as_str().zip(job["params"]["model-prefix"].as_str()).ok_or("a job has no model")?;
        let folder = results.path().join(id);
        fs::create_dir_all(&folder)?;
        for name in ["results".to_owned(), model.to_owned(), format!("agg_{model}")] {
            fs::write(folder.join(format!("{name}_1.json")), r#"{"score": 1}"#)?;
        }
    }
    once(
        clone.path(),
        &format!("ixbuild import {} --measured HEAD; git checkout -q main", results.path().display()),
    )?;
    Ok(clone)
}

/// Makes a clone's edits part of its base branch.
pub fn land(clone: &Path) -> Result<()> {
    once(clone, &format!("git remote remove origin; git checkout -qB main; {COMMIT}")).map(drop)
}

/// Replaces a file by ten copies of itself, with each line as `vary` gives it for that copy.
pub fn tenfold(file: &Path, vary: impl Fn(&str, usize) -> String) -> Result<()> {
    let (text, vary) = (fs::read_to_string(file)?, &vary);
    let copies = (0..10).flat_map(|copy| text.lines().map(move |line| vary(line, copy) + "\n"));
    Ok(fs::write(file, copies.collect::<String>())?)
}

/// Gives a master config's keys and images other names, so that no two copies share an analysis.
pub fn rename(line: &str, copy: usize) -> String {
    let is_key = line.starts_with(char::is_alphanumeric);
    match line.split_once(':') {
        Some((key, rest)) if is_key => format!("{key}-copy{copy}:{rest}"),
        Some(("  image", image)) => format!("  image: copy{copy}/{}", image.trim().replace('"', "")),
        _ => line.to_owned(),
    }
}

/// Master configs that are each past one limit.
pub fn past_limits() -> [(&'static str, String); 4] {
    let alias = |level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1);
    let axes: String = (0..12).map(|axis| format!("p{axis}: [1, 2, 3, 4, 5], ")).collect();
    [
        ("a file of 1 GB", "# comment\n".repeat(100_000_000)),
        ("a million levels of nesting", format!("k: {}", "[".repeat(1_000_000))),
        ("aliases for 2^40 values", format!("a0: &a0 [x]\n{}", (1..40).map(alias).collect::<String>())),
        ("5^12 jobs", format!("k:\n  scenarios:\n    matrix:\n      - {{ {axes} }}\n")),
    ]
}

/// One job that runs `command`, in a git repository that `setup` has filled.
pub fn one_job(command: &str, setup: &str) -> Result<TempDir> {
    let folder = tempfile::tempdir()?;
    fs::create_dir(folder.path().join("configs"))?;
    fs::write(folder.path().join("job.sh"), command)?;
    fs::write(folder.path().join("configs/ixbuild.yaml"), "command: bash job.sh\noutputs: [result.txt]\n")?;
    fs::write(folder.path().join(MASTER), "job: { scenarios: { matrix: [{ size: 1 }] } }\n")?;
    once(
        folder.path(),
        &format!("echo /result.txt >.gitignore; {setup}; git init -q; git add -A; {COMMIT}"),
    )?;
    Ok(folder)
}
