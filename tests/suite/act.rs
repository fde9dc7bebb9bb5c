//! The generated workflows, run by act in a network that has only loopback. `tests/act` has stand-ins for GitHub's actions.

use std::cell::Cell;

use serde_json::{Value, json};

use crate::github::GH;
use crate::lab::{LOG, Lab, MASTER, Ran, key};

/// These edits work around act 0.2.87, in its copy of the workflows. It does not know `deployment`. It expands a matrix
/// before it looks at the job's `if`. It gives each step a summary file that it then drops.
const RUN: &str = r#"
ip link set lo up
cd "$(mktemp -d "$OUTSIDE/tree.XXXX")"
git init -q && git fetch -q "$ORIGIN" "$REF" && git switch -q --detach FETCH_HEAD
sed -i -e '/deployment: false/d' -e 's|\$GITHUB_STEP_SUMMARY|$OUTSIDE/summary|' \
  -e "s/fromJSON(needs.plan.outputs.shards)/fromJSON(needs.plan.result == 'success' \&\& needs.plan.outputs.shards || '[0]')/" .github/workflows/*
for action in checkout@v7 cache@v5 upload-artifact@v7 download-artifact@v8; do
  flags+=(--local-repository "actions/$action=$STAND_INS/${action%@*}")
done
act "$EVENT" -W ".github/workflows/$WORKFLOW.yml" -e "$OUTSIDE/event.json" "${flags[@]}" $FLAGS \
  -P ubuntu-latest=-self-hosted -P big=-self-hosted --container-daemon-socket - --concurrent-jobs 1 \
  --action-offline-mode --no-skip-checkout --no-cache-server --artifact-server-addr 127.0.0.1 --cache-server-addr 127.0.0.1 \
  --env GITHUB_REPOSITORY=o/r --env "GITHUB_REF=$REF" --env "SHA_REF=$(git rev-parse HEAD)" --env "GITHUB_RUN_ID=$RUN_ID" \
  --env RUNNER_NAME=big_0 --env RUNNER_ENVIRONMENT=self-hosted -s GITHUB_TOKEN=dummy 2>&1 </dev/null
"#;

/// A repository whose default branch is `trunk`, and whose pull request 7 is the branch `pull`.
struct Hub {
    origin: Lab,
    runs: Cell<u32>,
}

impl Hub {
    /// ixbuild's "source" and `cargo` both give a script that starts the binary under test.
    fn of(origin: Lab) -> Self {
        let program = format!("#!/bin/sh\nexec {} \"$@\"\n", env!("CARGO_BIN_EXE_ixbuild"));
        origin.write("../source/ixbuild", &program);
        origin.write(
            "../source/.ci/release",
            "cd source; mkdir -p target/dist; tar czf target/dist/a.tar.gz ixbuild\n",
        );
        origin.write(
            "../bin/cargo",
            "#!/bin/sh\necho >>~/installs; install -Dt \"$RUNNER_TEMP/ixbuild/bin\" ~/source/ixbuild\n",
        );
        origin.write("../bin/gh", GH);
        origin.write("../bin/scancel", "#!/bin/sh\n");
        origin.bash("chmod +x ../bin/* ../source/ixbuild; git branch -m trunk").exits(0);
        let source = origin.in_folder("source");
        source.start_git();
        let (url, commit) = (origin.outside("source"), source.git("rev-parse HEAD"));
        origin.ix(&format!("init --github --git file://{} --rev {commit}", url.display())).exits(0);
        origin.commit();
        Self { origin, runs: Cell::new(100) }
    }

    fn fire(&self, workflow: &str, (event, reference): (&str, &str), mut payload: Value, flags: &str) -> Ran {
        payload["repository"] = json!({ "full_name": "o/r", "default_branch": "trunk" });
        self.origin.write("../event.json", &payload.to_string());
        self.origin.write("../summary", "");
        self.origin.write("../act.sh", RUN);
        self.runs.set(self.runs.get() + 1);
        // The workflows must find the ixbuild that they install, and no other.
        let path = format!("{}:{}", self.origin.outside("bin").display(), std::env::var("PATH").unwrap());
        let variables = [
            ("PATH", &*path),
            ("STAND_INS", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/act")),
            ("WORKFLOW", workflow),
            ("EVENT", event),
            ("REF", reference),
            ("FLAGS", flags),
            ("RUN_ID", &self.runs.get().to_string()),
            ("ACT_DISABLE_VERSION_CHECK", "1"),
            ("NO_COLOR", "1"),
            ("TERM", "dumb"),
        ];
        let lab = self.origin.with("ORIGIN", self.origin.outside("work"));
        let lab = variables.iter().fold(lab, |lab, (name, value)| lab.with(name, value));
        lab.bash("unshare --map-root-user --net bash -e ../act.sh")
    }

    fn push(&self, workflow: &str, branch: &str, flags: &str) -> Ran {
        let (reference, before) =
            (format!("refs/heads/{branch}"), self.origin.git(&format!("rev-parse {branch}~")));
        self.fire(workflow, ("push", &reference), json!({ "ref": reference, "before": before }), flags)
    }

    /// The last of the labels has just been added. With none, the branch has been pushed.
    fn pull(&self, workflow: &str, repository: &str, labels: &str, flags: &str) -> Ran {
        let merge = "commit-tree -p trunk -p pull -m Trial $(git merge-tree --write-tree trunk pull)";
        self.origin.git(&format!("update-ref refs/pull/7/merge $(git {merge})"));
        let named = Vec::from_iter(labels.split_whitespace().map(|name| json!({ "name": name })));
        let head = json!({ "ref": "pull", "sha": self.origin.git("rev-parse pull"), "repo": { "full_name": repository } });
        let pull = json!({ "number": 7, "state": "open", "draft": false, "labels": named, "base": { "ref": "trunk" }, "head": head });
        let action = if named.is_empty() { "synchronize" } else { "labeled" };
        let payload = json!({ "action": action, "number": 7, "label": named.last(), "pull_request": pull });
        let labelled = Self { origin: self.origin.with("LABELS", labels), runs: self.runs.clone() };
        self.runs.set(self.runs.get() + 1);
        labelled.fire(workflow, ("pull_request", "refs/pull/7/merge"), payload, flags)
    }

    fn start_pull(&self, file: &str, old: &str, new: &str) {
        self.origin.git("switch -qC pull trunk");
        self.origin.replace(file, old, new);
    }
}

#[test]
#[ignore = "needs act"]
fn one_workflow_gates_a_fork_and_skips_what_it_has_learnt_to_be_unaffected() {
    let origin = Lab::new();
    origin.git(&format!("rm -q {LOG}"));
    // Only observation can tell that `teal` reads this file.
    origin.write("../tool.sh", "cat site.txt\n");
    origin.write("site.txt", "7\n");
    origin.replace("jobs/teal.sh", "report 7", "report \"$(bash \"$OUTSIDE/tool.sh\")\"");
    let hub = Hub::of(origin);
    let (origin, summary) = (&hub.origin, || hub.origin.read("../summary"));

    hub.start_pull("jobs/red.sh", "report 10", "report 5");
    origin.commit();
    hub.push("ixbuild", "pull", "").exits(0).omits("Build ixbuild");
    hub.pull("ixbuild", "stranger/r", "", "").exits(1);
    assert!(summary().starts_with("## Worse: speed of red is 50% lower at both points"), "{}", summary());
    assert_eq!(origin.ran().matches("teal").count(), 1);

    hub.pull("ixbuild", "stranger/r", "slower-ok", "").exits(0);
    assert!(summary().starts_with("## Accepted") && summary().contains("Skipped 1 job"), "{}", summary());
    assert!(!origin.ran().contains("teal"));

    hub.push("ixbuild", "trunk", "").exits(0);
    origin.ran();
    hub.start_pull("site.txt", "7", "3");
    origin.commit();
    hub.pull("ixbuild", "o/r", "", "").exits(1);
    assert!(
        summary().starts_with("## Worse: speed of teal") && !origin.ran().contains("red"),
        "{}",
        summary()
    );

    // An update of the runner is not the pull request's doing.
    origin.write("../tool.sh", "echo 1\n");
    hub.start_pull("jobs/red.sh", "report 10", "report 11");
    origin.commit();
    hub.pull("ixbuild", "o/r", "", "").exits(0);
    assert_eq!(origin.read("../installs"), "\n");
}

#[test]
#[ignore = "needs act"]
fn a_fleet_judges_its_first_pull_request_and_promotes_it() {
    let origin = Lab::new();
    origin.write(
        MASTER,
        &(key("red", "1, 2").replace("  scenarios", "  runner: big\n  scenarios") + &key("teal", "1")),
    );
    origin.write("configs/runners.yaml", "labels:\n  big: ['big_*']\n");
    let hub = Hub::of(origin);
    let (origin, comment) = (&hub.origin, || hub.origin.read("../comment.txt"));
    let store = &format!("--var IXBUILD_REMOTE={}", origin.outside("store").display());
    origin.bash("mkdir ../store").exits(0);

    hub.start_pull("jobs/red.sh", "report 10", "report 5");
    origin.ix("changelog add -m Slower --base trunk --pr 7").exits(0);
    origin.commit();
    hub.pull("ixbuild-sweep", "o/r", "no-sweep-enabled", store).exits(0).omits("Plan");
    hub.pull("ixbuild-sweep", "o/r", "full-sweep-enabled", "")
        .exits(1)
        .says("Set the repository variable IXBUILD_REMOTE");
    assert_eq!(origin.ran(), "");

    // From here on the program comes from the cache, and no artifact can be uploaded.
    let cached = format!("../cache/ixbuild-X64-{}", origin.in_folder("source").git("rev-parse HEAD"));
    origin.bash(&format!("mkdir ../cache; mv ../artifacts/ixbuild-X64 {cached}; touch ../quota")).exits(0);
    hub.pull("ixbuild-sweep", "o/r", "full-sweep-enabled", store).exits(1).says("Worse: speed of red");
    assert!(comment().contains("## Worse: speed of red is 50% lower at both points"), "{}", comment());
    assert_eq!(origin.ran(), "red1 red1 red2 red2 teal1");
    hub.pull("ixbuild-sweep", "o/r", "full-sweep-enabled slower-ok", store).exits(0);

    for (body, answer) in [("/use 999", "Merging promotes nothing"), ("/reuse-sweep-run", "would take 3")] {
        origin.write(
            "../comments",
            &json!([{ "user": { "login": "maintainer", "type": "User" }, "body": body }]).to_string(),
        );
        let payload =
            json!({ "issue": { "number": 7, "pull_request": { "url": "7" } }, "comment": { "body": body } });
        hub.fire("ixbuild-reuse", ("issue_comment", "refs/heads/trunk"), payload, store).exits(0);
        assert!(comment().contains(answer), "{}", comment());
    }
    origin.append("jobs/teal.sh", "sleep 0\n");
    origin.ix("changelog add -m Later --base trunk --pr 7").exits(0);
    origin.commit();
    hub.pull("ixbuild-check", "o/r", "", store).exits(0);
    assert!(comment().contains("would take 2") && !comment().contains("no secrets"), "{}", comment());

    origin.bash("rm ../quota; git switch -q trunk; git merge -q --no-ff pull -m Merge").exits(0);
    hub.push("ixbuild-main", "pull", store).exits(0).omits("Promote");
    hub.push("ixbuild-main", "trunk", store).exits(0).says("took 2");
    assert_eq!(origin.ran(), "teal1");

    origin.replace("jobs/red.sh", "report", "sleep 30\nreport");
    origin.commit();
    let inputs = json!({ "inputs": { "keys": "red/size1", "options": "--timeout 1" } });
    hub.fire("ixbuild-main", ("workflow_dispatch", "refs/heads/trunk"), inputs, store)
        .exits(1)
        .says("it timed out");
}
