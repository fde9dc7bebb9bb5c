//! Bash's builtins. To add one, give it a line in [`find`].

use super::Interpreter;
use super::arithmetic::decimal;
use super::command::Search;
use super::effects::{Reach, Tag};
use super::residual::Marker;
use super::state::{ExitStatus, Value};
use super::term::{Fields, digest};
use super::variables::Setting;
use crate::resolve::Access;
use crate::value::{self as symbols, HOST, Join, OUTSIDE, Text, Truth, WORD, as_number, hole, is_many};

pub(super) struct Call<'a> {
    pub name: &'a str,
    pub arguments: &'a [Text],
    /// The assignments among the arguments of `export`, `local` and the other declaration builtins.
    pub declared: Vec<Setting>,
}

type Builtin = fn(&mut Interpreter, Call) -> ExitStatus;

pub(super) fn find(name: &str) -> Option<Builtin> {
    Some(match name {
        ":" | "true" => |_, _| ExitStatus::Code(0),
        "false" => |_, _| ExitStatus::Code(1),
        "[" | "test" => |interpreter, call| {
            let end = call.arguments.len().saturating_sub(usize::from(call.name == "["));
            ExitStatus::of(interpreter.test_arguments(&call.arguments[..end])).join(ExitStatus::UNKNOWN)
        },
        "echo" => |interpreter, call| interpreter.echo(call),
        "printf" => |interpreter, call| interpreter.printf(call),
        "pwd" => |interpreter, _| interpreter.printed(&format!("{}\n", interpreter.state.folder)),
        "cd" | "pushd" | "popd" => |interpreter, call| interpreter.cd(call),
        "export" | "local" | "declare" | "typeset" | "readonly" => {
            |interpreter, call| interpreter.declare(call)
        }
        "unset" => |interpreter, call| interpreter.unset(call),
        "read" | "mapfile" | "readarray" => |interpreter, call| interpreter.read(call),
        "getopts" => |interpreter, call| interpreter.getopts(call),
        "set" => |interpreter, call| interpreter.set_options(call),
        "shopt" => |interpreter, call| interpreter.shopt(call),
        "shift" => |interpreter, call| interpreter.shift(call),
        "exit" | "logout" | "return" => |interpreter, call| interpreter.leave(call),
        "break" | "continue" => |interpreter, call| interpreter.jump(call),
        "source" | "." => |interpreter, call| interpreter.source(call.arguments),
        "eval" => |interpreter, call| interpreter.eval(call.arguments),
        "trap" => |interpreter, call| interpreter.trap(call),
        "exec" => |interpreter, call| interpreter.exec(call),
        "command" | "builtin" | "type" | "hash" => |interpreter, call| interpreter.command(call),
        "let" => |interpreter, _| interpreter.assigns_anything(),
        "wait" => |interpreter, call| {
            if call.arguments.iter().any(|argument| argument.starts_with('-') && argument.contains('p')) {
                interpreter.assigns_anything()
            } else {
                ExitStatus::UNKNOWN
            }
        },
        "kill" | "ulimit" | "umask" | "jobs" | "disown" | "times" | "dirs" | "bg" | "fg" => {
            |interpreter, _| interpreter.printed_unknown()
        }
        "caller" => |interpreter, _| {
            interpreter.record(Reach::World, Tag::Verbatim, interpreter.digest_of_calls());
            interpreter.printed_unknown()
        },
        "compgen" => |interpreter, _| {
            interpreter.count_all_functions("`compgen` lists names");
            interpreter.record_all_variables();
            interpreter.printed_unknown()
        },
        "alias" | "enable" | "fc" => |interpreter, call| {
            call.arguments.iter().for_each(|argument| interpreter.resolver().scan_code(argument));
            interpreter.unknown_code(&format!("`{}` changes what commands mean", call.name));
            interpreter.havoc_for_good();
            interpreter.state.options.unusual_tests = true;
            ExitStatus::UNKNOWN
        },
        _ => return None,
    })
}

/// Whether it may matter to the shell that a failed redirection skips this command. True is always safe.
pub(super) fn changes_shell(name: &str) -> bool {
    !matches!(name, "echo" | "printf" | ":" | "true" | "exec")
        && (find(name).is_some() || !symbols::is_plain(name))
}

