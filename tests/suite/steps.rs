//! `build` before the measurement, `process` after it, and `repeat`.

use serde_json::json;

use crate::lab::{ALL, Lab, MASTER, SETTINGS};
use crate::share::{on_folder, on_s3};

const BUILD: &str = "build: { command: bash build.sh, by: [name], outputs: [bin/engine] }\n";
const PROCESS: &str = "process: { command: bash sum.sh, outputs: [sum.json] }\n";

/// The engine prints the first line of `source.txt`, and each job reports that times its size.
pub fn built() -> Lab {
    let lab = Lab::new();
    lab.append(SETTINGS, BUILD);
    let script = "echo \"build-$NAME${SIZE:-}\" >>\"$OUTSIDE/ran\"\nmkdir -p bin\necho \"echo $(head -1 source.txt)\" >bin/engine\nchmod +x bin/engine\n";
    lab.write("build.sh", script);
    lab.write("source.txt", "1\n");
    for name in ["red", "teal"] {
        lab.write(&format!("jobs/{name}.sh"), "source jobs/lib.sh\nreport \"$(bin/engine)\"\n");
    }
    lab.commit();
    lab
}

fn processed(lab: Lab) -> Lab {
    lab.append(SETTINGS, PROCESS);
    lab.write(
        "sum.sh",
        "echo \"sum-$NAME$SIZE\" >>\"$OUTSIDE/ran\"\nsed s/speed/total/ result.json >sum.json\n",
    );
    lab.commit();
    lab
}

#[track_caller]
fn speed(lab: &Lab) -> serde_json::Value {
    lab.runs("red/size2 --out ../out", "");
    lab.json("../out/red/size2/result.json")["speed"].clone()
}

#[test]
fn jobs_share_a_build_that_sees_only_its_parameters_and_outlive_one_with_the_same_bytes() {
    let lab = built();
    lab.runs("red", "build-red red1 red2");
    lab.append("source.txt", "a remark\n");
    let job = &lab.jobs("red")[0];
    assert_eq!(
        (&job["action"], &job["build"], &job["awaits-build"]),
        (&json!("run"), &json!("run"), &json!(true))
    );
    lab.ix("plan red").says("source.txt changed").says("measured only if the build gives other outputs");
    lab.runs("red", "build-red").says("0 ran, 2 reused");
    lab.runs("red", "");
    lab.write("source.txt", "5\n");
    lab.runs("red", "build-red red1 red2");
    assert_eq!(speed(&lab), 10);
    lab.replace(SETTINGS, "bash build.sh", "bash ./build.sh again");
    lab.runs("red", "build-red");
}

#[test]
fn an_edit_of_the_measurement_or_a_new_point_builds_nothing() {
    let lab = built();
    lab.runs("red", "build-red red1 red2");
    lab.replace(MASTER, "1, 2", "1, 2, 3");
    lab.runs("red", "red3");
    lab.append("jobs/red.sh", "env true\n");
    lab.append("source.txt", "a remark\n");
    lab.runs("red/size1", "build-red red1");
    lab.runs("red/size1 --force", "build-red red1");
}

#[test]
fn a_leftover_product_neither_counts_nor_stands_in_for_the_build() {
    let lab = built();
    lab.replace("build.sh", "mkdir", "[[ ! -e bin/engine ]] || exit 0\nmkdir");
    lab.runs("red", "build-red red1 red2");
    lab.write("bin/engine", "echo 99\n");
    lab.runs("red", "");
    lab.write("source.txt", "3\n");
    lab.runs("red", "build-red red1 red2");
    assert_eq!(speed(&lab), 6);
}

#[test]
fn code_behind_a_test_for_a_built_file_counts() {
    let lab = built();
    lab.write("jobs/teal.sh", "source jobs/lib.sh\nif [[ -x bin/engine ]]; then report 1; fi\n");
    lab.runs("teal", "build-teal teal1");
    lab.replace("jobs/teal.sh", "report 1", "report 2");
    lab.runs("teal", "teal1");
}

