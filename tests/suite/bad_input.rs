use crate::lab::{LOG, Lab, MASTER, SETTINGS};

#[test]
fn a_fault_is_reported_with_its_place_and_changes_nothing() {
    let cases = [
        (MASTER, "[1, 2]", "[1, 2", "lab-master.yaml:"),
        (SETTINGS, "outputs", "outptus", "did you mean `outputs`"),
        (SETTINGS, "result.json", "../result.json", "outside the workspace"),
        (
            LOG,
            "- config-keys:\n",
            "- config-keys:\n- config-keys: [red]\n  description: [Spliced]\n  pr-link: XXX\n  config-keys:\n",
            "perf-changelog.yaml:5",
        ),
    ];
    for (file, old, new, message) in cases {
        let lab = Lab::new();
        lab.replace(file, old, new);
        lab.ix("run").exits(2).says(message);
        assert!(!lab.root.join(".ixcache").exists());
    }
}

#[test]
fn unknown_names_get_a_suggestion() {
    let lab = Lab::new();
    lab.ix("plan tael").exits(2).says("did you mean `teal`");
    lab.ix("plan --base nowhere").exits(2).says("nowhere");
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
    let masters = [
        format!("a0: &a0 [x]\n{aliases}"),
        format!("k: {}{}", "[".repeat(200), "]".repeat(200)),
        "#".repeat(17 << 20),
        format!("k:\n  scenarios:\n    matrix:\n      - {{ {axes} }}\n"),
    ];
    let lab = Lab::new();
    for master in masters {
        lab.write(MASTER, &master);
        lab.ix("run").says("limit").says(MASTER);
        assert_eq!(lab.ran(), "");
    }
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
