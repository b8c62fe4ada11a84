//! Downloads Debian packages and unpacks them in a folder. It installs nothing and needs no root.

use std::env;
use std::path::{Path, PathBuf};
use std::process::{Command, Stdio};

use anyhow::{Context, Result, ensure};

use super::kernel::{Arch, Kernel};
use crate::command::{self, CommandExt};
use crate::files;

/// The Debian release that guests and their tools come from.
pub const RELEASE: &str = "bookworm";
const KEYRING: &str = "/usr/share/keyrings/debian-archive-keyring.gpg";
const MIRROR_VARIABLE: &str = "THROTTLETRACE_DEBIAN_MIRROR";

/// Why packages cannot be had on this machine, if they cannot.
pub fn why_unavailable() -> Option<String> {
    let tools = ["apt-get", "apt-cache", "dpkg-deb", "tar"];
    if let Some(tool) = tools.iter().find(|tool| command::find(tool).is_none()) {
        return Some(format!(
            "guests are made from Debian packages, and there is no {tool}"
        ));
    }
    if !Path::new(KEYRING).exists() {
        return Some("guests are made from Debian packages; install debian-archive-keyring".into());
    }
    Mirrors::find().err().map(|error| format!("{error:#}"))
}

#[derive(Debug, PartialEq)]
struct Mirrors {
    main: String,
    security: String,
}

impl Mirrors {
    fn find() -> Result<Self> {
        if let Ok(main) = env::var(MIRROR_VARIABLE) {
            return Ok(Self::beside(&main));
        }
        // Without release information this reads the sources alone, so it needs no update first.
        let sources = Command::new("apt-get")
            .args(["indextargets", "--no-release-info"])
            .args(["--format", "$(REPO_URI) $(RELEASE)"])
            .read()?;
        Self::from_sources(&sources).with_context(|| {
            format!("apt's sources name no Debian mirror; set {MIRROR_VARIABLE} to one")
        })
    }

    /// Mirrors keep security updates in a folder beside the main one.
    fn beside(main: &str) -> Self {
        let main = main.trim_end_matches('/');
        Self {
            main: main.to_owned(),
            security: format!("{main}-security"),
        }
    }

    /// Picks Debian's own archives from lines of `URI SUITE`.
    fn from_sources(sources: &str) -> Option<Self> {
        const RELEASES: [&str; 7] = [
            "bullseye",
            "bookworm",
            "trixie",
            "forky",
            "oldstable",
            "stable",
            "testing",
        ];
        let serving = |suffix: &str| {
            let mut sources = sources.lines().filter_map(|line| line.split_once(' '));
            let (uri, _) = sources.find(|(_, suite)| {
                suite
                    .strip_suffix(suffix)
                    .is_some_and(|release| RELEASES.contains(&release))
            })?;
            Some(uri.trim_end_matches('/'))
        };
        // Vendors name suites after Debian's releases too, but they have no `-updates`.
        let main = serving("-updates").or_else(|| serving("-backports"));
        let mut mirrors = Self::beside(main.or_else(|| serving(""))?);
        if let Some(security) = serving("-security") {
            mirrors.security = security.to_owned();
        }
        Some(mirrors)
    }
}

/// An apt with sources and state of its own, which believes that nothing is installed.
pub struct Apt {
    dir: PathBuf,
}

impl Apt {
    /// Sets up in `dir` and downloads the package lists, of `only_suite` or else of [`RELEASE`].
    pub fn new(dir: &Path, arch: Arch, only_suite: Option<&str>) -> Result<Self> {
        let Mirrors { main, security } = Mirrors::find()?;
        let source =
            |uri: &str, suite: &str| format!("deb [signed-by={KEYRING}] {uri} {suite} main\n");
        let usual = [(&main, ""), (&main, "-backports"), (&security, "-security")]
            .map(|(uri, suffix)| source(uri, &format!("{RELEASE}{suffix}")));
        let sources = only_suite.map_or(usual.concat(), |suite| source(&main, suite));
        files::write(&dir.join("sources.list"), sources)?;
        files::write(&dir.join("status"), "")?;
        files::write(&dir.join("apt.conf"), configuration(dir, arch.name()))?;
        files::create_dir(&dir.join("lists/partial"))?;
        let apt = Self { dir: dir.into() };
        apt.command("apt-get")
            .args(["update", "--error-on=any"])
            .read()?;
        Ok(apt)
    }

    /// Unpacks `packages` of `suite` in `root`, with all that they depend on.
    pub fn unpack(&self, suite: &str, packages: &[&str], root: &Path) -> Result<()> {
        let archives = self.dir.join("archives");
        files::fresh_dir(&archives)?;
        self.command("apt-get")
            .args(["install", "--yes", "--download-only"])
            .args(["--no-install-recommends", "--target-release", suite])
            .args(packages)
            .read()?;
        extract_all(&archives, root)
    }

    /// Unpacks in `root` a kernel's image and modules, and nothing else.
    pub fn unpack_kernel(&self, kernel: Kernel, root: &Path) -> Result<()> {
        let ask = |arguments: [&str; 2]| self.command("apt-cache").args(arguments).read();
        let known = ask(["search", "^linux-image-[0-9]"])?;
        let known = String::from_iter(
            known
                .lines()
                .filter_map(|line| Some(format!("{}\n", line.split_once(' ')?.0))),
        );
        let image = kernel.pick(&known)?;
        // From 6.19 the image's package only depends on its parts.
        let depends = ask(["depends", image])?;
        let parts = depends
            .lines()
            .filter_map(|line| line.trim().strip_prefix("Depends: "))
            .filter(|package| package.starts_with("linux-") && package.contains("-cloud-"));
        self.unpack_alone(&Vec::from_iter([image].into_iter().chain(parts)), root)
    }

