//! `serve`, `stall` and `stop`.

use nix::sys::signal::{Signal, kill};
use nix::unistd::Pid;

use crate::lab::{Lab, MASTER, SETTINGS, key, until};

const SERVE: &str = "serve: { command: bash jobs/serve.sh, by: [name], ready: test -e $OUTSIDE/up-$PORT, reset: echo reset >>$OUTSIDE/events }\n";

/// Gives `teal` a server. What happens is noted in order, for [`events`].
pub fn add_server(lab: &Lab) {
    lab.append(SETTINGS, SERVE);
    lab.write("tuning", "1\n");
    lab.write(
        "jobs/serve.sh",
        r#"echo "start${SIZE-}" >>"$OUTSIDE/events"
awk 'BEGIN { getline <("tun" "ing") }'
trap 'rm "$OUTSIDE/up-$PORT"; echo end >>"$OUTSIDE/events"' EXIT
echo "loaded $NAME"
echo $$ >"$OUTSIDE/up-$PORT"
sleep 100 & wait
"#,
    );
    lab.write("jobs/teal.sh", "set -e\ntest -e \"$OUTSIDE/up-$PORT\"\necho $SIZE >>\"$OUTSIDE/events\"\nsource jobs/lib.sh\nreport 7\n");
}

fn served(sizes: &str) -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", sizes));
    add_server(&lab);
    lab
}

/// What has happened since the last call.
pub fn events(lab: &Lab) -> String {
    let text = std::fs::read_to_string(lab.outside("events")).unwrap_or_default();
    lab.write("../events", "");
    Vec::from_iter(text.lines()).join(" ")
}

#[test]
fn points_share_one_start_and_are_reused_one_by_one() {
    let lab = served("1, 2");
    lab.append(SETTINGS, "cleanup: echo cleanup >>$OUTSIDE/events\n");
    lab.runs("-j 4", "teal1 teal2")
        .says("uses $SIZE, but does not get the job's value; list `size` under `serve.by`");
    assert_eq!(events(&lab), "start reset 1 reset 2 end cleanup");
    lab.ix("log teal/size2").says("and had served 1 job before").says("loaded teal");
    lab.ix("graph").says("serve:name_teal");
    lab.runs("", "");
    lab.replace(MASTER, "1, 2", "1, 2, 3");
    lab.runs("", "teal3");
    assert_eq!(events(&lab), "start reset 3 end cleanup");
}

#[test]
fn what_the_server_does_and_reads_counts_for_each_point() {
    let lab = served("1");
    lab.runs("", "teal1");
    lab.append("jobs/serve.sh", "# A comment.\n");
    lab.runs("", "");
    lab.write("tuning", "2\n");
    lab.runs("", "teal1");
    lab.replace("jobs/serve.sh", "sleep 100", "sleep 101");
    lab.runs("", "teal1");
    lab.replace(SETTINGS, "echo reset >>$OUTSIDE/events", "none");
    lab.runs("", "teal1");
    lab.commit();
    lab.replace("jobs/serve.sh", "sleep 101", "sleep 102");
    lab.ix("changelog add -m Longer --perf-neutral").exits(0);
    lab.runs("", "");
}

#[test]
fn each_sample_of_a_point_has_another_start() {
    let lab = served("1, 2");
    lab.replace(SETTINGS, "echo reset >>$OUTSIDE/events", "none");
    lab.append(SETTINGS, "repeat: 2\n");
    lab.runs("", "teal1 teal1 teal2 teal2");
    assert_eq!(events(&lab), "start 1 2 end start 1 2 end");
}

#[test]
fn a_point_fails_with_its_server_and_the_next_gets_a_new_one() {
    let lab = served("1, 2, 3");
    lab.append("jobs/teal.sh", "[[ $SIZE != 1 ]] || exit 1\n[[ $SIZE != 2 ]] || { kill $(<\"$OUTSIDE/up-$PORT\"); while [[ -e $OUTSIDE/up-$PORT ]]; do sleep 0.01; done; }\n");
    lab.ix("run").exits(1).says("teal/size1: exit 1").says("teal/size2: its server died");
    assert_eq!(events(&lab), "start reset 1 reset 2 end start reset 3 end");
    assert_eq!(lab.planned("", "action"), "run run reuse");
}

#[test]
fn a_server_that_does_not_start_fails_its_points_at_once() {
    let lab = served("1, 2");
    lab.write("jobs/serve.sh", "echo start >>\"$OUTSIDE/events\"\necho out of memory\nexit 3\n");
    lab.ix("run").exits(1).says("its server did not start: exit 3").says("out of memory");
    assert_eq!(events(&lab), "start");
    lab.ix("log serve:name_teal").exits(0).says("out of memory");
    lab.write("jobs/serve.sh", "sleep 100\n");
    lab.append(SETTINGS, "stall: 300ms\n");
    lab.ix("run").exits(1).says("its server did not start: its log and files did not grow");
}

