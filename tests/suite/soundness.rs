//! Against real bash: whenever an edit changes what a job executes or prints, its fingerprint changes.

use fastrand::Rng;
use ixbuild_engine::snapshot::Workspace;

use crate::lab::{Lab, MASTER, SETTINGS, finish};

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

    fn pick(&mut self, among: &[&'static str]) -> &'static str {
        among[self.choose(among.len())]
    }

    fn word(&mut self) -> String {
        let variable = self.pick(&["x", "y", "SIZE", "HIDDEN"]);
        let forms = [
            "a",
            "1",
            "2",
            "\"$V\"",
            "\"${V:-a}\"",
            "\"${V#a}\"",
            "\"a$V\"",
            "\"${V:+1}\"",
            "\"$(echo $V)\"",
            "\"$1\"",
            "\"${list[1]}\"",
            "${#V}",
            "$?",
            "$((SIZE + 1))",
        ];
        self.pick(&forms).replace('V', variable)
    }

    fn test(&mut self) -> String {
        let (one, other) = (self.word(), self.word());
        let forms = [
            "[[ A == B ]]",
            "[ A != B ]",
            "[ -n A ]",
            "[[ A == a* || -z B ]]",
            "(( SIZE > 1 ))",
            "[ -f made ]",
            "! [ A = B ]",
            "[[ A =~ ^[12]$ ]]",
            "f A",
        ];
        self.pick(&forms).replace('A', &one).replace('B', &other)
    }

    /// `f` does not call itself, so every script ends.
    fn block(&mut self, depth: usize, calls: bool) -> String {
        let lines: Vec<_> = (0..1 + self.choose(3)).map(|_| self.statement(depth, calls)).collect();
        lines.join("\n")
    }

    fn statement(&mut self, depth: usize, calls: bool) -> String {
        let simple = [
            "echo @W",
            "echo @W",
            "echo @W",
            "@N=@W",
            "@N=@W",
            "export @N=@W",
            "local @N=@W",
            "unset @N",
            "list=(@W @W)",
            "f @W",
            "@N=$(f @W)",
            "return",
            "exit @W",
            "break",
            "continue",
            "set -e",
            "shift",
            "eval \"@N=@W\"",
            "read -r @N <<<@W",
            ": >made",
            "bash inner.sh @W",
            "source inner.sh",
            "@N+=@W",
            "printf -v @N %s @W",
            "false",
        ];
        let compound = [
            "if @T; then\n@B\nelse\n@B\nfi",
            "if @T; then\n@B\nfi",
            "@T && {\n@B\n}",
            "@T || {\n@B\n}",
            "case @W in a*)\n@B\n;; 1)\n@B\n;& *)\n@B\n;; esac",
            "for @N in @W @W; do\n@B\ndone",
            "(\n@B\n)",
            "echo @W | while read -r @N; do\n@B\ndone",
        ];
        let form = if depth > 0 && self.choose(2) == 1 { self.pick(&compound) } else { self.pick(&simple) };
        let mut pieces = form.split('@');
        let mut text = pieces.next().unwrap().to_owned();
        for piece in pieces {
            text += &match &piece[..1] {
                "W" => self.word(),
                "N" => self.pick(&["x", "y"]).to_owned(),
                "T" => self.test(),
                _ => self.block(depth - 1, calls),
            };
            text += &piece[1..];
        }
        if calls {
            text
        } else {
            text.replace("f \"", "echo \"")
                .replace("(f ", "(echo ")
                .replace("bash inner.sh", "echo")
                .replace("source inner.sh", "true")
        }
    }
}

/// The two scripts, and how many choices they took.
fn scripts(choices: &[usize]) -> ([String; 2], usize) {
    let mut writer = Writer { choices, used: 0 };
    let (function, inner) = (writer.block(1, false), writer.block(1, false));
    let main = format!(
        "f() {{\n(( ${{#FUNCNAME[@]}} > 3 )) && return\n{function}\n}}\n{}\n{}\necho \"$x $y\"\n",
        writer.block(2, true),
        writer.block(2, true)
    );
    ([main, inner], writer.used)
}

/// For each job: its fingerprint, and what bash does under each value of a variable that analysis cannot see.
fn observe(lab: &Lab, [main, inner]: &[String; 2]) -> Vec<(String, Vec<String>)> {
    lab.write("main.sh", main);
    lab.write("inner.sh", inner);
    let workspace = Workspace::find(&lab.root, false).unwrap();
    let snapshot = workspace.present(workspace.tree.clone()).unwrap();
    let jobs = snapshot.default_jobs();
    snapshot.resolve(&jobs).unwrap();
    let behaviour = |size: &str, hidden: &str| {
        let ran = finish(lab.command("bash").arg("main.sh").env("SIZE", size).env("HIDDEN", hidden));
        format!("{} {} {}", ran.code, std::fs::remove_file(lab.root.join("made")).is_ok(), ran.out)
    };
    let of_job = |(job, size)| {
        (
            snapshot.resolved(job).fingerprint.to_string(),
            ["", "a", "1"].map(|hidden| behaviour(size, hidden)).to_vec(),
        )
    };
    jobs.into_iter().zip(["1", "2"]).map(of_job).collect()
}

#[test]
fn an_edit_that_bash_notices_changes_the_fingerprint() {
    let lab = Lab::empty();
    lab.write(SETTINGS, "command: bash main.sh\npass-env: [HIDDEN]\n");
    lab.write(MASTER, "k:\n  scenarios:\n    matrix:\n      - { size: [1, 2] }\n");
    let (mut noticed, mut spared) = (0, 0);
    for seed in 0..std::env::var("TEST_SEEDS").map_or(40, |seeds| seeds.parse().unwrap()) {
        let mut random = Rng::with_seed(seed);
        let choices: Vec<_> = (0..600).map(|_| random.usize(..1 << 20)).collect();
        let (original, used) = scripts(&choices);
        let before = observe(&lab, &original);
        for _ in 0..5 {
            let mut changed = choices.clone();
            changed[random.usize(..used.min(choices.len()))] += 1;
            let edited = scripts(&changed).0;
            for (old, new) in before.iter().zip(observe(&lab, &edited)).filter(|_| edited != original) {
                assert!(
                    old.0 != new.0 || old.1 == new.1,
                    "seed {seed}:\n{}\n=== became ===\n{}\n{:?}\n{:?}",
                    original.join("\n--- inner\n"),
                    edited.join("\n--- inner\n"),
                    old.1,
                    new.1
                );
                noticed += usize::from(old.1 != new.1);
                spared += usize::from(old.0 == new.0);
            }
        }
    }
    assert!(
        noticed > 20 && spared > 20,
        "the scripts say too little: {noticed} edits noticed, {spared} spared"
    );
}
