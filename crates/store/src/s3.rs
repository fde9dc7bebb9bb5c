//! A store in an S3 bucket. `object_store` signs and retries; large files stream in both directions.

use std::collections::BTreeMap;
use std::io::{self, Read};
use std::sync::Arc;
use std::time::Duration;

use futures_util::StreamExt;
use futures_util::stream::BoxStream;
use ixbuild_core::error::{Context, Error, Result};
use ixbuild_core::job::Env;
use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey};
use object_store::buffered::BufWriter;
use object_store::path::Path;
use object_store::{BackoffConfig, ClientOptions, ObjectMeta, ObjectStore, ObjectStoreExt, RetryConfig};
use tokio::io::AsyncWriteExt;
use tokio::runtime::Runtime;

use super::backend::{Backend, Stat};

/// A larger file is sent in parts of this size.
const PART_BYTES: usize = 16 << 20;
/// Any one of these sets says where credentials come from. With part of one, the client would ask the instance's metadata.
const CREDENTIALS: [&[&str]; 5] = [
    &["AWS_ACCESS_KEY_ID"],
    &["AWS_WEB_IDENTITY_TOKEN_FILE", "AWS_ROLE_ARN"],
    &["AWS_CONTAINER_CREDENTIALS_RELATIVE_URI"],
    &["AWS_CONTAINER_CREDENTIALS_FULL_URI", "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE"],
    &["AWS_METADATA_ENDPOINT"],
];

pub struct Bucket {
    address: String,
    prefix: Path,
    client: Arc<dyn ObjectStore>,
    runtime: Runtime,
}

impl Bucket {
    /// `location` is `bucket/prefix`. Nothing is sent yet.
    pub fn open(location: &str, variables: &Env) -> Result<Self> {
        let (bucket, prefix) = location.split_once('/').unwrap_or((location, ""));
        if bucket.is_empty() || bucket.contains(['@', ':']) {
            return Err(Error::input(
                "IXBUILD_REMOTE names no bucket",
                "write it as s3://bucket/prefix, and give credentials in AWS_* variables",
            ));
        }
        let address = format!("s3://{location}");
        let given = aws_variables(variables);
        let unsigned = given.get("AWS_SKIP_SIGNATURE").is_some_and(|value| *value == "true");
        if !unsigned && !CREDENTIALS.iter().any(|set| set.iter().all(|name| given.contains_key(name))) {
            return Err(Error::input(
                format!("there are no credentials for {address}"),
                "set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY; docs/fleets/sharing.md lists the other ways",
            ));
        }
        let is_http = given
            .iter()
            .any(|(name, value)| name.starts_with("AWS_ENDPOINT") && value.starts_with("http://"));
        let options = ClientOptions::new()
            .with_allow_http(is_http)
            .with_connect_timeout(Duration::from_secs(10))
            .with_timeout(Duration::from_secs(300));
        let backoff = BackoffConfig {
            init_backoff: Duration::from_millis(200),
            max_backoff: Duration::from_secs(4),
            base: 2.0,
        };
        let retry = RetryConfig { backoff, max_retries: 6, retry_timeout: Duration::from_secs(900) };
        let mut builder = AmazonS3Builder::new().with_client_options(options).with_retry(retry);
        for (name, value) in given {
            if let Ok(key) = name.to_ascii_lowercase().parse::<AmazonS3ConfigKey>() {
                builder = builder.with_config(key, value);
            }
        }
        let connecting = || format!("cannot use the store at {address}");
        let client = Arc::new(builder.with_bucket_name(bucket).build().context(connecting)?);
        let runtime =
            tokio::runtime::Builder::new_current_thread().enable_all().build().context(connecting)?;
        Ok(Self { prefix: Path::from(prefix), address, client, runtime })
    }

    fn path(&self, path: &str) -> Path {
        self.prefix.parts().chain(Path::from(path).parts()).collect()
    }

    fn listing(&self, folder: &str) -> io::Result<object_store::ListResult> {
        self.runtime.block_on(self.client.list_with_delimiter(Some(&self.path(folder)))).map_err(redact)
    }
}

/// The `AWS_*` variables for the store. `IXBUILD_AWS_*` credentials or endpoints replace those meant for jobs.
fn aws_variables(variables: &Env) -> BTreeMap<&str, &String> {
    let starting = |prefix: &'static str| {
        let named =
            variables.iter().filter_map(move |(name, value)| Some((name.strip_prefix(prefix)?, value)));
        named.filter(|(name, value)| name.starts_with("AWS_") && !value.is_empty())
    };
    let for_store: BTreeMap<_, _> = starting("IXBUILD_").collect();
    let has_credentials = CREDENTIALS.iter().any(|set| for_store.contains_key(set[0]));
    let has_endpoint = for_store.keys().any(|name| name.starts_with("AWS_ENDPOINT"));
    let is_replaced = |name: &str| {
        has_credentials && ["KEY", "TOKEN", "CREDENTIALS"].iter().any(|word| name.contains(word))
            || has_endpoint && name.starts_with("AWS_ENDPOINT")
    };
    starting("").filter(|(name, _)| !is_replaced(name)).chain(for_store).collect()
}

