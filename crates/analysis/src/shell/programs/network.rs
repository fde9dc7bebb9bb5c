//! Programs that fetch something which can move while the repository stands still. No fingerprint can cover that, so it
//! is listed.

use super::{Call, Effect, unknown};
use crate::notes::{Note, NoteKind, Topic};
use crate::resolve::Access;
use crate::value::{MANY, is_known};

impl Call<'_> {
    fn words(&self) -> impl DoubleEndedIterator<Item = &str> {
        self.arguments.iter().map(|argument| argument.trim_start_matches(MANY))
    }

    fn value_of(&self, options: &[&str]) -> Option<&str> {
        self.words().skip_while(|word| !options.contains(word)).nth(1)
    }

    fn url(&self) -> Option<&str> {
        self.words().find(|word| word.contains("://") && is_known(word))
    }
}

fn unpinned(what: String) -> Effect {
    Effect::Notes(Note::new(NoteKind::Unpinned, what))
}

pub fn git(call: &Call) -> Vec<Effect> {
    let assumes = |what: &str, topic| Effect::Assumes(Note::new(NoteKind::Assumed, what).about(topic));
    match (call.first(), call.arguments) {
        _ if call.words().next() == Some("clone")
            && let Some(url) = call.url() =>
        {
            let branch = call.value_of(&["--branch", "-b"]).unwrap_or("its default branch");
            vec![Effect::Notes(Note::of_clone(url, branch)), call.opaque()]
        }
        (Some("checkout"), [_, .., revision]) => vec![Effect::ChecksOut(revision.clone()), call.opaque()],
        (Some("apply"), _) => vec![call.opaque(), Effect::Overwrites(".".into())],
        (Some("ls-files" | "grep"), _) => {
            let note = assumes("git's list of files is all that it does not ignore", Topic::GitFiles);
            vec![call.opaque(), note, Effect::Names(".".into(), Access::Argument)]
        }
        (_, [_, option]) if &**option == "--show-toplevel" && call.is_captured => {
            let note = assumes("`git rev-parse --show-toplevel` may give the workspace", Topic::GitTop);
            vec![call.opaque(), note, Effect::MayPrintWorkspace]
        }
        _ => vec![call.opaque()],
    }
}

pub fn download(call: &Call) -> Vec<Effect> {
    let is_remote =
        |url: &&str| !["//localhost", "//127.", "//0.0.0.0"].iter().any(|host| url.contains(host));
    let note = call.url().filter(is_remote).map(|url| unpinned(format!("download of {url}")));
    note.into_iter().chain(unknown(call)).collect()
}

pub fn hugging_face(call: &Call) -> Vec<Effect> {
    let is_loose = call.words().next() == Some("download") && call.value_of(&["--revision"]).is_none();
    let model = call.words().rfind(|word| is_loose && word.contains('/'));
    let note = model.map(|model| unpinned(format!("Hugging Face download of {model}")));
    note.into_iter().chain(unknown(call)).collect()
}

/// The note on packages that are installed without a version.
pub fn pip(call: &Call) -> Option<Effect> {
    let is_name = |word: &&str| {
        word.starts_with(char::is_alphabetic)
            && !word.contains(['/', '@'])
            && !word.contains("==")
            && !word.ends_with(".txt")
    };
    let loose: Vec<_> = call.words().skip_while(|word| *word != "install").skip(1).filter(is_name).collect();
    (!loose.is_empty()).then(|| unpinned(format!("pip install of {}", loose.join(", "))))
}
