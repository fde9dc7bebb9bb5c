use serde_json::json;

use crate::lab::{ALL, LOG, Lab, MASTER, SETTINGS, key};

const BASE: &str = "--base main";

#[test]
fn a_key_that_the_entry_omits_is_named_with_its_cause() {
    let lab = Lab::new();
    lab.write(MASTER, &lab.read(MASTER).replace("  scenarios", "  image: a/b:2\n  scenarios"));
    assert_eq!(lab.findings(BASE, "undeclared-change")[0]["keys"], json!(["red", "teal"]));
    lab.entry("red", "");
    assert_eq!(lab.findings(BASE, "undeclared-change")[0]["keys"], json!(["teal"]));
    lab.ix("check --base main").exits(1).prints(
        "
        error[undeclared-change]: image: (unset) -> a/b:2, and no entry declares 1 job of teal
          configs/lab-master.yaml:7:1
          | teal:
          | ^^^^
        hint: declare them: ixbuild changelog add -m 'What changed' --base main

        1 error, 0 warnings, 0 notes.",
    );
    lab.entry("teal", "");
    lab.ix("check --base main").exits(0);
}

#[test]
fn a_shared_file_is_one_finding() {
    let lab = Lab::new();
    lab.replace("jobs/lib.sh", "SIZE *", "2 * SIZE *");
    let found = lab.findings(BASE, "undeclared-change");
    assert_eq!(
        (found.len(), &found[0]["file"], &found[0]["keys"]),
        (1, &json!("jobs/lib.sh"), &json!(["red", "teal"]))
    );
    lab.ix("check --base main --format github")
        .exits(1)
        .says("::error file=jobs/lib.sh,line=3,title=undeclared-change::");
    lab.ix("check --base main --format markdown").exits(1).says("| error | undeclared-change |");
}

#[test]
fn removed_and_misspelt_keys_are_told_apart_in_one_pass() {
    let lab = Lab::new();
    lab.write(MASTER, &key("teal", "1"));
    lab.ix("check --base main").exits(0);
    lab.entry("red, tael", "");
    lab.ix("check --base main").exits(1).prints(
        "
        error[unknown-key]: a new entry names `red`, which this change removed
          perf-changelog.yaml:8:19
          | - { config-keys: [red, tael],  description: [Change 108], pr-link: XXX }
          |                   ^^^
        hint: drop it from the entry, or name it in one with `retired: true`

        error[unknown-key]: a new entry names `tael`, which is no key
          perf-changelog.yaml:8:24
          | - { config-keys: [red, tael],  description: [Change 108], pr-link: XXX }
          |                        ^^^^
        hint: did you mean `teal`?

        2 errors, 0 warnings, 0 notes.",
    );
}

#[test]
fn a_key_that_is_defined_twice_shows_both_lines() {
    let lab = Lab::new();
    lab.append(MASTER, &key("red", "3"));
    lab.ix("check").exits(1).prints(
        "
        error[duplicate-key]: `red` is defined twice, on lines 1 and 11
          configs/lab-master.yaml:11:1
          | red:
          | ^^^
        hint: keep one of the two

        1 error, 0 warnings, 0 notes.",
    );
}

