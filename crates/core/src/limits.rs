//! Bounds on input, each far above real use. Input past one is refused before it costs time or memory.

/// Bytes in a master config, the runners file, the settings or the changelog.
pub const CONFIG_BYTES: usize = 16 << 20;
/// Levels of nesting in a YAML file.
pub const YAML_DEPTH: usize = 64;
/// Values in a YAML file, with every alias counted as the copy it stands for.
pub const YAML_NODES: usize = 2_000_000;
/// Bytes of text that the aliases of a YAML file may copy.
pub const YAML_ALIAS_BYTES: usize = 64 << 20;
/// Jobs in a workspace.
pub const JOBS: usize = 200_000;
/// Samples of one job.
pub const SAMPLES: usize = 1000;
/// Rows of a CSV output that are read as points.
pub const CSV_ROWS: usize = 10_000;
/// A file up to this size is held in memory, analysed, and kept with results. Larger ones are only hashed.
pub const SMALL_FILE_BYTES: u64 = 1 << 20;
/// Symbolic links followed in one path, as in Linux.
pub const LINKS: usize = 40;
/// Levels of nesting in a shell script that analysis follows; a deeper script is hashed whole.
pub const SHELL_DEPTH: usize = 100;
/// Commands that analysis evaluates for one job before it takes the whole workspace instead.
pub const SHELL_STEPS: usize = 200_000;
/// Stack size of the threads that parse and evaluate, which recurse as deep as their input nests.
pub const STACK_BYTES: usize = 256 << 20;
/// Open brackets in a shell script that analysis follows; a script with more is hashed whole.
pub const SHELL_BRACKETS: usize = 12;
/// Bytes and files that are kept of what a failed attempt wrote.
pub const FAILURE_BYTES: u64 = 256 << 20;
pub const FAILURE_FILES: usize = 1000;
/// Files in a workspace that jobs get whole. In a larger one they get only their hashed inputs.
pub const WHOLE_TREE_FILES: usize = 500_000;
/// Bytes that are copied into a folder which serves many jobs, and into one which serves a single job. The
/// largest files beyond that are hard-linked.
pub const COPIED_ONCE_BYTES: u64 = 2 << 30;
pub const COPIED_EACH_TIME_BYTES: u64 = 256 << 20;
/// Files that one `inputs` glob may match and still have each searched for the names of others.
pub const SEARCHED_FILES: usize = 2000;
/// Input files whose content is kept with a result.
pub const KEPT_SOURCES: usize = 2000;
/// An outside file up to this size counts by its content, and a larger one by its size and times.
pub const HASHED_OUTSIDE_BYTES: u64 = 256 << 20;
/// The work tree's files up to this size are hashed when a run starts, so that no job gets a later version.
pub const PINNED_FILE_BYTES: u64 = 16 << 20;
