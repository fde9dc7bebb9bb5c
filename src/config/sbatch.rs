//! The `sbatch` arguments that the settings give a runner label.

/// Options that say who pays, when, and where not, but not on what hardware. Each takes a value.
const NOT_HARDWARE: [&str; 21] = [
    "-A",
    "--account",
    "-t",
    "--time",
    "--time-min",
    "-x",
    "--exclude",
    "-q",
    "--qos",
    "-J",
    "--job-name",
    "--comment",
    "--mail-type",
    "--mail-user",
    "--priority",
    "--wckey",
    "-b",
    "--begin",
    "--deadline",
    "-d",
    "--dependency",
];

/// The `sbatch` arguments that can change a measurement, and so enter the fingerprint.
pub fn hardware_arguments(arguments: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut words = words(arguments).into_iter();
    while let Some(word) = words.next() {
        let name = if word.starts_with("--") { word.split('=').next() } else { word.get(..2) };
        match name.filter(|name| NOT_HARDWARE.contains(name) || *name == "--nice") {
            Some(name) if name == word && name != "--nice" => _ = words.next(),
            Some(_) => {}
            None => kept.push(word),
        }
    }
    kept
}

/// People write `-C h100` as one item as often as two.
pub fn words(arguments: &[String]) -> Vec<String> {
    let split = |argument: &String| match argument.split_once(' ') {
        Some((option, _)) if option.starts_with('-') && !option.contains('=') || argument.contains(" -") => {
            shlex::split(argument)
        }
        _ => None,
    };
    arguments.iter().flat_map(|argument| split(argument).unwrap_or_else(|| vec![argument.clone()])).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_arguments_that_choose_hardware_are_hashed() {
        let given =
            ["--constraint=h100", "-A me", "--time", "5", "-t10", "--exclude=n1", "--exclusive", "-p", "gpu"]
                .map(String::from);
        assert_eq!(hardware_arguments(&given), ["--constraint=h100", "--exclusive", "-p", "gpu"]);
    }
}
