//! Results of older releases stay reusable, and those of newer ones are left alone.

use std::fs;

use ixbuild_core::manifest::VERSION;

use crate::lab::{ALL, Lab, files_under};
use crate::share::on_s3;

fn fixture(name: &str) -> String {
    format!("{}/tests/{name}", env!("CARGO_MANIFEST_DIR"))
}

/// The repository of `tests/store-v1-history`, in the scope of its last run.
fn released() -> Lab {
    let lab = Lab::empty().with("FIXTURE", fixture("store-v1-history")).with("IXBUILD_SCOPE", "pr-8");
    lab.bash("bash \"$FIXTURE/history.sh\"; cp -r \"$FIXTURE/store\" ../remote").exits(0);
    lab.with("RUNNER_NAME", "lab_0")
}

/// As [`released`], with the results in `.ixcache`.
fn released_locally() -> Lab {
    let lab = released();
    lab.bash("cp -r ../remote .ixcache; echo '*' >.ixcache/.gitignore").exits(0);
    lab
}

const DERIVING: &str = "Deriving the fingerprints of";

/// `tests/store-v1` was written by the first release. It must never be edited.
#[test]
fn the_first_format_opens_and_is_reused_outside_git() {
    let lab = Lab::empty().with("FIXTURE", fixture("store-v1"));
    lab.bash("cp -r \"$FIXTURE\"/. . && mv store .ixcache").exits(0);
    lab.ix("cache verify").exits(0).says("2 results sound");
    lab.ix("run --all --out out").exits(0).says("0 ran, 2 reused");
    assert_eq!(lab.read("out/kept/size2/result.json"), "{\"square\": 4}\n");
    lab.replace("job.sh", "* $1", "+ $1");
    lab.ix("why kept/size2").says("job.sh changed").says("with fingerprint version 1");
}

#[test]
fn waived_promoted_and_uncommitted_results_are_derived_once() {
    let lab = released_locally();
    lab.ix("run --all --out ../out").exits(0).says("0 ran, 5 reused").says(&format!("{DERIVING} 5 results"));
    for (key, value) in [("plain", 1), ("waived", 1), ("promoted", 2), ("edited", 2), ("model", 1)] {
        assert_eq!(lab.json(&format!("../out/{key}/size1/result.json"))[key], value);
    }
    lab.git("clean -qfdx -e model.bin -e untracked.json");
    lab.ix("run --all").exits(0).says("0 ran, 5 reused").omits(DERIVING);
    lab.bash("sed -i s/1/3/ tool.py; echo '{}' >untracked.json").exits(0);
    assert_eq!(lab.planned("", "action"), "run reuse reuse run reuse");
}

#[test]
fn a_result_is_derived_from_what_was_measured_and_not_from_todays_files() {
    let lab = released_locally();
    lab.bash("sed -i s/1/3/ tool.py; sed -i s/2/3/ promoted.sh; git stash -qu").exits(0);
    lab.bash("git stash apply -q; echo '{}' >untracked.json").exits(0);
    assert_eq!(lab.planned("", "action"), "run reuse run run reuse");
    lab.bash("git checkout -q tool.py promoted.sh; echo '{\"edited\": 2}' >untracked.json").exits(0);
    assert_eq!(lab.planned("", "action"), "reuse reuse reuse reuse reuse");
}

#[test]
fn a_result_that_cannot_be_derived_is_kept_and_tried_again_when_its_input_returns() {
    let lab = released_locally();
    lab.write("model.bin", "{\"model\": 2}\n");
    let why =
        "its fingerprint cannot be derived: its input model.bin was not kept, and has changed or gone since";
    lab.ix("why model").says(why);
    lab.ix("why model").says(why).omits(DERIVING);
    lab.ix("cache gc --older-than 0 --unsent").exits(0).says("1 result that cannot be judged");
    lab.write("model.bin", "{\"model\": 1}\n");
    assert_eq!(lab.planned("model", "action"), "reuse");
}

#[test]
fn results_that_the_presets_command_processed_itself_stay_valid_as_they_are() {
    let lab = Lab::empty().with("FIXTURE", fixture("store-v1-preset"));
    lab.bash("bash \"$FIXTURE/history.sh\"; cp -r \"$FIXTURE/store\" ../remote").exits(0);
    let lab = lab.with("IXBUILD_REMOTE", lab.outside("remote"));
    lab.append("utils/process_result.py", "raise SystemExit(1)\n");
    assert_eq!([lab.planned("", "action"), lab.planned("", "process")], ["reuse reuse reuse reuse"; 2]);
    lab.ix("export --out ../out").exits(0).says("4 results");
    assert_eq!(lab.json("../out/agg_bmk.json")[0]["tput"], 5);
    lab.append("runners/launch_lab.sh", "env true\n");
    assert_eq!(lab.planned("", "action"), "run run run run");
}

