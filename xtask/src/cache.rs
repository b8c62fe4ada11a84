//! Tools and downloads that outlive a checkout.

use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{env, fs};

use anyhow::{Context, Result};

use crate::files;

/// The cache folder itself.
pub fn dir() -> Result<PathBuf> {
    let base = env::var_os("XDG_CACHE_HOME")
        .map(PathBuf::from)
        .filter(|dir| dir.is_absolute())
        .or_else(|| Some(env::home_dir()?.join(".cache")))
        .context("there is no home folder to keep tools in; set XDG_CACHE_HOME")?;
    Ok(base.join("throttletrace"))
}

/// Returns the folder `name`, which `fill` makes on first use.
///
/// The folder gets its name only once it is whole, so an interrupted run leaves nothing that a
/// later one would trust.
pub fn entry(name: &str, fill: impl FnOnce(&Path) -> Result<()>) -> Result<PathBuf> {
    let cache = dir()?;
    let entry = cache.join(name);
    let _lock = files::lock(&cache.join("locks").join(name))?;
    if !entry.exists() {
        eprintln!("Setting up {}", entry.display());
        let start = Instant::now();
        let partial = cache.join(format!("{name}.partial"));
        files::fresh_dir(&partial)?;
        fill(&partial).with_context(|| format!("cannot set up {name}"))?;
        fs::rename(&partial, &entry)
            .with_context(|| format!("cannot create {}", entry.display()))?;
        eprintln!("Set up {name} in {} s", start.elapsed().as_secs());
    }
    Ok(entry)
}

/// A name for an entry that changes whenever its recipe does.
pub fn name_for(stem: &str, recipe: impl Hash) -> String {
    let mut hasher = DefaultHasher::new();
    recipe.hash(&mut hasher);
    format!("{stem}-{:016x}", hasher.finish())
}