#[test]
fn the_server_ends_with_a_run_that_is_killed_and_finished_points_stay() {
    let lab = served("1, 2");
    lab.append("jobs/teal.sh", "[[ $SIZE == 1 ]] || sleep 100\n");
    let mut run = lab.spawn("run");
    until(|| std::fs::read_to_string(lab.outside("ran")).is_ok_and(|ran| ran.contains("teal2")));
    kill(Pid::from_raw(run.id() as i32), Signal::SIGKILL).unwrap();
    run.wait().unwrap();
    until(|| lab.read("../events").ends_with("end\n"));
    assert_eq!(lab.planned("", "action"), "reuse run");
}

#[test]
fn a_server_holds_the_gpus_and_its_start_is_counted_once() {
    let lab = crate::gpus::machine(2, "2 2");
    add_server(&lab);
    lab.replace(
        "jobs/serve.sh",
        "echo \"loaded",
        "echo $$ >>\"$OUTSIDE/gpus/0\"; sleep 2; echo \"$CUDA_VISIBLE_DEVICES loaded",
    );
    lab.runs("-j 2", "teal1 teal2");
    lab.ix("log teal/gpus2-size2").says("0,1 loaded");
    lab.append("jobs/teal.sh", "env true\n");
    let plan = lab.ix("plan --format json").json();
    let points: f64 =
        plan["jobs"].as_array().unwrap().iter().map(|job| job["gpu-hours"].as_f64().unwrap()).sum();
    let startup_seconds = (plan["gpu-hours"]["spend"].as_f64().unwrap() - points) * 3600.0 / 2.0;
    let log = lab.ix("log teal/gpus2-size1").err;
    assert!(log.contains(&format!("started in {startup_seconds:.1} s")), "{startup_seconds} {log}");
}

#[test]
fn a_server_does_not_start_on_a_port_that_is_taken() {
    let (lab, other) = (served("1"), std::net::TcpListener::bind("127.0.0.1:0").unwrap());
    lab.append(SETTINGS, &format!("env: {{ PORT: '{}' }}\n", other.local_addr().unwrap().port()));
    lab.ix("run").exits(1).says("something already listens on port");
    assert_eq!(events(&lab), "");
}

#[test]
fn reset_is_required() {
    let lab = served("1");
    lab.replace(SETTINGS, ", reset: echo reset >>$OUTSIDE/events", "");
    lab.ix("plan").exits(2).says("a `serve` has no `reset`").says("ixbuild.yaml:4");
}

#[test]
fn a_job_stalls_only_if_neither_its_log_nor_its_files_grow() {
    let lab = Lab::new();
    lab.append("jobs/red.sh", "for _ in {1..30}; do sleep 0.1; if ((SIZE == 1)); then echo; else mkdir -p a; echo >>a/b; fi; done\n");
    lab.append("jobs/teal.sh", "sleep 100\n");
    lab.append(SETTINGS, "stall: 2s\n");
    lab.ix("run -j 3").exits(1).says("teal/size1: its log and files did not grow");
    lab.replace(SETTINGS, "2s", "none");
    assert_eq!(lab.planned("", "action"), "reuse reuse run");
}

/// `speed` is 7 times `size`.
fn ramp() -> Lab {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", "4, 10, 1, 2, 3"));
    lab.append(SETTINGS, "stop: { along: size, when: speed >= 14 }\nmetrics: { speed: { better: lower } }\n");
    lab.commit();
    lab
}

#[test]
fn a_curve_ends_at_its_limit_and_is_whole() {
    let lab = ramp();
    let why = "past the limit, since speed >= 14 at teal/size2";
    lab.runs("-j 8 --canary", "teal1 teal2")
        .says(&format!("skipped: teal/size4, teal/size10, teal/size3: {why}"));
    lab.runs("", "");
    lab.ix("plan").says(why);
    lab.ix("export --out ../export").exits(0);
    let export = lab.json("../export/results.json");
    assert_eq!(
        (export["points"].as_array().unwrap().len(), &export["skipped"][2]["reason"]),
        (2, &why.into())
    );
    lab.ix("report --out ../report.html").exits(0);
    assert!(lab.read("../report.html").contains("<td>skipped<td>past the limit"));
    lab.runs("teal/size10", "teal10");
    lab.replace(SETTINGS, ">= 14", "> 14");
    lab.runs("", "teal3");
    lab.runs("--force", "teal1 teal2 teal3");
}

