//! Commands that fetch something which can move while the repository stands still. They are listed, since no
//! fingerprint can cover them.

use super::shell::symbols::{MANY, Text, is_known};

pub const CLONE: &str = "git clone ";

pub fn of(program: &str, arguments: &[Text]) -> Option<String> {
    let words = || arguments.iter().map(|argument| argument.trim_start_matches(MANY));
    let after = |options: &[&str]| words().skip_while(|word| !options.contains(word)).nth(1);
    let url = || words().find(|word| word.contains("://") && is_known(word));
    match (program, words().next()?) {
        ("git", "clone") => {
            let branch = after(&["--branch", "-b"]).unwrap_or("its default branch");
            Some(format!("{CLONE}{} at {branch}", url()?))
        }
        ("curl" | "wget", _) => url()
            .filter(|url| !["//localhost", "//127.", "//0.0.0.0"].iter().any(|host| url.contains(host)))
            .map(|url| format!("download of {url}")),
        ("hf" | "huggingface-cli", "download") if after(&["--revision"]).is_none() => {
            Some(format!("Hugging Face download of {}", words().rfind(|word| word.contains('/'))?))
        }
        ("pip" | "pip3" | "python -m pip" | "uv", _) => {
            let is_name = |word: &&str| {
                word.starts_with(char::is_alphabetic)
                    && !word.contains(['/', '@'])
                    && !word.contains("==")
                    && !word.ends_with(".txt")
            };
            let loose: Vec<_> =
                words().skip_while(|word| *word != "install").skip(1).filter(is_name).collect();
            (!loose.is_empty()).then(|| format!("pip install of {}", loose.join(", ")))
        }
        _ => None,
    }
}
