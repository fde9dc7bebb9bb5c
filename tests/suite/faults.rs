//! The store under a failing machine. These tests need `strace`, `faketime`, and the right to mount in a namespace.

use crate::lab::{ALL, Lab, MASTER, SETTINGS, key};

/// Runs ixbuild with one fault injected into one of its system calls. Says whether it came to that call.
fn with_fault(lab: &Lab, call: &str, fault: &str, number: usize, arguments: &str) -> bool {
    let strace =
        format!("strace -f -b execve -o ../calls -e trace={call} -e inject={call}:{fault}:when={number}");
    lab.bash(&format!("{strace} ixbuild {arguments} || grep -c . ../calls")).exits(0);
    let calls = lab.read("../calls");
    calls.contains("INJECTED") || calls.contains("killed by SIGKILL")
}

/// Each store write syncs its data before its file appears, and its folder afterwards.
const CALLS: [&str; 2] = ["fdatasync", "fsync"];

fn survives_at_every_write(fault: &str) {
    let lab = Lab::new();
    lab.write(MASTER, &key("red", "1, 2"));
    lab.commit();
    for call in CALLS {
        let mut number = 1;
        loop {
            lab.bash("rm -rf .ixcache .git/ixbuild out ../shared; mkdir ../shared").exits(0);
            let lab = lab.with("IXBUILD_REMOTE", lab.outside("shared")).with("IXBUILD_SCOPE", "pr-1");
            let has_struck = with_fault(&lab, call, fault, number, "run");
            lab.ix("run --out out").exits(0);
            assert_eq!(lab.ran(), "red1 red2", "each job runs once, with a fault at {call} {number}");
            assert_eq!(lab.json("out/red/size2/result.json")["speed"], 20);
            lab.ix("cache verify").exits(0);
            if !has_struck {
                break;
            }
            number += 1;
        }
        assert!(number > 10, "only {number} calls of {call}");
    }
}

#[test]
#[ignore = "needs strace"]
fn a_kill_between_any_two_store_writes_loses_no_finished_job() {
    survives_at_every_write("signal=KILL");
}

#[test]
#[ignore = "needs strace"]
fn an_error_in_any_store_write_loses_no_finished_job() {
    survives_at_every_write("error=ENOSPC");
}

#[test]
#[ignore = "needs strace"]
fn a_kill_during_gc_leaves_no_record_without_its_outputs() {
    let lab = Lab::new();
    lab.runs("teal", "teal1");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.bash("cp -a .git/ixbuild ../before").exits(0);
    let strikes = (1..).take_while(|&number| {
        lab.bash("rm -rf .ixcache .git/ixbuild; cp -a ../before .git/ixbuild").exits(0);
        let has_struck = with_fault(&lab, "?unlink,unlinkat", "signal=KILL", number, "cache gc --max-size 1");
        lab.ix("cache verify").exits(0);
        lab.runs("teal", "");
        has_struck
    });
    assert!(strikes.count() > 2);
}

#[test]
#[ignore = "needs strace"]
fn a_kill_while_a_store_moves_into_the_git_directory_loses_nothing() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.bash("cp -a .ixcache ../before").exits(0);
    let strikes = (1..).take_while(|&number| {
        lab.bash("rm -rf .ixcache .git/ixbuild; cp -a ../before .ixcache").exits(0);
        let has_struck = with_fault(&lab, "?link,linkat", "signal=KILL", number, "plan");
        lab.ix("cache verify").exits(0).says("3 results sound");
        lab.git("clean -qfdx");
        lab.runs("--out ../out", "");
        has_struck
    });
    assert!(strikes.count() > 10);
}

#[test]
#[ignore = "needs faketime"]
fn a_wrong_clock_does_not_put_an_old_result_first() {
    for (first, second) in [("+400d", "+0"), ("+0", "-400d")] {
        let lab = Lab::new();
        lab.write("jobs/teal.sh", "cat \"$OUTSIDE/speed\" >result.json");
        for (offset, speed) in [(first, "1"), (second, "2")] {
            lab.write("../speed", speed);
            lab.bash(&format!("DONT_FAKE_MONOTONIC=1 faketime -f {offset} ixbuild run teal --force"))
                .exits(0);
        }
        lab.ix("cache gc --older-than 0").exits(0).says("Dropped 1 result ");
        lab.ix("run teal --out out").exits(0);
        assert_eq!(lab.read("out/teal/size1/result.json"), "2");
        lab.append(SETTINGS, "max-age: 30d\n");
        assert_eq!(lab.planned("teal", "action"), if second == "+0" { "reuse" } else { "run" });
    }
}

/// Runs a script in a copy of the clone, on a disk of one megabyte.
fn on_small_disk(lab: &Lab, script: &str) -> crate::lab::Ran {
    let script = format!(
        "mkdir ../small; mount -t tmpfs -o size=1m small ../small; cp -a . ../small; cd ../small\n{script}"
    );
    lab.with("SCRIPT", script).bash("unshare --map-root-user --mount bash -ec \"$SCRIPT\"")
}

#[test]
#[ignore = "needs to mount"]
fn a_full_disk_keeps_the_outputs_for_the_next_run() {
    for (cleanup, flag) in [("", ""), ("cleanup: rm result.json; touch ~/cleaned\n", ""), ("", "--in-place")]
    {
        let lab = Lab::new();
        lab.append(SETTINGS, cleanup);
        lab.append("jobs/teal.sh", "printf %300000s '' >>result.json; cat /dev/zero >.filler || true\n");
        lab.commit();
        let script = format!(
            "ixbuild run teal {flag} && exit 9; git clean -qffdx; mount -o remount,size=8m .; ixbuild run teal --out ~/out"
        );
        on_small_disk(&lab, &script).exits(0).says("No space left").says("its outputs are kept");
        assert_eq!((lab.ran(), lab.outside("cleaned").exists()), ("teal1".to_owned(), !cleanup.is_empty()));
        assert_eq!(lab.json("../out/teal/size1/result.json")["speed"], 7);
    }
}

#[test]
#[ignore = "needs to mount"]
fn a_read_only_store_serves_its_results_and_starts_no_job() {
    let lab = Lab::new();
    let script =
        "ixbuild run teal; mount -o remount,ro .; ixbuild plan; ixbuild run teal --out ~/out; ixbuild run";
    on_small_disk(&lab, script).exits(2).says("Read-only file system");
    assert_eq!(lab.ran(), "teal1");
    assert_eq!(lab.json("../out/teal/size1/result.json")["speed"], 7);
}
