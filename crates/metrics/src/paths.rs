//! Paths into JSON, such as `runs.0.ms` or `suites.*.cases`.
//!
//! A field's own name may hold dots. A negative position counts from the end of an array, and `*` stands for every
//! item of an array or every field of an object.

use ixbuild_core::job::Params;
pub use ixbuild_core::rows::items;
use serde_json::Value;

/// A value that a path leads to, and the way there.
#[derive(Clone)]
pub struct Found<'v> {
    pub value: &'v Value,
    /// The name of the last field on the way.
    pub field: &'v str,
    /// The objects on the way, outermost first, each with the length of the path that was left at it.
    pub objects: Vec<(&'v Params, usize)>,
    /// The names of the fields that `*` stood for.
    pub keys: Vec<&'v str>,
}

pub fn find<'v>(fields: &'v Params, path: &str) -> Vec<Found<'v>> {
    let (start, mut found) =
        (Found { value: &Value::Null, field: "", objects: Vec::new(), keys: Vec::new() }, Vec::new());
    find_in_object(fields, path, start, &mut found);
    found
}

/// The first value that is not null.
pub fn value<'v>(fields: &'v Params, path: &str) -> Option<&'v Value> {
    find(fields, path).into_iter().map(|found| found.value).find(|value| !value.is_null())
}

fn split_first(path: &str) -> (&str, Option<&str>) {
    path.split_once('.').map_or((path, None), |(first, rest)| (first, Some(rest)))
}

fn find_in_object<'v>(fields: &'v Params, path: &str, mut way: Found<'v>, found: &mut Vec<Found<'v>>) {
    way.objects.push((fields, path.len()));
    let splits = path.match_indices('.').map(|(at, _)| (&path[..at], Some(&path[at + 1..])));
    for (name, rest) in [(path, None)].into_iter().chain(splits) {
        if let Some((field, value)) = fields.get_key_value(name) {
            let known = found.len();
            descend(rest, Found { value, field, ..way.clone() }, found);
            if found.len() > known {
                return;
            }
        }
    }
    if let ("*", rest) = split_first(path) {
        for (field, value) in fields {
            let mut way = Found { value, field, ..way.clone() };
            way.keys.push(field);
            descend(rest, way, found);
        }
    }
}

fn descend<'v>(path: Option<&str>, way: Found<'v>, found: &mut Vec<Found<'v>>) {
    match (path, way.value) {
        (None, _) => found.push(way),
        (Some(path), Value::Object(fields)) => find_in_object(fields, path, way, found),
        (Some(path), Value::Array(items)) => {
            let (first, rest) = split_first(path);
            let items =
                if first == "*" { items } else { item(items, first).map_or(&[][..], std::slice::from_ref) };
            items.iter().for_each(|value| descend(rest, Found { value, ..way.clone() }, found));
        }
        _ => {}
    }
}

fn item<'v>(items: &'v [Value], position: &str) -> Option<&'v Value> {
    let position: isize = position.parse().ok()?;
    items.get(if position < 0 { items.len().checked_add_signed(position)? } else { position as usize })
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn a_path_leads_through_arrays_dotted_names_and_stars() {
        let document =
            json!({ "runs": [{ "ms": 1 }, { "ms": 2, "p99.9": 3 }], "by": { "a": [4], "b": [5] } });
        for (path, expected) in [
            ("runs.0.ms", json!([1])),
            ("runs.-1.p99.9", json!([3])),
            ("runs.*.ms", json!([1, 2])),
            ("by.*.*", json!([4, 5])),
            ("runs.2.ms", json!([])),
            ("runs.-3", json!([])),
        ] {
            let found = find(document.as_object().unwrap(), path);
            assert_eq!(found.iter().map(|found| found.value.clone()).collect::<Value>(), expected, "{path}");
        }
    }
}
