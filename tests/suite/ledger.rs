//! What replaces a result, what an import must be, and what follows from edits of `accept` and `process`.

use crate::lab::{ALL, Lab, MASTER, SETTINGS, key};

/// One job that writes `raw`, from which `process` makes the result.
fn processed() -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", "1"));
    lab.write("perf-changelog.yaml", "");
    lab.write(
        SETTINGS,
        "command: bash jobs/teal.sh\noutputs: [raw]\npass-env: [OUTSIDE]\n\
         process: { command: bash jobs/process.sh, outputs: [result.json] }\n",
    );
    lab.write("jobs/teal.sh", "echo teal1 >>\"$OUTSIDE/ran\"\necho 2 >raw\n");
    lab.write("jobs/process.sh", "echo \"{\\\"speed\\\": $(($(cat raw) * 1000))}\" >>result.json\n");
    lab.commit();
    lab
}

#[track_caller]
fn speed(lab: &Lab, ran: &str) -> i64 {
    lab.runs("teal --out ../out", ran);
    lab.json("../out/teal/size1/result.json")["speed"].as_i64().unwrap()
}

fn import(lab: &Lab, speed: i64) -> String {
    lab.write("../in/teal/size1/result.json", &format!("{{\"speed\": {speed}}}"));
    lab.ix("import ../in --measured HEAD").exits(0).out
}

#[test]
fn the_last_import_is_served_and_those_that_it_replaced_are_no_samples() {
    let lab = Lab::new();
    for value in [5000, 5, 5000, 5] {
        assert!(import(&lab, value).starts_with("took"));
        assert_eq!(speed(&lab, ""), value);
    }
    assert_eq!(import(&lab, 5), "Into unscoped: took 0, refused 0, had 1 already.\n");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("teal", "teal1");
    lab.ix("export teal --out ../export").exits(0);
    assert_eq!(lab.json("../export/results.json")["points"][0]["rows"][0]["speed"], 6.0);
}

#[test]
fn force_replaces_a_waived_result_only_once_the_waiver_has_landed() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.git("switch -qc waive");
    lab.append("jobs/teal.sh", "env echo\n");
    lab.ix("changelog add -m Log --perf-neutral").exits(0);
    lab.commit();
    lab.runs("teal --force", "teal1");
    lab.git("switch -q main");
    lab.runs("", "");
    lab.git("merge -q waive");
    lab.runs("teal --force", "teal1");
    lab.git("checkout -q HEAD~");
    lab.runs("", "teal1");
}

#[test]
fn an_import_must_have_its_outputs_and_pass_accept() {
    let lab = Lab::new();
    lab.append(SETTINGS, "accept: bash jobs/accept.sh\n");
    lab.write("jobs/accept.sh", "grep -q speed result.json\n");
    lab.commit();
    lab.write("../in/red/size1/server.log", "out of memory");
    lab.write("../in/red/size2/result.json", "");
    lab.write("../in/teal/size1/result.json", "{}");
    lab.ix("import ../in --measured HEAD").exits(1).prints(
        "
        refused  red/size1   it wrote no result.json
        refused  red/size2   its output result.json is empty
        refused  teal/size1  `accept` refused its outputs (exit 1)
        Into unscoped: took 0, refused 3, had 0 already.",
    );
    lab.runs("", ALL);
}

#[test]
fn an_import_is_split_by_step_and_can_be_processed_again() {
    let lab = processed();
    assert_eq!(speed(&lab, "teal1"), 2000);
    let other = lab.cloned("other");
    other.ix("import ../out --measured HEAD").exits(0);
    assert_eq!(speed(&other, ""), 2000);
    other.replace("jobs/process.sh", "1000", "10");
    assert_eq!(speed(&other, ""), 20);
}

#[test]
fn a_folder_that_ixbuild_wrote_cannot_pass_for_a_later_commit() {
    let lab = Lab::new();
    lab.runs("--out ../out", ALL);
    lab.ix("export --out ../export").exits(0);
    let other = lab.cloned("other");
    other.append("jobs/teal.sh", "env echo\n");
    other.commit();
    other.entry("red", "rerun: true,");
    other.commit();
    for folder in ["out", "export"] {
        let refused = other.ix(&format!("import ../{folder} --measured HEAD")).exits(1);
        refused.says("refused 3").says("since then: jobs/teal.sh changed").says("since then: refreshed by");
    }
    other.ix("import ../export --measured HEAD~1").exits(1).says("took 2, refused 1");
}

