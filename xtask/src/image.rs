//! The image of deploy/Containerfile as an OCI archive, made with no container engine.

use std::collections::BTreeMap;
use std::env;
use std::path::PathBuf;

use anyhow::{Context, Result, ensure};
use serde_json::{Value, json};
use sha2::{Digest, Sha256};
use tar::{Builder, EntryType, Header};

use crate::workspace::{PRODUCT, Workspace};
use crate::{dist, files};

const INDEX: &str = "application/vnd.oci.image.index.v1+json";
const MANIFEST: &str = "application/vnd.oci.image.manifest.v1+json";
const CONFIG: &str = "application/vnd.oci.image.config.v1+json";
const LAYER: &str = "application/vnd.oci.image.layer.v1.tar";
const FOLDER: &str = "usr/local/bin";

#[derive(clap::Args, Default)]
pub struct Options {
    /// A static executable to pack, one for each architecture [default: that of `dist`]
    #[arg(long = "binary", value_name = "FILE")]
    pub binaries: Vec<PathBuf>,

    /// The image's name [default: $THROTTLETRACE_IMAGE, else localhost/throttletrace:VERSION]
    #[arg(long)]
    pub name: Option<String>,
}

/// Writes `target/dist/throttletrace.oci.tar`, and returns its path.
pub fn build(workspace: &Workspace, options: &Options) -> Result<PathBuf> {
    let mut binaries = options.binaries.clone();
    if binaries.is_empty() {
        binaries.push(dist::build(workspace)?);
    }
    let mut layout = Layout::default();
    let mut manifests = Vec::new();
    for path in &binaries {
        let manifest = layout.image(&files::read(path)?);
        manifests.push(manifest.with_context(|| format!("cannot pack {}", path.display()))?);
    }
    let name = options
        .name
        .clone()
        .or_else(|| env::var("THROTTLETRACE_IMAGE").ok());
    let name = name.unwrap_or_else(|| format!("localhost/{PRODUCT}:{}", env!("CARGO_PKG_VERSION")));
    let path = workspace.target.join(format!("dist/{PRODUCT}.oci.tar"));
    files::write(&path, layout.archive(&manifests, &name)?)?;
    Ok(path)
}

/// The whole name and its tag. `ctr` imports a name as it is, while kubelet completes a short
/// one, so the two would not meet.
fn qualified(name: &str) -> Result<(String, &str)> {
    let (repository, tag) = name
        .rsplit_once(':')
        .filter(|(_, tag)| !tag.contains('/'))
        .unwrap_or((name, "latest"));
    let is_host = |host: &str| host.contains(['.', ':']) || host == "localhost";
    anyhow::ensure!(
        repository
            .split_once('/')
            .is_some_and(|(host, _)| is_host(host)),
        "the image name {name} has no registry; write it in full, such as localhost/{name}"
    );
    Ok((format!("{repository}:{tag}"), tag))
}

fn architecture(elf: &[u8]) -> Option<&'static str> {
    match elf.get(0x12..0x14)? {
        [62, 0] => Some("amd64"),
        [183, 0] => Some("arm64"),
        _ => None,
    }
}

/// Owners and times are zero, so the same files give the same bytes. A folder ends in a slash.
fn tar<'a>(entries: impl IntoIterator<Item = (&'a str, &'a [u8])>, mode: u32) -> Result<Vec<u8>> {
    let mut archive = Builder::new(Vec::new());
    for (path, content) in entries {
        let mut header = Header::new_ustar();
        let (kind, mode) = match path.ends_with('/') {
            true => (EntryType::Directory, 0o755),
            false => (EntryType::Regular, mode),
        };
        header.set_entry_type(kind);
        header.set_mode(mode);
        header.set_uid(0);
        header.set_gid(0);
        header.set_size(content.len() as u64);
        archive.append_data(&mut header, path, content)?;
    }
    Ok(archive.into_inner()?)
}

/// The archive's files, by path.
#[derive(Default)]
struct Layout(BTreeMap<String, Vec<u8>>);