#[test]
fn what_a_build_was_seen_to_read_counts_for_its_jobs() {
    let lab = built();
    lab.replace("build.sh", "source.txt", "\"$(cat \"$OUTSIDE/name\")\"");
    lab.write("../name", "data/hidden");
    lab.write("data/hidden", "1\n");
    lab.runs("red", "build-red red1 red2");
    lab.append("data/hidden", "a remark\n");
    lab.runs("red", "build-red");
    lab.write("data/hidden", "4\n");
    lab.runs("red", "build-red red1 red2");
    assert_eq!(speed(&lab), 8);
}

#[test]
fn a_failed_build_fails_its_jobs_once_and_measures_none() {
    let lab = built();
    lab.replace("build.sh", "mkdir", "[[ $NAME == teal ]] || { echo no compiler; exit 3; }\nmkdir");
    let ran = lab.ix("run").exits(1).says("1 ran, 0 reused, 2 failed");
    assert_eq!(
        (ran.out.matches("failed: build:name_red: exit 3").count(), &*lab.ran()),
        (1, "build-red build-teal teal1")
    );
    lab.ix("log build:name_red").exits(0).says("no compiler");
}

#[test]
fn an_edit_of_a_source_is_declared_waived_or_shown_to_change_nothing() {
    let lab = built();
    lab.runs("red", "build-red red1 red2");
    lab.append("source.txt", "a remark\n");
    lab.ix("check --base main").exits(1).says("source.txt");
    lab.runs("--step build --base main", "build-red build-teal build-teal");
    lab.ix("check --base main").exits(0);

    lab.write("source.txt", "2\n");
    lab.ix("changelog add --perf-neutral -m Harmless").exits(0);
    lab.ix("check --base main").exits(0);
    lab.runs("red", "");
    // No waiver carries a build, so a new point is measured on today's source.
    lab.replace(MASTER, "1, 2", "1, 2, 3");
    lab.runs("red --out ../out", "build-red red3");
    assert_eq!(lab.json("../out/red/size3/result.json")["speed"], 6);
}

#[test]
fn a_rebuild_with_the_same_bytes_combines_with_waivers_deferrals_and_renaming() {
    let remark = |lab: &Lab| {
        lab.append("source.txt", "a remark\n");
        lab.runs("--step build", "build-red build-teal");
        lab.commit();
    };
    for (flag, file, text) in [("--perf-neutral", "jobs/red.sh", "env true\n"), ("--defer", "source.txt", "")]
    {
        let lab = built();
        lab.runs("red", "build-red red1 red2");
        remark(&lab);
        lab.write(file, &(lab.read(file).replace("1\n", "2\n") + text));
        lab.ix(&format!("changelog add {flag} -m Later")).exits(0);
        lab.ix("run --step build").exits(0);
        lab.commit();
        lab.ran();
        remark(&lab);
        lab.ix("cache gc --older-than 0").exits(0);
        lab.runs("red", "");
        assert_eq!(lab.jobs("red")[0]["behind"], flag == "--defer");
    }
    let lab = built();
    lab.runs("red", "build-red red1 red2");
    lab.replace(MASTER, "red:", "crimson:");
    lab.append("source.txt", "a remark\n");
    lab.runs("crimson", "build-red");
}

#[test]
fn an_import_outlives_a_rebuild_if_its_own_build_is_known() {
    let lab = built();
    lab.write("../given/teal/size1/result.json", "{\"speed\": 4}");
    lab.ix("import ../given --measured HEAD").exits(0);
    lab.runs("teal --step build", "build-teal");
    lab.append("source.txt", "a remark\n");
    lab.runs("teal", "build-teal");
    lab.runs("teal", "");
}

#[test]
fn a_program_that_holds_its_builds_path_finds_its_own_files_there() {
    let lab = on_folder(built());
    let script =
        "mkdir bin\necho \"cat $PWD/bin/data\" >bin/engine\nchmod +x bin/engine\necho ${#NAME} >bin/data\n";
    lab.write("build.sh", script);
    lab.replace(SETTINGS, "[bin/engine]", "[bin]");
    lab.commit();
    let in_clone = |name, jobs| {
        let clone = lab.cloned(name).with("IXBUILD_SCOPE", "pr-7");
        clone.ix(&format!("run {jobs} -j 3 --out ../out")).exits(0).says("Built: ");
    };
    in_clone("first", "red/size1 teal");
    in_clone("second", "red/size2");
    let speed = |job| lab.json(&format!("../out/{job}/result.json"))["speed"].clone();
    assert_eq!(["red/size1", "red/size2", "teal/size1"].map(speed), [3, 6, 4]);
}

