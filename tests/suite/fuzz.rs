//! Seeded mutation fuzzing of what ixbuild parses and evaluates. `TEST_SEEDS` makes it run longer.

use fastrand::Rng;
use ixbuild_config::changelog::Changelog;
use ixbuild_plan::edit::merge::merge;
use ixbuild_sweep::snapshot::Workspace;

use crate::lab::{LOG, Lab, MASTER};

const PIECES: [&str; 32] = [
    "\"",
    "'",
    "$(",
    ")",
    "${",
    "}",
    "((",
    "))",
    "[[ ",
    " ]]",
    "\\",
    "`",
    "<<E\n",
    "\n",
    ";",
    "|",
    "&",
    "*",
    "/",
    "..",
    "#",
    ":",
    "- ",
    "[",
    "é",
    "\u{10ff00}",
    "-1",
    "99999999999999999999",
    "@",
    "%",
    "\r",
    " ",
];

fn mutants(original: &str) -> impl Iterator<Item = String> {
    (0..std::env::var("TEST_SEEDS").map_or(40, |seeds| seeds.parse::<u64>().unwrap()) * 10).map(move |seed| {
        let (mut random, mut text) = (Rng::with_seed(seed), original.to_owned());
        for _ in 0..random.usize(1..4) {
            let start = text.floor_char_boundary(random.usize(..=text.len()));
            let end = text.floor_char_boundary(start + random.usize(..4));
            text.replace_range(
                start..end,
                if random.bool() { PIECES[random.usize(..PIECES.len())] } else { "" },
            );
        }
        text
    })
}

/// Resolves the jobs of `teal`, and gives their number.
fn resolves(lab: &Lab) -> ixbuild_core::error::Result<usize> {
    let workspace = Workspace::find(&lab.root, false)?;
    let snapshot = workspace.present(workspace.tree.clone())?;
    let jobs = snapshot.jobs_of(|key| key == "teal");
    snapshot.resolve(&jobs).map(|()| jobs.len())
}

#[test]
fn any_script_has_a_fingerprint() {
    let script = r#"source "$(dirname "$0")/lib.sh"; list=(a "b c" [5]=d); declare -A map=([k]=v)
for ((i = 0; i < SIZE ** 2 / 1; i++)); do echo "${list[@]:1:2}" "${NAME:1:-1}" "${NAME//e/x}" "${map[k]^^}" {1..3}; done
case $NAME in t[a-e]*|@(x|y)) printf '%5s %d\n' "${#list[@]}" $((1 << 3 % 2)) ;; esac
while read -r a b; do [[ $a =~ ^(x+)$ ]] && shift 1; done < <(ls jobs/*.sh)
docker run -v "$PWD:/w" -e A=1 image bash -c "cd /w; python3 -m a.b ${NAME%%a*}"; report "${!NAME:-1}"
"#;
    let lab = Lab::new();
    for mutant in mutants(script) {
        lab.write("jobs/teal.sh", &mutant);
        assert!(std::panic::catch_unwind(|| matches!(resolves(&lab), Ok(1))).unwrap_or(false), "{mutant}");
    }
}

#[test]
fn any_master_config_loads_or_is_refused_with_its_place() {
    let (lab, mut loaded, mut refused) = (Lab::new(), 0, 0);
    for mutant in mutants(&lab.read(MASTER)) {
        lab.write(MASTER, &mutant);
        match resolves(&lab) {
            Ok(_) => loaded += 1,
            Err(error) => {
                assert!(error.to_string().contains(&format!("{MASTER}:")), "{error}\n{mutant}");
                refused += 1;
            }
        }
    }
    assert!(loaded > 20 && refused > 20, "{loaded} mutants loaded, and {refused} were refused");
}

#[test]
fn no_merge_loses_an_entry_of_the_other_side() {
    let ancestor = Lab::new().read(LOG);
    let theirs = format!("{ancestor}\n- config-keys: [teal]\n  description: [Theirs]\n  pr-link: XXX\n");
    let (mut clean, mut conflicting) = (0, 0);
    for ours in mutants(&format!("{ancestor}\n- config-keys: [red]\n  description: [Ours]\n  pr-link: XXX\n"))
    {
        let merged = merge([&ancestor, &ours, &theirs], &[], None);
        let has_theirs = |log: Changelog| log.entries.iter().any(|entry| entry.description == ["Theirs"]);
        assert!(
            if merged.conflicts {
                merged.text.contains("Theirs")
            } else {
                Changelog::parse(LOG, merged.text.as_bytes()).is_ok_and(has_theirs)
            },
            "{ours}\n=>\n{}",
            merged.text
        );
        *(if merged.conflicts { &mut conflicting } else { &mut clean }) += 1;
    }
    assert!(clean > 20 && conflicting > 20, "{clean} merges were clean, and {conflicting} had conflicts");
}

#[test]
fn an_image_reference_that_parses_reads_back_the_same() {
    use ixbuild_plan::lock::registry::reference;
    let mutants = mutants("docker://me@example.test:5000#team/image:v1.2");
    let parsed: Vec<_> = mutants.filter_map(|mutant| Some(reference(&mutant).ok()?.whole())).collect();
    assert!(parsed.len() > 20, "only {} parsed", parsed.len());
    for whole in parsed {
        assert_eq!(reference(&whole).unwrap().whole(), whole);
    }
}
