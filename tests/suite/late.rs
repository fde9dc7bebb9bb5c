//! InferenceX's late layout, on the workspace in `tests/late`, whose launcher and `srtctl` are stand-ins.

use std::collections::BTreeMap;

use serde_json::{Value, json};

use crate::inferencex::MASTER;
use crate::lab::{LOG, Lab};

const POINTS: &str = "benchmarks/single_node/srt-slurm-recipes/dense/points.yaml";
const ROLES: &str = "benchmarks/multi_node/srt-slurm-recipes/split/roles.yaml";
const RUNNERS: &str = "configs/runners.yaml";
const WORKFLOW: &str = "../.github/workflows/benchmark-multinode-tmpl.yml";
const ALL: &str = "clips 1, coder 2+2, dense 3+1, split 1+1, whole 2+1";

const SRTCTL: &str = r#"#!/usr/bin/env bash
set -e
test -f checkout/version
echo "$EXP_NAME" >>"$HOME/ran"
if [[ $EVAL_ONLY != true ]]; then
  eval "$(sed -n 's|/infmax-workspace/||; s/^ *command: //p' "$2")"
elif [[ $IS_MULTINODE == true ]]; then
  bash benchmarks/multi_node/srt_eval.sh
else
  bash benchmarks/single_node/srt_eval.sh
fi
"#;

fn checkout() -> Lab {
    let top = Lab::empty().with("RUNNER_NAME", "east-slurm_0");
    top.write("../bin/srtctl", SRTCTL);
    top.write("../srt-slurm/version", "1\n");
    top.in_folder("srt-slurm").start_git();
    let fixture = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/late/.");
    top.bash(&format!("cp -r '{fixture}' . && chmod +x ../bin/srtctl && git init -q -b main")).exits(0);
    top.git("-c protocol.file.allow=always submodule -q add ../srt-slurm inferencex-e2e/utils/srt-slurm");
    top.commit();
    top.in_folder("work/inferencex-e2e")
}

/// For each key, how many of its throughput jobs and evals are new or changed.
fn changed(lab: &Lab) -> String {
    let mut counts = BTreeMap::<String, [usize; 2]>::new();
    for job in lab.jobs("--base main").iter().filter(|job| job["change"] != "unchanged") {
        counts.entry(job["key"].as_str().unwrap().to_owned()).or_default()
            [usize::from(job["kind"] == "eval")] += 1;
    }
    let show = |(key, [jobs, evals]): (String, [usize; 2])| match evals {
        0 => format!("{key} {jobs}"),
        _ => format!("{key} {jobs}+{evals}"),
    };
    Vec::from_iter(counts.into_iter().map(show)).join(", ")
}

fn rows(lab: &Lab, arguments: &str) -> Vec<Value> {
    let ran = lab.ix(&format!("matrix test-config --config-files {MASTER} --config-keys {arguments}"));
    ran.exits(0).json().as_array().unwrap().clone()
}

fn column(rows: &[Value], fields: &[&str]) -> Value {
    rows.iter().map(|row| Value::from_iter(fields.iter().map(|name| row[name].clone()))).collect()
}

