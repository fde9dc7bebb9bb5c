//! The generated workflows: their `run` steps are played with a stand-in for `gh`.

use ixbuild_core::yaml::{Document, Node};
use serde_json::{Value, json};

use crate::lab::{Lab, MASTER, Ran, SETTINGS, key, until};
use crate::run::FLAKE;
use crate::share::{on_folder, on_s3};

/// It answers from files beside the workspace, through the caller's `--jq`.
pub const GH: &str = r#"#!/bin/bash
cd "$HOME"
case $* in
  *PATCH*body=@*) exec cp "$RUNNER_TEMP/comment.md" comment.txt ;;
  *body=@*) test ! -e comment.txt && exec cp "$RUNNER_TEMP/comment.md" comment.txt; exit 1 ;;
  "workflow run"*) echo "$*" >>dispatched; exit ;;
  "run list"*) answer=$(cat runs || echo '[]') ;;
  *"/labels "*) answer=$(jq -R '[{name: split(" ")[]}]' <<<"$LABELS") ;;
  *issues/comments/5*) answer=$(jq -Rs '{body: .}' comment.txt) ;;
  *"/comments "*) answer=$(cat comments; jq -Rs '[{id: 5, user: {login: "github-actions[bot]"}, body: .}]' comment.txt) ;;
  *pulls/7*) answer="{\"head\": {\"sha\": \"$(git -C fork rev-parse HEAD)\"}}" ;;
  *"/pulls "*) answer='[{"number": 7, "merged_at": "now"}]' ;;
  */maintainer/permission*) answer='{"permission": "write"}' ;;
  */permission*) answer='{"permission": "read"}' ;;
esac 2>/dev/null
jq -r "${!#}" <<<"$answer"
"#;

fn script(lab: &Lab, workflow: &str, name: &str) -> String {
    let text = lab.read(&format!(".github/workflows/ixbuild-{workflow}.yml"));
    let document = Document::parse(workflow, text.as_bytes()).unwrap();
    let jobs = document.root.get("jobs").unwrap().fields();
    let mut steps = jobs.iter().filter_map(|job| job.value.get("steps")).flat_map(Node::items);
    let step = steps.find(|step| step.get("name").and_then(Node::text) == Some(name)).unwrap();
    step.get("run").and_then(Node::text).unwrap().to_owned()
}

/// With the variables of a step, and its files empty.
fn on_runner(lab: &Lab) -> Lab {
    ["../outputs", "../summary"].iter().for_each(|file| lab.write(file, ""));
    lab.with("GITHUB_OUTPUT", lab.outside("outputs"))
        .with("GITHUB_STEP_SUMMARY", lab.outside("summary"))
        .with("WORKSPACE_FOLDER", ".")
        .with("RUNNER_TEMP", lab.outside(""))
        .with("GITHUB_REPOSITORY", "o/r")
        .with("PULL", "7")
        .with("BASE", "origin/main")
        .with("GITHUB_REF_NAME", "main")
}

fn step(lab: &Lab, workflow: &str, name: &str) -> Ran {
    on_runner(lab).bash(&script(lab, workflow, name))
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
    step(&planner.with("IXBUILD_AWS_ACCESS_KEY_ID", ""), "check", "Plan").exits(0);
    step(&planner, "check", "Comment").exits(0);
    step(&planner, "sweep", "Plan").exits(0);
    let arguments = output(&planner, "arguments");
    let codes = play(&matrix(&planner), |name| checkout(name).with("ARGUMENTS", &arguments));
    let finish =
        checkout("local").with("ARGUMENTS", &arguments).with("REPORT", "https://example.test/report");
    for name in ["Run local jobs", "Judge", "Comment"] {
        step(&finish, "sweep", name).exits(0);
    }
    codes
}

fn for_job(node: &Lab, job: &Value) -> Lab {
    let node = node.with("RUNNER_NAME", "big_0").with("JOB", job["id"].as_str().unwrap());
    node.with("EXPECT", job["expect"].as_str().unwrap())
}

/// Runs each job in a clone of its own. Gives the exit codes.
fn play(jobs: &[Value], checkout: impl Fn(&str) -> Lab) -> Vec<i32> {
    let run =
        |(index, job): (usize, _)| step(&for_job(&checkout(&index.to_string()), job), "jobs", "Run").code;
    jobs.iter().enumerate().map(run).collect()
}

/// Plays `ixbuild-main`. Gives its jobs' exit codes, and what the export said.
fn main_run(origin: &Lab, run: &str) -> (Vec<i32>, Ran) {
    let checkout = |name: &str| origin.cloned(&format!("{run}-{name}")).with("IXBUILD_SCOPE", "trusted");
    step(&checkout("plan"), "main", "Promote and plan").exits(0);
    let finish = checkout("finish")
        .with("SELECTION", output(origin, "selection"))
        .with("OPTIONS", output(origin, "options"));
    let codes = play(&matrix(origin), checkout);
    origin.bash("rm -rf ../export").exits(0);
    step(&finish, "main", "Run local jobs").exits(0);
    (codes, step(&finish, "main", "Export").exits(0))
}

