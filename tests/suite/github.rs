//! The generated workflows: their `run` steps are played with a stand-in for `gh`.

use ixbuild_core::yaml::{Document, Node};
use serde_json::{Value, json};

use crate::lab::{Lab, MASTER, Ran, key};
use crate::run::FLAKE;
use crate::share::{on_folder, on_s3};

/// It answers from files beside the workspace, through the caller's `--jq`.
const GH: &str = r#"#!/bin/bash
case $* in
  "pr comment"*) exec cat >"$HOME/comment.txt" ;;
  "run list"*) answer='[]' ;;
  *"/comments "*) answer=$(cat "$HOME/comments") ;;
  *"/pulls "*) answer='[{"number": 7, "merged_at": "now"}]' ;;
  */maintainer/permission*) answer='{"permission": "write"}' ;;
  */permission*) answer='{"permission": "read"}' ;;
esac
jq -r "${!#}" <<<"$answer"
"#;

fn step(lab: &Lab, workflow: &str, name: &str) -> Ran {
    let document =
        Document::parse(workflow, lab.read(&format!(".github/workflows/ixbuild-{workflow}.yml")).as_bytes())
            .unwrap();
    let mut steps = document
        .root
        .get("jobs")
        .unwrap()
        .fields()
        .iter()
        .filter_map(|job| job.value.get("steps"))
        .flat_map(Node::items);
    let step = steps.find(|step| step.get("name").and_then(Node::text) == Some(name)).unwrap();
    lab.write("../outputs", "");
    let lab =
        lab.with("GITHUB_OUTPUT", lab.outside("outputs")).with("GITHUB_STEP_SUMMARY", lab.outside("summary"));
    let lab = lab
        .with("WORKSPACE_FOLDER", ".")
        .with("RUNNER_TEMP", lab.outside(""))
        .with("GITHUB_REPOSITORY", "o/r")
        .with("BASE", "origin/main");
    lab.bash(step.get("run").and_then(Node::text).unwrap())
}

fn output(lab: &Lab, name: &str) -> String {
    lab.read("../outputs").lines().find_map(|line| line.strip_prefix(&format!("{name}="))).unwrap().to_owned()
}

/// The canary and the shards' jobs.
fn matrix(lab: &Lab) -> Vec<Value> {
    let list = |name| serde_json::from_str::<Vec<Value>>(&output(lab, name)).unwrap();
    list("canary")
        .into_iter()
        .chain(list("shards").iter().flat_map(|shard| shard["jobs"].as_array().unwrap().clone()))
        .collect()
}

/// Plays the sweep of the pull request's trial merge, each job in a clone of its own. Gives the exit codes.
fn sweep(origin: &Lab, run: &str) -> Vec<i32> {
    origin.git("switch -q --detach main && git merge -q pull -m Trial && git update-ref refs/pull/7/merge HEAD && git switch -q main");
    let checkout = |name: &str| {
        let clone =
            origin.cloned(&format!("{run}-{name}")).with("IXBUILD_SCOPE", "pr-7").with("GITHUB_RUN_ID", run);
        clone.git("fetch -q origin refs/pull/7/merge && git switch -q --detach FETCH_HEAD");
        clone
    };
    let planner = checkout("plan");
    step(&planner, "check", "Check").exits(0);
    step(&planner, "sweep", "Plan").exits(0);
    let (arguments, jobs) = (output(&planner, "arguments"), matrix(&planner));
    let play = |(index, job): (usize, &Value)| {
        let node = checkout(&index.to_string()).with("RUNNER_NAME", "big_0").with("ARGUMENTS", &arguments);
        step(
            &node.with("JOB", job["id"].as_str().unwrap()).with("EXPECT", job["expect"].as_str().unwrap()),
            "jobs",
            "Run",
        )
        .code
    };
    let codes = jobs.iter().enumerate().map(play).collect();
    step(&checkout("local").with("ARGUMENTS", &arguments), "sweep", "Run local jobs").exits(0);
    codes
}

fn on_fleet(sizes: &str) -> String {
    key("red", sizes).replace("  scenarios", "  runner: big\n  scenarios") + &key("teal", "1")
}