#[test]
fn an_edit_reaches_only_the_jobs_whose_launcher_would_meet_it() {
    let lab = checkout();
    let scripts = |name| format!("benchmarks/multi_node/srt-slurm-recipes/configs/{name}");
    for (file, old, new, expected) in [
        (POINTS, "4096", "2048", "dense 1+1"),
        (POINTS, "chunk: 512", "chunk: 256", "dense 1"),
        (POINTS, "0.8", "0.9", "dense 3+1"),
        (ROLES, "batch: 64", "batch: 32", "split 1"),
        (ROLES, "batch: 16", "batch: 8", "split 0+1"),
        // The eval's row says how many nodes the other variant takes.
        (ROLES, "dedicated", "head", "split 1+1"),
        ("configs/srt-recipes/fixed-sequence-multi.yaml", ".sh", ".sh --more", "split 1"),
        ("configs/srt-recipes/fixed-sequence-multi.yaml", "custom", "other", "split 1+1"),
        ("configs/srt-recipes/telemetry-dcgm.yaml", "1000", "2000", "split 1+1"),
        ("configs/srt-recipes/telemetry-native.yaml", "500", "50", "clips 1, coder 2+2, dense 3+1"),
        (&scripts("store.ini"), "4", "8", "coder 2+2"),
        (&scripts("router.sh"), "one", "two", "split 1+1"),
        (&scripts("spare.sh"), "spare", "idle", ""),
        ("infx/bench/fixed.py", "10", "20", "dense 3, split 1"),
        ("infx/bench/agentic.py", "20", "30", "coder 2, whole 2"),
        ("infx/launch/__main__.py", "--quiet", "-q", ALL),
        ("infx/launch/__main__.py", "Stands in", "It stands in", ""),
        ("infx/results/fixed_sequence.py", "tokens", "words", ""),
        ("infx/evals/task.yaml", "5", "8", "coder 0+2, dense 0+1, split 0+1, whole 0+1"),
        ("infx/evals/kimi_suite.py", "200", "300", "coder 0+1"),
        ("infx/evals/thresholds.yaml", "0.8", "0.7", ""),
        ("infx/golden_al_distribution/coder.yaml", "3.1", "3.2", "coder 2+2"),
        ("infx/golden_al_distribution/other.yaml", "2.4", "2.5", ""),
        ("runners/srt-slurm/patches/1.patch", "5", "2", ALL),
        ("runners/srt-slurm/hooks/g1-west/setup.sh", "on", "off", "dense 3+1"),
        (RUNNERS, "mlx5_1:1", "mlx5_2:1", ALL),
        (RUNNERS, "coder-v1", "coder-v2", "coder 2+2"),
        (RUNNERS, "other-v1", "other-v2", ""),
        (RUNNERS, "[broken]", "[broken, slow]", ""),
        (RUNNERS, "4:00:00", "8:00:00", ""),
        (RUNNERS, "g1-east: [east-slurm_0]", "g1-east: [east-slurm_0, east-slurm_1]", ""),
        (WORKFLOW, "WARMUP=3", "WARMUP=4", "split 1+1, whole 2+1"),
        (WORKFLOW, "The launch step", "It launches", ""),
        (WORKFLOW, "\"60\"", "\"90\"", ""),
        ("../video-generation/harness/steps.txt", "49", "50", "clips 1"),
        ("../video-generation/specs/short.yaml", "24", "48", "clips 1"),
        ("../video-generation/specs/long.yaml", "240", "480", ""),
    ] {
        lab.replace(file, old, new);
        assert_eq!(changed(&lab), expected, "{file}: {old}");
        lab.git("checkout -q :/");
    }
}

#[test]
fn what_a_chosen_file_names_counts_too() {
    let lab = checkout();
    lab.bash(concat!(
        "cd runners/srt-slurm/hooks/g1-west; echo 'python3 \"$(dirname \"$0\")/tune.py\"' >>setup.sh;",
        "echo 'Path(__file__).with_name(\"tune.conf\").read_text()' >tune.py; echo 1 >tune.conf; cd \"$OLDPWD\";",
        "echo 'setup_script: spare.sh' >>configs/srt-recipes/telemetry-dcgm.yaml; cd ../video-generation;",
        "echo 'like: long.yaml' >>specs/short.yaml; echo 1 >../prompts.txt; ln -s ../prompts.txt linked.txt;",
        "ln -s .. harness/loop; git add -A :/; git commit -qm more"
    ))
    .exits(0);
    for (file, old, new, expected) in [
        ("runners/srt-slurm/hooks/g1-west/tune.conf", "1", "2", "dense 3+1"),
        ("benchmarks/multi_node/srt-slurm-recipes/configs/spare.sh", "spare", "idle", "split 1+1"),
        ("../video-generation/specs/long.yaml", "240", "480", "clips 1"),
        ("../prompts.txt", "1", "2", "clips 1"),
    ] {
        lab.replace(file, old, new);
        assert_eq!(changed(&lab), expected, "{file}");
        lab.git("checkout -q :/");
    }
    lab.bash("mkdir ../data; echo 1 >../data/file; ln -s ../data ../video-generation/m; git add -A :/")
        .exits(0);
    lab.commit();
    for second in ["a", "z"].map(|name| format!("../video-generation/{name}")) {
        lab.bash(&format!("ln -s ../data {second}")).exits(0);
        assert_eq!(changed(&lab), "clips 1", "{second}");
        lab.bash(&format!("rm {second}")).exits(0);
    }
}

