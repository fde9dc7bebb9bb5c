//! The built-in presets, on a checkout in InferenceX's layout with a stand-in launcher.

use serde_json::{Value, json};

use crate::lab::{LOG, Lab, SETTINGS};

pub const MASTER: &str = "configs/nvidia-master.yaml";

const LAUNCHER: &str = r#"source benchmarks/lib.sh
echo "$RESULT_FILENAME" >>"$HOME/ran"
if [[ $EVAL_ONLY == true ]]; then
  evaluate
elif [[ $IS_MULTINODE == true ]]; then
  for conc in $CONC_LIST; do
    if [[ $IS_AGENTIC == 1 ]]; then suffix=conc$conc; else suffix=c${conc}_gpus_8_ctx_4_gen_4; fi
    measure "$conc" >"${RESULT_FILENAME}_$suffix.json"
  done
else
  measure "$CONC" >"$RESULT_FILENAME.json"
fi
"#;
const LIBRARY: &str = r#"measure() {
  echo "{\"conc\": $1, \"num_requests_successful\": 1, \"tput_per_gpu\": $(($1 * 100)), \"median_intvty\": $((256 / $1))}"
}
evaluate() { echo '{"results": {}}' >results_task.json; }
"#;

fn key(name: &str, more: &str, scenarios: &str) -> String {
    format!(
        "{name}:\n  image: a/b:1\n  model: org/m\n  model-prefix: m\n  runner: cluster:g1-lab\n  precision: fp8\n  framework: engine\n{more}  scenarios:\n{scenarios}"
    )
}

fn scenarios(row: &str, agentic: bool) -> String {
    let fixed = format!(
        "    fixed-seq-len:\n      - isl: 8192\n        osl: 1024\n        search-space:\n          - {{ {row}, conc-list: [4, 16] }}\n"
    );
    let coding = format!(
        "    agentic-coding:\n      - search-space:\n          - {{ {row}, kv-offloading: none, conc-list: [2] }}\n"
    );
    fixed + if agentic { &coding } else { "" }
}

/// `single` and `wide` share a curve; `multi` has several nodes.
pub fn checkout() -> Lab {
    let lab = Lab::empty().with("RUNNER_NAME", "g1-lab_0");
    let workers = "prefill: { num-worker: 1, tp: 4, ep: 1, dp-attn: false }, decode: { num-worker: 1, tp: 4, ep: 1, dp-attn: false }";
    let keys = [
        key("single", "  multinode: false\n", &scenarios("tp: 4", true)),
        key("wide", "  multinode: false\n", &scenarios("tp: 8", false)),
        key(
            "multi",
            "  multinode: true\n  disagg: true\n  kv-p2p-transfer: wire\n",
            &scenarios(workers, true),
        ),
    ];
    lab.write(MASTER, &keys.concat());
    lab.write("configs/runners.yaml", "labels:\n  cluster:g1-lab: [g1-lab_0]\nhardware:\n  cluster:g1-lab: { gpus-per-node: 8, available-cpu-dram-mib: 1_000_000 }\n");
    lab.write(".github/workflows/benchmark-tmpl.yml", "env:\n  RATIO: '0.8'\n  SALLOC_EXCLUDE: node1\n");
    lab.write("runners/launch_g1-lab.sh", LAUNCHER);
    lab.write("benchmarks/lib.sh", LIBRARY);
    lab.write("utils/process_result.py", "import os, shutil\nname = os.environ['RESULT_FILENAME'] + '.json'\nshutil.copy(name, 'agg_' + name)\n");
    lab.write(LOG, "");
    lab.start_git();
    lab
}

#[test]
fn every_kind_of_job_runs_and_keeps_its_outputs() {
    let lab = checkout();
    lab.ix("run --all --out ../out").exits(0);
    let mut kinds = std::collections::BTreeSet::new();
    for job in lab.jobs("") {
        let files = crate::lab::files_under(&lab.outside("out").join(job["id"].as_str().unwrap()));
        let (start, count) = match (job["kind"].as_str().unwrap(), job["scenario"].as_str().unwrap()) {
            ("eval", _) => ("results_", 1),
            (_, "agentic-coding") => ("m_", 1),
            _ => ("agg_m_", job["params"]["conc"].as_array().map_or(1, Vec::len)),
        };
        let starting = |start| {
            files.iter().filter(|own| own.file_name().unwrap().to_str().unwrap().starts_with(start)).count()
        };
        let raw = if start == "agg_m_" { starting("m_") } else { 0 };
        assert!(job["action"] == "reuse" && job["process"] == "reuse", "{job}");
        assert!(
            starting(start) == count && files.len() == count + raw && [0, count].contains(&raw),
            "{files:?}"
        );
        kinds.insert((start, job["key"] == "multi"));
    }
    assert_eq!(kinds.len(), 6);
}

#[test]
fn an_edit_of_the_processing_script_runs_on_any_machine_and_measures_nothing() {
    let lab = checkout();
    lab.ix("run --all").exits(0);
    lab.ran();
    lab.append("utils/process_result.py", "open('power_validation_' + name, 'w').write('{}')\n");
    lab.ix("check --base main").exits(0);
    lab.with("RUNNER_NAME", "hosted").runs("--base main --out ../out", "").says("0 ran, 5 reused");
    assert_eq!(crate::lab::files_under(&lab.outside("out/single/8k1k-tp4-c4")).len(), 3);
}

