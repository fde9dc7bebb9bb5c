use serde_json::{Value, json};

use crate::inferencex::{MASTER, checkout};
use crate::lab::{Lab, SETTINGS};

fn row(tp: u32, conc: u32) -> Value {
    json!({ "hw": "cluster:g1-lab", "infmax_model_prefix": "m", "framework": "engine", "precision": "fp8", "isl": 8192, "osl": 1024, "tp": tp, "conc": conc, "tput_per_gpu": 5 })
}

fn upload(lab: &Lab, name: &str, row: &Value) {
    lab.write(&format!("../run/bmk_{name}_g1-lab_0/agg_{name}.json"), &row.to_string());
}

fn scores(score: f64) -> String {
    json!({ "results": { "sums": { "exact_match,strict": score, "exact_match_stderr,strict": 0.01 } } })
        .to_string()
}

fn import(lab: &Lab, arguments: &str) -> crate::lab::Ran {
    lab.ix(&format!("reuse-sweep-run 9 --from ../run {arguments}"))
}

#[test]
fn rows_are_taken_while_their_inputs_are_todays() {
    let lab = checkout();
    let measured = lab.commit();
    [(4, 4), (4, 16), (8, 4), (8, 16)]
        .into_iter()
        .for_each(|(tp, conc)| upload(&lab, &format!("{tp}-{conc}"), &row(tp, conc)));
    lab.replace(MASTER, "a/b:1", "a/b:2");
    lab.commit();
    import(&lab, &format!("--measured {measured}")).exits(0).says("took 2, refused 2").says("a/b:1 -> a/b:2");
    import(&lab, &format!("--measured {measured}")).exits(0).says("had 2 already");
    lab.ix("why wide").says("imported").says("g1-lab_0");
    lab.ix("export wide --partial --out ../export").exits(0);
    assert_eq!(lab.json("../export/agg_bmk.json")[0]["tput_per_gpu"], 5);
}

#[test]
fn rows_are_matched_by_their_recipe_fingerprint_and_evals_by_topology() {
    let lab = checkout();
    let environment = "echo \"$RECIPE_FINGERPRINT\" >\"$HOME/fingerprint\"\n";
    lab.append(
        "runners/launch_g1-lab.sh",
        &format!("[[ $EVAL_ONLY == true || $IS_AGENTIC == 1 ]] || {environment}"),
    );
    lab.commit();
    lab.cloned("other").ix("run multi").exits(0);
    let point = |conc: u32| json!({ "recipe_fingerprint": lab.read("../fingerprint").trim(), "conc": conc });
    upload(&lab, "first", &point(4));
    import(&lab, "--measured HEAD").exits(0).says("[4] of [4, 16]");
    upload(&lab, "second", &point(16));
    lab.write("../run/eval_x/meta_env.json", &row(8, 16).to_string());
    lab.write("../run/eval_x/results_task.json", &scores(0.9));
    import(&lab, "--measured HEAD").exits(0).says("took 2, refused 0");
}

#[test]
fn ambiguous_rows_and_refreshed_jobs_are_refused() {
    let lab = checkout();
    let (mut retried, mut vague) = (row(8, 4), row(4, 4));
    retried["tput_per_gpu"] = 6.into();
    vague["tp"] = Value::Null;
    [("a", row(8, 4)), ("b", retried), ("c", vague), ("d", row(8, 16))]
        .iter()
        .for_each(|(name, row)| upload(&lab, name, row));
    lab.entry("wide", "");
    lab.commit();
    import(&lab, "--measured HEAD~1")
        .exits(0)
        .says("took 0")
        .says("several attempts")
        .says("a row is ambiguous")
        .says("refreshed by");
}

#[test]
fn a_pull_requests_run_needs_its_trial_merge_established() {
    let lab = checkout();
    upload(&lab, "a", &row(8, 4));
    lab.git("switch -qc pull");
    lab.write("notes", "");
    lab.commit();
    lab.git("switch -q main");
    import(&lab, "--measured pull").exits(2).says("trial merge");
    lab.replace("benchmarks/lib.sh", "100", "200");
    lab.commit();
    lab.git("revert --no-edit HEAD");
    import(&lab, "--measured pull --merged-into HEAD~1")
        .exits(0)
        .says("the base branch changed benchmarks/lib.sh");
    import(&lab, "--measured pull --merged-into HEAD").exits(0).says("took 1");
}