/// S3's error documents can quote the request's credentials, so only their code is passed on.
fn redact(error: impl std::error::Error) -> io::Error {
    let causes = std::iter::successors(Some(&error as &dyn std::error::Error), |error| error.source());
    let text = causes.last().map(ToString::to_string).unwrap_or_default();
    let whole = error.to_string();
    let code = whole.split_once("<Code>").and_then(|(_, rest)| rest.split_once('<')).map(|(code, _)| code);
    io::Error::other(match code {
        Some(
            code @ ("InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "ExpiredToken"
            | "AccessDenied"
            | "InvalidToken"),
        ) => format!("the credentials were refused ({code})"),
        Some(code) => format!("S3 answered {code}"),
        None if whole.contains("403 Forbidden") => "the credentials were refused (403)".to_owned(),
        None => text.split('<').next().unwrap_or_default().trim().to_owned(),
    })
}

fn unless_absent<T>(result: object_store::Result<T>) -> io::Result<Option<T>> {
    match result {
        Err(object_store::Error::NotFound { .. }) => Ok(None),
        result => result.map(Some).map_err(redact),
    }
}

fn stat(meta: &ObjectMeta) -> Stat {
    Stat {
        size: meta.size,
        modified: std::time::UNIX_EPOCH + Duration::from_secs(meta.last_modified.timestamp().max(0) as u64),
    }
}

impl Backend for Bucket {
    fn name(&self) -> String {
        self.address.clone()
    }

    fn list(&self, folder: &str) -> io::Result<Vec<String>> {
        let listing = self.listing(folder)?;
        let paths = listing.objects.iter().map(|object| &object.location).chain(&listing.common_prefixes);
        Ok(paths.filter_map(Path::filename).map(str::to_owned).collect())
    }

    fn list_stats(&self, folder: &str) -> io::Result<Vec<(String, Stat)>> {
        let named = |object: &ObjectMeta| Some((object.location.filename()?.to_owned(), stat(object)));
        Ok(self.listing(folder)?.objects.iter().filter_map(named).collect())
    }

    fn stat(&self, path: &str) -> io::Result<Option<Stat>> {
        Ok(unless_absent(self.runtime.block_on(self.client.head(&self.path(path))))?.as_ref().map(stat))
    }

    fn open(&self, path: &str) -> io::Result<Option<Box<dyn Read + '_>>> {
        let found = unless_absent(self.runtime.block_on(self.client.get(&self.path(path))))?;
        let chunks =
            |found: object_store::GetResult| found.into_stream().map(|chunk| chunk.map(Vec::from)).boxed();
        let download = |chunks| Download { runtime: &self.runtime, chunks, chunk: io::Cursor::default() };
        Ok(found.map(|found| Box::new(download(chunks(found))) as _))
    }

    fn put(&self, path: &str, content: &mut dyn Read) -> io::Result<()> {
        let mut upload = BufWriter::with_capacity(self.client.clone(), self.path(path), PART_BYTES)
            .with_max_concurrency(2);
        let mut buffer = vec![0; 256 << 10];
        let mut send = || loop {
            match content.read(&mut buffer)? {
                0 => return Ok(()),
                length => self.runtime.block_on(upload.write_all(&buffer[..length])).map_err(redact)?,
            }
        };
        if let Err(error) = send() {
            // Parts that were sent would otherwise be billed for ever. The first error is the one to report.
            _ = self.runtime.block_on(upload.abort());
            return Err(error);
        }
        self.runtime.block_on(upload.shutdown()).map_err(redact)
    }

    fn delete(&self, path: &str) -> io::Result<()> {
        unless_absent(self.runtime.block_on(self.client.delete(&self.path(path)))).map(drop)
    }
}

struct Download<'a> {
    runtime: &'a Runtime,
    chunks: BoxStream<'static, object_store::Result<Vec<u8>>>,
    chunk: io::Cursor<Vec<u8>>,
}

impl Read for Download<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        loop {
            match self.chunk.read(buffer)? {
                0 if !buffer.is_empty() => match self.runtime.block_on(self.chunks.next()) {
                    Some(chunk) => self.chunk = io::Cursor::new(chunk.map_err(redact)?),
                    None => return Ok(0),
                },
                length => return Ok(length),
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn env(text: &str) -> Env {
        let pairs = text.split(' ').filter_map(|pair| pair.split_once('='));
        pairs.map(|(name, value)| (name.to_owned(), value.to_owned())).collect()
    }

    #[test]
    fn the_stores_own_variables_replace_a_jobs_unless_they_are_empty() {
        let names = |text| Vec::from_iter(aws_variables(&env(text)).into_keys()).join(" ");
        assert_eq!(names("IXBUILD_AWS_ACCESS_KEY_ID= AWS_ACCESS_KEY_ID=a"), "AWS_ACCESS_KEY_ID");
        assert_eq!(names("IXBUILD_AWS_ACCESS_KEY_ID=a AWS_SESSION_TOKEN=b"), "AWS_ACCESS_KEY_ID");
        assert_eq!(names("IXBUILD_AWS_ENDPOINT_URL=a AWS_ENDPOINT_URL_S3=b"), "AWS_ENDPOINT_URL");
    }

    #[test]
    fn half_of_a_way_to_get_credentials_is_none() {
        let refused =
            Bucket::open("b", &env("AWS_WEB_IDENTITY_TOKEN_FILE=f AWS_ENDPOINT_URL=http://127.0.0.1:9"));
        assert!(refused.is_err_and(|error| error.to_string().contains("no credentials")));
    }
}
