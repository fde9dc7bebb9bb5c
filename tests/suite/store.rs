use std::fs;

use crate::lab::{ALL, Lab, MASTER, files_under, key};

#[test]
fn damage_to_any_stored_file_is_a_miss_or_harmless() {
    let lab = Lab::new();
    lab.runs("teal", "teal1");
    lab.bash("cp -a .ixcache ../sound").exits(0);
    for file in files_under(&lab.root.join(".ixcache")) {
        for damage in ["echo garbage >\"$FILE\"", "rm \"$FILE\""] {
            lab.with("FILE", &file)
                .bash(&format!("rm -rf .ixcache out; cp -a ../sound .ixcache; {damage}"))
                .exits(0);
            lab.ix("run teal --out out").exits(0);
            assert_eq!(lab.json("out/teal/size1/result.json")["speed"], 7, "{damage} {file:?}");
        }
    }
}

#[test]
fn verify_finds_a_damaged_output() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.ix("cache verify").exits(0);
    lab.bash("grep -rl '\"speed\": 7' .ixcache | xargs sed -i s/7/8/").exits(0);
    lab.ix("cache verify").exits(1).says("teal");
    lab.runs("", "teal1");
}

#[test]
fn gc_drops_only_what_no_job_would_reuse() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.append("jobs/red.sh", "echo\n");
    lab.commit();
    lab.runs("", "red1 red2");
    let results = || lab.ix("cache ls --json").exits(0).out.matches("\"provenance\"").count();
    lab.ix("cache gc --dry-run").exits(0);
    assert_eq!(results(), 5);
    lab.ix("cache gc --max-size 1").exits(0);
    assert_eq!(results(), 3);
    lab.runs("", "");
}

#[test]
fn writers_a_reader_and_gc_can_race() {
    let lab = Lab::new();
    lab.runs("", ALL);
    let repeat = |command: &str| format!("for i in 1 2 3 4 5 6; do {command}; done &");
    let racers = [
        "ixbuild run --force",
        "ixbuild run --force",
        "ixbuild cache gc --max-size 1",
        "ixbuild run --out out; grep -q 20 out/red/size2/result.json",
    ];
    lab.bash(&format!("{} wait -n; wait -n; wait -n; wait -n", racers.map(repeat).join(" "))).exits(0);
    lab.ran();
    lab.ix("cache verify").exits(0);
    lab.runs("", "");
}

#[test]
fn a_kill_at_any_moment_loses_no_stored_result_and_serves_no_wrong_one() {
    let lab = Lab::new();
    lab.write(MASTER, &key("red", "1, 2, 3, 4, 5, 6, 7, 8"));
    let mut stored = 0;
    for step in 0..30 {
        let mut run = lab.spawn("run");
        std::thread::sleep(std::time::Duration::from_millis(10 + step * 5));
        run.kill().and_then(|()| run.wait()).unwrap();
        let now = lab.planned("", "action").matches("reuse").count();
        assert!(now >= std::mem::replace(&mut stored, now));
    }
    lab.ix("run --out out").exits(0);
    (1..=8).for_each(|size| {
        assert_eq!(lab.json(&format!("out/red/size{size}/result.json"))["speed"], size * 10)
    });
}

#[test]
fn a_store_that_cannot_be_written_stops_the_run_before_any_job() {
    let lab = Lab::new();
    lab.write(".ixcache/v1/_unscoped/probe/in-the-way", "");
    lab.ix("run").exits(2).says("cannot write");
    assert_eq!(lab.ran(), "");
}

/// `tests/store-v1` was written by the first release. It must never be edited.
#[test]
fn the_first_format_opens_and_is_reused() {
    let lab = Lab::empty().with("FIXTURE", concat!(env!("CARGO_MANIFEST_DIR"), "/tests/store-v1"));
    lab.bash("cp -r \"$FIXTURE\"/. . && mv store .ixcache").exits(0);
    assert_eq!(lab.planned("", "fingerprint"), lab.read("fingerprints").trim());
    lab.ix("cache verify").exits(0);
    lab.ix("run --all --out out").exits(0).says("0 ran, 2 reused");
    assert_eq!(fs::read_to_string(lab.root.join("out/kept/size2/result.json")).unwrap(), "{\"square\": 4}\n");
}
