//! A plan is the same with and without the analyses that the last one left.

use std::os::unix::fs::MetadataExt;

use crate::lab::{Lab, MASTER, SETTINGS, key};

const MEMO: &str = ".ixcache/analyses";

/// Enough jobs, each with an analysis of its own, for a memo to be kept.
fn large() -> Lab {
    let lab = Lab::new();
    let words: Vec<_> = (0..40).map(|number| format!("w{number}")).collect();
    lab.write(MASTER, &(key("red", &words.join(", ")) + &key("lost", "1")));
    lab.write(
        "jobs/red.sh",
        "source jobs/lib.sh\nreport 1\n[ -f maybe ] && env echo\ncat link\npip install x\ntool data/\n",
    );
    lab.bash("mkdir data; touch data/one data/result.json a b; ln -s a link").exits(0);
    lab
}

fn plan(lab: &Lab) -> String {
    let ran = lab.ix("plan --format json").exits(0);
    ran.out + &ran.err
}

fn inode(lab: &Lab) -> u64 {
    lab.root.join(MEMO).metadata().unwrap().ino()
}

#[test]
fn a_repeated_plan_recalls_and_is_the_same() {
    let lab = large();
    let (first, memo) = (plan(&lab), inode(&lab));
    assert_eq!(plan(&lab), first);
    assert_eq!(inode(&lab), memo, "it was written again");
    assert!(!lab.git("status --porcelain").contains("ixcache"));
}

#[test]
fn no_change_is_hidden_by_the_memo() {
    let lab = large();
    lab.replace(SETTINGS, "[result.json]", "['**/result.json']");
    let edits = [
        "cp -p jobs/lib.sh ../lib; sed -i 's/speed/spend/' jobs/lib.sh; touch -r ../lib jobs/lib.sh",
        "chmod +x jobs/red.sh",
        "touch maybe",
        "ln -sf b link",
        "echo 1 >b",
        "touch data/two",
        "echo two >.git/info/exclude",
        "git add data/result.json",
        "touch jobs/lost.sh",
        "sed -i 's/w7,/w7x,/' configs/lab-master.yaml",
        "echo 'inputs: [a]' >>configs/ixbuild.yaml",
        "echo 'analysis: { calls: { tool: echo } }' >>configs/ixbuild.yaml",
    ];
    let mut before = plan(&lab);
    for edit in edits {
        lab.bash(edit).exits(0);
        let with = plan(&lab);
        std::fs::remove_file(lab.root.join(MEMO)).unwrap();
        assert!(with != before && with == plan(&lab), "{edit}");
        before = with;
    }
}

#[test]
fn every_command_says_the_same_with_and_without_the_memo() {
    let lab = large();
    lab.commit();
    plan(&lab);
    lab.replace("jobs/lib.sh", "speed", "spend");
    let say = |command| {
        let ran = lab.ix(command);
        ran.out + &ran.err
    };
    for command in ["plan --base HEAD", "check --base HEAD", "why red/sizew7", "graph red", "audit"] {
        plan(&lab);
        let with = say(command);
        std::fs::remove_file(lab.root.join(MEMO)).unwrap();
        assert_eq!(say(command), with, "{command}");
    }
}

#[test]
fn a_memo_that_is_damaged_or_committed_is_not_used() {
    let lab = large();
    let sound = plan(&lab);
    for damage in ["sed -i s/jobs.lib/jobs.lob/", "truncate -s 100", "truncate -s 0"] {
        lab.bash(&format!("{damage} {MEMO}")).exits(0);
        assert_eq!(plan(&lab), sound, "{damage}");
    }
    lab.bash(&format!("git add -f {MEMO}; rm {MEMO}")).exits(0);
    assert_eq!(plan(&lab), sound);
    assert!(!lab.root.join(MEMO).exists());
}