#[test]
fn a_workflow_or_recipe_that_cannot_be_followed_is_refused() {
    let lab = checkout();
    let variable = |name: &str, value: &str| format!("env:\n  {name}: ${{{{ {value} }}}}\n");
    lab.replace(WORKFLOW, "env:\n", &variable("REGION", "vars.REGION"));
    lab.ix("check --base main").exits(0).says("computes REGION anew");
    lab.git("checkout -q :/");
    for (file, old, new, message) in [
        (WORKFLOW, "env:\n", &*variable("ALIAS", "fromJSON(inputs.config).model"), "computes `ALIAS` by an"),
        (POINTS, "[1024, ", "[256, 1024, ", "differ in length"),
    ] {
        lab.replace(file, old, new);
        lab.ix("check").exits(1).says(message);
        lab.git("checkout -q :/");
    }
    lab.write(WORKFLOW, "");
    lab.ix("check").exits(2).says("has no step that runs");
}

#[test]
fn a_point_that_joins_a_zipped_variant_leaves_the_others_as_they_were() {
    let lab = checkout();
    lab.replace(POINTS, "[1024, ", "[256, 1024, ");
    lab.replace(POINTS, "[\"8\", ", "[\"2\", \"8\", ");
    lab.replace(MASTER, "[8, 32]", "[2, 8, 32]");
    assert_eq!(changed(&lab), "dense 1");
}

#[test]
fn rows_have_their_recipes_nodes_and_evals() {
    let lab = checkout();
    let split = rows(&lab, "split --no-evals");
    assert_eq!(column(&split, &["node-count", "power", "require-power"]), json!([[4, true, true]]));
    assert_eq!(split[0]["srt-recipe"], format!("{ROLES}:override_fast"));
    let eval = column(&rows(&lab, "split --evals-only"), &["eval-conc", "eval-framework", "require-power"]);
    assert_eq!(eval, json!([[16, "lm-eval", null]]));

    // No concurrency reaches 16, and the deployment still gets one eval.
    let whole = rows(&lab, "whole");
    let names = json!([["whole_p1x16_d0x16_conc1", 2, false], ["whole_p1x16_d0x16_conc2", 2, true]]);
    assert_eq!(column(&whole, &["exp-name", "node-count", "run-eval"]), names);
    assert_eq!(column(&rows(&lab, "whole --trim-conc"), &["conc", "eval-conc"]), json!([[[1], 1]]));
    assert_eq!(
        column(&rows(&lab, "whole --smoke"), &["conc", "eval-only"]),
        json!([[[1], null], [[2], true]])
    );
    assert_eq!(rows(&lab, "whole --exp-names whole_p1x16_d0x16_conc1").len(), 1);

    // The dashboard cannot tell the two rows apart, so the vendor's suite runs on the one without offloading.
    let evals = |flags| column(&rows(&lab, flags), &["eval-framework", "kv-offloading"]);
    assert_eq!(evals("coder --evals-only"), json!([["kimi-vendor", "none"], ["lm-eval", "dram"]]));
    assert_eq!(evals("coder --all-evals"), json!([["kimi-vendor", "none"], ["lm-eval", "none"]]));

    let clips = column(&rows(&lab, "clips"), &["exp-name", "conc-list", "conc"]);
    assert_eq!(clips, json!([["clips_video_short_all_g2", [1, 2], null]]));
}