fn a_shared_store_is_upgraded_once(lab: &Lab) {
    let clone = |name: &str, scope: &str| {
        let clone = lab.cloned(name).with("IXBUILD_SCOPE", scope);
        clone.write("model.bin", "{\"model\": 1}\n");
        clone
    };
    // A pull request may not write trusted results, so it keeps what it derives to itself.
    let pull = clone("pull", "pr-9");
    pull.ix("plan").says(DERIVING).says("1 to run, 4 reused");
    pull.ix("plan").omits(DERIVING).says("4 reused");
    clone("main", "trusted").ix("plan").says(DERIVING);
    clone("later", "pr-9")
        .ix("run plain waived promoted model --out out")
        .exits(0)
        .omits(DERIVING)
        .says("0 ran");
}

#[test]
fn a_shared_folder_is_upgraded_once() {
    let lab = released();
    a_shared_store_is_upgraded_once(&lab.with("IXBUILD_REMOTE", lab.outside("remote")));
}

#[test]
#[ignore = "needs S3"]
fn a_bucket_is_upgraded_once() {
    let lab = released_locally();
    let bucket = on_s3(lab.clone());
    bucket.with("IXBUILD_SCOPE", "trusted").ix("cache push").exits(0).says("Sent 4 results");
    a_shared_store_is_upgraded_once(&bucket);
}

#[test]
fn an_old_result_is_promoted_where_an_old_release_finds_it() {
    let lab = released();
    let main = lab.with("IXBUILD_REMOTE", lab.outside("remote")).with("IXBUILD_SCOPE", "trusted");
    lab.bash("git stash -qu; rm -r ../remote/v1/trusted").exits(0);
    main.ix("reuse-sweep-run --pr 7").exits(0).says("took 1");
    main.ix("reuse-sweep-run --pr 7").exits(0).says("had 1 already");
    main.cloned("other").ix("run promoted --out out").exits(0).says("0 ran").omits(DERIVING);
    lab.bash("grep -q promoted ../remote/v1/trusted/blobs/[0-9a-f]*[0-9a-f] 2>/dev/null").exits(0);
}

/// Release 0.1.0 reads a record whose name has seven fields, and a blob directly in `blobs`.
#[test]
fn new_records_and_their_blobs_lie_where_the_first_release_does_not_look() {
    let lab = Lab::new();
    lab.runs("", ALL);
    let names = |folder: &str| lab.bash(&format!("ls .ixcache/v1/_unscoped/{folder}")).exits(0).out;
    assert_eq!(names("results").lines().map(|name| name.split('_').count()).collect::<Vec<_>>(), [10; 3]);
    assert_eq!(names("blobs"), "blake3\n");
}

#[test]
fn records_of_a_newer_release_are_left_alone() {
    for make_newer in
        ["mv \"$record\" \"${record%_v*}_v999.json\"", "sed -i 's/\"format\":1/\"format\":2/' \"$record\""]
    {
        let lab = Lab::new();
        lab.runs("teal", "teal1");
        lab.bash(&format!("rm -r .ixcache; record=$(ls .git/ixbuild/v1/_unscoped/results/*); {make_newer}"))
            .exits(0);
        let store = || files_under(&lab.root.join(".git/ixbuild/v1"));
        let before = store();
        lab.ix("cache verify").exits(0);
        lab.ix("cache gc --older-than 0 --unjudged").exits(2).says("records of a newer ixbuild");
        lab.runs("teal --out out", "teal1");
        assert!(before.iter().all(|file| store().contains(file)), "{make_newer}");
    }
}

/// `tests/fingerprints` has a job for each kind of thing that a manifest holds, and one list for each version.
#[test]
fn fingerprints_change_only_with_their_version() {
    let lab = Lab::empty().with("FIXTURE", fixture("fingerprints"));
    lab.bash("cp -r \"$FIXTURE\"/workspace/. . && ln -s data/words.txt link && chmod +x jobs/direct.sh")
        .exits(0);
    let jobs = lab.jobs("").into_iter().chain(crate::inferencex::checkout().jobs("--all-evals"));
    let line = |job: serde_json::Value| {
        format!("{} {}\n", job["fingerprint"].as_str().unwrap(), job["id"].as_str().unwrap())
    };
    let found: String = jobs.map(line).collect();
    let list = format!("{}/version-{VERSION}", fixture("fingerprints"));
    let Ok(expected) = fs::read_to_string(&list) else {
        fs::write(&list, found).unwrap();
        panic!("wrote {list}: commit it, and see that `upgrade::derive` carries the last version's results");
    };
    assert_eq!(
        found, expected,
        "fingerprints have changed: raise manifest::VERSION, and leave {list} as it is"
    );
}
