//! A workload's capture: a folder with a file for each node, `NODE.jsonl`.

#[cfg(unix)]
use std::os::unix::fs::DirBuilderExt;
use std::{
    fs::{self, DirBuilder, File},
    io::{self, ErrorKind, Read},
    path::{Path, PathBuf},
};

use anyhow::{Context, Result, bail, ensure};

use throttletrace_core::{capture, event::Event};

/// The entries of a folder that are looked at.
const MAX_ENTRIES: usize = 100_000;
/// A header names each workload that was followed.
const HEADER_BYTES: u64 = 1 << 20;

/// A node's name is a DNS name, and so safe. One that a server made up may not be.
fn stem(node: &str) -> String {
    let safe = |c: char| {
        if c.is_ascii_alphanumeric() || c == '.' {
            c
        } else {
            '-'
        }
    };
    node.chars().map(safe).take(200).collect()
}

/// Whether it is a capture that is named after its node, as no other file is by accident.
fn is_one(path: &Path) -> Option<bool> {
    let name = path.file_name()?.to_str()?;
    let name = name
        .strip_suffix(".gz")
        .unwrap_or(name)
        .strip_suffix(".jsonl")?;
    let file = File::open(Some(path).filter(|it| it.is_file())?).ok()?;
    let Event::Header(header) = capture::read_header(file.take(HEADER_BYTES)).ok()? else {
        return None;
    };
    Some(header.incident.is_none() && name.split('_').next()? == stem(&header.node?))
}

pub fn files(folder: &Path) -> io::Result<Vec<PathBuf>> {
    let entries = fs::read_dir(folder)?.take(MAX_ENTRIES);
    let mut files: Vec<PathBuf> = entries
        .map(|it| Ok(it?.path()))
        .collect::<io::Result<_>>()?;
    files.retain(|it| is_one(it) == Some(true));
    files.sort();
    Ok(files)
}

/// Fails early for what [`make_way`] would refuse, and touches nothing.
pub fn check(folder: &Path, force: bool) -> Result<()> {
    let shown = folder.display();
    ensure!(
        folder != Path::new("-") && (folder.is_dir() || !folder.exists()),
        "a workload has a capture for each node, and {shown} is no folder\nGive --capture the name of a new folder."
    );
    match files(folder) {
        Ok(old) if old.is_empty() || force => Ok(()),
        Ok(_) => bail!(
            "{shown} already holds a workload's captures\nChoose another name, or add --force to replace them."
        ),
        Err(error)
            if error.kind() == ErrorKind::NotFound
                && Path::new(".")
                    .join(folder)
                    .parent()
                    .is_some_and(Path::is_dir) =>
        {
            Ok(())
        }
        Err(error) => bail!(
            "cannot use {shown}: {error}\nGive --capture a name in a folder that can be written."
        ),
    }
}

/// The path for a node that has `earlier` captures in this trace. Before the trace's first, those of
/// an older trace are removed, as they would be read with it.
pub fn make_way(folder: &Path, node: &str, earlier: usize, is_first: bool) -> Result<PathBuf> {
    let mut builder = DirBuilder::new();
    #[cfg(unix)]
    builder.mode(0o700);
    let made = builder
        .recursive(true)
        .create(folder)
        .and_then(|()| match is_first {
            true => files(folder)?.iter().try_for_each(fs::remove_file),
            false => Ok(()),
        });
    made.with_context(|| format!("cannot write the captures to {}", folder.display()))?;
    Ok(folder.join(match earlier {
        0 => format!("{}.jsonl", stem(node)),
        _ => format!("{}_{}.jsonl", stem(node), earlier + 1),
    }))
}