#[test]
fn a_recipe_fingerprint_is_that_of_the_row_and_its_bound_variant() {
    let lab = checkout();
    lab.entry("dense", "");
    lab.entry("clips", "scenario-type: [video-generation],");
    lab.commit();
    let sweep = lab
        .ix(&format!("matrix changelog --changelog-file {LOG} --base-ref HEAD~ --head-ref HEAD"))
        .exits(0)
        .json();
    assert_eq!(sweep["single_node"]["video"][0]["gpus"], 2);

    let mut row = rows(&lab, "dense --no-evals").remove(0);
    row.as_object_mut().unwrap().retain(|name, _| name != "conc" && name != "exp-name");
    let env = json!({
        "ISL": "8192", "OSL": "1024", "MODEL": "lab/Dense", "RANDOM_RANGE_RATIO": "0.8", "USE_CHAT_TEMPLATE": "false",
    });
    let recipe = json!({
        "schema": 2,
        "engine": "sglang",
        "model": { "path": "hf:lab/Dense", "container": "lab/engine:1", "precision": "fp8" },
        "roles": { "agg": { "args": { "tensor-parallel-size": 4, "memory": 0.8, "chunk": 1024 } } },
        "benchmark": { "type": "custom", "command": "bash /infmax-workspace/benchmarks/single_node/srt_fixed_sequence.sh", "env": env },
    });
    let mut both = json!({ "row": row, "recipe": [recipe] });
    both.sort_all_objects();
    lab.write("../../both.json", &both.to_string());
    let digest = lab.bash("sha256sum ../../both.json").exits(0).out;
    assert_eq!(sweep["single_node"]["8k1k"][0]["recipe-fingerprint"], digest[..64]);
}

#[test]
fn check_finds_what_their_planner_rejects() {
    let lab = checkout();
    lab.ix("check").exits(0);
    for (old, new, expected) in [
        ("points.yaml", "gone.yaml", "dense/gone.yaml does not exist"),
        ("override_fast", "override_fats", "did you mean `override_fast`?"),
        ("roles.yaml:override_fast", "roles.yaml", "has 2 variants, and the row names none"),
        ("[8, 32]", "[8, 32, 64]", "serves the point 8k1k-tp4-c64"),
        ("{ tp: 4, ep: 4,", "{ tp: 2, ep: 4,", "has tp 4"),
        ("short.yaml", "absent.yaml", "specs/absent.yaml does not exist"),
        ("num-nodes: 2, ", "", "`num-nodes` is missing"),
        ("[4, 16]", "[4, 4]", "repeats a value"),
        ("tp: 1, dwdp", "tp: 2, dwdp", "`dwdp-size` is out of place"),
        ("NOTE=two", "CONFIG_FILE=two", "names a recipe"),
        ("power: true\n            srt", "powr: true\n            srt", "did you mean `power`?"),
        ("  precision: fp8", "  precision: fp8\n  tp: 8", "unknown field `tp`"),
    ] {
        lab.replace(MASTER, old, new);
        lab.ix("check").exits(1).says(expected);
        lab.git("checkout -q .");
    }
}

#[test]
fn a_new_field_is_passed_on_and_hashed() {
    let lab = checkout();
    lab.replace(MASTER, "{ tp: 4, ep: 4,", "{ tp: 4, ep: 4, draft-depth: 3,");
    assert_eq!(rows(&lab, "dense --no-evals")[2]["draft-depth"], 3);
    assert_eq!(changed(&lab), "dense 1");
}

#[test]
fn entries_retire_keys_and_must_name_video() {
    let lab = checkout();
    let master = lab.read(MASTER);
    lab.write(MASTER, master.split("\nclips:").next().unwrap());
    lab.entry("clips", "retired: true,");
    lab.ix("check --base main").exits(0);
    lab.entry("dense", "retired: true,");
    lab.ix("check --base main").exits(1).says("retires `dense`, which is still a key");
    lab.git("checkout -q .");

    lab.replace("../video-generation/harness/steps.txt", "49", "50");
    lab.entry("clips", "");
    lab.ix("check --base main").exits(1).says("no entry declares 1 job of clips");
    lab.git("checkout -q .");
    lab.ix("changelog add -m Steps --base main").exits(0).says("video-generation");
    lab.ix("check --base main").exits(0);
}

