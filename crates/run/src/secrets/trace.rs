//! Finds a secret again in what its job wrote, when the run that stores the job has been given another value.
//! A token that is issued for each run has changed by then.

use std::collections::VecDeque;
use std::fs::File;
use std::io::{self, BufReader, Read};
use std::path::Path;

use ixbuild_core::digest::Digest;
use serde::{Deserialize, Serialize};

/// A salted hash of a secret: enough to recognise the value, and not enough to read it.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct Trace {
    length: usize,
    /// The sum of the secret's bytes, which spares hashing most of the text that is searched.
    sum: u8,
    salt: String,
    digest: Digest,
}

impl Trace {
    pub fn of(value: &[u8], salt: &str) -> Self {
        Self {
            length: value.len(),
            sum: value.iter().fold(0, |sum, &byte| sum.wrapping_add(byte)),
            salt: salt.to_owned(),
            digest: Digest::of_parts([salt.as_bytes(), value]),
        }
    }

    pub fn fits(&self, value: &[u8]) -> bool {
        *self == Self::of(value, &self.salt)
    }

    pub fn find_in(&self, file: &Path) -> io::Result<Option<String>> {
        let mut found = None;
        let mut search = |reader: &mut dyn Read| found = found.take().or_else(|| self.find(reader));
        search(&mut File::open(file)?);
        super::unpack::each_member(file, &mut search)?;
        Ok(found)
    }

    fn find(&self, reader: &mut dyn Read) -> Option<String> {
        let (mut window, mut sum) = (VecDeque::with_capacity(self.length + 1), 0_u8);
        for byte in BufReader::new(reader).bytes().map_while(Result::ok) {
            window.push_back(byte);
            sum = sum.wrapping_add(byte);
            if window.len() > self.length {
                sum = sum.wrapping_sub(window.pop_front()?);
            }
            if sum == self.sum && self.fits(window.make_contiguous()) {
                return String::from_utf8(window.into()).ok();
            }
        }
        None
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_found_again_and_its_anagram_is_not() {
        let trace = Trace::of(b"tok-12", "salt");
        assert_eq!(trace.find(&mut &b"A=tok-21\nB=tok-12\n"[..]).as_deref(), Some("tok-12"));
        assert_eq!(trace.find(&mut &b"A=tok-21\n"[..]), None);
    }
}
