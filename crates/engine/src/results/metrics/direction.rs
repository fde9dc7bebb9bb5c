//! Which way a metric is better, where its name says.

use heck::ToSnakeCase;
use ixbuild_config::steps::Better;
use ixbuild_core::text::is_among;

const HIGHER: &str = "throughput tput speed speedup bandwidth score accuracy intvty qps rps tps fps iops";
const LOWER: &str = "time latency elapsed duration cycles rss ttft tpot itl e2el";
const TIME_UNITS: &str = "s sec secs second seconds ms millisecond milliseconds us microsecond microseconds ns nanosecond \
                          nanoseconds minute minutes hour hours";
/// With one of these, the number is about a timing and is not the timing itself.
const NEITHER: &str =
    "std stddev stdev stderr start end timestamp error errors failures count n samples limit timeout";

pub fn by_name(name: &str) -> Option<Better> {
    let name = name.replace('/', " per ").to_snake_case();
    let words = Vec::from_iter(name.split('_'));
    let has = |list| words.iter().any(|word| is_among(list, word));
    let is_rate = words.windows(2).any(|pair| pair[0] == "per" && is_among(TIME_UNITS, pair[1]));
    match () {
        () if has(NEITHER) => None,
        () if is_rate || has(HIGHER) => Some(Better::Higher),
        () => (has(LOWER) || has(TIME_UNITS)).then_some(Better::Lower),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_rate_is_better_higher_and_a_time_lower_however_they_are_spelt() {
        for (names, better) in [
            (
                "ops_per_ms opsPerSec MB/s tput_per_gpu median_intvty request_metrics.latency.intvty.p90",
                Some(Better::Higher),
            ),
            ("ms latencyMs wall_s ns/op ms_per_token p99_e2el", Some(Better::Lower)),
            ("latency.count std_ttft start_time errors_per_second widgets", None),
        ] {
            names.split(' ').for_each(|name| assert_eq!(by_name(name), better, "{name}"));
        }
    }
}