#[test]
fn a_job_may_not_read_an_old_copy_of_what_its_build_makes_and_does_not_list() {
    for reader in ["cat lib.data", "cat \"$(cat \"$OUTSIDE/name\")\""] {
        let lab = built();
        lab.append("build.sh", "echo 2 >lib.data\n");
        lab.write("jobs/teal.sh", &format!("{reader} >result.json\n"));
        lab.write("../name", "lib.data");
        lab.write(".gitignore", "lib.data\n");
        lab.write("lib.data", "1\n");
        lab.ix("run teal").exits(1).says("old lib.data, which its build makes anew");
    }
}

#[test]
fn make_in_a_folder_depends_on_that_alone_and_takes_no_leftover_for_current() {
    let lab = Lab::new();
    lab.append(SETTINGS, "build: { command: make -C src, outputs: ['src/engine*'] }\n");
    lab.write("jobs/teal.sh", "cat src/engine-link/* >result.json\n");
    let rules = "engine: a.o\n\tmkdir engine; cat a.o $(wildcard *.h) >engine/all; ln -s engine engine-link\na.o: a.c\n\tcp a.c a.o\n";
    lab.write("src/Makefile", rules);
    lab.commit();
    lab.write("src/a.c", "new\n");
    lab.write("src/engine.h", "header\n");
    lab.write("src/a.o", "old\n");
    lab.ix("run teal --out ../out").exits(0);
    assert_eq!(lab.read("../out/teal/size1/result.json"), "new\nheader\n");
    lab.write("NOTES.md", "");
    assert_eq!(lab.planned("teal", "action"), "reuse");
}

#[test]
fn a_whole_curve_is_measured_again_though_its_build_gives_the_same_bytes() {
    let lab = built();
    lab.append(SETTINGS, "whole-curves: true\n");
    lab.runs("red", "build-red red1 red2");
    lab.append("source.txt", "a remark\n");
    lab.runs("red", "build-red");
    lab.append("source.txt", "another\n");
    lab.replace(MASTER, "1, 2", "1, 2, 3");
    lab.runs("red", "build-red red1 red2 red3");
}

#[test]
fn two_runs_at_once_take_each_sample_once() {
    let lab = Lab::new();
    lab.append(SETTINGS, "repeat: 3\n");
    for mut run in [lab.spawn("run red"), lab.spawn("run red")] {
        assert!(run.wait().unwrap().success());
    }
    assert_eq!(lab.ran(), "red1 red1 red1 red2 red2 red2");
}

#[test]
fn a_refresh_builds_again_too() {
    let lab = built();
    lab.runs("teal", "build-teal teal1");
    lab.entry("teal", "rerun: true,");
    lab.runs("teal", "build-teal teal1");
}

#[test]
fn mistakes_in_steps_are_refused_before_anything_runs() {
    for (old, new, message) in [
        ("by: [name]", "by: [nane]", "did you mean `name`"),
        (", outputs: [bin/engine]", "", "a `build` has no `outputs`"),
        ("[bin/engine]", "[bin/engine$SIZE]", "which the build does not see"),
        ("bash sum.sh", "bash summ.sh", "summ.sh does not exist"),
        ("bash sum.sh", "'if then'", "`process.command` is not valid bash"),
        ("process: {", "repeat: 0\nprocess: {", "expected a whole number from 1"),
        ("process: {", "metrics: { ms: { tolerance: 5 } }\nprocess: {", "expected a percentage"),
    ] {
        let lab = processed(built());
        lab.replace(SETTINGS, old, new);
        lab.ix("run").exits(2).says(message);
        assert_eq!(lab.ran(), "");
    }
}

#[test]
fn an_edit_of_process_measures_nothing_and_needs_no_entry() {
    let lab = processed(Lab::new());
    lab.runs("teal", "sum-teal1 teal1");
    lab.replace("sum.sh", "total", "whole");
    lab.ix("check --base main").exits(0);
    let job = &lab.jobs("--base main")[0];
    assert_eq!(
        [&job["change"], &job["action"], &job["process"]],
        [&json!("unchanged"), &json!("reuse"), &json!("run")]
    );
    lab.ix("export teal --out ../out").exits(1).says("`process` has not passed");
    lab.runs("--base main", "sum-teal1");
    lab.ix("export teal --out ../out").exits(0);
    assert_eq!(lab.json("../out/results.json")["points"][0]["rows"], json!([{ "whole": 7 }]));
    assert_eq!(lab.json("../out/outputs/teal/size1/result.json")["speed"], 7);
}

