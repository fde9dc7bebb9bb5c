//! Keeps secrets out of logs and stored outputs. Launchers use `set -x`, which prints them.

use std::io::{self, Read, Write};

use aho_corasick::{AhoCorasick, MatchKind};

pub const MASK: &str = "***";
/// A shorter value is masked in logs only: in an output it would hit digits of the measurement.
pub const SHORTEST_IN_OUTPUTS: usize = 6;

pub fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    ["TOKEN", "SECRET", "KEY", "PASSWORD"].iter().any(|word| name.contains(word))
}

/// Each line of each secret, as it is and as bash and JSON quote it, longest first.
pub fn spellings<'a>(secrets: impl IntoIterator<Item = &'a str>) -> Vec<String> {
    let mut spellings = Vec::new();
    for line in secrets
        .into_iter()
        .flat_map(|secret| secret.split(['\n', '\r']))
        .map(str::trim)
        .filter(|line| !line.is_empty())
    {
        let json = serde_json::Value::from(line).to_string();
        let escaped = line.chars().flat_map(|char| {
            (!char.is_alphanumeric() && !"_-./:=+@%".contains(char)).then_some('\\').into_iter().chain([char])
        });
        spellings.extend([
            line.to_owned(),
            line.replace('\'', r"'\''"),
            json[1..json.len() - 1].to_owned(),
            escaped.collect(),
        ]);
    }
    spellings.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
    spellings.dedup();
    spellings
}

/// Copies a stream with every spelling masked. Each complete line is written as soon as it is read.
pub fn copy(spellings: &[String], from: &mut dyn Read, to: &mut dyn Write) -> io::Result<()> {
    let Some(longest) = spellings.iter().map(String::len).max() else { return io::copy(from, to).map(drop) };
    let finder = AhoCorasick::builder()
        .match_kind(MatchKind::LeftmostLongest)
        .build(spellings)
        .map_err(io::Error::other)?;
    let (mut held, mut chunk) = (Vec::new(), vec![0; 64 << 10]);
    loop {
        let length = match from.read(&mut chunk) {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
            length => length?,
        };
        held.extend(&chunk[..length]);
        // A secret may begin in the last bytes and end in the next read.
        let line_end = held.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(0, |at| at + 1);
        let safe = if length == 0 { held.len() } else { line_end.max(held.len().saturating_sub(longest)) };
        let (mut masked, mut done) = (Vec::with_capacity(safe), 0);
        for found in finder.find_iter(&held).take_while(|found| found.start() < safe) {
            masked.extend(held[done..found.start()].iter().chain(MASK.as_bytes()));
            done = found.end();
        }
        masked.extend(&held[done..done.max(safe)]);
        to.write_all(&masked)?;
        held.drain(..done.max(safe));
        if length == 0 {
            return Ok(());
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_reads_cut_it() {
        let spellings = spellings(["it's-secret", "it's-secret-too"]);
        let text = b"a it's-secret-too b 'it'\\''s-secret' c";
        for cut in 0..text.len() {
            let mut masked = Vec::new();
            copy(&spellings, &mut text[..cut].chain(&text[cut..]), &mut masked).unwrap();
            assert_eq!(String::from_utf8(masked).unwrap(), "a *** b '***' c", "cut at {cut}");
        }
    }
}
