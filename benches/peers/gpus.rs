//! What sharing a server costs beside a shell loop, and how busy a pool of GPUs is kept.

use std::fs;

use crate::Result;
use crate::cost::{medians, once, show};

const SHELL_LOOP: &str = r#"export PORT=$((20000 + RANDOM % 10000)) MODEL=small.gguf THREADS=1 ISL=64 OSL=32
bash benchmarks/serve.sh >/dev/null 2>&1 &
until curl --silent --fail --noproxy '*' 127.0.0.1:$PORT/health; do sleep 0.1; done
for conc in 1 2 3 4 6 8 10 12; do CONC=$conc python3 benchmarks/client.py; done
kill $!; wait"#;

/// Runs the llama.cpp example with no limit. It needs `llama-server`, and a model at `~/models/small.gguf`.
pub fn server() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let (folder, example) = (folder.path(), concat!(env!("CARGO_MANIFEST_DIR"), "/examples/llama-cpp"));
    once(folder, &format!("cp -r '{example}'/. .; sed -i /^stop:/d ixbuild.yaml"))?;
    let [run, by_hand] = medians(3, [(folder, "ixbuild run --force"), (folder, SHELL_LOOP)])?;
    show("Eight concurrencies on one `llama-server`", run, "a shell loop", by_hand);
    let ninth = "sed -i 's/10, 12/10, 12, 16/' ixbuild.yaml; ixbuild run | grep '^1 ran, 8 reused'";
    println!("| Adding a ninth, which alone runs | {} | | |", once(folder, ninth)?);
    Ok(())
}

/// Sixteen jobs sleep for 2 to 5 seconds on 1, 2, 4 and 8 of eight devices that exist only by name.
pub fn packing() -> Result<()> {
    let folder = tempfile::tempdir()?;
    let folder = folder.path();
    fs::create_dir(folder.join("configs"))?;
    fs::write(
        folder.join("configs/ixbuild.yaml"),
        "command: sleep $LENGTH; echo 1 >done\noutputs: [done]\n",
    )?;
    let master = "sleep:\n  scenarios:\n    matrix:\n      - { length: [2, 3, 4, 5], gpus: [1, 2, 4, 8] }\n";
    fs::write(folder.join("configs/sleep-master.yaml"), master)?;
    let (started, gpu_seconds) = (std::time::Instant::now(), f64::from((2 + 3 + 4 + 5) * (1 + 2 + 4 + 8)));
    once(folder, "HIP_VISIBLE_DEVICES=a,b,c,d,e,f,g,h ixbuild run -j 8")?;
    let seconds = started.elapsed().as_secs_f64();
    println!(
        "| Sixteen jobs on eight devices | {seconds:.1} s | | {:.0}% busy |",
        100.0 * gpu_seconds / 8.0 / seconds
    );
    Ok(())
}
