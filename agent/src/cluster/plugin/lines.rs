//! The lines of the debug pod's log, each once and in order. A broken stream is opened again, and
//! the records that rotation has taken from it are fetched from the tracer's spool.

use std::{collections::VecDeque, time::Duration};

use futures_util::{
    AsyncBufRead, AsyncBufReadExt, StreamExt,
    stream::{self, LocalBoxStream},
};
use serde::de::IgnoredAny;
use tokio::time::{sleep, timeout};

use super::{Kubectl, manifest::CONTAINER};
use crate::{
    captures::spool,
    cluster::api::{Api, Fault, pod_path},
};
use throttletrace_core::capture::MAX_LINE_BYTES;

/// For the tracer to load its programs.
const FIRST_SILENCE: Duration = Duration::from_secs(120);
/// A tick comes every 100 ms. An older kubelet may go on following a file that it has rotated.
const SILENCE: Duration = Duration::from_secs(20);
/// Times in a row that it is opened again and brings nothing new.
const MAX_REOPENINGS: u32 = 6;
const PAUSE: Duration = Duration::from_millis(500);
/// Requests to the spool that may fail in a row, as they do with no kubectl or no right to exec.
const MAX_FAILED_FETCHES: u32 = 3;

type Bytes = Box<dyn AsyncBufRead + Unpin>;

pub struct Source {
    pub api: Api,
    pub kubectl: Kubectl,
    pub namespace: String,
    pub pod: String,
}

impl Source {
    pub async fn open(&self) -> Result<Bytes, Fault> {
        let pod = pod_path(&self.namespace, &self.pod);
        let path = format!("{pod}/log?follow=true&container={CONTAINER}");
        Ok(Box::new(self.api.follow(&path).await?))
    }

    /// A line that is longer than a record may be is cut one byte after that.
    pub fn lines(self, bytes: Bytes) -> LocalBoxStream<'static, Vec<u8>> {
        let reader = Reader {
            source: self,
            bytes,
            last: None,
            ready: VecDeque::new(),
            reopenings: 0,
            failed_fetches: 0,
        };
        let next = async |mut reader: Reader| Some((reader.next().await?, reader));
        stream::unfold(reader, next).fuse().boxed_local()
    }
}

struct Reader {
    source: Source,
    bytes: Bytes,
    /// The number of the last record that was passed on.
    last: Option<u64>,
    /// At most what the spool holds.
    ready: VecDeque<Vec<u8>>,
    reopenings: u32,
    failed_fetches: u32,
}

impl Reader {
    async fn next(&mut self) -> Option<Vec<u8>> {
        while self.ready.is_empty() {
            let Some(line) = self.line().await else {
                self.reopen().await?;
                continue;
            };
            let Some(number) = spool::place(&line) else {
                return Some(line);
            };
            let wanted = self.last.map_or(0, |last| last.saturating_add(1));
            if number > wanted {
                self.fetch(wanted, number).await;
            }
            self.admit(line);
        }
        self.ready.pop_front()
    }

    /// One that rotation has broken in two is left for the spool to replace.
    fn admit(&mut self, line: Vec<u8>) {
        let number = spool::place(&line);
        if number > self.last && serde_json::from_slice::<IgnoredAny>(&line).is_ok() {
            (self.last, self.reopenings) = (number, 0);
            self.ready.push_back(line);
        }
    }

    /// `None` when the stream ends, breaks or falls silent.
    async fn line(&mut self) -> Option<Vec<u8>> {
        let patience = if self.last > Some(0) {
            SILENCE
        } else {
            FIRST_SILENCE
        };
        let mut line = Vec::new();
        loop {
            let chunk = timeout(patience, self.bytes.fill_buf()).await.ok()?.ok()?;
            let part = chunk.split_inclusive(|byte| *byte == b'\n').next()?;
            let (length, is_whole) = (part.len(), part.ends_with(b"\n"));
            line.extend(part.iter().take(MAX_LINE_BYTES + 1 - line.len()));
            self.bytes.consume_unpin(length);
            if is_whole {
                return Some(line);
            }
        }
    }

    /// Only numbers tell what was read before, and an older image writes none.
    async fn reopen(&mut self) -> Option<()> {
        while self.last > Some(0) && self.reopenings < MAX_REOPENINGS {
            self.reopenings += 1;
            sleep(PAUSE).await;
            match self.source.open().await {
                Ok(bytes) => {
                    self.bytes = bytes;
                    return Some(());
                }
                Err(fault) if fault.code() == Some(404) => break,
                Err(fault) => ::log::debug!("cannot open the log again: {fault}"),
            }
        }
        None
    }

    /// If it fails, the gap stays and the report notes it.
    async fn fetch(&mut self, from: u64, before: u64) {
        if self.failed_fetches == MAX_FAILED_FETCHES {
            return;
        }
        let Source {
            kubectl,
            namespace,
            pod,
            ..
        } = &self.source;
        let arguments = ["resend", &from.to_string(), &before.to_string()];
        match kubectl.exec(namespace, pod, &arguments).await {
            Ok(lines) => {
                self.failed_fetches = 0;
                (lines.split_inclusive(|byte| *byte == b'\n')).for_each(|it| self.admit(it.into()));
            }
            Err(error) => {
                self.failed_fetches += 1;
                ::log::debug!("cannot fetch records {from} to {before}: {error:#}");
            }
        }
    }
}