#[test]
fn an_import_is_taken_to_read_what_other_results_of_its_job_were_seen_to() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "awk 'BEGIN { getline <(\"tun\" \"ing\") }'\n");
    lab.write("tuning", "1\n");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.write("tuning", "2\n");
    lab.commit();
    import(&lab, 1);
    assert_eq!(speed(&lab, ""), 1);
    lab.write("tuning", "3\n");
    assert_eq!(speed(&lab, "teal1"), 7);
}

#[test]
fn a_result_that_is_behind_keeps_the_output_that_it_had_on_the_base_branch() {
    let lab = processed();
    assert_eq!(speed(&lab, "teal1"), 2000);
    lab.replace("jobs/process.sh", "1000", "1001");
    assert_eq!(speed(&lab, ""), 2002);
    lab.commit();
    lab.git("switch -qc milliseconds");
    lab.replace("jobs/process.sh", " * 1001", "");
    assert_eq!(speed(&lab, ""), 2);
    lab.replace("jobs/teal.sh", "echo 2", "echo 2002");
    lab.ix("changelog add -m Milliseconds --defer").exits(0);
    lab.commit();
    assert_eq!(lab.findings("--base main", "unused-file").len(), 0);
    lab.git("switch -q main && git merge -q milliseconds");
    assert_eq!(speed(&lab, ""), 2002);
}

#[test]
fn a_deferral_revives_no_output_of_a_reverted_or_abandoned_process() {
    let lab = processed();
    assert_eq!(speed(&lab, "teal1"), 2000);
    lab.replace("jobs/process.sh", "1000", "3000");
    lab.commit();
    assert_eq!(speed(&lab, ""), 6000);
    lab.git("revert --no-edit HEAD");
    lab.replace("jobs/teal.sh", "echo 2", "echo 3");
    lab.ix("changelog add -m Three --defer").exits(0);
    lab.commit();
    assert_eq!(speed(&lab, ""), 2000);
}

#[test]
fn an_import_gets_the_processing_of_the_commit_that_it_names() {
    let lab = processed();
    lab.runs("teal --out ../in", "teal1");
    lab.replace("jobs/process.sh", "1000", "10");
    lab.commit();
    lab.ix("import ../in --measured HEAD").exits(0);
    assert_eq!(speed(&lab, ""), 20);
}

#[test]
fn a_result_that_is_behind_never_goes_through_a_later_process() {
    let lab = processed();
    lab.git("tag seconds");
    lab.replace("jobs/process.sh", " * 1000", "");
    lab.replace("jobs/teal.sh", "echo 2", "echo 2000");
    lab.ix("changelog add -m Milliseconds --defer").exits(0);
    lab.commit();
    lab.write("../in/teal/size1/raw", "3");
    lab.ix("import ../in --measured seconds").exits(0);
    lab.ix("why teal").says("is behind and was never processed");
    lab.ix("run --head seconds --step process").exits(0);
    assert_eq!(speed(&lab, ""), 3000);
}

#[test]
fn an_edit_of_accept_measures_only_what_then_fails() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.append(SETTINGS, "accept: bash jobs/accept.sh\n");
    lab.write("jobs/accept.sh", "grep -q speed result.json\n");
    lab.ix("export --out ../export").exits(1).says("`accept` has not passed on it");
    lab.runs("", "");
    lab.ix("export --out ../export").exits(0);
    lab.write("jobs/accept.sh", "! grep -q 20 result.json\n");
    lab.ix("run").exits(1).says("It does not pass for red/size2: exit 1").says("`accept` refused");
    assert_eq!(lab.ran(), "red2");
    // With a base, the job is held: no entry pays for it.
    assert_eq!(lab.planned("--base main", "action"), "hold");
}

#[test]
fn an_accept_that_cannot_judge_stored_outputs_does_not_pass_them() {
    let lab = Lab::new();
    lab.append("jobs/teal.sh", "echo fine >server.log\n");
    lab.runs("teal", "teal1");
    lab.append(SETTINGS, "accept: '! grep -q ERROR server.log'\n");
    lab.runs("teal", "teal1").says("it looks for server.log, which is not among them");
    lab.replace(SETTINGS, "'! grep -q ERROR server.log'", "sed -i s/7/8/ result.json");
    lab.runs("teal", "teal1").says("it changes result.json");
    // A check that cannot start says nothing about the result, so nothing is measured and nothing is served.
    lab.replace(SETTINGS, "sed -i", "no-such-program");
    lab.ix("run teal --out ../out").exits(1).says("exit 127");
    assert_eq!((lab.ran(), lab.outside("out/teal").exists()), (String::new(), false));
}