fn exported_speeds(origin: &Lab) -> Value {
    let points = origin.json("../export/results.json")["points"].take();
    points.as_array().unwrap().iter().map(|point| point["rows"][0]["speed"].clone()).collect()
}

fn add_workflows(origin: &Lab) -> String {
    origin.write("../bin/gh", GH);
    origin
        .bash("chmod +x ../bin/gh; git config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'")
        .exits(0);
    origin.write(".gitattributes", "perf-changelog.yaml merge=ixbuild\n");
    origin.ix("init --github --fleet").exits(0);
    origin.commit()
}

/// `red` runs on a fleet, and `teal` is local. Gives the commit.
fn add_fleet(origin: &Lab) -> String {
    origin.write(MASTER, &on_fleet("1, 2"));
    origin.write("configs/runners.yaml", "labels:\n  big: [big_0]\n");
    add_workflows(origin)
}

fn on_fleet(sizes: &str) -> String {
    key("red", sizes).replace("  scenarios", "  runner: big\n  scenarios") + &key("teal", "1")
}

fn life_of_a_pull_request(origin: Lab) {
    add_fleet(&origin);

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
    origin.commit();
    origin.replace("jobs/lib.sh", "report() {", "report() {\n  sleep 0");
    origin.ix("changelog add -m Settle --defer --pr 8 --base HEAD").exits(0);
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
        assert_eq!(origin.read("../comment.txt").contains("would take"), answered);
    }
    let comment = origin.read("../comment.txt");
    for part in ["<!-- ixbuild plan", "(https://example.test/report)", "would take 3 (3 behind)"] {
        assert_eq!(comment.matches(part).count(), 1, "{part} in {comment}");
    }

    origin.git("merge -q --squash pull");
    origin.ix("changelog link 7").exits(0);
    origin.commit();
    assert_eq!(main_run(&origin.with("BEFORE", &before), "4").0, [0; 0]);
    assert_eq!(origin.ran(), "red1 red2 red3");
    assert_eq!(exported_speeds(&origin), json!([11, 22, 33]));
}

#[test]
#[ignore = "needs jq"]
fn a_point_that_always_fails_holds_back_only_its_curve_and_is_paid_for_twice() {
    let origin = on_folder(Lab::new());
    let before = add_fleet(&origin);
    // A commit that main lacks, as after a forced push, is passed over.
    let runs = [&"1".repeat(40), &before].map(|sha| json!({ "headSha": sha, "conclusion": "success" }));
    origin.write("../runs", &json!(runs).to_string());
    origin.write("../broken", "");
    origin.replace("jobs/red.sh", "report", "[[ $SIZE != 2 || ! -e $OUTSIDE/broken ]] || exit 1\nreport");
    origin.ix("changelog add red teal -m Both --pr 7").exits(0);
    origin.entry("misspelt", "");
    origin.commit();
    let failed = |run| main_run(&origin, run).0.into_iter().filter(|&code| code != 0).count();
    assert_eq!([failed("1"), failed("2")], [1, 1]);
    let (codes, export) = main_run(&origin, "3");
    assert_eq!((codes, exported_speeds(&origin)), (vec![], json!([7])));
    export.says("::warning::Some curves").says("red/");

    origin.bash("rm ../broken").exits(0);
    assert_eq!(main_run(&origin.with("KEYS", "r*"), "4").0, [0]);
    assert_eq!((origin.ran(), exported_speeds(&origin)), ("red1 red2 teal1".to_owned(), json!([10, 20])));
}

#[test]
#[ignore = "needs jq"]
fn a_forks_commit_is_swept_by_its_hash_and_a_cancelled_job_is_cleaned_up() {
    let origin = on_folder(Lab::new());
    origin.append(SETTINGS, "cleanup: touch \"$OUTSIDE/cleaned\"\n");
    add_fleet(&origin);
    let fork = origin.cloned("fork").with("IXBUILD_SCOPE", "pr-7");
    fork.replace(
        "jobs/red.sh",
        "report",
        "echo '::error::text'\n[[ -e $OUTSIDE/cleaned ]] || sleep 60\nreport",
    );
    fork.ix("changelog add -m Slower").exits(0);
    let commit = fork.commit();
    step(&fork.with("IS_FORK", "true"), "check", "Plan").exits(0);
    assert!(fork.read("../summary").contains("has no secrets"));
    step(&fork.with("COMMIT", "main"), "sweep", "Require the reviewed head").exits(1);
    step(&fork.with("COMMIT", commit), "sweep", "Require the reviewed head").exits(0);
    step(&fork, "sweep", "Plan").exits(0);

    let (jobs, node) = (matrix(&fork), fork.with("ARGUMENTS", output(&fork, "arguments")));
    let mut bash = on_runner(&for_job(&node, &jobs[0])).command("bash");
    let log = std::fs::File::create(fork.outside("log")).unwrap();
    let mut running = bash.args(["-c", &script(&fork, "jobs", "Run")]).stderr(log).spawn().unwrap();
    until(|| fork.read("../log").contains("\n| ::error::text\n"));
    fork.bash(&format!("kill -INT {}", running.id())).exits(0);
    assert_eq!(running.wait().unwrap().code(), Some(130));
    assert!(fork.outside("cleaned").exists());
    assert_eq!(fork.planned("red --max-failures 1", "action"), "run run");
    assert_eq!(play(&jobs, |_| node.clone()), [0, 0]);
}