#[test]
fn a_job_runs_the_workflows_launch_step_and_is_then_processed() {
    let lab = checkout();
    lab.ix("run --all").exits(0);
    assert_eq!(lab.ran().split(' ').count(), 14);
    assert_eq!(lab.read("../../cleaned").lines().count(), 28);
    lab.runs("--all", "");

    lab.ix("export --out ../../out").exits(0);
    let published = lab.json("../../out/agg_bmk.json");
    let of_split = published.as_array().unwrap().iter().find(|row| row["note"] == "two words").unwrap();
    assert_eq!((&of_split["warmup"], &of_split["unit"]), (&json!("3"), &json!("tokens")));
    assert_eq!(of_split["recipe_fingerprint"].as_str().unwrap().len(), 64);

    lab.replace("infx/results/fixed_sequence.py", "tokens", "words");
    lab.runs("--all", "").says("Processed: 4");
    lab.replace("infx/evals/thresholds.yaml", "0.8", "0.95");
    lab.ix("run dense").exits(1);
    assert_eq!(lab.ran(), "");
    lab.git("checkout -q .");

    // Neither a waived edit outside the workspace nor the loss of another cluster costs a result.
    lab.replace("../video-generation/harness/steps.txt", "49", "49 ");
    lab.replace(RUNNERS, "g1: [east-slurm_0, g1-west_0]", "g1: [east-slurm_0]");
    lab.ix("changelog add -m Tidy --perf-neutral --base main").exits(0);
    lab.ix("check --base main").exits(0);
    lab.runs("--all", "");
    lab.replace("../video-generation/specs/short.yaml", "24", "48");
    lab.runs("clips", "clips_video_short_all_g2");
}

#[test]
fn a_generator_that_changes_is_reported_and_with_consent_compared() {
    let lab = checkout();
    for (name, flags) in
        [("no-evals", "--no-evals"), ("evals-only", "--evals-only"), ("all-evals", "--all-evals")]
    {
        lab.write(&format!("../../{name}.json"), &json!(rows(&lab, &format!("'*' {flags}"))).to_string());
    }
    let generator = "import os, sys\nprint(open(os.path.expanduser(f'~/{sys.argv[-1][2:]}.json')).read())\n";
    lab.write("infx/matrix/generate.py", generator);
    lab.commit();
    assert_eq!(lab.findings("--base main --allow-generator", "generator-drift"), [] as [Value; 0]);

    lab.replace("infx/matrix/generate.py", ".read()", ".read().replace('\"gpus\":2', '\"gpus\":4')");
    lab.ix("check --base main").exits(0).says("generator-drift").says("--allow-generator");
    lab.ix("check --base main --allow-generator").exits(1).says("gpus: 2 -> 4");
    assert_eq!(lab.findings("--allow-generator", "generator-drift")[0]["keys"], json!(["clips"]));
}

#[test]
fn a_run_of_their_own_workflow_is_imported_by_its_fingerprints_and_eval_suites() {
    let lab = checkout();
    lab.ix("run dense/8k1k-tp4-c8 --out ../../made").exits(0);
    let made =
        lab.bash("cat ../../made/dense/*/agg_*.json && rm -r ../.git/ixbuild .ixcache").exits(0).json();
    let row = |fingerprint: &Value| json!({ "conc": 8, "recipe_fingerprint": fingerprint }).to_string();
    lab.write("../../run/bmk_one/agg_one.json", &row(&made["recipe_fingerprint"]));
    lab.write("../../run/bmk_two/agg_two.json", &row(&json!("f".repeat(64))));
    let meta = json!({
        "hw": "cluster:g1-east", "infmax_model_prefix": "kimik3", "framework": "sglang", "precision": "fp8", "conc": 4,
    });
    for suite in ["lm-eval_", "kimi-vendor_kimi_tool_call_schema_full"] {
        let artifact = format!("eval_kimik3_tp8_conc4_kvnone_spec-mtp_fp8_{suite}_1");
        lab.write(&format!("../../run/{artifact}/meta_env.json"), &meta.to_string());
        let score = if suite.contains("kimi") { 0.9 } else { 0.1 };
        let results = json!({ "results": { "task": { "exact_match,strict": score } } });
        lab.write(&format!("../../run/{artifact}/results.json"), &results.to_string());
    }
    let ran = lab.ix("reuse-sweep-run 7 --from ../../run --measured HEAD");
    ran.says("below the threshold of 0.8").says("is that of no job of the measured tree");
    let reused = lab.jobs("").into_iter().filter(|job| job["action"] == "reuse").map(|job| job["id"].clone());
    assert_eq!(
        Value::from_iter(reused),
        json!(["dense/8k1k-tp4-c8", "coder/eval-kimi-vendor-agentic-tp8-mtp-c4"])
    );
}
