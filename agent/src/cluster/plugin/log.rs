//! Splits the debug pod's log, in which kubelet has mixed both streams, into events and remarks.

use anyhow::{Result, ensure};
use futures_util::{FutureExt, StreamExt, stream::LocalBoxStream};

use throttletrace_core::{
    capture::{Flaws, MAX_LINE_BYTES, Sequence},
    event::{Event, FORMAT},
};

const MAX_BATCH: usize = 1024;
const MAX_REMARKS: usize = 32;
const MAX_REMARK_CHARS: usize = 500;

pub struct Log {
    lines: LocalBoxStream<'static, Vec<u8>>,
    number: u64,
    started: bool,
    sequence: Sequence,
    /// The last lines of the pod's standard error.
    remarks: Vec<String>,
    pub flaws: Flaws,
}

impl Log {
    pub fn new(lines: LocalBoxStream<'static, Vec<u8>>) -> Self {
        Self {
            lines,
            number: 0,
            started: false,
            sequence: Sequence::default(),
            remarks: Vec::new(),
            flaws: Flaws::default(),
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