#[test]
#[ignore = "needs jq"]
fn labels_shape_a_sweep() {
    let lab = Lab::new();
    add_fleet(&lab);
    let read = |labels| step(&lab.with("LABELS", labels), "sweep", "Read the labels");
    for (labels, expected) in [
        ("bug sweep-enabled", "--trim-conc true false"),
        ("all-evals non-canary-full-sweep-enabled evals-only", "--all-evals --evals-only false false"),
        ("full-sweep-fail-fast-no-canary", " false true"),
    ] {
        read(labels).exits(0);
        assert_eq!(["options", "canary", "fail-fast"].map(|name| output(&lab, name)).join(" "), expected);
    }
    read("sweep-enabled full-sweep-enabled").exits(1).says("Keep one");
    read("full-sweep-enabled agentx-fast").exits(1).says("full-length");
    on_runner(&lab).ix("plan --format github --no-canary").exits(0);
    assert_eq!((output(&lab, "canary"), matrix(&lab).len()), ("[]".to_owned(), 2));
}

#[test]
#[ignore = "needs jq"]
fn each_ingest_gets_whole_curves_of_one_dataset_under_the_dashboards_names() {
    let origin = on_folder(crate::inferencex::checkout());
    let origin = origin.with("GITHUB_EVENT_NAME", "push").with("GITHUB_RUN_ATTEMPT", "1");
    let dataset = r#"[[ $IS_AGENTIC == 0 ]] || sed -i "s/{/{\"dataset\": \"$IS_MULTINODE\", /" "$RESULT_FILENAME"*.json"#;
    origin.append(
        "runners/launch_g1-lab.sh",
        &format!("{dataset}\nmkdir results; echo up | tee server.log >results/trace\n"),
    );
    let curve = "\n  framework: engine\n  multinode: true";
    origin.replace(crate::inferencex::MASTER, &format!("fp8{curve}"), &format!("fp4{curve}"));
    let before = add_workflows(&origin);
    origin.ix("changelog add single wide multi -m All --pr 7").exits(0);
    origin.commit();
    let main = origin.with("IXBUILD_SCOPE", "trusted").with("SELECTION", format!("--since {before}"));
    main.ix("run --all").exits(0);
    step(&main, "main", "Export").exits(0);
    step(&main, "main", "Publish").exits(0);
    assert_eq!(main.read("../dispatched").lines().count(), 3);

    let kinds = |batch: u32| {
        let list = "ls | sed -E 's/_(single|wide|multi).*//' | uniq -c | xargs; jq length results_bmk/*; jq -c '.entries[0].\"config-keys\"' change*/*";
        let layout =
            format!("bash .github/ixbuild/dashboard.sh ../export {batch} ../{batch}; cd ../{batch}; {list}");
        main.bash(&layout).exits(0).out.replace('\n', " ")
    };
    assert_eq!(
        [0, 1, 2].map(kinds),
        [
            r#"5 bmk 1 changelog-metadata 3 eval 1 results_bmk 5 server_logs 6 ["single","wide","multi"] "#,
            r#"1 agentic 1 bmk_agentic 1 changelog-metadata 1 eval 1 results_bmk 1 ["single"] "#,
            r#"1 agentic 1 bmk_agentic 1 changelog-metadata 1 results_bmk 1 ["multi"] "#,
        ]
    );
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
    let lab = crate::inferencex::checkout();
    lab.ix("init --github --git https://example.test/ixbuild --rev main").exits(2).says("full hash");
    lab.ix(&format!("init --github --git https://example.test/ixbuild --rev {}", "a".repeat(40))).exits(0);
    assert!(!lab.read(".github/workflows/ixbuild-binary.yml").contains("vars.IXBUILD_GIT"));
    lab.bash("command -v shellcheck; actionlint .github/workflows/ixbuild-*").exits(0);
    let lab = Lab::new();
    lab.ix("init --github").exits(0);
    lab.bash("actionlint .github/workflows/ixbuild.yml").exits(0);
}