#[test]
fn jobs_that_inferencex_would_have_failed_are_refused() {
    let lab = checkout();
    lab.write("utils/evals/thresholds.yaml", "default: { sums: 0.5 }\nmodels: { m: { sums: 0.95 } }\n");
    lab.commit();
    lab.write("../run/eval_x/meta_env.json", &row(8, 16).to_string());
    let agentic = |errors: u32, replay: Option<u32>| {
        let mut own = row(4, 2);
        (own["isl"], own["osl"], own["num_requests_successful"]) = (Value::Null, Value::Null, 90.into());
        own["request_accounting"] = json!({ "records_error_dropped": errors });
        lab.write("../run/bmk_agentic_x/x.json", &own.to_string());
        lab.write("../run/agentic_x/benchmark.log", "");
        if let Some(errors) = replay {
            let summary = json!({ "request_count": { "avg": 90 }, "error_request_count": { "avg": errors } });
            lab.write("../run/agentic_x/aiperf_artifacts/profile_export_aiperf.json", &summary.to_string());
        }
        import(&lab, "--measured HEAD --dry-run").exits(0)
    };
    lab.write("../run/eval_x/results_task.json", &scores(0.94));
    agentic(10, None).says("did not finish").says("scored 0.9400 on sums, below the threshold of 0.95");
    agentic(11, Some(0)).says("11 of its 101 requests failed");
    agentic(0, Some(30)).says("30 of its 120 requests failed");
    lab.write("../run/eval_x/results_task.json", &scores(0.95));
    agentic(10, Some(10)).says("would take 2, refused 0");
}

#[test]
fn an_old_run_is_a_baseline_where_landed_edits_are_deferred() {
    let lab = checkout();
    let measured = lab.commit();
    upload(&lab, "a", &row(8, 4));
    lab.replace("benchmarks/lib.sh", "100", "200");
    lab.commit();
    import(&lab, &format!("--measured {measured}")).exits(0).says("took 0");
    lab.write(SETTINGS, "defer-landed: true\n");
    import(&lab, &format!("--measured {measured}")).exits(0).says("took 1 (1 behind)");
    assert_eq!(lab.jobs("wide/8k1k-tp8-c4")[0]["behind"], true);
}

#[test]
fn a_folder_is_stored_as_the_results_of_its_commit() {
    let lab = Lab::new();
    lab.write("../old/teal/size1/result.json", "{\"speed\": 1}");
    lab.write("../old/red/size1/logs/run.txt", "");
    lab.write("../old/red/size1/result.json", "{}");
    lab.append("jobs/red.sh", "env echo\n");
    lab.commit();
    lab.ix("import ../old --measured HEAD~1 --dry-run").exits(0).says("would take 2");
    lab.ix("import ../old --measured HEAD~1").exits(0).says("took 2");
    lab.ix("import ../old --measured HEAD~1").exits(0).says("took 0").says("had 2 already");
    lab.ix("why teal").says("imported");
    lab.write("../old/teal/size1/result.json", "{\"speed\": 2}");
    lab.write("../old/teal/size9/result.json", "{}");
    lab.bash("ln -s /etc/hostname ../old/red/size1/link").exits(0);
    lab.ix("import ../old --measured HEAD~1")
        .exits(1)
        .says("took 1")
        .says("no such job")
        .says("link is no plain file");
    lab.runs("--out ../out", "red1 red2");
    assert_eq!(lab.json("../out/teal/size1/result.json")["speed"], 2);
    lab.ix("import ../old/teal --measured HEAD").exits(2).says("run --out");
}

#[test]
fn a_runs_id_stands_for_what_it_reused_too() {
    let lab = Lab::new();
    std::fs::create_dir(lab.outside("shared")).unwrap();
    let lab = lab.with("IXBUILD_REMOTE", lab.outside("shared"));
    let pull = lab.cloned("pull").with("IXBUILD_SCOPE", "pr-7");
    for (run, names, expected) in [("101", "red", "red1 red2"), ("102", "red", ""), ("103", "", "teal1")] {
        pull.with("IXBUILD_RUN_ID", run).runs(names, expected);
    }
    let main = lab.with("IXBUILD_SCOPE", "trusted");
    main.ix("reuse-sweep-run 104 --pr 7").exits(1).says("run `104`");
    main.ix("reuse-sweep-run 103 --pr 7 --dry-run").exits(0).says("would take 3");
    main.ix("reuse-sweep-run 102").exits(0).says("took 2").omits("teal");
}