    /// Unpacks `packages` in `root`, without what they depend on.
    pub fn unpack_alone(&self, packages: &[&str], root: &Path) -> Result<()> {
        let archives = self.dir.join("archives");
        files::fresh_dir(&archives)?;
        self.command("apt-get")
            .arg("download")
            .args(packages)
            .current_dir(&archives)
            .read()?;
        extract_all(&archives, root)
    }

    /// Removes the lists and downloads.
    pub fn clean_up(self) -> Result<()> {
        files::remove_dir(&self.dir)
    }

    fn command(&self, program: &str) -> Command {
        let mut command = Command::new(program);
        command
            .arg("--config-file")
            .arg(self.dir.join("apt.conf"))
            .env("LC_ALL", "C");
        command
    }
}

/// Read after the machine's own configuration, so its proxies still apply but its hooks do not.
fn configuration(dir: &Path, arch: &str) -> String {
    let dir = dir.display();
    format!(
        r#"#clear APT::Update;
#clear APT::Default-Release;
#clear APT::Architectures;
#clear Acquire::IndexTargets::deb::DEP-11;
#clear DPkg;
Dir::Etc::sourcelist "{dir}/sources.list";
Dir::Etc::sourceparts "-";
Dir::Etc::preferences "-";
Dir::Etc::preferencesparts "-";
Dir::State "{dir}";
Dir::State::lists "{dir}/lists";
Dir::State::status "{dir}/status";
Dir::Cache "{dir}";
Dir::Cache::archives "{dir}/archives";
Dir::Cache::pkgcache "{dir}/pkgcache.bin";
Dir::Cache::srcpkgcache "";
Acquire::Languages "none";
Acquire::Retries "3";
APT::Architecture "{arch}";
APT::Architectures {{ "{arch}"; }};
APT::Sandbox::User "root";
Debug::NoLocking "true";
"#
    )
}

/// Unpacks x86-64 packages in `root`, with all that they depend on.
pub fn unpack(suite: &str, packages: &[&str], root: &Path) -> Result<()> {
    let apt = Apt::new(&root.join("apt"), Arch::Amd64, None)?;
    apt.unpack(suite, packages, root)?;
    apt.clean_up()
}

const C_LIBRARY: [&str; 8] = [
    "libc.so.6",
    "libdl.so.2",
    "libm.so.6",
    "libmvec.so.1",
    "libpthread.so.0",
    "libresolv.so.2",
    "librt.so.1",
    "libutil.so.1",
];

/// For programs that are run by this machine's loader, which needs this machine's C library.
pub fn remove_c_library(root: &Path) -> Result<()> {
    C_LIBRARY.iter().try_for_each(|library| {
        let path = root.join("usr/lib/x86_64-linux-gnu").join(library);
        std::fs::remove_file(&path).with_context(|| format!("cannot remove {}", path.display()))
    })
}

fn extract_all(archives: &Path, root: &Path) -> Result<()> {
    // Packages disagree on whether their files are in /bin or /usr/bin.
    for name in ["bin", "sbin", "lib", "lib64"] {
        if !root.join(name).exists() {
            files::create_dir(&root.join("usr").join(name))?;
            files::symlink(&format!("usr/{name}"), &root.join(name))?;
        }
    }
    let paths = files::list(archives)?;
    let mut packages = paths
        .iter()
        .filter(|path| path.extension() == Some("deb".as_ref()));
    packages.try_for_each(|package| extract(package, root))
}

fn extract(package: &Path, root: &Path) -> Result<()> {
    let mut dpkg = Command::new("dpkg-deb");
    dpkg.arg("--fsys-tarfile")
        .arg(package)
        .stdout(Stdio::piped());
    let mut child = dpkg.spawn().with_context(|| dpkg.cannot_start())?;
    let unpacked = Command::new("tar")
        .args(["--extract", "--keep-directory-symlink", "--no-same-owner"])
        // A set-uid program has no business in a cache folder.
        .arg("--no-same-permissions")
        .args(["doc", "info", "locale", "man"].map(|dir| format!("--exclude=./usr/share/{dir}")))
        .arg("--directory")
        .arg(root)
        .stdin(child.stdout.take().context("stdout is not a pipe")?)
        .run();
    let status = child.wait()?;
    ensure!(status.success(), "`{}` failed ({status})", dpkg.line());
    unpacked
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_vendor_archive_is_not_taken_for_the_mirror() {
        let sources = "https://vendor.invalid/debian/ bookworm\n\
                       http://mirror.invalid/debian/ bookworm\n\
                       http://mirror.invalid/debian/ bookworm-updates\n\
                       http://fixes.invalid/ bookworm-security\n";
        let expected = Mirrors {
            main: "http://mirror.invalid/debian".into(),
            security: "http://fixes.invalid".into(),
        };
        assert_eq!(Mirrors::from_sources(sources), Some(expected));
    }

    #[test]
    fn security_updates_are_looked_for_beside_the_mirror() {
        let mirrors = Mirrors::from_sources("http://mirror.invalid/debian/ trixie\n").unwrap();
        assert_eq!(mirrors.security, "http://mirror.invalid/debian-security");
    }

    #[test]
    fn another_distribution_gives_no_mirror() {
        assert_eq!(
            Mirrors::from_sources("http://mirror.invalid/ubuntu/ noble-updates\n"),
            None
        );
    }
}
