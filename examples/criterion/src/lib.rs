/// The number of words in a text.
pub fn count(text: &str) -> usize {
    text.split(' ').count()
}

/// The length of the longest word in a text.
pub fn longest(text: &str) -> usize {
    text.split(' ').map(str::len).max().unwrap_or(0)
}
