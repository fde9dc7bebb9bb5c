//! Against real bash, both ways: an edit that changes what programs are given changes the fingerprint, and most
//! refactorings keep it.

use std::sync::Arc;

use fastrand::Rng;
use ixbuild_analysis::{Analyzer, Assumptions, EntryPoint, Worker};
use ixbuild_core::digest::Digest;
use ixbuild_core::job::Env;
use ixbuild_core::tree::Tree;

use crate::lab::{Lab, finish};

/// It records its arguments, variables, folder and input. What it prints and whether it fails depend on the host.
const TOOL: &str = r#"#!/bin/bash
while read -r line; do [[ $line == *.sh:\ line* ]] || input+=$line,; done
printf '[%s]' "$@" "${PWD##*/}" "${x-unset}" "${y-unset}" "${E-unset}" "$input$line" >>"$OUTSIDE/record"
read -rd '' record <"$OUTSIDE/record"
echo "${HIDDEN}$((${#record} % 3))"
exit $(((${#record} + ${#HIDDEN}) % 3 == 0))
"#;

const WORDS: &str = r#"a;1;2;"$@V";$@V;"${@V:-a}";"${@V#a}";"a$@V";"$@V $@V";"${@V:+1}";"$(echo $@V)";"$(tool "$@V")";"$1";"$2";"$@";$#;"${list[1]}";"${list[@]}";"${list[*]}";${#@V};$?;$((SIZE + 1));$((${#@V} + n));"${@V/a/$@V}";"${map[$SIZE]}";"${x:=b}";"${!ref}";m*"#;
const TESTS: &str = r#"[[ @W == @W ]];[ @W != @W ];[ -n @W ];[[ @W == a* || -z @W ]];[[ -n $HIDDEN && @W != 1 ]];(( SIZE > 1 ));(( ${#@V} > n ));[ -f made ];! [ @W = @W ];[[ @W =~ ^([12])$ ]];f @W;tool @W;! tool;[[ $HIDDEN == a ]]"#;
const SIMPLE: &str = r#"tool @W;tool @W @W;tool @W;@N=@W;@N=@W;@N=@W;@N=@W tool;export @N=@W;export @N;local @N=@W;local @N;unset @N;list=(@W @W);list+=(@W);list[1]=@W;f @W;f @W @W;@N=$(f @W);return;return @W;exit @W;break;continue;set -e;set +e;set -u;set -a;shift;set -- @W @W;eval "@N=@W";read -r @N <<<@W;read -r @N @N <<<"@W b";: >made;echo @W >>made;echo @W;echo @W >&2;exec >>made;bash inner.sh @W;source inner.sh;source inner.sh @W;@N+=@W;printf -v @N %s @W;false;n=$((n + 1));((n++));tool <<<@W;ref=@N;cd sub;trap 'tool "$@N"' EXIT;trap 'tool "$@N"' ERR;trap 'echo "$@N"' EXIT;tool | tool @W;tool "${PIPESTATUS[0]}";@N=$?;tool "${BASH_REMATCH[1]}";IFS=a;map[@W]=@W;declare -A map=([1]=@W [a]=@W);local -A map;map+=([2]=@W);tool "${map[a]-no}" "${map[$x]}";env E=@W tool;g() { tool @W\n};g"#;
const COMPOUND: &str = r#"if @T\nthen\n@B\nelse\n@B\nfi;if @T\nthen\n@B\nfi;@T && {\n@B\n};@T || {\n@B\n};case @W in a*)\n@B\n@;@; 1)\n@B\n@;& *)\n@B\n@;@; esac;for @N in @W @W\ndo\n@B\ndone;for i in $HIDDEN $HIDDEN $HIDDEN $HIDDEN\ndo\n@B\ndone;while ((++rounds < 6)) && @T\ndo\n@B\ndone;(\n@B\n);{\n@B\n} >>made;{\n@B\n} 2>&1 | tool;@N=$(\n@B\n);echo @W | while read -r @N\ndo\n@B\ndone"#;

/// Writes a script from choices. An edit is the same choices with one of them changed.
struct Writer<'a> {
    choices: &'a [usize],
    used: usize,
}

impl Writer<'_> {
    fn choose(&mut self, among: usize) -> usize {
        self.used += 1;
        self.choices.get(self.used - 1).map_or(0, |choice| choice % among)
    }

    /// One of a list of forms, with its blanks filled in. `@;` is a semicolon.
    fn pick(&mut self, forms: &str, depth: usize) -> String {
        let forms = forms.replace("@;", "\0").replace("\\n", "\n");
        let forms: Vec<_> = forms.split(';').collect();
        let form = forms[self.choose(forms.len())].replace('\0', ";");
        let mut pieces = form.split('@');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            text += &match &piece[..1] {
                "W" => self.pick(WORDS, 0),
                "V" => self.pick("x;y;z;z;SIZE;HIDDEN", 0),
                "N" => self.pick("x;y;z", 0),
                "T" => self.pick(TESTS, 0),
                "B" => self.block(depth - 1),
                other => format!("@{other}"),
            };
            text += &piece[1..];
        }
        text
    }

    fn block(&mut self, depth: usize) -> String {
        let statement = |this: &mut Self| {
            let is_compound = depth > 0 && this.choose(5) < 2;
            this.pick(if is_compound { COMPOUND } else { SIMPLE }, depth)
        };
        Vec::from_iter((0..1 + self.choose(3)).map(|_| statement(self))).join("\n")
    }
}

/// `main.sh` and `inner.sh`.
type Scripts = [String; 2];

/// With how many choices they took. Only the top level calls `f` or `inner.sh`, so every script ends.
fn scripts(choices: &[usize]) -> (Scripts, usize) {
    let mut writer = Writer { choices, used: 0 };
    let mut leaf = || {
        let text = format!("\n{}", writer.block(1))
            .replace("source inner.sh", "true")
            .replace("bash inner.sh", "tool");
        ["\n", "(", " "]
            .iter()
            .fold(text, |text, before| text.replace(&format!("{before}f "), &format!("{before}tool ")))
    };
    let (function, inner) = (leaf(), leaf());
    let blocks = [writer.block(2), writer.block(2), writer.pick("tool @W @W", 0)].join("\n");
    ([format!("f() {{{function}\n}}\nref=x\nn=0\n{blocks}\n"), inner], writer.used)
}

fn fingerprint([main, inner]: &Scripts, size: &str) -> Digest {
    let tree = Tree::in_memory([("main.sh", &**main), ("inner.sh", inner), ("sub/keep", "")]);
    let analyzer = Analyzer::new(Arc::new(tree), Assumptions::default(), Arc::default());
    let (env, unknown) = (Env::from([("SIZE".to_owned(), size.to_owned())]), ["HIDDEN".to_owned()]);
    let job = EntryPoint { unknown: &unknown, ..EntryPoint::new("bash main.sh", &env) };
    Worker::new(&analyzer).analyse(&job).unwrap().part.digest()
}

fn lab() -> Lab {
    let lab = Lab::empty();
    lab.write("../bin/tool", TOOL);
    lab.write("sub/keep", "");
    lab.bash("chmod +x ../bin/tool").exits(0);
    lab
}

/// What bash does under each value of a variable that analysis cannot see. The log is no part of it.
fn behaviour(lab: &Lab, [main, inner]: &Scripts, size: &str) -> Vec<String> {
    lab.write("main.sh", main);
    lab.write("inner.sh", inner);
    let run = |hidden: &str| {
        let code = finish(lab.command("bash").arg("main.sh").env("SIZE", size).env("HIDDEN", hidden)).code;
        let take = |path: &str| {
            let text = std::fs::read_to_string(lab.root.join(path)).ok();
            _ = std::fs::remove_file(lab.root.join(path));
            // Bash's own messages name lines and variables.
            text.map(|text| {
                Vec::from_iter(text.lines().filter(|line| !line.contains(".sh: line "))).join("\n")
            })
        };
        format!("{code} {:?}", ["../record", "made", "sub/made"].map(take))
    };
    ["", "a", "1 bb"].map(run).to_vec()
}

fn seeds() -> impl Iterator<Item = (u64, Rng, Vec<usize>)> {
    let number = |name, default| std::env::var(name).map_or(default, |text: String| text.parse().unwrap());
    let first = number("TEST_FIRST_SEED", 0);
    (first..first + number("TEST_SEEDS", 40)).map(|seed| {
        let mut random = Rng::with_seed(seed);
        let choices = (0..800).map(|_| random.usize(..1 << 20)).collect();
        (seed, random, choices)
    })
}

/// Another choice, a line less, or two lines swapped.
fn edit(random: &mut Rng, choices: &[usize]) -> Scripts {
    let ((mut texts, used), mut changed) = (scripts(choices), choices.to_vec());
    if random.bool() {
        changed[random.usize(..used.min(choices.len()))] += 1 + random.usize(..3);
        return scripts(&changed).0;
    }
    let text = &mut texts[usize::from(random.u8(..5) == 0)];
    let mut lines: Vec<_> = text.lines().collect();
    let at = random.usize(1..lines.len());
    if random.bool() {
        lines.swap(at - 1, at)
    } else {
        _ = lines.remove(at)
    }
    *text = lines.join("\n");
    texts
}

#[test]
fn an_edit_that_bash_notices_changes_the_fingerprint() {
    let (lab, mut kept, mut changed) = (lab(), 0, 0);
    for (seed, mut random, choices) in seeds() {
        let (original, size) = (scripts(&choices).0, ["1", "2"][seed as usize % 2]);
        let (before, mut expected) = (fingerprint(&original, size), None);
        for edited in (0..12).map(|_| edit(&mut random, &choices)).filter(|edited| *edited != original) {
            if fingerprint(&edited, size) != before {
                changed += 1;
                continue;
            }
            kept += 1;
            let expected = expected.get_or_insert_with(|| behaviour(&lab, &original, size));
            let actual = behaviour(&lab, &edited, size);
            let [was, now] = [&original, &edited].map(|texts| texts.join("\n--- inner.sh"));
            let diff = similar::TextDiff::from_lines(&was, &now);
            let diff = diff.unified_diff().context_radius(1000).to_string();
            assert!(*expected == actual, "seed {seed}, SIZE={size}:\n{diff}\n{expected:#?}\n{actual:#?}");
        }
    }
    assert!(
        kept > 20 && changed > 20,
        "the scripts say too little: {kept} edits kept it, {changed} changed it"
    );
}

/// What takes a line's place, if it suits that line.
type Refactoring = fn(&str) -> Option<String>;

const REFACTORINGS: [(&str, Refactoring); 6] = [
    ("a log line", |line| Some(format!("echo \"size $SIZE on $(hostname)\" >&2\n{line}"))),
    ("an assignment that nothing reads", |line| Some(format!("spare=$SIZE\n{line}"))),
    ("another model's branch", |line| Some(format!("case $SIZE in 9) tool other ;; esac\n{line}"))),
    ("a default", |line| line.strip_prefix("tool ").map(|rest| format!("${{PROGRAM:-tool}} {rest}"))),
    ("a new variable", |line| {
        line.strip_prefix("tool ").map(|rest| format!("program=tool\n$program {rest}"))
    }),
    ("a function", |line| (!line.starts_with("local")).then(|| format!("part \"$@\" #{line}"))),
];

fn refactor(random: &mut Rng, [main, inner]: &Scripts, change: Refactoring) -> Option<Scripts> {
    let mut lines: Vec<_> = main.lines().map(str::to_owned).collect();
    let is_simple =
        |line: &String| (line.starts_with("tool ") || line.get(1..2) == Some("=")) && !line.ends_with('(');
    let at = random.choice(Vec::from_iter((0..lines.len()).filter(|&at| is_simple(&lines[at]))))?;
    lines[at] = change(&lines[at])?;
    if let Some((_, body)) = lines[at].clone().split_once("\"$@\" #") {
        lines.insert(0, format!("part() {{\n{body}\n}}"));
    }
    Some([lines.join("\n"), inner.clone()])
}

/// The least share of each refactoring, in percent, that must keep the fingerprint: five points below its rate in
/// `docs/performance.md`.
const FLOORS: [(&str, usize); 7] = [
    ("a log line", 71),
    ("an assignment that nothing reads", 58),
    ("another model's branch", 66),
    ("a default", 62),
    ("a new variable", 56),
    ("a function", 72),
    ("a renamed variable", 40),
];

/// `cargo test --test suite refactorings -- --nocapture` prints the rates.
#[test]
fn most_refactorings_keep_the_fingerprint() {
    let (lab, mut tallies) = (lab(), indexmap::IndexMap::<&str, [usize; 2]>::new());
    for (_, mut random, choices) in seeds() {
        let original = scripts(&choices).0;
        let (before, expected) = (fingerprint(&original, "1"), behaviour(&lab, &original, "1"));
        let renamed = (
            "a renamed variable",
            Some(original.clone().map(|text| {
                text.replace("list", "items")
                    .replace("z=", "w=")
                    .replace("$z", "$w")
                    .replace("{z", "{w")
                    .replace("#z", "#w")
                    .replace(" z", " w")
                    .replace("z+", "w+")
                    .replace("=z", "=w")
            })),
        );
        let others = REFACTORINGS.map(|(kind, change)| (kind, refactor(&mut random, &original, change)));
        for (kind, edited) in others.into_iter().chain([renamed]) {
            let Some(edited) = edited.filter(|edited| *edited != original) else { continue };
            let (is_kept, is_same) =
                (fingerprint(&edited, "1") == before, behaviour(&lab, &edited, "1") == expected);
            assert!(is_same || !is_kept, "{kind}:\n{}\n=== became ===\n{}", original[0], edited[0]);
            let tally = tallies.entry(kind).or_default();
            *tally = [tally[0] + usize::from(is_kept), tally[1] + usize::from(is_same)];
        }
    }
    assert_eq!(tallies.len(), FLOORS.len());
    for (kind, floor) in FLOORS {
        let [kept, all] = tallies[kind];
        println!("{kind}: {kept} of {all}");
        assert!(
            all > 0 && kept * 100 >= all * floor,
            "{kind} kept the fingerprint in only {kept} of {all} scripts"
        );
    }
}
