//! A capture that passed through Windows, a terminal or gzip reads the same.

use std::io::{Read, Write};

use anyhow::{Result, ensure};
use flate2::Compression;
use flate2::read::GzDecoder;
use flate2::write::GzEncoder;

use crate::{SAMPLE, reads_like_the_sample, report, same_findings};

const BOM: char = '\u{feff}';

fn utf16(text: &str, order: fn(u16) -> [u8; 2]) -> Vec<u8> {
    text.encode_utf16().flat_map(order).collect()
}

/// As `>` writes it in Windows PowerShell.
fn powershell(text: &str) -> Vec<u8> {
    utf16(
        &format!("{BOM}{}", text.replace('\n', "\r\n")),
        u16::to_le_bytes,
    )
}

pub fn gzip(bytes: impl AsRef<[u8]>) -> Result<Vec<u8>> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::default());
    encoder.write_all(bytes.as_ref())?;
    Ok(encoder.finish()?)
}

#[test]
fn crlf() -> Result<()> {
    reads_like_the_sample(SAMPLE.replace('\n', "\r\n"))?;
    // Through two terminals, as with `ssh -t` and `kubectl exec -t`.
    reads_like_the_sample(SAMPLE.replace('\n', "\r\r\n"))
}

#[test]
fn utf8_with_a_bom() -> Result<()> {
    reads_like_the_sample(format!("{BOM}{SAMPLE}"))
}

#[test]
fn utf16_little_endian() -> Result<()> {
    reads_like_the_sample(powershell(SAMPLE))
}

#[test]
fn utf16_big_endian() -> Result<()> {
    reads_like_the_sample(utf16(&format!("{BOM}{SAMPLE}"), u16::to_be_bytes))
}

#[test]
fn utf16_cut_inside_a_character() -> Result<()> {
    let half = &SAMPLE[..SAMPLE.len() / 2];
    let mut bytes = powershell(half);
    bytes.push(b'x');
    let found = report(bytes)?;
    ensure!(found.cut);
    same_findings(&found, &report(half)?)
}

#[test]
fn blank_lines() -> Result<()> {
    reads_like_the_sample(format!("\n \r\n{}", SAMPLE.replace('\n', "\n\n \t\n")))
}

#[test]
fn gzip_whatever_the_file_is_called() -> Result<()> {
    reads_like_the_sample(gzip(SAMPLE)?)
}

#[test]
fn gzip_of_utf16() -> Result<()> {
    reads_like_the_sample(gzip(powershell(SAMPLE))?)
}

#[test]
fn gzip_in_several_members() -> Result<()> {
    let (first, second) = SAMPLE.split_at(SAMPLE.len() / 2);
    reads_like_the_sample([gzip(first)?, gzip(second)?].concat())
}

#[test]
fn truncated_gzip_gives_all_that_can_be_unpacked() -> Result<()> {
    let packed = gzip(SAMPLE)?;
    for quarters in 1..=3 {
        let part = &packed[..packed.len() * quarters / 4];
        let mut unpacked = Vec::new();
        ensure!(GzDecoder::new(part).read_to_end(&mut unpacked).is_err());
        let found = report(part)?;
        ensure!(found.cut);
        same_findings(&found, &report(unpacked)?)?;
    }
    // Only the checksum is missing.
    same_findings(&report(&packed[..packed.len() - 6])?, &report(SAMPLE)?)
}