#[test]
fn a_failure_of_process_fails_the_job_and_keeps_the_measurement() {
    let lab = processed(Lab::new());
    lab.append("sum.sh", "test -e \"$OUTSIDE/mended\"\n");
    lab.ix("run teal --out ../out")
        .exits(1)
        .says("failed: teal/size1:process")
        .says("The measurement is kept");
    assert!(lab.ran() == "sum-teal1 teal1" && !lab.outside("out/teal/size1/result.json").exists());
    lab.write("../mended", "");
    lab.runs("teal", "sum-teal1");
}

#[test]
fn process_may_rewrite_a_raw_file_and_finds_no_leftover_beside_it() {
    let lab = Lab::new();
    lab.replace(SETTINGS, "[result.json]", "['res*.json']");
    lab.append(SETTINGS, "process: { command: 'all=$(cat res*.json); echo \"${all/7/8}\" >result.json', outputs: [result.json] }\n");
    lab.write("rest.json", "{}\n");
    lab.runs("teal --out ../out", "teal1");
    assert_eq!(lab.read("../out/teal/size1/result.json"), "{\"speed\": 8}\n");
    lab.bash("rm rest.json").exits(0);
    lab.commit();
    let clone = lab.cloned("clone");
    clone.ix("import ../out --measured HEAD").exits(0);
    assert_eq!(clone.planned("teal", "process"), "reuse");
}

#[test]
fn a_result_that_is_imported_without_raw_outputs_stays_as_it_is() {
    let lab = processed(Lab::new());
    lab.write("../given/teal/size1/sum.json", "{\"total\": 3}");
    lab.write("../given/red/size1/result.json", "{\"speed\": 4}");
    lab.ix("import ../given --measured HEAD").exits(0);
    lab.runs("teal red/size1 --out ../out", "sum-red1");
    let total = |job| lab.json(&format!("../out/{job}/size1/sum.json"))["total"].clone();
    assert_eq!([total("teal"), total("red")], [3, 4]);
}

#[test]
fn overrides_vary_a_step_or_take_it_away() {
    let lab = processed(built());
    lab.append(SETTINGS, "overrides:\n  - { when: { key: teal }, process: {}, repeat: 2 }\n");
    lab.runs("", "build-red build-teal red1 red2 sum-red1 sum-red2 teal1 teal1");
}

#[test]
fn samples_are_interleaved_and_only_the_missing_ones_run() {
    let lab = Lab::new();
    lab.append(SETTINGS, "repeat: 2\n");
    lab.ix("run").exits(0);
    assert_eq!(lab.read("../ran").replace('\n', " "), format!("{ALL} {ALL} "));
    lab.ran();
    lab.replace(SETTINGS, "repeat: 2", "repeat: 3");
    lab.ix("plan").says("has 2 of its 3 samples");
    lab.runs("", ALL);
    lab.ix("cache gc --older-than 0").exits(0);
    lab.runs("", "");
    lab.runs("teal --force", "teal1 teal1 teal1");
}

#[test]
fn waived_samples_count_beside_new_ones_and_those_behind_are_left_alone() {
    for (flag, topped_up) in [("--perf-neutral", "teal1"), ("--defer", "")] {
        let lab = Lab::new();
        lab.append(SETTINGS, "repeat: 2\n");
        lab.commit();
        lab.runs("teal", "teal1 teal1");
        lab.append("jobs/teal.sh", "env true\n");
        lab.ix(&format!("changelog add {flag} -m Later")).exits(0);
        lab.commit();
        lab.replace(SETTINGS, "repeat: 2", "repeat: 3");
        lab.runs("teal", topped_up);
        lab.runs("teal", "");
        assert_eq!(lab.jobs("teal")[0]["samples"], 2 + topped_up.len().min(1));
    }
}

#[test]
fn a_budget_counts_every_sample() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  gpus: 1\n  duration: 1h");
    lab.append(SETTINGS, "repeat: 3\n");
    lab.ix("run teal --max-gpu-hours 2 --timeout 1h").exits(2).says("3 GPU-hours");
}