impl Layout {
    /// Stores a blob, and returns its descriptor.
    fn blob(&mut self, media_type: &str, content: impl Into<Vec<u8>>) -> Value {
        let content = content.into();
        let (hash, size) = (format!("{:x}", Sha256::digest(&content)), content.len());
        self.0.insert(format!("blobs/sha256/{hash}"), content);
        json!({ "mediaType": media_type, "digest": format!("sha256:{hash}"), "size": size })
    }

    /// Stores the image for one architecture, and returns its manifest's descriptor.
    fn image(&mut self, binary: &[u8]) -> Result<Value> {
        ensure!(
            dist::has_interpreter(binary) == Some(false),
            "it is not a static Linux executable; `cargo xtask dist` builds one"
        );
        let architecture = architecture(binary).context("it is for neither amd64 nor arm64")?;
        let program = format!("{FOLDER}/{PRODUCT}");
        let folders = ["usr/", "usr/local/", "usr/local/bin/"].map(|path| (path, &[][..]));
        let entries = folders.into_iter().chain([(program.as_str(), binary)]);
        let layer = self.blob(LAYER, tar(entries, 0o755)?);
        let config = json!({
            "architecture": architecture,
            "os": "linux",
            "config": { "Env": [format!("PATH=/{FOLDER}")], "Entrypoint": [format!("/{program}")] },
            "rootfs": { "type": "layers", "diff_ids": [layer["digest"]] },
        });
        let manifest = json!({
            "schemaVersion": 2,
            "mediaType": MANIFEST,
            "config": self.blob(CONFIG, config.to_string()),
            "layers": [layer],
        });
        let mut descriptor = self.blob(MANIFEST, manifest.to_string());
        descriptor["platform"] = json!({ "architecture": architecture, "os": "linux" });
        Ok(descriptor)
    }

    fn archive(mut self, manifests: &[Value], name: &str) -> Result<Vec<u8>> {
        let index = |manifests: &[Value]| {
            json!({ "schemaVersion": 2, "mediaType": INDEX, "manifests": manifests }).to_string()
        };
        let (name, tag) = qualified(name)?;
        let mut image = self.blob(INDEX, index(manifests));
        image["annotations"] = json!({
            "io.containerd.image.name": name,
            "org.opencontainers.image.ref.name": tag,
        });
        self.0.insert("index.json".into(), index(&[image]).into());
        self.0.insert(
            "oci-layout".into(),
            br#"{"imageLayoutVersion":"1.0.0"}"#.into(),
        );
        // skopeo gives a folder that is not listed to root, which fails for any other user.
        self.0
            .extend(["blobs/", "blobs/sha256/"].map(|folder| (folder.into(), Vec::new())));
        tar(
            self.0
                .iter()
                .map(|(path, content)| (path.as_str(), &content[..])),
            0o644,
        )
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_must_be_whole() {
        assert!(qualified("team/tool:1").is_err());
        assert_eq!(
            qualified("localhost:5000/tool").unwrap().0,
            "localhost:5000/tool:latest"
        );
    }

    #[test]
    fn each_folder_is_listed_before_its_files() {
        let bytes = Layout::default().archive(&[], "localhost/tool:1").unwrap();
        let mut listed = vec![PathBuf::new()];
        for entry in tar::Archive::new(&bytes[..]).entries().unwrap() {
            let path = entry.unwrap().path().unwrap().into_owned();
            assert!(listed.iter().any(|it| Some(&**it) == path.parent()));
            listed.push(path);
        }
    }

    #[test]
    fn only_a_static_executable_is_packed_and_under_its_own_architecture() {
        let mut elf = b"\x7fELF\x02\x01".to_vec();
        elf.resize(64, 0);
        elf[0x12] = 183;
        let mut layout = Layout::default();
        assert_eq!(
            layout.image(&elf).unwrap()["platform"]["architecture"],
            "arm64"
        );
        assert!(layout.image(b"#!/bin/sh\n").is_err());
    }
}
