//! Replaces texts in a stream.

use std::collections::BTreeSet;
use std::io::{self, Read, Write};

use aho_corasick::{AhoCorasick, MatchKind};

const MASK: &[u8] = b"***";

pub struct Masker {
    finder: AhoCorasick,
    spares_numbers: bool,
}

impl Masker {
    pub fn new<'a>(spellings: impl IntoIterator<Item = &'a String>) -> io::Result<Self> {
        let finder = AhoCorasick::builder().match_kind(MatchKind::LeftmostLongest).build(spellings);
        Ok(Self { finder: finder.map_err(io::Error::other)?, spares_numbers: false })
    }

    /// Leaves a secret of digits alone where it is part of a longer number.
    pub fn sparing_numbers(self) -> Self {
        Self { spares_numbers: true, ..self }
    }

    /// Copies a stream with every spelling masked, and adds the indexes of those that it met to `found`. Each
    /// complete line is written as soon as it is read.
    pub fn copy(
        &self,
        from: &mut dyn Read,
        to: &mut dyn Write,
        found: &mut BTreeSet<usize>,
    ) -> io::Result<()> {
        let (mut held, mut chunk, mut previous) = (Vec::new(), vec![0; 64 << 10], None);
        loop {
            let length = match from.read(&mut chunk) {
                Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                length => length?,
            };
            held.extend_from_slice(&chunk[..length]);
            // A secret may begin in the last bytes and end in the next read.
            let line_end = held.iter().rposition(|byte| matches!(byte, b'\n' | b'\r')).map_or(0, |at| at + 1);
            let safe = match length {
                0 => held.len(),
                _ => line_end.max(held.len().saturating_sub(self.finder.max_pattern_len())),
            };
            let (mut masked, mut done) = (Vec::with_capacity(safe), 0);
            for hit in self.finder.find_iter(&held).take_while(|hit| hit.start() < safe) {
                let neighbours =
                    [held[..hit.start()].last().copied().or(previous), held.get(hit.end()).copied()];
                let is_in_number = held[hit.range()].iter().all(u8::is_ascii_digit)
                    && neighbours.into_iter().flatten().any(|byte| byte.is_ascii_digit() || byte == b'.');
                if !(self.spares_numbers && is_in_number) {
                    masked.extend_from_slice(&held[done..hit.start()]);
                    masked.extend_from_slice(MASK);
                    found.insert(hit.pattern().as_usize());
                    done = hit.end();
                }
            }
            masked.extend_from_slice(&held[done..done.max(safe)]);
            to.write_all(&masked)?;
            previous = held.drain(..done.max(safe)).next_back().or(previous);
            if length == 0 {
                return Ok(());
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_secret_is_masked_wherever_the_reads_cut_it() {
        let spellings = ["it's-secret", "it's-secret-too", "131072"].map(str::to_owned);
        let masker = Masker::new(&spellings).unwrap().sparing_numbers();
        let text = b"a it's-secret-too b 0.131072 'it's-secret' 1310725 c 131072";
        for cut in 0..text.len() {
            let mut masked = Vec::new();
            masker.copy(&mut text[..cut].chain(&text[cut..]), &mut masked, &mut BTreeSet::new()).unwrap();
            assert_eq!(
                String::from_utf8(masked).unwrap(),
                "a *** b 0.131072 '***' 1310725 c ***",
                "cut at {cut}"
            );
        }
    }
}