fn life_of_a_pull_request(origin: Lab) {
    origin.write("../bin/gh", GH);
    origin
        .bash("chmod +x ../bin/gh; git config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'")
        .exits(0);
    origin.write(".gitattributes", "perf-changelog.yaml merge=ixbuild\n");
    origin.write(MASTER, &on_fleet("1, 2"));
    origin.write("configs/runners.yaml", "labels:\n  big: [big_0]\n");
    origin.ix("init --github").exits(0);
    origin.commit();

    origin.git("switch -qc pull");
    origin.replace("jobs/red.sh", "report 10", &format!("{FLAKE}report 11"));
    origin.ix("changelog add -m Faster").exits(0);
    origin.commit();
    assert_eq!(sweep(&origin, "1"), [1, 0]);

    origin.git("switch -q pull");
    origin.write(MASTER, &on_fleet("1, 2, 3"));
    origin.commit();
    assert_eq!(sweep(&origin, "2"), [0, 0]);

    origin.ix("changelog add teal -m Meanwhile --pr 6").exits(0);
    let before = origin.commit();
    origin.git("rebase -q main pull");
    assert_eq!(sweep(&origin, "3"), [0; 0]);

    let commenter = origin.cloned("comment").with("IXBUILD_SCOPE", "trusted").with("PULL", "7");
    for (login, body, answered) in [
        ("stranger", "/reuse-sweep-run", false),
        ("maintainer", "/use it", false),
        ("maintainer", "/use 1", true),
        ("maintainer", "Fine.\r\n/reuse-sweep-run\r\n", true),
    ] {
        origin.write(
            "../comments",
            &json!([{ "user": { "login": login, "type": "User" }, "body": body }]).to_string(),
        );
        step(&commenter, "reuse", "Preview").exits(0);
        assert_eq!(origin.outside("comment.txt").exists(), answered);
    }
    assert!(origin.read("../comment.txt").contains("would take 3"));

    origin.git("merge -q --squash pull");
    origin.ix("changelog link 7").exits(0);
    origin.commit();
    let main = origin.cloned("main").with("IXBUILD_SCOPE", "trusted");
    step(&main.with("BEFORE", &before), "main", "Promote and plan").exits(0);
    assert_eq!((output(&main, "canary"), output(&main, "shards")), ("[]".to_owned(), "[]".to_owned()));
    step(
        &origin.cloned("finish").with("IXBUILD_SCOPE", "trusted").with("SINCE", &before),
        "main",
        "Run local jobs and export",
    )
    .exits(0);
    assert_eq!(origin.ran(), "red1 red2 red3");
    let points = origin.json("../export/results.json")["points"]
        .as_array()
        .unwrap()
        .iter()
        .map(|point| point["rows"][0]["speed"].clone())
        .collect::<Value>();
    assert_eq!(points, json!([11, 22, 33]));
}

#[test]
#[ignore = "needs jq"]
fn a_pull_request_measures_each_job_once_through_a_folder() {
    life_of_a_pull_request(on_folder(Lab::new()));
}

#[test]
#[ignore = "needs jq and S3"]
fn a_pull_request_measures_each_job_once_through_s3() {
    life_of_a_pull_request(on_s3(Lab::new()));
}

#[test]
fn a_large_plan_is_sharded_and_a_missing_output_file_is_an_error() {
    let lab = Lab::new();
    lab.write(MASTER, &on_fleet(&(1..=600).map(|size| size.to_string()).collect::<Vec<_>>().join(", ")));
    lab.ix("plan --format github").exits(2).says("GITHUB_OUTPUT");
    lab.with("GITHUB_OUTPUT", lab.outside("outputs")).ix("plan --format github").exits(0);
    let shards: Vec<Value> = serde_json::from_str(&output(&lab, "shards")).unwrap();
    assert_eq!(
        shards.iter().map(|shard| shard["jobs"].as_array().unwrap().len()).collect::<Vec<_>>(),
        [256, 256, 87]
    );
    assert_eq!((matrix(&lab).len(), output(&lab, "local")), (600, "1".to_owned()));
}

#[test]
#[ignore = "needs actionlint"]
fn the_workflows_pass_actionlint() {
    let lab = Lab::new();
    lab.ix("init --github").exits(0);
    lab.bash("command -v shellcheck; actionlint").exits(0);
}
