//! Which of a job's variables are secret, and keeping them out of its log and stored files. Launchers use
//! `set -x`, which prints them.
//!
//! A log is masked freely. A stored output is the only copy of a measurement, so text there that could be a measured
//! value is not masked.

pub mod mask;
mod spellings;
mod trace;
mod unpack;

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};

use ixbuild_config::settings::Settings;
use ixbuild_core::error::{Error, Result};
use ixbuild_core::job::Env;
use serde::{Deserialize, Serialize};
use tempfile::NamedTempFile;

use crate::secrets::mask::Masker;
use crate::secrets::trace::Trace;

/// The shortest secret that is masked in outputs. A shorter value turns up there by chance.
const SHORTEST_IN_OUTPUTS: usize = 6;
/// The shortest number that is secret by its variable's name alone. The value of `TOKEN_LIMIT` is not.
const SHORTEST_NUMERIC_TOKEN: usize = 12;
/// Words that make a name secret.
const WORDS: [&str; 10] =
    ["KEY", "PAT", "PASS", "PWD", "PW", "AUTH", "CREDENTIAL", "CREDENTIALS", "SECRETS", "JWT"];
/// Words that make a name secret even at the end of a longer word, as in `PGPASSWORD`.
const ENDINGS: [&str; 10] = [
    "TOKEN",
    "SECRET",
    "PASSWORD",
    "PASSWD",
    "PASSPHRASE",
    "APIKEY",
    "ACCESSKEY",
    "SECRETKEY",
    "PRIVATEKEY",
    "SSHPASS",
];

fn looks_secret(name: &str) -> bool {
    let name = name.to_ascii_uppercase();
    let is_secret = |word: &str| WORDS.contains(&word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    name != "PWD" && name.split(|char: char| !char.is_ascii_alphabetic()).any(is_secret)
}

/// The variables of an attempt that hold secrets. Their values are never written down.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
#[serde(default)]
pub struct Names {
    /// Variables that the settings call secret, or whose names leave no doubt.
    #[serde(rename = "secrets")]
    certain: Vec<String>,
    /// Variables whose names suggest a secret.
    guessed: Vec<String>,
    /// Variables in which only the password of a URL is secret.
    with_urls: Vec<String>,
    traces: BTreeMap<String, Trace>,
}

impl Names {
    pub fn of(settings: &Settings, passed: &Env, salt: &str) -> Self {
        let mut names = Self::default();
        for (name, value) in passed.iter().filter(|(_, value)| !value.is_empty()) {
            let is_switch = ixbuild_core::yaml::boolean(value).is_some() || value.len() < 3;
            let list = match settings.secrets.verdict(name) {
                Some(true) => &mut names.certain,
                None if looks_secret(name) && name.to_ascii_uppercase().contains("PASSW") => {
                    &mut names.certain
                }
                None if looks_secret(name) && !is_switch => &mut names.guessed,
                _ if !spellings::url_passwords(value).is_empty() => &mut names.with_urls,
                _ => continue,
            };
            list.push(name.clone());
            names.traces.insert(name.clone(), Trace::of(value.as_bytes(), salt));
        }
        names
    }

    /// As [`Names::values`], but a secret that has changed since the job ran is recovered from `files`, if they hold it.
    pub fn values_for<'a>(
        &self,
        caller: &Env,
        files: impl Iterator<Item = &'a PathBuf> + Clone,
    ) -> Result<Secrets> {
        let mut given = caller.clone();
        for (name, trace) in &self.traces {
            if let Some(value) = given.get_mut(name).filter(|value| !trace.fits(value.as_bytes()))
                && let Some(original) = files.clone().find_map(|file| trace.find_in(file).ok()?)
            {
                *value = original;
            }
        }
        self.values(&given)
    }

    /// Looks the secrets up in the caller's environment.
    pub fn values(&self, caller: &Env) -> Result<Secrets> {
        let mut secrets = Secrets::default();
        for name in self.certain.iter().chain(&self.guessed).chain(&self.with_urls) {
            let value = caller.get(name).ok_or_else(|| {
                let message = format!(
                    "a finished job was given the secret {name}, which is needed to mask its outputs"
                );
                Error::input(message, format!("run again with {name} set"))
            })?;
            let mut parts = spellings::url_passwords(value);
            if !self.with_urls.contains(name) {
                parts.extend(spellings::parts(value, looks_secret));
            }
            for part in parts {
                let is_quantity = self.guessed.contains(name)
                    && part.len() < SHORTEST_NUMERIC_TOKEN
                    && part.parse::<f64>().is_ok();
                for spelling in spellings::of(&part) {
                    if part.len() >= SHORTEST_IN_OUTPUTS && !is_quantity {
                        secrets.in_outputs.push((spelling.clone(), name.clone()));
                    }
                    secrets.in_logs.push(spelling);
                }
            }
        }
        secrets.in_logs.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        secrets.in_logs.dedup();
        Ok(secrets)
    }
}

#[derive(Default)]
pub struct Secrets {
    /// Every spelling, longest first.
    pub in_logs: Vec<String>,
    /// Each spelling with its variable.
    in_outputs: Vec<(String, String)>,
}

/// What may be stored of a file. Each `String` names the variables that were found in it.
pub enum Screened {
    Clean,
    Masked(NamedTempFile, String),
    /// The file is not text, so masking would break it.
    Withheld(String),
}

impl Secrets {
    /// Searches a file for secrets. A masked copy, if one is needed, is made in `folder`.
    pub fn screen(&self, file: &Path, folder: &Path) -> io::Result<Screened> {
        if self.in_outputs.is_empty() {
            return Ok(Screened::Clean);
        }
        let masker = Masker::new(self.in_outputs.iter().map(|(spelling, _)| spelling))?.sparing_numbers();
        let names = |found: BTreeSet<usize>| {
            let names: BTreeSet<_> =
                found.into_iter().map(|index| self.in_outputs[index].1.as_str()).collect();
            Vec::from_iter(names).join(", ")
        };
        let mut packed = BTreeSet::new();
        unpack::each_member(file, &mut |member: &mut dyn Read| {
            _ = masker.copy(member, &mut io::sink(), &mut packed)
        })?;
        let (mut found, mut nul) = (BTreeSet::new(), FindsNul(false));
        masker.copy(&mut File::open(file)?, &mut nul, &mut found)?;
        if !packed.is_empty() || !found.is_empty() && nul.0 {
            return Ok(Screened::Withheld(names(&packed | &found)));
        }
        if found.is_empty() {
            return Ok(Screened::Clean);
        }
        let mut copy = NamedTempFile::new_in(folder)?;
        masker.copy(&mut File::open(file)?, &mut copy, &mut found)?;
        Ok(Screened::Masked(copy, names(found)))
    }
}

/// A sink that tells binary data from text.
struct FindsNul(bool);

impl io::Write for FindsNul {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0 |= bytes.contains(&0);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_secret_by_whole_words() {
        for name in ["HF_TOKEN", "GH_PAT", "DB_PASS", "PGPASSWORD", "api_key2", "MODAL_TOKEN_ID", "MYSQL_PWD"]
        {
            assert!(looks_secret(name), "{name}");
        }
        for name in ["MAX_TOKENS", "TOKENIZER_ROOT", "PATH", "MONKEY", "NUM_KEYS", "BYPASS", "PWD", "AUTHOR"]
        {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
