//! Parses the lines after the header. That is most of a report's time, so threads share it.

use std::{
    ops::ControlFlow,
    sync::{Mutex, MutexGuard, PoisonError, mpsc::channel},
    thread,
};

use super::lines::{Line, Lines};
use crate::event::Event;

const BATCH_BYTES: usize = 1 << 18;
const BATCH_LINES: usize = 2048;
const MAX_THREADS: usize = 4;

pub enum Parsed {
    Record(Event),
    Damaged,
    TooLong,
    Foreign,
}

struct Batch {
    text: String,
    /// (number, kind, where it ends in `text`).
    lines: Vec<(u64, Line, usize)>,
}

/// serde buffers all of a tagged record before it looks at the tag, so the common ones skip that.
fn record(text: &str) -> serde_json::Result<Event> {
    if text.starts_with(r#"{"type":"window","#) {
        serde_json::from_str(text).map(Event::Window)
    } else if text.starts_with(r#"{"type":"tick","#) {
        serde_json::from_str(text).map(Event::Tick)
    } else if text.starts_with(r#"{"type":"probe","#) {
        serde_json::from_str(text).map(Event::Probe)
    } else {
        serde_json::from_str(text)
    }
}

fn parse(kind: Line, text: &str) -> Option<Parsed> {
    if kind == Line::TooLong {
        return Some(Parsed::TooLong);
    }
    match record(text) {
        Ok(event) => Some(Parsed::Record(event)),
        Err(_) if text.is_empty() => None,
        // Half a record at the very end is the cut, which the missing end record tells.
        Err(_) if kind == Line::Last && text.starts_with('{') => None,
        Err(_) if text.starts_with('{') || text.ends_with('}') => Some(Parsed::Damaged),
        Err(_) => Some(Parsed::Foreign),
    }
}

impl Batch {
    fn read(lines: &mut Lines) -> Self {
        let mut batch = Self {
            text: String::with_capacity(2 * BATCH_BYTES),
            lines: Vec::with_capacity(BATCH_LINES),
        };
        while !batch.is_last() && batch.text.len() < BATCH_BYTES && batch.lines.len() < BATCH_LINES
        {
            let (number, kind, text) = lines.read();
            batch.text += text.trim_ascii();
            batch.lines.push((number, kind, batch.text.len()));
        }
        batch
    }

    fn is_last(&self) -> bool {
        matches!(self.lines.last(), Some((_, Line::Last, _)))
    }

    fn parse(&self) -> Vec<(u64, Parsed)> {
        let mut start = 0;
        let parsed = self.lines.iter().filter_map(|&(number, kind, end)| {
            let text = self.text.get(std::mem::replace(&mut start, end)..end)?;
            Some((number, parse(kind, text)?))
        });
        let mut all = Vec::with_capacity(self.lines.len());
        all.extend(parsed);
        all
    }
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Hands the rest of the lines to `each`, in order and with their numbers, until it breaks.
///
/// Each thread hands on what it has parsed itself, as freeing another's memory takes a lock.
pub fn for_each(lines: &mut Lines, each: impl FnMut(u64, Parsed) -> ControlFlow<()> + Send) {
    let (first_done, start) = channel::<()>();
    // A thread's turn comes with word from the one before it. Silence means that it has stopped.
    let _ = first_done.send(());
    let (source, each) = (Mutex::new(Some((lines, start))), Mutex::new(each));
    let take = || {
        let mut source = lock(&source);
        let (lines, turn) = source.take()?;
        let (batch, (done, next_turn)) = (Batch::read(lines), channel());
        *source = (!batch.is_last()).then_some((lines, next_turn));
        Some((batch, turn, done))
    };
    let step = || {
        let (batch, turn, done) = take()?;
        let parsed = batch.parse();
        turn.recv().ok()?;
        let mut each = lock(&each);
        let mut parsed = parsed.into_iter();
        (parsed.try_for_each(|(number, parsed)| each(number, parsed))).continue_value()?;
        done.send(()).ok()
    };
    // Most captures are one batch.
    if step().is_none() {
        return;
    }
    let work = || while step().is_some() {};
    let threads = thread::available_parallelism().map_or(1, usize::from);
    thread::scope(|scope| {
        for _ in 1..threads.min(MAX_THREADS) {
            // If none can be started, this thread does it all.
            let _ = thread::Builder::new().spawn_scoped(scope, work);
        }
        work();
    });
}