/// Splits leading options from operands. An option that ends in a letter of `valued` takes the next field.
pub(super) fn split_options<'a>(arguments: &'a [Text], valued: &str) -> (&'a [Text], &'a [Text]) {
    let mut end = 0;
    while let Some(option) =
        arguments.get(end).filter(|option| option.len() > 1 && option.starts_with(['-', '+']))
    {
        if &**option == "--" {
            return (&arguments[..end], &arguments[end + 1..]);
        }
        let takes_next = option[1..].find(|letter| valued.contains(letter)) == Some(option.len() - 2)
            && !option.starts_with("--");
        end = arguments.len().min(end + 1 + usize::from(takes_next));
    }
    arguments.split_at(end)
}

impl Interpreter<'_> {
    /// Prints `text` and succeeds.
    pub(super) fn printed(&mut self, text: &str) -> ExitStatus {
        self.print(text);
        ExitStatus::Code(0)
    }

    /// Prints unknown text, and may fail.
    pub(super) fn printed_unknown(&mut self) -> ExitStatus {
        self.print(&hole(HOST));
        ExitStatus::UNKNOWN
    }

    fn assigns_anything(&mut self) -> ExitStatus {
        self.havoc();
        ExitStatus::UNKNOWN
    }

    fn echo(&mut self, call: Call) -> ExitStatus {
        if !self.process.capturing {
            return ExitStatus::Code(0);
        }
        let is_option = |field: &&Text| {
            field.len() > 1
                && field.starts_with('-')
                && field[1..].chars().all(|letter| "neE".contains(letter))
        };
        let (options, words) = call.arguments.split_at(call.arguments.iter().take_while(is_option).count());
        let ending = if options.iter().any(|option| option.contains('n')) { "" } else { "\n" };
        let text: Text = [&self.join_list(words, " "), ending].concat().into();
        let may_escape = (!options.is_empty() || self.state.options.unusual_tests)
            && self.store.symbols.any(&text, &|char| char == '\\');
        let may_be_option = words
            .first()
            .is_some_and(|first| first.has_choice() && self.store.symbols.any(first, &|char| char == '-'));
        let text = if may_escape || may_be_option { self.store.symbols.altered(text) } else { text };
        self.printed(&text)
    }

    fn printf(&mut self, call: Call) -> ExitStatus {
        let (options, operands) = split_options(call.arguments, "v");
        let Some((format, values)) =
            operands.split_first().filter(|_| self.process.capturing || !options.is_empty())
        else {
            let is_sure = operands.split_first().is_some_and(|(format, values)| cannot_fail(format, values));
            return if is_sure { ExitStatus::Code(0) } else { ExitStatus::UNKNOWN };
        };
        let simple = is_simple_format(format) && !values.iter().any(|value| is_many(value));
        let text = if simple {
            formatted(format, values).into()
        } else {
            let all = self.join_list(operands, " ");
            self.store.symbols.altered(all)
        };
        match options {
            [] => self.print(&text),
            [_, name] => self.set_named(name, Value::Scalar(text)),
            _ => self.havoc(),
        }
        if simple { ExitStatus::Code(0) } else { ExitStatus::UNKNOWN }
    }

    fn cd(&mut self, call: Call) -> ExitStatus {
        let target = match (call.name, split_options(call.arguments, "").1) {
            ("cd", []) => OUTSIDE.into(),
            ("cd" | "pushd", [target]) if &**target != "-" => self.store.symbols.any_field(target),
            // Back to somewhere that the shell has been.
            _ => self.store.symbols.one_of(self.fs.visited.clone()),
        };
        if call.name != "cd" || call.arguments.iter().any(|argument| &**argument == "-") {
            self.print(&hole(HOST));
        }
        let from = self.state.folder.clone();
        if !self.fs.visited.contains(&from) {
            self.fs.visited.push(from.clone());
        }
        let (to, exists) = self.resolver().folder_at(&target);
        match exists {
            Truth::Yes => self.state.folder = to,
            Truth::No => {}
            Truth::Maybe => {
                self.state.folder = self.store.symbols.one_of([to.clone(), from]);
                self.entered = Some(to);
            }
        }
        ExitStatus::of(exists)
    }

    fn getopts(&mut self, call: Call) -> ExitStatus {
        self.record(Reach::World, Tag::Variables, digest(&self.state.arguments.term));
        let arguments = [&self.state.arguments, call.arguments].concat();
        let any = self.store.symbols.many_of(&[&arguments[..], &[hole(HOST)]].concat());
        let value = self.store.symbols.any_field(&any);
        self.assign(&"OPTARG".into(), value);
        self.assign(&"OPTIND".into(), hole(WORD));
        if let Some(name) = call.arguments.get(1) {
            self.set_named(name, Value::Scalar(hole(WORD)));
        }
        ExitStatus::UNKNOWN
    }

    /// Turns a shell option on. Turning one off is modelled only for `+x`, so an option that was ever on may be either.
    /// An option that is not known turns on all.
    pub(super) fn turn_on(&mut self, option: &str) {
        let options = &mut self.state.options;
        match option {
            "e" | "errexit" => options.errexit = true,
            "u" | "nounset" => options.nounset = true,
            "a" | "allexport" => options.allexport = true,
            "pipefail" => options.pipefail = true,
            "f" | "noglob" | "nullglob" | "dotglob" | "globstar" | "failglob" | "nocaseglob" | "extglob" => {
                options.unusual_globs = true;
                options.verbatim |= option == "failglob";
            }
            "x" | "xtrace" => options.xtrace = true,
            "v" | "verbose" => options.verbatim = true,
            "E" | "errtrace" | "T" | "functrace" | "m" | "monitor" | "h" | "hashall" | "l" | "c" | "s"
            | "C" | "noclobber" | "H" | "inherit_errexit" | "o" | "B" => {}
            _ => {
                (options.errexit, options.nounset, options.pipefail) = (true, true, true);
                (options.unusual_globs, options.unusual_tests) = (true, true);
                self.havoc_for_good();
            }
        }
    }

    pub(super) fn apply_options(&mut self, options: &[Text]) {
        for (index, option) in options.iter().enumerate() {
            let named = index > 0
                && options[index - 1].ends_with(['o', 'O'])
                && options[index - 1].starts_with(['-', '+']);
            let on = options[index - usize::from(named)].starts_with('-');
            match (named, on) {
                (true, true) => self.turn_on(option),
                (false, true) if !option.starts_with("--") => {
                    let letters = option.chars().skip(1).filter(|&letter| letter != 'O');
                    letters.for_each(|letter| self.turn_on(&letter.to_string()))
                }
                (false, false) if option.contains('B') => self.turn_on("+B"),
                (false, false) if option.is_plain() && option.contains('x') => {
                    self.state.options.xtrace = false
                }
                _ => {}
            }
        }
    }

    fn set_options(&mut self, call: Call) -> ExitStatus {
        if call.arguments.is_empty() {
            self.count_all_functions("`set` prints them");
            self.record_all_variables();
            return self.printed_unknown();
        }
        let (options, operands) = split_options(call.arguments, "o");
        self.apply_options(options);
        if options.len() < call.arguments.len() {
            let certain = options.len() + operands.len() < call.arguments.len()
                || operands.iter().all(|operand| symbols::is_known(operand));
            self.operands.push(&self.state.arguments.term);
            let texts = match certain {
                true => operands.to_vec(),
                false => self.store.symbols.join_fields(operands, &self.state.arguments, Join::Arms),
            };
            self.state.arguments = self.derived_fields(&texts);
        }
        if options.last().is_some_and(|last| last.len() == 2 && last.ends_with('o')) {
            self.print(&hole(HOST));
        }
        ExitStatus::Code(0)
    }

    fn shopt(&mut self, call: Call) -> ExitStatus {
        let (options, names) = split_options(call.arguments, "");
        match options.iter().find(|option| option.contains(['s', 'u'])) {
            Some(option) if option.contains('s') => names.iter().for_each(|name| self.turn_on(name)),
            Some(_) => {}
            None => return self.printed_unknown(),
        }
        ExitStatus::Code(0)
    }

    /// The number that `shift`, `break`, `continue`, `return` or `exit` is given, if it is known.
    pub(super) fn count(&mut self, arguments: &[Text], default: usize) -> Option<usize> {
        arguments.first().map_or(Some(default), |count| self.store.symbols.known(count)?.parse().ok())
    }

    fn shift(&mut self, call: Call) -> ExitStatus {
        let arguments = self.state.arguments.clone();
        let certain = arguments.iter().take_while(|argument| !is_many(argument)).count();
        match self.count(call.arguments, 1) {
            Some(count) if count <= certain => self.state.arguments = arguments.skip(count, self.terms()),
            Some(_) if certain == arguments.len() => return ExitStatus::Code(1),
            _ => {
                self.operands.push(&arguments.term);
                let term = self.terms().unknown_arguments(self.operands.digest());
                let texts = [self.store.symbols.many_of(&*arguments)].into();
                self.state.arguments = Fields { texts, term };
                return ExitStatus::UNKNOWN;
            }
        }
        ExitStatus::Code(0)
    }

    fn trap(&mut self, call: Call) -> ExitStatus {
        let (options, operands) = split_options(call.arguments, "");
        let [code, signals @ ..] = operands else { return self.printed_unknown() };
        if !options.is_empty() || signals.is_empty() || matches!(&**code, "" | "-") {
            return ExitStatus::Code(0);
        }
        if !self.state.traps.contains(code) {
            std::rc::Rc::make_mut(&mut self.state.traps).push(code.clone());
        }
        if signals.iter().any(|signal| !matches!(&**signal, "EXIT" | "exit" | "0")) {
            self.state.options.errexit = true;
            self.state.options.traps_signals = true;
            self.state.options.traps_errors |=
                signals.iter().any(|signal| !signal.is_plain() || signal.eq_ignore_ascii_case("ERR"));
            self.state.options.unusual_tests |=
                signals.iter().any(|signal| matches!(&**signal, "DEBUG" | "RETURN"));
            self.signal_trap(code);
        }
        ExitStatus::Code(0)
    }

    fn exec(&mut self, call: Call) -> ExitStatus {
        let (options, command) = split_options(call.arguments, "a");
        self.keep_redirections(self.process.logs);
        if command.is_empty() {
            return ExitStatus::Code(0);
        }
        if !options.is_empty() {
            self.havoc();
        }
        self.run(command, Vec::new(), Search::Programs);
        self.name_status();
        // A command that may be no fields at all leaves the shell running.
        if command.iter().all(|field| is_many(field)) {
            self.may_abort();
        } else {
            self.end_process();
        }
        self.state.status
    }

    /// `command` and `builtin`, and the builtins that say what a name is.
    fn command(&mut self, call: Call) -> ExitStatus {
        let (options, operands) = split_options(call.arguments, "");
        if matches!(call.name, "command" | "builtin")
            && !options.iter().any(|option| option.contains(['v', 'V']))
        {
            self.run(operands, Vec::new(), Search::NoFunctions);
            return self.state.status;
        }
        for name in operands {
            let functions = &self.state.functions;
            let may_be_function = |name: &Text| {
                functions.contains_key(name) || !symbols::is_plain(name) && !functions.is_empty()
            };
            if self.store.symbols.options(name).iter().any(may_be_function) {
                self.residual.mark(Marker::Define);
                self.count_all_functions("a function is asked about");
            }
            if name.contains('/') {
                self.resolver().mention(name, Access::Tested);
            }
            let found = self.store.symbols.one_of([format!("{OUTSIDE}/{name}\n").into(), "".into()]);
            let is_program = call.name == "command"
                && !name.contains('/')
                && find(name).is_none()
                && !self.state.functions.contains_key(name);
            let is_verbose = options.iter().any(|option| option.contains('V'));
            self.print(&if is_program && !is_verbose { found } else { hole(HOST) });
        }
        ExitStatus::UNKNOWN
    }
}

