//! Reads a job's log while it grows.

use std::fs::File;
use std::io::Read;
use std::path::Path;

/// A longer line is given in pieces, so that a progress bar without line ends is not held back.
const LONGEST_LINE: usize = 1 << 16;

#[derive(Default)]
pub(super) struct Follower {
    log: Option<File>,
    pending: Vec<u8>,
}

impl Follower {
    /// The whole lines that are new or, once the job has ended, all the rest. A log that cannot be read gives none.
    pub fn read(&mut self, log: &Path, has_ended: bool) -> String {
        self.log = self.log.take().or_else(|| File::open(log).ok());
        _ = self.log.as_mut().map(|log| log.read_to_end(&mut self.pending));
        let whole = self.pending.iter().rposition(|&byte| byte == b'\n').map_or(0, |at| at + 1);
        let end =
            if has_ended || self.pending.len() - whole > LONGEST_LINE { self.pending.len() } else { whole };
        String::from_utf8_lossy(self.pending.drain(..end).as_slice()).into_owned()
    }
}
