use crate::lab::{LOG, Lab, MASTER};

#[test]
fn add_names_what_the_change_reaches_in_the_files_style() {
    let lab = Lab::new();
    let old = lab.read(LOG);
    lab.append("jobs/teal.sh", "env echo\n");
    lab.ix("changelog add -m 'Say \"hi\": twice' --pr 7").exits(0);
    let entry = "\n- config-keys:\n    - teal\n  description:\n    - \"Say \\\"hi\\\": twice\"\n  pr-link: https://example.test/o/r/pull/7\n";
    assert_eq!(lab.read(LOG), format!("{old}{entry}"));
    lab.ix("check --base main").exits(0);
    lab.ix("changelog add -m Again").exits(0).shows("", "Nothing to add: every job that is new or changed since [id] has its entry. --base starts elsewhere, and --rerun measures named keys again.");
}

#[test]
fn add_keeps_crlf_and_copes_with_no_last_newline_or_no_entries() {
    for (old, start) in [
        (
            "- config-keys: [red]\r\n  description: [A]\r\n  pr-link: XXX",
            "XXX\r\n\r\n- config-keys: [teal]\r\n",
        ),
        ("[]\n", "- config-keys:\n    - teal\n"),
    ] {
        let lab = Lab::new();
        lab.write(LOG, old);
        lab.ix("changelog add teal --rerun -m Driver").exits(0);
        assert!(lab.read(LOG).contains(start), "{:?}", lab.read(LOG));
    }
}

#[test]
fn add_refuses_a_waiver_for_a_parameter() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  mode: fast");
    lab.ix("changelog add -m Tidy --perf-neutral").refuses("
        error: --perf-neutral cannot cover teal: a parameter, setting, image or hardware changes, a job is new, or a file that one was seen to read is gone
        hint: declare that with `ixbuild changelog add` and no --perf-neutral");
    assert_eq!(lab.git("status --porcelain perf-changelog.yaml"), "");
}

/// Main and the current branch, `topic`, have each appended an entry. Gives main's changelog too.
fn diverged() -> (Lab, String) {
    let lab = Lab::new();
    lab.git("config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'");
    lab.write(".gitattributes", "perf-changelog.yaml merge=ixbuild\n");
    lab.commit();
    lab.git("branch topic");
    lab.ix("changelog add red -m Landed --pr 2").exits(0);
    lab.commit();
    let main = lab.read(LOG);
    lab.git("switch -q topic");
    lab.ix("changelog add teal -m Mine").exits(0);
    lab.commit();
    (lab, main)
}

#[test]
fn the_driver_keeps_mains_bytes_under_merge_and_rebase() {
    for command in
        ["merge -q main -m Merge", "rebase -q main", "switch -q main && git merge -q topic -m Merge"]
    {
        let (lab, main) = diverged();
        lab.with("IXBUILD_PR", "3").git(command);
        let mine = "\n- config-keys:\n    - teal\n  description:\n    - \"Mine\"\n  pr-link: https://example.test/o/r/pull/3\n";
        assert_eq!(lab.read(LOG), format!("{main}{mine}"), "{command}");
    }
}

#[test]
fn a_rebase_carries_a_later_edit_of_the_branchs_own_entry() {
    let (lab, main) = diverged();
    lab.ix("changelog link 3").exits(0).shows("", "Filled 1 link.");
    lab.commit();
    lab.git("rebase -q main");
    let added = lab.read(LOG).strip_prefix(&main).unwrap().to_owned();
    assert!(added.matches("Mine").count() == 1 && added.ends_with("pull/3\n"), "{added}");
}

#[test]
fn two_edits_of_one_entry_conflict_and_both_are_kept() {
    let (lab, _) = diverged();
    for (branch, word) in [("main", "Theirs"), ("topic", "Ours")] {
        lab.git(&format!("switch -q {branch}"));
        lab.replace(LOG, "First", word);
        lab.commit();
    }
    lab.bash("git merge main").exits(1);
    assert!(["<<<<<<<", "Theirs", "Ours", "Landed", "Mine"].iter().all(|text| lab.read(LOG).contains(text)));
}

#[test]
fn the_driver_knows_the_base_branch_of_a_workspace_in_a_subfolder() {
    let lab = Lab::new();
    let add = "ixbuild -C sub changelog add --rerun red -m";
    let script = format!(
        "mkdir sub; git mv configs jobs perf-changelog.yaml sub; git commit -qm Move
        git config merge.ixbuild.driver 'ixbuild changelog merge %O %A %B'
        echo 'perf-changelog.yaml merge=ixbuild' >.git/info/attributes
        git branch later; {add} Landed; git commit -qam Landed
        git switch -q later; {add} Later; git commit -qam Later
        IXBUILD_PR=42 git merge -q --no-edit main"
    );
    lab.bash(&script).exits(0);
    let order = lab.bash("grep -oE 'Landed|Later|XXX|/42' sub/perf-changelog.yaml | xargs").out;
    assert_eq!(order, "Landed XXX Later /42\n");
}