#[test]
fn what_the_base_has_too_is_dropped_and_its_severities_hold() {
    let lab = Lab::new();
    lab.git("rm -q jobs/teal.sh");
    lab.commit();
    lab.ix("check").exits(1).prints(
        "
        error[missing-file]: jobs/teal.sh does not exist
          configs/lab-master.yaml:6:1
          | teal:
          | ^^^^
        hint: add the script, or mend the path or the key that selects it

        1 error, 0 warnings, 0 notes.",
    );
    lab.ix("check --base main").exits(0);
    lab.append(SETTINGS, "severity: { undeclared-change: warning }\n");
    lab.append("jobs/red.sh", "env echo\n");
    lab.ix("check --base main").exits(1);
    lab.git("commit -qm Lenient configs");
    lab.ix("check --base main").exits(0).prints("
        warning[undeclared-change]: jobs/red.sh changed, and no entry declares 2 jobs of red; now runs env echo
          jobs/red.sh:3
          | env echo
        hint: declare them: ixbuild changelog add -m 'What changed' --base main. Add --perf-neutral if no measurement can move, or --defer to pay later

        0 errors, 1 warning, 0 notes.");
}

#[test]
fn old_entries_may_only_gain_a_link() {
    let lab = Lab::new();
    lab.entry("red", "");
    lab.commit();
    let (log, edited) = (lab.read(LOG), || lab.findings(BASE, "changelog-edited").len());
    lab.replace(LOG, "XXX", "https://example.test/o/r/pull/2");
    assert_eq!(edited(), 0);
    for text in [
        log.replace("First", "Reworded"),
        log.replace("    - teal\n", ""),
        format!("- {{ config-keys: [teal], description: [Early], pr-link: XXX }}\n{log}"),
    ] {
        lab.write(LOG, &text);
        assert!(edited() > 0, "{text}");
    }
}

#[test]
fn an_entry_may_go_with_its_change_and_a_branch_may_be_behind() {
    let lab = Lab::new();
    lab.git("branch behind");
    lab.append("jobs/red.sh", "env echo\n");
    lab.entry("red", "");
    lab.commit();
    lab.ix("check --base main --head behind").exits(0);
    lab.git("checkout behind -- perf-changelog.yaml");
    assert_eq!(lab.findings(BASE, "changelog-edited").len(), 1);
    lab.git("checkout behind -- jobs");
    assert_eq!(lab.findings(BASE, "changelog-edited").len(), 0);
}

#[test]
fn append_only_may_not_drop_a_point() {
    let lab = Lab::new();
    lab.replace(MASTER, "[1, 2]", "[1, 3]");
    lab.entry("red", "append-only: true,");
    lab.ix("check --base main").exits(1).prints(
        "
        error[schema]: an `append-only` entry alters or drops 1 old point: red/size2
          perf-changelog.yaml:8
          | - { config-keys: [red], append-only: true, description: [Change 108], pr-link: XXX }
        hint: restore them, or remove `append-only`

        1 error, 0 warnings, 0 notes.",
    );
}

#[test]
fn the_twin_that_is_left_behind_is_named() {
    let lab = Lab::new();
    lab.write("jobs/teal.sh", &format!("# Teal.\n{}", lab.read("jobs/red.sh")));
    lab.commit();
    lab.append("jobs/red.sh", "env echo\n");
    let found = &lab.findings(BASE, "twin-drift")[0];
    assert_eq!((&found["file"], &found["severity"]), (&json!("jobs/teal.sh"), &json!("warning")));
    lab.append("jobs/teal.sh", "# ixbuild: mirrors jobs/red.sh\n");
    let found = lab.findings(BASE, "twin-drift");
    assert_eq!((found.len(), &found[0]["severity"]), (1, &json!("error")));
    lab.append("jobs/teal.sh", "env echo\n");
    assert!(lab.findings(BASE, "twin-drift").is_empty());
}

#[test]
fn a_retired_key_and_script_return_only_with_consent() {
    let lab = Lab::new();
    lab.write(MASTER, &key("red", "1, 2"));
    lab.write("configs/deprecated/old-master.yaml", &key("teal", "1"));
    lab.bash("mkdir jobs/deprecated; mv jobs/teal.sh jobs/deprecated").exits(0);
    let retired = lab.commit();
    lab.commit();
    lab.append(MASTER, &key("teal", "1"));
    lab.write("jobs/teal.sh", &lab.read("jobs/deprecated/teal.sh"));
    let found = lab.findings(BASE, "deprecated-revived");
    assert_eq!(
        found.iter().filter(|finding| finding["message"].as_str().unwrap().contains(&retired[..9])).count(),
        2
    );
    lab.entry("teal", "revive: true,");
    lab.ix("check --base main").exits(0);
}

#[test]
fn a_recipes_container_must_be_its_keys_image_or_an_alias() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  image: a/b:2");
    lab.append("jobs/teal.sh", "launch recipe.yaml\n");
    lab.write("recipe.yaml", "model:\n  container: a/b:1\n");
    lab.ix("check").exits(0).prints(
        "
        warning[image-mismatch]: a recipe's container is a/b:1, but its key's image is a/b:2
          recipe.yaml:2:14
          |   container: a/b:1
          |              ^^^
        hint: make it agree with `teal` at configs/lab-master.yaml:6:1
        keys: teal

        0 errors, 1 warning, 0 notes.",
    );
    lab.append("jobs/teal.sh", "cat >aliases <<E\n  \"a/b:1\": $IMAGE\nE\n");
    assert!(lab.findings("", "image-mismatch").is_empty());
}

#[test]
fn notes_say_what_is_measured_again_or_carried_over() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.append("jobs/teal.sh", "env echo\n");
    lab.entry("teal", "perf-neutral: true,");
    lab.entry("red", "");
    lab.ix("check --base main").exits(0).prints("
        note[refresh]: this entry measures 2 jobs again, because it names jobs that this change leaves as they were; today's inputs have been measured already for 2 of them
          perf-changelog.yaml:10
          | - { config-keys: [red],  description: [Change 196], pr-link: XXX }
        hint: if it only records an earlier change, add `rerun: false` to keep those results

        note[waiver]: this entry carries over the results of 1 job
          perf-changelog.yaml:8
          | - { config-keys: [teal], perf-neutral: true, description: [Change 108], pr-link: XXX }
        hint: remove the entry if an edit could move a measurement
        keys: teal
        covers jobs/teal.sh: edited, +1 -0
            3 +env echo

        0 errors, 0 warnings, 2 notes.");
}

#[test]
fn a_mistyped_entry_is_refused_without_a_base_and_never_waives() {
    let lab = Lab::new();
    lab.runs("teal", "teal1");
    lab.replace("jobs/teal.sh", "7", "8");
    lab.entry("teal", "perf-neutral: true, rerun: true,");
    assert_eq!(lab.findings("", "schema").len(), 1);
    lab.ix("run teal").refuses("
        error: `perf-neutral` cannot go with `rerun` in a changelog entry
          perf-changelog.yaml:8:3
          | - { config-keys: [teal], perf-neutral: true, rerun: true, description: [Change 108], pr-link: XXX }
          |   ^
        hint: remove one of them");
    lab.commit();
    lab.runs("teal", "teal1");
    lab.entry("tael", "rerun: true,");
    lab.ix("run teal").refuses(
        "
        error: a new entry names `tael`, which is no key
          perf-changelog.yaml:10:19
          | - { config-keys: [tael], rerun: true, description: [Change 209], pr-link: XXX }
          |                   ^^^^
        hint: did you mean `teal`?",
    );
}

#[test]
fn a_link_out_of_the_workspace_that_no_job_uses_is_passed_over() {
    let lab = Lab::new();
    lab.bash("touch ../far.sh; ln -s \"$OUTSIDE/far.sh\" near.sh").exits(0);
    lab.ix("check").exits(0);
}
