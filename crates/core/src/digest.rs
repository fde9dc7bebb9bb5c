//! BLAKE3 digests, and the one way in which several values are hashed together.

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Deserializer, Serialize, Serializer};

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Default)]
pub struct Digest([u8; 32]);

impl Digest {
    pub fn of(bytes: impl AsRef<[u8]>) -> Self {
        blake3::hash(bytes.as_ref()).into()
    }

    /// Hashes each part behind its length, so that no two lists of parts share a digest.
    pub fn of_parts<P: AsRef<[u8]>>(parts: impl IntoIterator<Item = P>) -> Self {
        let mut bytes = Vec::with_capacity(1024);
        for part in parts {
            bytes.extend((part.as_ref().len() as u64).to_le_bytes());
            bytes.extend(part.as_ref());
        }
        Self::of(bytes)
    }

    /// For keys that only one build of ixbuild compares: `Hash` is not stable between builds.
    pub fn of_value(value: &impl std::hash::Hash) -> Self {
        struct Bytes(Vec<u8>);
        impl std::hash::Hasher for Bytes {
            fn write(&mut self, bytes: &[u8]) {
                self.0.extend_from_slice(bytes);
            }

            fn finish(&self) -> u64 {
                unreachable!("`Hash` only writes")
            }
        }
        let mut bytes = Bytes(Vec::with_capacity(256));
        value.hash(&mut bytes);
        Self::of(bytes.0)
    }

    pub fn of_reader(reader: impl std::io::Read) -> std::io::Result<Self> {
        Ok(blake3::Hasher::new().update_reader(reader)?.finalize().into())
    }

    /// The first `digits` hexadecimal digits, for names and messages.
    pub fn short(&self, digits: usize) -> String {
        blake3::Hash::from(self.0).to_hex()[..digits].to_owned()
    }

    pub fn as_u128(&self) -> u128 {
        u128::from_le_bytes(std::array::from_fn(|index| self.0[index]))
    }
}

impl From<blake3::Hash> for Digest {
    fn from(hash: blake3::Hash) -> Self {
        Self(hash.into())
    }
}

impl AsRef<[u8]> for Digest {
    fn as_ref(&self) -> &[u8] {
        &self.0
    }
}

impl fmt::Display for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&blake3::Hash::from(self.0).to_hex())
    }
}

impl fmt::Debug for Digest {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        out.write_str(&self.short(12))
    }
}

impl FromStr for Digest {
    type Err = blake3::HexError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        blake3::Hash::from_hex(text).map(Self::from)
    }
}

impl Serialize for Digest {
    fn serialize<S: Serializer>(&self, out: S) -> Result<S::Ok, S::Error> {
        if out.is_human_readable() { out.collect_str(self) } else { self.0.serialize(out) }
    }
}

impl<'de> Deserialize<'de> for Digest {
    fn deserialize<D: Deserializer<'de>>(input: D) -> Result<Self, D::Error> {
        match input.is_human_readable() {
            true => String::deserialize(input)?.parse().map_err(serde::de::Error::custom),
            false => Deserialize::deserialize(input).map(Self),
        }
    }
}
