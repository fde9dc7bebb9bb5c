//! What a program can do, as data.

use crate::notes::Note;
use crate::resolve::Access;
use crate::shell::state::ExitStatus;
use crate::value::Text;

pub enum Effect {
    /// Asks whether a path exists.
    Tests(Text),
    /// Needs a file to be there if it is in the tree, but reads none of it.
    Touches(Text),
    Reads(Text),
    /// Reads a file, and makes its output from that.
    Filters(Text, Access),
    /// Reads all below a folder.
    Searches(Text),
    /// May use any file that an argument names, whole or in its words.
    Names(Text, Access),
    /// As `Names`, for the words of a pattern or script, and for those of shell code.
    NamesInText(Text),
    NamesInCode(Text),
    ReadsEnvironment,

    /// Writes or removes a path.
    Writes(Text),
    MakesFolder(Text),
    /// May make or edit a file of this name, in any folder.
    MayEdit(Text),
    /// May write anything below a folder, as `tar -x` does.
    Overwrites(Text),
    /// May make any file.
    WritesUnknown,
    /// Copies `from` to each of `to`. With `into`, a destination may also be a folder that receives it.
    Copies {
        from: Text,
        to: Vec<Text>,
        into: bool,
    },
    /// Writes the destination of a copy, unless that is a folder which only gains a child.
    Replaces {
        path: Text,
        when: Replacing,
    },

    Prints(Text),
    PrintsInput,
    /// Prints something made from its input and from what it filters, and perhaps from text of the repository's.
    PrintsDerived {
        from_repository: bool,
    },
    PrintsPath(PathPart, Text),
    /// What the program has just printed may be the workspace's path.
    MayPrintWorkspace,
    /// Prints more than is modelled.
    PrintsMore,
    /// The effects that follow print to a file.
    PrintsElsewhere,
    /// The output of the effects that follow may be kept elsewhere than in the job's log.
    KeepsOutput,
    /// Writes its input to a file, whose later reader may use the files that the input names.
    SavesInput,

    /// Does all that a program with no model may. This and the next seven set the exit status.
    Opaque {
        name: Text,
        arguments: Vec<Text>,
    },
    /// Does what the builtin that these fields spell does.
    Builtin(Vec<Text>),
    /// Starts the program that these fields spell.
    Runs(Vec<Text>),
    RunsCode(Text),
    RunsShell {
        name: Text,
        arguments: Vec<Text>,
    },
    RunsPython(Vec<Text>),
    RunsBatchScript {
        script: Text,
        arguments: Vec<Text>,
    },
    /// The image's own entry point takes these arguments, and can read all that is mounted.
    RunsEntryPoint(Vec<Text>),
    /// May be a function of code that was not followed.
    MayBeFunction,
    /// May be a command that the workspace's Python project installs.
    MayBeConsoleScript(Text),
    ReadsLockFiles,

    /// Has these effects in a child process, which inherits the exported variables and the folder.
    Spawns(Vec<Effect>),
    ChangesFolder(Text),
    /// Exports `NAME=value`. The setting is not `certain` if it came out of a field that may not be there.
    Exports {
        setting: Text,
        certain: bool,
    },
    /// Gives a variable the value that it has in the parent.
    Inherits {
        name: Text,
        certain: bool,
    },
    Unsets(Text),
    ClearsVariables,
    /// Any variable may have any value from here on.
    HavocsVariables,
    /// `HOST:INSIDE[:OPTIONS]`, for the container that is entered next.
    Mounts(String),
    /// Enters a container. One that `lasts` can be entered again.
    EntersContainer {
        folder: Option<Text>,
        lasts: bool,
    },
    /// Enters an earlier container: at `folder`, or else in the folder that the container started in.
    ReentersContainer {
        folder: Option<Text>,
    },

    /// A note on this command, and one on the job.
    Notes(Note),
    Assumes(Note),
    /// Moves the last clone to a revision.
    ChecksOut(Text),
    Exits(ExitStatus),
    MayFail,
    /// The process may end here.
    MayAbort,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Replacing {
    UnlessFolder,
    /// The source's content is copied into the destination, which is replaced unless it is the workspace.
    UnlessWorkspace,
    Always,
}

#[derive(Clone, Copy, PartialEq)]
pub enum PathPart {
    /// Absolute, and with its links followed.
    Resolved,
    Folder,
    Name,
    Unknown,
}
