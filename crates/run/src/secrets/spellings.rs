//! The forms in which programs print a secret.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};
use serde_json::Value;

/// Base64 of fewer bytes turns up by chance.
const SHORTEST_ENCODED: usize = 6;
/// The length from which an unnamed text is taken for a secret: a field of a JSON secret, or a URL's user.
const TOKEN_LENGTH: usize = 20;
const UNRESERVED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.').remove(b'~');
/// What RFC 3986, Python's `quote` and JavaScript's `encodeURIComponent` encode.
const URL_SETS: [&AsciiSet; 3] = [
    UNRESERVED,
    &UNRESERVED.remove(b'/'),
    &UNRESERVED.remove(b'!').remove(b'*').remove(b'\'').remove(b'(').remove(b')'),
];

/// The passwords of the URLs in a value, as they are written there and decoded.
pub fn url_passwords(value: &str) -> Vec<String> {
    let mut passwords = Vec::new();
    for rest in value.split("://").skip(1) {
        let address = rest.split(char::is_whitespace).next().unwrap_or(rest);
        // People paste passwords with `/` or `@` in them as they are, which a parser of URLs would refuse.
        let Some((login, _)) = address.rsplit_once('@') else { continue };
        let password = match login.split_once(':') {
            Some((user, _)) if user.contains('/') => continue,
            Some((_, rest)) if rest.split_once('/').is_some_and(|(port, _)| port.parse::<u16>().is_ok()) => {
                continue;
            }
            Some((token, "" | "x-oauth-basic")) => token,
            // A default such as `postgres:postgres` hides nothing, and may well be a word of the results.
            Some((user, password)) if user == password => continue,
            Some((_, password)) => password,
            None if login.len() >= TOKEN_LENGTH && !login.contains('/') => login,
            None => continue,
        };
        passwords
            .extend([password.to_owned(), percent_decode_str(password).decode_utf8_lossy().into_owned()]);
    }
    passwords.retain(|password| !password.is_empty());
    passwords
}

/// A secret and, if it is JSON, its secret fields.
pub fn parts(secret: &str, is_secret_name: fn(&str) -> bool) -> Vec<String> {
    let mut parts = vec![secret.to_owned()];
    let mut pending = vec![(String::new(), serde_json::from_str(secret).unwrap_or_default())];
    while let Some((name, value)) = pending.pop() {
        match value {
            Value::String(text) if is_secret_name(&name) || text.len() >= TOKEN_LENGTH => parts.push(text),
            Value::Array(items) => pending.extend(items.into_iter().map(|item| (name.clone(), item))),
            Value::Object(fields) => pending.extend(fields),
            _ => {}
        }
    }
    parts
}

/// Every spelling of a secret. None holds a line break, since logs are masked line by line.
pub fn of(secret: &str) -> Vec<String> {
    let mut spellings = base64(secret);
    let lines = secret.split(['\n', '\r']).map(str::trim);
    // The brackets of a JSON secret stand on lines of their own.
    for line in lines.filter(|line| line.len() > 2 || line.contains(char::is_alphanumeric)) {
        let json = Value::from(line).to_string();
        let json = &json[1..json.len() - 1];
        let encoded = URL_SETS.map(|set| utf8_percent_encode(line, set).to_string());
        spellings.extend([
            line.to_owned(),
            line.replace('\'', r"'\''"),
            backslashed(line),
            ansi_c(line),
            json.to_owned(),
            json.replace('/', r"\/"),
            ascii_json(json),
            html_escape::encode_quoted_attribute(line).into_owned(),
            encoded[0].replace("%20", "+"),
        ]);
        spellings.extend(encoded);
    }
    spellings.sort();
    spellings.dedup();
    spellings
}

/// A text as `printf %q` writes it.
fn backslashed(text: &str) -> String {
    let is_plain = |char: char| char.is_alphanumeric() || "_-./:=+@%".contains(char);
    text.chars().map(|char| if is_plain(char) { char.to_string() } else { format!("\\{char}") }).collect()
}

/// A text as bash writes it between `$'` and `'`, where the locale cannot show it.
fn ansi_c(text: &str) -> String {
    let spell = |byte: u8| match byte {
        b'\'' | b'\\' => format!("\\{}", char::from(byte)),
        b'\t' => r"\t".to_owned(),
        b' '..=b'~' => char::from(byte).to_string(),
        _ => format!("\\{byte:03o}"),
    };
    text.bytes().map(spell).collect()
}

/// JSON with all but ASCII escaped, as Python's `json` writes it.
fn ascii_json(json: &str) -> String {
    let spell = |unit: u16| match u8::try_from(unit) {
        Ok(byte) if byte.is_ascii() => char::from(byte).to_string(),
        _ => format!("\\u{unit:04x}"),
    };
    json.encode_utf16().map(spell).collect()
}

/// The base64 characters that the secret alone decides, at each of the three offsets that it can have in longer data.
fn base64(secret: &str) -> Vec<String> {
    let mut spellings = Vec::new();
    for offset in (0..3).filter(|_| secret.len() >= SHORTEST_ENCODED) {
        let text = STANDARD.encode([&[0; 2][..offset], secret.as_bytes()].concat());
        let core = &text[(offset * 8).div_ceil(6)..(offset + secret.len()) * 8 / 6];
        spellings.extend([core.to_owned(), core.replace('+', "-").replace('/', "_")]);
        // `base64` and `openssl` break their lines.
        for width in [76, 64].into_iter().filter(|_| offset == 0) {
            let lines = core.as_bytes().chunks(width).filter(|line| line.len() >= 8);
            spellings.extend(lines.map(|line| String::from_utf8_lossy(line).into_owned()));
        }
    }
    spellings
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_password_of_a_url_is_secret() {
        let first = |value| url_passwords(value).into_iter().next();
        assert_eq!(url_passwords("https://me:p%40ss@host/simple"), ["p%40ss", "p@ss"]);
        assert_eq!(first("--index https://me:a/b@c@host/x --pre").as_deref(), Some("a/b@c"));
        assert_eq!(
            first("https://ghp_0123456789abcdefghij@host/o/r").as_deref(),
            Some("ghp_0123456789abcdefghij")
        );
        for plain in
            ["ssh://git@host/o/r", "https://host:8080/@scope/x", "docker://host/image:1@sha256:ab", "a@b"]
        {
            assert_eq!(first(plain), None, "{plain}");
        }
    }
}
