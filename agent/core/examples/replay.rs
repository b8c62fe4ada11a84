//! Turns a tape of raw records on standard input into a capture on standard output.

use std::io::{self, Write};

fn main() -> anyhow::Result<()> {
    let mut out = io::BufWriter::new(io::stdout());
    for event in throttletrace_core::reduce::tape::replay(io::stdin().lock())? {
        writeln!(out, "{}", serde_json::to_string(&event)?)?;
    }
    Ok(out.flush()?)
}
