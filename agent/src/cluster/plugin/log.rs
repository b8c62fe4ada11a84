//! Splits the debug pod's log, in which kubelet has mixed both streams, into events and remarks.

use anyhow::{Result, bail, ensure};
use futures_util::{FutureExt, StreamExt, stream::LocalBoxStream};

use throttletrace_core::{
    capture::{BadHeader, Flaws, Line, MAX_LINE_BYTES, Parsed, Parser},
    event::Event,
};

const MAX_BATCH: usize = 1024;
const MAX_REMARKS: usize = 32;
const MAX_REMARK_CHARS: usize = 500;

pub struct Log {
    lines: LocalBoxStream<'static, Vec<u8>>,
    number: u64,
    parser: Parser,
    /// The last lines of the pod's standard error.
    remarks: Vec<String>,
}

impl Log {
    pub fn new(lines: LocalBoxStream<'static, Vec<u8>>) -> Self {
        Self {
            lines,
            number: 0,
            parser: Parser::default(),
            remarks: Vec::new(),
        }
    }

    /// The next events, the header first; `None` when the stream ends or breaks. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        while let Some(line) = self.lines.next().await {
            let mut events = Vec::from_iter(self.take(&line)?);
            while events.len() < MAX_BATCH
                && let Some(Some(line)) = self.lines.next().now_or_never()
            {
                events.extend(self.take(&line)?);
            }
            if !events.is_empty() {
                return Ok(Some(events));
            }
        }
        Ok(None)
    }

    fn take(&mut self, line: &[u8]) -> Result<Option<Event>> {
        self.number += 1;
        let kind = match line.len() > MAX_LINE_BYTES {
            true => Line::TooLong,
            false => Line::Whole,
        };
        match self.parser.parse(self.number, kind, line) {
            // Written to a capture again, it would lose all that it holds.
            Parsed::Event(Event::Unknown) => {}
            Parsed::Event(event) => return Ok(Some(event)),
            Parsed::BadHeader(BadHeader::Newer(format)) => bail!(
                "the image writes capture format {format}, which is newer than this plugin reads\n\
                 Upgrade the plugin, or give --image the plugin's own version."
            ),
            Parsed::BadHeader(_) | Parsed::Skipped => ensure!(
                self.flaws().before_header.count == 0,
                "the start of the debug pod's log is missing, as kubelet has rotated it\nRun it again."
            ),
            Parsed::Text => {
                if self.remarks.len() == MAX_REMARKS {
                    self.remarks.remove(0);
                }
                let remark = String::from_utf8_lossy(line.trim_ascii_end());
                self.remarks
                    .push(remark.chars().take(MAX_REMARK_CHARS).collect());
            }
        }
        Ok(None)
    }

    pub fn flaws(&self) -> &Flaws {
        &self.parser.flaws
    }

    pub fn remarks(&self) -> String {
        self.remarks.iter().flat_map(|line| [line, "\n"]).collect()
    }

    /// The tracer's own error message, with its remedy.
    pub fn error(&self) -> Option<String> {
        let start = self
            .remarks
            .iter()
            .position(|line| line.starts_with("error: "))?;
        let message = self.remarks.get(start..)?.join("\n");
        message.strip_prefix("error: ").map(String::from)
    }
}
