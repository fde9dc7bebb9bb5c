//! Image tags to digests, through the OCI distribution API. Only `lock` comes here; planning never does.

use std::time::Duration;

use futures_util::StreamExt;
use ixbuild_core::error::{Context, Error, Result};
use oci_client::Reference;
use oci_client::client::{Client, ClientConfig, ClientProtocol};
use oci_client::secrets::RegistryAuth;

const AT_ONCE: usize = 8;

/// Reads `host/name:tag`, and enroot's `[docker://][user@]host#name:tag`.
pub fn reference(image: &str) -> Result<Reference> {
    let bare = image.trim_start_matches("docker://");
    let plain = bare.split_once('#').map_or(bare.to_owned(), |(host, name)| {
        let host = host.rsplit('@').next().unwrap_or(host);
        // Without a dot or a port, the host would be read as a user of Docker Hub.
        format!("{host}{}/{name}", if host.contains(['.', ':']) || host == "localhost" { "" } else { ":443" })
    });
    plain.parse().map_err(|why| {
        Error::input(format!("`{image}` is no image reference: {why}"), "write it like host/name:tag")
    })
}

/// Each image's digest: that of its index, if it has several architectures. `logins` is a list of
/// `host=user:password`, and a login goes to its own host alone.
pub fn digests(images: &[&str], logins: &str) -> Result<Vec<Result<String>>> {
    let runtime = tokio::runtime::Builder::new_current_thread()
        .enable_all()
        .build()
        .context(|| "cannot start a registry client".to_owned())?;
    let resolve = async |image: &str| {
        let (reference, asking) = (reference(image)?, || format!("cannot resolve {image}"));
        let host = reference.registry();
        // Docker Hub has two names.
        let mut logins = logins.split_whitespace().filter_map(|login| login.split_once('='));
        let login = logins.find(|(name, _)| [host, reference.resolve_registry()].contains(name));
        let login = login.and_then(|(_, login)| login.split_once(':'));
        let auth = login.map_or(RegistryAuth::Anonymous, |(user, password)| {
            RegistryAuth::Basic(user.to_owned(), password.to_owned())
        });
        // As with Docker, a registry on this machine needs no TLS.
        let is_loopback = matches!(host.split(':').next(), Some("localhost" | "127.0.0.1"));
        let protocol = if is_loopback { ClientProtocol::Http } else { ClientProtocol::Https };
        let limit = Some(Duration::from_secs(30));
        let client = Client::try_from(ClientConfig {
            protocol,
            connect_timeout: limit,
            read_timeout: limit,
            ..ClientConfig::default()
        })
        .context(asking)?;
        client.fetch_manifest_digest(&reference, &auth).await.context(asking)
    };
    Ok(runtime
        .block_on(futures_util::stream::iter(images).map(|image| resolve(image)).buffered(AT_ONCE).collect()))
}

#[cfg(test)]
mod tests {
    use super::reference;

    #[test]
    fn enroot_spellings_name_the_same_image() {
        for image in ["example.test#a/b:1", "docker://me@example.test#a/b:1"] {
            assert_eq!(reference(image).unwrap(), reference("example.test/a/b:1").unwrap());
        }
        assert_eq!(reference("mirror#a/b:1").unwrap().registry(), "mirror:443");
        assert!(reference("/images/a b.sqsh").is_err());
    }
}
