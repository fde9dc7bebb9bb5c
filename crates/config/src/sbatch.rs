//! The `sbatch` arguments that the settings give a runner label.
use ixbuild_core::text::is_among;

/// Options that say who pays, when, and where not, but not on what hardware. Each takes a value.
const NOT_HARDWARE: &str = "-A --account -t --time --time-min -x --exclude -q --qos -J --job-name --comment \
                            --mail-type --mail-user --priority --wckey -b --begin --deadline -d --dependency";

/// The variables that stand for such options. `sbatch` gets them from the caller. Any other, such as `SBATCH_PARTITION`,
/// could choose hardware unbeknown to the fingerprint.
pub const HARMLESS_VARIABLES: [&str; 5] =
    ["SBATCH_ACCOUNT", "SBATCH_QOS", "SBATCH_TIMELIMIT", "SBATCH_WCKEY", "SBATCH_DELAY_BOOT"];

/// The `sbatch` arguments that can change a measurement, and so enter the fingerprint.
pub fn hardware_arguments(arguments: &[String]) -> Vec<String> {
    let mut kept = Vec::new();
    let mut words = words(arguments).into_iter();
    while let Some(word) = words.next() {
        let name = if word.starts_with("--") { word.split('=').next() } else { word.get(..2) };
        match name.filter(|name| is_among(NOT_HARDWARE, name) || *name == "--nice") {
            Some(name) if name == word && name != "--nice" => _ = words.next(),
            Some(_) => {}
            None => kept.push(word),
        }
    }
    kept
}

/// Each option with the value that follows it, if it can have one. A short option is given as `-N`.
fn options(words: &[String]) -> impl Iterator<Item = (&str, &str)> {
    words.iter().enumerate().filter(|(_, word)| word.starts_with('-')).map(|(index, word)| {
        let (name, attached) = match word.starts_with("--") {
            true => word.split_once('=').unwrap_or((word, "")),
            false => word.split_at_checked(2).unwrap_or((word, "")),
        };
        let next = words.get(index + 1).map_or("", String::as_str);
        (name, if attached.is_empty() { next } else { attached })
    })
}

/// The value of the last of these options, which is the one that counts.
pub fn value_of<'a>(words: &'a [String], names: &[&str]) -> Option<&'a str> {
    options(words).filter(|(name, _)| names.contains(name)).last().map(|(_, value)| value)
}

pub fn asks_for_gpus(words: &[String]) -> bool {
    let is_gpu = |resource: &str| {
        resource.trim_start_matches("gres").trim_start_matches(['/', ':']).split([':', '=']).next()
            == Some("gpu")
    };
    value_of(words, &["-G", "--gpus", "--gpus-per-node", "--gpus-per-socket", "--gpus-per-task"]).is_some()
        || value_of(words, &["--gres"]).is_some_and(|list| list == "none" || list.split(',').any(is_gpu))
        || value_of(words, &["--tres-per-task"]).is_some_and(|list| list.split(',').any(is_gpu))
}

pub fn asks_for_cpus(words: &[String]) -> bool {
    let names = "-c --cpus-per-task --cpus-per-gpu --mincpus --exclusive -n --ntasks --ntasks-per-node";
    options(words).any(|(name, _)| is_among(names, name))
}

/// An option with which `sbatch` would not submit exactly one job and return.
pub fn unusable(words: &[String]) -> Option<&str> {
    options(words)
        .map(|(name, _)| name)
        .find(|name| ["-a", "--array", "-W", "--wait", "--wrap", "--test-only"].contains(name))
}

/// Splits arguments into words, since people write `-C h100` as one item as often as two.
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