/// What `printf` prints for a [simple format](is_simple_format), which it repeats until the values are used up.
fn formatted(format: &str, values: &[Text]) -> String {
    let pieces: Vec<_> = format.split("%s").map(|piece| piece.replace("\\n", "\n")).collect();
    let filled = |values: &[Text]| {
        let values = (0..).map(|index| values.get(index).map_or("", |value| value));
        String::from_iter(pieces.iter().zip(values).flat_map(|(piece, value)| [piece.as_str(), value]))
    };
    match pieces.len() == 1 || values.is_empty() {
        true => filled(&[]),
        false => values.chunks(pieces.len() - 1).map(filled).collect(),
    }
}

/// A format of plain text, `%s` and `\n`.
fn is_simple_format(format: &str) -> bool {
    symbols::is_plain(format) && !format.replace("%s", "").replace("\\n", "").contains(['%', '\\'])
}

/// Whether `printf` is sure to succeed: each conversion is of text, or every value is a number.
fn cannot_fail(format: &str, values: &[Text]) -> bool {
    let are_numbers = || values.iter().all(|value| as_number(value).is_some() || decimal(value).is_some());
    let is_sure = |rest: &str| {
        let conversion = rest.trim_start_matches(|char: char| char.is_ascii_digit() || "-.".contains(char));
        conversion.starts_with(['s', 'b', 'q']) || conversion.starts_with(['d', 'f']) && are_numbers()
    };
    symbols::is_known(format) && format.replace("%%", "").split('%').skip(1).all(is_sure)
}
