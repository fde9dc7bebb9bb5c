//! Which edits of a script change its effects.

use super::*;

fn is_kept(before: &str, after: &str) -> bool {
    let digest = |script| {
        analyse([("main.sh", script), ("lib.sh", "a() { one; }\nb() { two; }")], &Arc::default())
            .part
            .digest()
    };
    digest(before) == digest(after)
}

/// Each line is a script, in which `<OLD|NEW>` marks an edit. `h` holds a value that is not known, `»` stands for
/// `>`, and `¦` for `|`.
#[track_caller]
fn assert_all(lines: &str, are_kept: bool) {
    let edit = regex::Regex::new(r"<([^<>|]*)\|([^<>]*)>").unwrap();
    for line in lines.lines().map(str::trim).filter(|line| !line.is_empty()) {
        let [before, after] = ["$1", "$2"].map(|side| {
            format!("h=$(ask)\n{}", edit.replace_all(line, side).replace('»', ">").replace('¦', "|"))
        });
        assert!(before != after && is_kept(&before, &after) == are_kept, "{line}");
    }
}

#[test]
fn refactorings_keep_them() {
    assert_all(
        r#"<a|b>=$h; run "$<a|b>" "${<a|b>%x}" $((<a|b> + 1))
        <|dir=/data;> run "</data|$dir>/$h"
        <run "$h" x|go() { local v=$1; run "$v" "$2"; }; go "$h" x>
        <run a "$h"|all=(a "$h"); run "${all[@]}">
        <one|source lib.sh; a>
        run <4|${N:-4}>
        <|spare=$h; echo "at $(date) $h" »&2; printf '%-5s\n' x;> run
        <|if [[ -n $h ]]; then echo yes; else n=1; fi;> run
        export <A=1 B=2|B=2 A=1>; run
        run; export A=<1|2>
        f() { ask ¦¦ return; local <a|b>=1; run "$<a|b>"; }; f
        serve & <|[[ -z $! ]] && exit 1;> wait $!
        for x in $h; do <|spare=1;> run "$x"; done
        while read -r <a|b>; do run "$<a|b>"; done
        case x in <|y) other ;;> x) run ;; esac
        declare -A paths=([x]=1 <|[y]=2>); run "${paths[x]}"
        docker run --rm -v "$PWD:/w" image bash -c true; <|unused=1;> run"#,
        true,
    );
}

#[test]
fn their_look_alikes_change_them() {
    assert_all(
        r#"g=$(ask); run "$<h|g>"
        run <"$h"|$h>
        run "${h<%|#>x}"
        <one; two|two; one>
        one; <s=$?; two|two; s=$?>; exit $s
        run <|¦¦ true>; end
        if [[ -n $h ]]; then v=<1|2>; fi; run "$v"
        if [[ -<n|z> $h ]]; then export V; fi; V=1; run
        f() { [[ -n $h ]] && <return|:>; run; }; f
        for x in $h; do run "$c"; c=$b; b=<$a|$x>; a=$(ask); done
        for x in $h; do [[ $x == a ]] && break; last=<1|2>; done; run "$last"
        <all=(*$h); rm x|rm x; all=(*$h)>; run "${all[@]}"
        exec 2»out; echo <a|b> »&2
        exec »out; f() { echo <a|b>; }; f
        { echo <a|b>; } ¦ run
        { set -x; v=<1|2>; } 2»out
        set -a; <V=1; set +a|set +a; V=1>; run
        v=<1|2>; run "${!h}"
        v=<1|2>; eval "$h"
        v=<1|2>; source /opt/settings
        v=<1|2>; w=v; run $((w))
        IFS=<,|:>; run $h
        trap 'run "$v"' EXIT; v=<1|2>
        trap 'run "$v"' TERM; v=<1|2>; if wait; then v=3; fi; v=3
        run <»|»»>out
        set -e; trap 'run cleanup' ERR; <run; echo|f() { run; echo; }; f>
        <run ¦ tee out|f() { run ¦ tee out; }; f>; exit "${PIPESTATUS[0]}"
        { <(run)|x=$(run)>; } »out
        c() { echo <a|b>; }; trap c EXIT; main() { run; exit 0; }; main »out
        PORT_1=<80|90>; i=1; run $((PORT_$i + 1))
        a=(<1|2>); mapfile -O 1 a; run "${a[@]}"
        export V=1; <|declare -a V;> run
        <|V=1 export V;> run
        shopt -s failglob; set -e; <|echo nope*;> run
        run $'\x4<1|2>'
        declare -A paths=([x]=1 [y]=<2|3>); run "${paths[$h]}"
        echo <a|b>; run "$_"
        <f|g>() { run "$FUNCNAME"; }; <f|g>
        time for i in 1 2 <|3>; do :; done
        source /opt/env/bin/activate; run "$<CUDA_HOME|ROCM_PATH>/bin""#,
        false,
    );
}

#[test]
fn they_are_listed_with_their_lines() {
    let script = "export A=$(hostname)\necho hello\nif check; then\n  serve --port $((80 + 1)) >log\nfi";
    let analyzer = analyzer([("main.sh", script)], &Arc::default());
    let (_, lines) = Worker::new(&analyzer).effects(&EntryPoint::new(COMMAND, &Env::new())).remove(0);
    let show = |line: &crate::shell::EffectLine| {
        format!(
            "{} {}{}",
            line.at.as_ref().map_or(0, |at| at.1),
            " ".repeat(line.depth - 1),
            line.words.join(" ")
        )
    };
    let expected = [
        "0 bash main.sh",
        "1  export A=$(hostname)",
        "3  check",
        "3  if that succeeds",
        "4   with > log",
        "4    serve --port 81",
    ];
    assert_eq!(Vec::from_iter(lines.iter().map(show)), expected);
}

#[test]
fn a_library_of_a_script_that_is_read_as_text_counts_by_the_functions_named() {
    let digest = |library: &str| {
        let files = [
            ("main.sh", "cat job.sh"),
            ("job.sh", "#!/bin/bash\nsource lib.sh\nstart_$KIND"),
            ("lib.sh", library),
        ];
        analyse(files, &Arc::default()).part.digest()
    };
    let library = "V=1\nstart_a() { lib::serve; }\nlib::serve() { one; }\nother() { two; }\n# a note";
    for (old, is_kept) in [("V=1", false), ("one", false), ("two", true), ("note", true)] {
        assert_eq!(digest(library) == digest(&library.replace(old, &format!("{old}2"))), is_kept, "{old}");
    }
}

#[test]
fn what_only_looks_like_a_path_names_no_file() {
    for (script, inputs) in [
        ("echo \"took $(ask)txt\" | tee log", ""),
        ("q=$(cat a.txt); jq --arg q \"$q\" . b.txt", "a.txt b.txt"),
        ("source env/bin/activate; cat c.txt", ""),
        ("docker exec box load c.txt", ""),
    ] {
        assert_eq!(inputs_of(script), inputs, "{script}");
    }
    let files = [("main.sh", "cksum <other.sh"), ("other.sh", "cat a.txt"), ("a.txt", "")];
    assert_eq!(Vec::from_iter(analyse(files, &Arc::default()).inputs()), ["main.sh", "other.sh"]);
}
