//! Measures ixbuild beside its peers, in one run: `cargo bench [-- INFERENCEX_CHECKOUT]`.
//!
//! It needs `ninja` and GNU `time` and, for InferenceX's script, Python with pydantic and PyYAML.

use std::error::Error;
use std::fmt::Write;
use std::fs;
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Instant;

type Result<T> = std::result::Result<T, Box<dyn Error>>;

const IXBUILD: &str = env!("CARGO_BIN_EXE_ixbuild");
const ROUNDS: usize = 3;

#[derive(Clone, Copy)]
struct Cost {
    seconds: f64,
    megabytes: f64,
}

fn once(folder: &Path, command: &[&str]) -> Result<Cost> {
    let (peak, start) = (tempfile::NamedTempFile::new()?, Instant::now());
    let mut time = Command::new("time");
    time.args(["-f", "%M", "-o"]).arg(peak.path()).args(command).current_dir(folder).stdout(Stdio::null());
    let output = time
        .env_remove("IXBUILD_REMOTE")
        .env_remove("IXBUILD_SCOPE")
        .env("PYTHONDONTWRITEBYTECODE", "1")
        .output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(Cost {
        seconds: start.elapsed().as_secs_f64(),
        megabytes: fs::read_to_string(peak.path())?.trim().parse::<f64>()? / 1000.0,
    })
}

fn median(folder: &Path, command: &[&str]) -> Result<Cost> {
    let mut costs = (0..ROUNDS).map(|_| once(folder, command)).collect::<Result<Vec<_>>>()?;
    costs.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
    Ok(costs[ROUNDS / 2])
}

fn show(work: &str, own: Cost, peer_name: &str, peer: Cost) {
    let ratio = own.seconds / peer.seconds;
    let ratio =
        if ratio < 1.0 { format!("{:.1}× as fast", 1.0 / ratio) } else { format!("{ratio:.1}× as long") };
    println!(
        "| {work} | {:.2} s, {:.0} MB | {peer_name}: {:.2} s, {:.0} MB | {ratio} |",
        own.seconds, own.megabytes, peer.seconds, peer.megabytes
    );
}

/// Scripts that share a library, with 100 jobs each, for both tools.
fn sweep(scripts: usize) -> Result<tempfile::TempDir> {
    let folder = tempfile::tempdir()?;
    let write = |path: &str, text: &str| fs::write(folder.path().join(path), text);
    ["configs", "jobs"].iter().try_for_each(|name| fs::create_dir(folder.path().join(name)))?;
    write("configs/ixbuild.yaml", "command: bash jobs/$NAME.sh\noutputs: [result.json]\n")?;
    write("jobs/lib.sh", "report() { echo \"{\\\"size\\\": $SIZE}\" >\"${OUT:-result.json}\"; }\n")?;
    let (mut master, mut ninja) =
        (String::new(), "rule job\n  command = SIZE=$size OUT=$out bash $in\n".to_owned());
    for script in 0..scripts {
        write(&format!("jobs/s{script}.sh"), "source jobs/lib.sh\nreport\n")?;
        writeln!(
            master,
            "k{script}:\n  name: s{script}\n  scenarios:\n    matrix:\n      - {{ size: {:?} }}",
            Vec::from_iter(1..=100)
        )?;
        (1..=100).try_for_each(|size| {
            writeln!(
                ninja,
                "build out/s{script}/{size}: job jobs/s{script}.sh | jobs/lib.sh\n  size = {size}"
            )
        })?;
    }
    write("configs/bench-master.yaml", &master)?;
    write("build.ninja", &ninja)?;
    Ok(folder)
}

fn inferencex(checkout: &Path) -> Result<()> {
    let arguments = ["full-sweep", "--config-files", "configs/amd-master.yaml", "configs/nvidia-master.yaml"];
    let script = median(
        checkout,
        &[&["python3", "utils/matrix_logic/generate_sweep_configs.py"][..], &arguments].concat(),
    )?;
    show(
        "`matrix full-sweep` of InferenceX",
        median(checkout, &[&[IXBUILD, "matrix"][..], &arguments].concat())?,
        "its script",
        script,
    );
    show("`plan` of InferenceX", median(checkout, &[IXBUILD, "plan"])?, "its script", script);
    Ok(())
}

fn main() -> Result<()> {
    println!("| Work | ixbuild | Beside | Ratio |\n|---|---|---|---|");
    std::env::args()
        .skip(1)
        .filter(|argument| !argument.starts_with("--"))
        .try_for_each(|checkout| inferencex(Path::new(&checkout)))?;

    let (small, large) = (sweep(20)?, sweep(200)?);
    let (small, large) = (small.path(), large.path());
    let plan = median(large, &[IXBUILD, "plan"])?;
    show("`plan` of 20,000 jobs, empty store", plan, "`ninja -n`", median(large, &["ninja", "-n"])?);
    show("The same", plan, "2,000 jobs", median(small, &[IXBUILD, "plan"])?);
    show(
        "`run` of 2,000 trivial jobs",
        once(small, &[IXBUILD, "run"])?,
        "`ninja -j1`",
        once(small, &["ninja", "-j1"])?,
    );
    show(
        "`plan` of 2,000 jobs, full store",
        median(small, &[IXBUILD, "plan"])?,
        "`ninja -n`",
        median(small, &["ninja", "-n"])?,
    );
    Ok(())
}
