//! Splits the debug pod's log, in which kubelet has mixed both streams, into events and remarks.

use std::time::Duration;

use anyhow::{Result, ensure};
use futures_util::{AsyncBufRead, AsyncBufReadExt};
use tokio::time::{Instant, timeout_at};

use throttletrace_core::{
    capture::{Flaws, MAX_LINE_BYTES, Sequence},
    event::{Event, FORMAT},
};

/// A tick comes every 100 ms, so this much silence is a dead stream.
const SILENCE: Duration = Duration::from_secs(120);
const MAX_REMARKS: usize = 32;
const MAX_REMARK_CHARS: usize = 500;

pub struct Log {
    stream: Box<dyn AsyncBufRead + Unpin>,
    heard: Instant,
    /// Holds at most one byte more than a record may have.
    line: Vec<u8>,
    number: u64,
    started: bool,
    sequence: Sequence,
    /// The last lines of the pod's standard error.
    remarks: Vec<String>,
    pub flaws: Flaws,
}

impl Log {
    pub fn new(stream: impl AsyncBufRead + Unpin + 'static) -> Self {
        Self {
            stream: Box::new(stream),
            heard: Instant::now(),
            line: Vec::new(),
            number: 0,
            started: false,
            sequence: Sequence::default(),
            remarks: Vec::new(),
            flaws: Flaws::default(),
        }
    }

    /// The next events, the header first; `None` when the stream ends or breaks. Cancel safe.
    pub async fn next(&mut self) -> Result<Option<Vec<Event>>> {
        let mut events = Vec::new();
        while events.is_empty() {
            let chunk = match timeout_at(self.heard + SILENCE, self.stream.fill_buf()).await {
                Ok(Ok(chunk)) if !chunk.is_empty() => chunk.to_vec(),
                _ => return Ok(None),
            };
            self.stream.consume_unpin(chunk.len());
            self.heard = Instant::now();
            for part in chunk.split_inclusive(|byte| *byte == b'\n') {
                let room = MAX_LINE_BYTES + 1 - self.line.len();
                self.line.extend(part.iter().take(room));
                if part.ends_with(b"\n") {
                    events.extend(self.end_line()?);
                }
            }
        }
        Ok(Some(events))
    }

    fn end_line(&mut self) -> Result<Option<Event>> {
        let line = std::mem::take(&mut self.line);
        self.number += 1;
        if line.len() > MAX_LINE_BYTES {
            self.flaws.too_long.add(self.number);
            return Ok(None);
        }
        let line = line.trim_ascii_end();
        match serde_json::from_slice(line) {
            Ok(Event::Header(header)) if !self.started => {
                ensure!(
                    header.format <= FORMAT,
                    "the image writes capture format {}, which is newer than this plugin reads\n\
                     Upgrade the plugin, or give --image the plugin's own version.",
                    header.format
                );
                self.started = true;
                return Ok(Some(Event::Header(header)));
            }
            Ok(Event::Header(_)) => {}
            Ok(Event::Unknown) if !self.started => {}
            Ok(event) => {
                ensure!(
                    self.started,
                    "the start of the debug pod's log is missing, as kubelet has rotated it\nRun it again."
                );
                let text = String::from_utf8_lossy(line);
                let is_new = self
                    .sequence
                    .admit(&event, &text, self.number, &mut self.flaws);
                return Ok((is_new && event != Event::Unknown).then_some(event));
            }
            Err(_) if line.starts_with(b"{") || line.ends_with(b"}") => {
                self.flaws.damaged.add(self.number);
            }
            Err(_) if line.is_empty() => {}
            Err(_) => {
                if self.remarks.len() == MAX_REMARKS {
                    self.remarks.remove(0);
                }
                let remark = String::from_utf8_lossy(line);
                self.remarks
                    .push(remark.chars().take(MAX_REMARK_CHARS).collect());
            }
        }
        Ok(None)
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