#[test]
fn an_edit_that_only_evals_reach_is_declared_for_them_alone() {
    let lab = checkout();
    lab.replace("benchmarks/lib.sh", "results_task", "results_other");
    lab.ix("changelog add -m Evals").exits(0).says("evals-only: true");
    assert!(lab.planned("--base main", "kind").split(' ').all(|kind| kind == "eval"));
    lab.ix("check --base main").exits(0);
}

#[test]
fn an_entry_names_only_the_scenario_that_changes() {
    let lab = checkout();
    lab.replace(MASTER, "conc-list: [2]", "conc-list: [2, 3]");
    lab.ix("changelog add -m More").exits(0).says("scenario-type:\n    - agentic-coding");
}

#[test]
fn the_workflows_values_count_unless_they_steer_scheduling() {
    let lab = checkout();
    lab.replace(".github/workflows/benchmark-tmpl.yml", "node1", "node2");
    assert_eq!(lab.planned("--base main", "key"), "");
    lab.replace(".github/workflows/benchmark-tmpl.yml", "0.8", "0.9");
    assert!(
        lab.planned("--base main", "key").contains("single")
            && !lab.planned("--base main", "key").contains("multi")
    );
}

#[test]
fn a_bad_row_blocks_its_key_alone() {
    let lab = checkout();
    lab.replace(MASTER, "tp: 8, conc-list: [4, 16]", "tp: 8, conc-start: 0, conc-end: 4");
    lab.ix("check").exits(1).says("conc-start").says("nvidia-master.yaml:");
    assert!(lab.jobs("").iter().all(|job| (job["action"] == "blocked") == (job["key"] == "wide")));
}

#[test]
fn matrix_prints_the_planners_rows() {
    let lab = checkout();
    let rows = lab.ix(&format!("matrix full-sweep --config-files {MASTER} --no-evals")).exits(0).json();
    let point = |row: &Value| json!([row["exp-name"], row["tp"], row["conc"]]).to_string();
    let printed: std::collections::BTreeSet<_> = rows.as_array().unwrap().iter().map(point).collect();
    assert_eq!(
        printed,
        lab.jobs("")
            .iter()
            .filter(|job| job["kind"] == "throughput")
            .map(|job| point(&job["params"]))
            .collect()
    );
}

#[test]
fn trimming_keeps_the_lowest_concurrency() {
    let jobs = checkout().jobs("wide multi --trim-conc");
    let lists = jobs
        .iter()
        .filter(|job| job["kind"] == "throughput" && job["scenario"] == "fixed-seq-len")
        .map(|job| job["params"]["conc"].clone());
    assert_eq!(lists.collect::<Value>(), json!([4, [4]]));
}

#[test]
fn a_curve_that_two_keys_share_is_exported_whole_or_not_at_all() {
    let lab = checkout();
    lab.ix("run wide").exits(0);
    lab.ix("export wide --out ../export").exits(1).says("single/");
    assert!(!lab.outside("export").exists());
    lab.ix("export wide --out ../export --partial").exits(0);
    assert_eq!(lab.json("../export/agg_bmk.json").as_array().unwrap().len(), 2);
    lab.ix("run single").exits(0);
    lab.ix("export wide --out ../export").exits(0);
    let rows = lab.json("../export/agg_bmk.json");
    assert_eq!((rows.as_array().unwrap().len(), &rows[0]["ixbuild"]["machine"]), (4, &json!("g1-lab_0")));
    lab.bash("ls ../export/outputs/eval_*/results_task.json").exits(0);
}

#[test]
fn the_preset_that_init_writes_gives_the_same_plan() {
    let lab = checkout();
    let built_in = lab.planned("", "fingerprint");
    lab.ix("init").exits(0).says(SETTINGS);
    assert_eq!(lab.planned("", "fingerprint"), built_in);
}

#[test]
fn an_allocation_that_a_launcher_leaves_is_cancelled() {
    let lab = checkout();
    for program in ["salloc", "scancel", "squeue"] {
        lab.write(&format!("../bin/{program}"), "#!/bin/sh\necho \"${0##*/} $*\" >>\"$HOME/slurm\"\n");
    }
    lab.bash("chmod +x ../bin/*").exits(0);
    lab.append("runners/launch_g1-lab.sh", "salloc --no-shell\n");
    lab.ix("run single/8k1k-tp4-c4").exits(0);
    let calls = lab.read("../slurm");
    assert!(
        calls.lines().nth(1).is_some_and(|own| own.starts_with("scancel") && own.ends_with("g1-lab_0")),
        "{calls}"
    );
}

#[test]
fn a_pin_that_the_launcher_would_ignore_is_refused() {
    let lab = checkout();
    lab.write(MASTER, &lab.read(MASTER).replace("a/b:1", "127.0.0.1:9/b:1"));
    lab.ix("lock single").exits(2).says("never reads IMAGE_DIGEST");
    lab.write("configs/ixbuild.lock", &format!("images:\n  127.0.0.1:9/b:1: sha256:{}\n", "a".repeat(64)));
    lab.ix("run single").exits(2).says("never reads IMAGE_DIGEST");
    lab.append("runners/launch_g1-lab.sh", "echo \"$IMAGE_DIGEST\" >image-digest.txt\n");
    lab.ix("run single").exits(0);
}
