use serde_json::json;

use crate::lab::{ALL, Lab, MASTER};
use crate::run::before_teal;

#[test]
fn export_gives_the_newest_result_never_the_best_and_marks_flakes() {
    let lab = Lab::new();
    before_teal(&lab, "speed=$(cat \"$OUTSIDE/speed\") || exit 1\n");
    lab.replace("jobs/teal.sh", "report 7", "report $speed");
    lab.ix("run teal").exits(1);
    for speed in ["9", "5"] {
        lab.write("../speed", speed);
        lab.runs("teal --force", "teal1");
    }
    lab.ix("export teal --out out").exits(0);
    let points = &lab.json("out/results.json")["points"];
    assert_eq!((points.as_array().unwrap().len(), &points[0]["rows"]), (1, &json!([{ "speed": 5 }])));
    assert_eq!(
        (&points[0]["provenance"]["flaky"], &points[0]["provenance"]["failed-attempts"]),
        (&json!(true), &json!(1))
    );
}

#[test]
fn export_keeps_text_inert_in_csv_and_overwrites_only_an_export() {
    let lab = Lab::new();
    lab.replace(MASTER, "name: teal", "name: teal\n  note: '=1+1, \"x\"'");
    lab.runs("", ALL);
    lab.ix("export --out out").exits(0);
    assert!(lab.read("out/results.csv").contains("\"'=1+1, \"\"x\"\"\""));
    lab.write("mine/outputs/precious", "");
    lab.ix("export --out mine").exits(2);
    assert!(lab.root.join("mine/outputs/precious").exists());
}

#[test]
fn a_second_export_writes_only_the_files_that_differ() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.ix("export --out ../out").exits(0);
    let [kept, edited, chmodded] =
        [1, 2, 3].map(|line| format!("$(find ../out/outputs -name result.json | sort | sed -n {line}p)"));
    lab.bash(&format!("cp -a ../out ../first; echo mine >{edited}; chmod +x {chmodded}")).exits(0);
    let inode = || lab.bash(&format!("stat -c %i {kept}")).exits(0).out;
    let before = inode();
    lab.ix("export --out ../out").exits(0);
    assert_eq!(inode(), before);
    lab.bash(&format!(
        "grep -qx mine {edited}.~1~ && test ! -x {chmodded} && diff -rx '*~' ../first/outputs ../out/outputs"
    ))
    .exits(0);
}

#[test]
fn a_revert_exports_the_curve_that_it_restores() {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.replace("jobs/teal.sh", "7", "8");
    lab.entry("teal", "");
    lab.commit();
    lab.runs("", "teal1");
    lab.git("revert --no-edit HEAD");
    lab.ix("export --since HEAD~1 --out out").exits(0).says("1 curve");
    assert_eq!(lab.json("out/results.json")["points"][0]["rows"][0]["speed"], 7);
}

/// `red` is measured before a change and twice after it, and `teal` is waived.
fn changed() -> Lab {
    let lab = Lab::new();
    lab.runs("", ALL);
    lab.replace("jobs/red.sh", "10", "11");
    lab.append("jobs/teal.sh", "env echo\n");
    lab.entry("red", "");
    lab.entry("teal", "perf-neutral: true,");
    lab.runs("", "red1 red2");
    lab.runs("red/size1 --force", "red1");
    lab
}

#[test]
fn compare_gives_percentages_and_leaves_out_what_is_waived() {
    let lab = changed();
    lab.ix("compare")
        .exits(0)
        .says("+10.0%")
        .says("teal/size1: the change waives its edit")
        .omits("teal/size1  ");
    let point = &lab.ix("compare red/size2 --format json").exits(0).json()["points"][0];
    assert_eq!((&point["before"]["value"], &point["after"]["value"]), (&json!(20.0), &json!(22.0)));
    lab.ix("compare --metric sped").exits(2);
}

#[test]
fn a_report_tells_points_apart_and_survives_an_unreadable_result() {
    let lab = changed();
    lab.ix("report red teal --base main --out page.html").exits(0);
    assert!(
        ["<td>fresh", "<td>reused", "<td>waived", "<td>before"]
            .iter()
            .all(|state| lab.read("page.html").contains(state))
    );
    lab.commit();
    lab.write("jobs/teal.sh", "echo '<b>oops' >result.json\n");
    lab.ix("run").exits(0);
    lab.ix("report --out page.html").exits(0);
    assert!(
        lab.read("page.html").contains("holds no JSON rows")
            && lab.read("page.html").contains("\"job\":\"red/size1\"")
    );
    lab.ix("report --y sped --out page.html").refuses(
        "
        error: no result has the field `sped`
        hint: did you mean `speed`?",
    );
}
