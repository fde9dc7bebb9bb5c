use crate::lab::{LOG, Lab, MASTER, SETTINGS};

#[test]
fn a_fault_is_reported_with_its_place_and_changes_nothing() {
    let cases = [
        (
            MASTER,
            "[1, 2]",
            "[1, 2",
            "
            error: malformed YAML: did not find expected ',' or ']' while parsing a flow sequence from line 5
              configs/lab-master.yaml:5:23
              |       - { size: [1, 2 }
              |                       ^
            hint: check the indentation, brackets and quotes here and on the line above",
        ),
        (
            SETTINGS,
            "outputs",
            "outptus",
            "
            error: unknown field `outptus` in the settings
              configs/ixbuild.yaml:2:1
              | outptus: [result.json]
              | ^^^^^^^
            hint: did you mean `outputs`?",
        ),
        (
            SETTINGS,
            "result.json",
            "../result.json",
            "
            error: `../result.json` lies outside the workspace
              configs/ixbuild.yaml:2:10
              | outputs: [../result.json]
              |          ^^^^^^^^^^^^^^^
            hint: give a path below it",
        ),
        (
            LOG,
            "- config-keys:\n",
            "- config-keys:\n- config-keys: [red]\n  description: [Spliced]\n  pr-link: XXX\n  config-keys:\n",
            "
            error: `config-keys` is defined twice, on lines 2 and 5
              perf-changelog.yaml:5:3
              |   config-keys:
              |   ^^^^^^^^^^^
            hint: two entries have run together: give each its own `- config-keys:`",
        ),
    ];
    for (file, old, new, message) in cases {
        let lab = Lab::new();
        lab.replace(file, old, new);
        lab.ix("run").refuses(message);
        assert!(!lab.root.join(".ixcache").exists());
    }
}

#[test]
fn unknown_names_get_a_suggestion() {
    let lab = Lab::new();
    lab.ix("plan tael").refuses(
        "
        error: no key or job matches `tael`
        hint: did you mean `teal`?",
    );
    lab.ix("plan --base nowhere").refuses(
        "
        error: unknown revision `nowhere`
        hint: check the spelling, or bring it with `git fetch origin`",
    );
}

#[test]
fn files_as_people_save_them_give_the_same_plan() {
    let lab = Lab::new();
    let clean = lab.planned("", "fingerprint");
    lab.write(MASTER, "# größe\nred: &red\n  name: red\n  scenarios:\n    matrix:\n      - { size: ['1', 2] }\nteal:\n  <<: *red\n  name: teal\n  scenarios:\n    matrix:\n      - { size: 1 }\n");
    lab.replace(SETTINGS, "[result.json]", "result.json\nwhole-curves: no");
    for file in [MASTER, SETTINGS, LOG] {
        lab.write(file, &format!("\u{feff}{}", lab.read(file).replace('\n', "\r\n")));
    }
    assert_eq!(lab.planned("", "fingerprint"), clean);
    lab.write(LOG, "");
    assert_eq!(lab.planned("", "fingerprint"), clean);
}

#[test]
fn input_past_a_limit_is_refused() {
    let aliases: String =
        (1..40).map(|level| format!("a{level}: &a{level} [*a{0}, *a{0}]\n", level - 1)).collect();
    let axes: String = (0..12).map(|axis| format!("p{axis}: [1, 2, 3, 4, 5], ")).collect();
    let too_deep = format!(
        "
        error: values nest deeper than the limit of 64
          configs/lab-master.yaml:1:68
          | k: {}…
          | {}{}
        hint: flatten them",
        "[".repeat(137),
        " ".repeat(67),
        "^".repeat(60)
    );
    let masters = [
        (
            format!("a0: &a0 [x]\n{aliases}"),
            "
            error: with its aliases, the file exceeds the limit of 2000000 values or 64 MiB
              configs/lab-master.yaml:18:6
              | a17: &a17 [*a16, *a16]
              |      ^^^^
            hint: nest fewer aliases, or split the file",
        ),
        (format!("k: {}{}", "[".repeat(200), "]".repeat(200)), &*too_deep),
        (
            "#".repeat(17 << 20),
            "
            error: the file is larger than the limit of 16 MiB
              configs/lab-master.yaml:1
            hint: split it",
        ),
    ];
    let lab = Lab::new();
    for (master, message) in masters {
        lab.write(MASTER, &master);
        lab.ix("run").refuses(message);
    }
    lab.write(MASTER, &format!("k:\n  scenarios:\n    matrix:\n      - {{ {axes} }}\n"));
    lab.ix("run").exits(1).shows(
        "
        not run: k/invalid: blocked by an error above
        0 ran, 0 reused, 1 not run, in [duration].",
        "
        error: key `k` exceeds the limit of 200,000 jobs
          configs/lab-master.yaml:1:1
          | k:
          | ^
        hint: sweep fewer values",
    );
    assert_eq!(lab.ran(), "");
}

#[test]
fn an_output_that_links_outside_is_not_read() {
    let lab = Lab::new();
    lab.write("../private", "private text");
    lab.write("jobs/teal.sh", "ln -s \"$OUTSIDE/private\" result.json");
    lab.ix("run teal --out out").exits(1);
    assert!(!lab.root.join("out/teal/size1/result.json").exists());
}

#[test]
fn a_closed_pipe_is_no_error() {
    Lab::new().bash("ixbuild print bash | true; ixbuild plan --format json | true").exits(0).omits("rror");
}
