//! `configs/ixbuild.lock`: the digest to which each image tag is pinned.

use std::collections::BTreeMap;

use ixbuild_core::diagnostic::Diagnostic;
use ixbuild_core::yaml::{Document, Node};

pub const PATH: &str = "configs/ixbuild.lock";

#[derive(Debug, Clone, Default, PartialEq, serde::Serialize)]
pub struct Pins {
    pub images: BTreeMap<String, String>,
}

impl Pins {
    pub fn read(document: &Document) -> Result<Self, Diagnostic> {
        document.fields("pins")?;
        if let Some(twice) = document.duplicates.first() {
            return Err(twice.diagnostic());
        }
        let mut images = BTreeMap::new();
        for field in document.root.get("images").into_iter().flat_map(Node::fields) {
            let Some(digest) = field.value.text().filter(|text| is_digest(text)) else {
                let diagnostic = Diagnostic::new(format!("{} is no image digest", field.value.describe()));
                return Err(diagnostic
                    .at(document.at(&field.value))
                    .hint("delete the line and run `ixbuild lock`"));
            };
            images.insert(field.name.clone(), digest.to_owned());
        }
        Ok(Self { images })
    }

    /// The digest that an image names itself, or else its pin.
    pub fn digest<'a>(&'a self, image: &'a str) -> Option<&'a str> {
        own_digest(image).or_else(|| self.images.get(image).map(String::as_str))
    }

    pub fn to_text(&self) -> String {
        let body = serde_yaml::to_string(self).expect("a map of texts serialises");
        format!("# Written by `ixbuild lock`.\n{body}")
    }
}

pub fn own_digest(image: &str) -> Option<&str> {
    image.rsplit_once('@').map(|(_, digest)| digest).filter(|digest| is_digest(digest))
}

fn is_digest(text: &str) -> bool {
    let hex = text.strip_prefix("sha256:").or_else(|| text.strip_prefix("sha512:"));
    hex.is_some_and(|hex| hex.len() >= 64 && hex.bytes().all(|byte| byte.is_ascii_hexdigit()))
}