#[test]
fn gc_keeps_builds_processing_and_results_that_wait_for_a_build() {
    let lab = processed(built());
    lab.runs("teal", "build-teal sum-teal1 teal1");
    lab.ix("cache gc --older-than 0").exits(0);
    lab.runs("teal", "");
    lab.append("source.txt", "a remark\n");
    lab.commit();
    lab.ix("cache gc --older-than 0").exits(0);
    lab.runs("teal", "build-teal");
}

fn steps_go_through_a_shared_store_and_main_makes_its_own_build(lab: Lab) {
    let lab = processed(lab);
    lab.append(SETTINGS, "repeat: 2\n");
    lab.commit();
    let pull = |name| lab.cloned(name).with("IXBUILD_SCOPE", "pr-7");
    pull("first").runs("red/size1", "build-red red1 red1 sum-red1 sum-red1");
    pull("second").runs("red", "red2 red2 sum-red2 sum-red2");
    lab.append("source.txt", "main has moved\n");
    lab.commit();
    let main = lab.cloned("main").with("IXBUILD_SCOPE", "trusted");
    main.ix("reuse-sweep-run --pr 7").exits(0).says("took 2, refused 0");
    main.runs("red", "build-red");
}

#[test]
fn steps_go_through_a_shared_folder() {
    steps_go_through_a_shared_store_and_main_makes_its_own_build(on_folder(built()));
}

#[test]
#[ignore = "needs an S3 server"]
fn steps_go_through_s3() {
    steps_go_through_a_shared_store_and_main_makes_its_own_build(on_s3(built()));
}

#[test]
fn the_graph_and_the_effects_show_each_step() {
    let lab = processed(built());
    lab.ix("graph teal").exits(0).says("build:name_teal").says("source.txt").says("sum.sh");
    lab.ix("graph source.txt").exits(0).says("source.txt is used by 3 jobs in 2 keys");
    lab.ix("why teal --effects").exits(0).says("chmod +x bin/engine").says("teal/size1:process:");
}

#[test]
fn a_shell_has_the_jobs_folder_variables_and_build_and_stores_nothing() {
    let lab = built().with("LEAKED", "1");
    let code = "echo \"$SIZE ${LEAKED:-unset} $(bin/engine)\"; bash jobs/red.sh; exit 4";
    assert_eq!(lab.ix(&format!("shell red/size2 -c '{code}'")).exits(4).out, "2 unset 1\n");
    assert_eq!((&*lab.ran(), lab.root.join("result.json").exists()), ("build-red red2", false));
    assert_eq!(lab.bash("echo 'ls result.json || echo $NAME' | ixbuild shell teal").exits(0).out, "teal\n");
    lab.ix("shell red").exits(2).says("name one: red/size1, red/size2");
    assert_eq!(lab.planned("", "action"), "run run run");
}

#[test]
fn excluded_points_are_gone_and_skipped_ones_are_listed() {
    let lab = Lab::new();
    lab.replace(
        MASTER,
        "name: red",
        "name: red\n  exclude: [{ size: [3, 4] }, { size: 5, skip: too large }]",
    );
    lab.replace(MASTER, "[1, 2] }", "[1, 2, 3, 4, 5] }\n      - { size: 2, skip: it crashes }");
    lab.runs("", "red1 teal1");
    lab.ix("plan").says("Skipped: red/size2 (it crashes).").omits("size3");
    lab.runs("red/size2", "");
    lab.ix("export --out ../out").exits(0).says("skipped: red/size5: too large");
    assert_eq!(
        lab.json("../out/results.json")["skipped"][0],
        json!({ "job": "red/size2", "reason": "it crashes" })
    );
}

#[test]
fn a_parameter_named_skip_or_exclude_is_refused_with_the_remedy() {
    for (field, message) in [
        ("skip: 100", "a parameter needs another name"),
        ("skip: true", "`skip` gives no reason"),
        ("exclude: '*.tmp'", "a parameter needs another name"),
        ("exclude: [{ sise: 1 }]", "did you mean `size`"),
    ] {
        let lab = Lab::new();
        lab.replace(MASTER, "name: teal", &format!("name: teal\n  {field}"));
        lab.ix("run teal").exits(1).says(message).says("lab-master.yaml:");
    }
}
