//! Times in RFC 3339, for files and for `#[serde(with)]`.

use std::path::Path;
use std::time::SystemTime;

use anyhow::{Context, Result};
use serde::{Deserialize, Deserializer, Serializer, de};

use crate::files;

pub fn read(path: &Path) -> Result<SystemTime> {
    humantime::parse_rfc3339(files::read_text(path)?.trim())
        .with_context(|| format!("{} holds no time", path.display()))
}

pub fn serialize<S: Serializer>(time: &SystemTime, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_str(&humantime::format_rfc3339_micros(*time))
}

pub fn deserialize<'de, D: Deserializer<'de>>(deserializer: D) -> Result<SystemTime, D::Error> {
    humantime::parse_rfc3339(&String::deserialize(deserializer)?).map_err(de::Error::custom)
}
