use crate::lab::Lab;

#[test]
fn only_undeclared_changes_after_the_last_declaration_count() {
    let lab = Lab::new();
    let start = lab.commit();
    lab.append("jobs/red.sh", "echo overtaken\n");
    let overtaken = lab.commit();
    lab.entry("red, teal", "");
    let declared = lab.commit();
    lab.append("jobs/red.sh", "echo waived\n");
    lab.entry("red", "perf-neutral: true,");
    lab.commit();
    lab.append("jobs/teal.sh", "echo own\n");
    let own = lab.commit();
    lab.replace("jobs/lib.sh", "SIZE *", "2 * SIZE *");
    let shared = lab.commit();

    let audit = lab.ix("audit --format json").exits(0).json();
    let commits = |key: usize| {
        audit["keys"][key]["changes"]
            .as_array()
            .unwrap()
            .iter()
            .map(|change| change["commit"]["id"].as_str().unwrap())
            .collect::<Vec<_>>()
    };
    assert_eq!(
        (&audit["keys"][0]["key"], &audit["keys"][0]["declared"]["id"]),
        (&"teal".into(), &declared.into())
    );
    assert_eq!((commits(0), commits(1)), (vec![&*own, &shared], vec![&*shared]));
    assert_eq!(lab.ix("audit red --all --format json").exits(0).json()["keys"][0]["changes"][0]["jobs"], 2);
    assert_eq!(lab.ix("audit red --format json").json()["keys"][0]["changes"][0]["own"], false);
    lab.ix("audit").exits(0).says("jobs/teal.sh changed").omits(&overtaken[..9]);
    lab.ix(&format!("audit --since {start} --format markdown"))
        .exits(0)
        .says(&overtaken[..9])
        .says("3 of 5 commits");
}