#[test]
fn a_failed_point_ends_nothing_and_a_processed_number_decides() {
    let lab = ramp();
    add_server(&lab);
    lab.replace(SETTINGS, "speed >= 14", "half >= 7");
    lab.append(SETTINGS, "process: { command: 'echo \"{\\\"half\\\": $((SIZE * 7 / 2))}\" >half.json', outputs: [half.json] }\n");
    lab.append("jobs/teal.sh", "((SIZE != 2))\n");
    lab.ix("run").exits(1);
    assert_eq!(events(&lab), "start reset 1 reset 2 reset 3 end");
}

#[test]
fn a_limit_on_a_misspelt_name_is_reported() {
    let lab = ramp();
    lab.replace(SETTINGS, "along: size", "along: sise");
    lab.ix("run").exits(2).says("`along` names `sise`").says("did you mean `size`?");
    lab.replace(SETTINGS, "sise, when: speed", "size, when: sped");
    lab.runs("", "teal1 teal10 teal2 teal3 teal4").says("no number for `sped`, so `stop` ends nothing there");
}

#[test]
fn compare_judges_the_points_that_both_sides_have() {
    let lab = ramp();
    lab.runs("", "teal1 teal2");
    lab.git("switch -qc faster");
    lab.replace("jobs/teal.sh", "7", "5");
    lab.runs("", "teal1 teal2 teal3");
    lab.ix("compare --base main --check")
        .exits(0)
        .says("teal/size3: not compared: before the change it is past the limit");
    lab.replace("jobs/teal.sh", "5", "20");
    lab.ix("compare --base main --check --measure")
        .exits(1)
        .says("after the change it is past the limit, since speed >= 14 at teal/size1");
    assert!(lab.ran().split(' ').all(|job| job == "teal1"));

    // The limit falls, and only the point that the curve thereby loses gets slower.
    lab.replace("jobs/teal.sh", "20", "$((7 * SIZE))");
    lab.replace(SETTINGS, ">= 14", ">= 7");
    lab.ix("compare --base main --check --measure").exits(3).says("teal/size2: after the change it is past");
    assert!(!lab.ran().contains("teal2"));
    lab.runs("teal/size2", "teal2");
    lab.ix("compare --base main --check").exits(1);
}

#[test]
fn servers_with_one_port_do_not_overlap() {
    let lab = served("1");
    lab.append(MASTER, &key("red", "1"));
    lab.write("jobs/red.sh", &lab.read("jobs/teal.sh"));
    lab.append(SETTINGS, &format!("env: {{ PORT: '{}' }}\n", 10_000 + std::process::id() % 9_000));
    lab.runs("-j 2", "red1 teal1");
    assert_eq!(events(&lab), "start reset 1 end start reset 1 end");
}

#[test]
fn a_point_takes_no_more_samples_once_an_earlier_one_has_reached_the_limit() {
    let lab = ramp();
    lab.replace(MASTER, "4, 10, 1, 2, 3", "1, 2");
    lab.append(SETTINGS, "repeat: 3\n");
    let first_is_quick = "[[ $SIZE == 2 ]] || mkdir \"$OUTSIDE/once\" && report 1 || report 40";
    lab.replace("jobs/teal.sh", "report 7", first_is_quick);
    lab.ix("run").exits(0).says("teal/size2: past the limit");
    assert!(lab.ran().matches("teal2").count() < 3);
}

#[test]
fn a_readiness_check_that_hangs_is_timed_out() {
    let lab = served("1");
    lab.replace(SETTINGS, "test -e $OUTSIDE/up-$PORT", "sleep 100");
    lab.ix("run --timeout 1s").exits(1).says("`ready` did not succeed within --timeout");
}

#[test]
fn a_matrix_job_holds_all_points_of_a_server() {
    let lab = served("1, 2");
    lab.write(
        MASTER,
        &(key("teal", "1, 2, 3") + &key("red", "1")).replace("  scenarios", "  runner: big\n  scenarios"),
    );
    lab.write("configs/runners.yaml", "big: [big_0]\n");
    lab.append(SETTINGS, "stop: { along: size, when: speed >= 14 }\n");
    lab.with("GITHUB_OUTPUT", lab.outside("outputs")).ix("plan --format github --no-canary").exits(0);
    let outputs = lab.read("../outputs");
    let shards: serde_json::Value = serde_json::from_str(outputs.split_once("shards=").unwrap().1).unwrap();
    let jobs = &shards[0]["jobs"];
    assert_eq!([&jobs[0]["id"], &jobs[1]["id"]], ["teal/size1,teal/size2,teal/size3", "red/size1"]);
    let arguments = format!("{} --expect {}", jobs[0]["id"], jobs[0]["expect"]);
    let node = lab.with("RUNNER_NAME", "big_0");
    node.runs(&arguments, "teal1 teal2");
    assert_eq!(events(&lab), "start reset 1 reset 2 end");
    node.runs(&arguments, "");
    lab.append("jobs/serve.sh", "env true\n");
    node.ix(&format!("run {arguments}")).exits(2).says("not the planned");
}
