use bytemuck::Zeroable;

use super::{
    Goroutine::{Network, Runnable, Running, Sleep, Syscall, Unknown},
    *,
};
use crate::units::MS;

const PROCESS: u32 = 7;
const READ_MS: u64 = 10;

fn record(at_ms: u64, state: u32) -> GoroutineRecord {
    GoroutineRecord {
        state,
        at: at_ms * MS,
        read: READ_MS * MS,
        process: PROCESS,
        ..Zeroable::zeroed()
    }
}

fn on_thread(at_ms: u64, state: u32, thread: u32, tid: u32) -> GoroutineRecord {
    GoroutineRecord {
        thread,
        tid,
        ..record(at_ms, state)
    }
}

fn after(records: &[GoroutineRecord]) -> Goroutines {
    let mut goroutines = Goroutines::default();
    assert!(records.iter().all(|record| goroutines.push(record)));
    goroutines
}

/// The end of each stretch of the first second, in milliseconds, and its state.
fn story(goroutines: &Goroutines) -> Option<Vec<(u64, Goroutine)>> {
    let second = Time(0).to(Time(1000 * MS));
    let history = goroutines.history(Tid(PROCESS), Time(READ_MS * MS), second)?;
    Some(Vec::from_iter(
        history
            .iter()
            .map(|(span, doing)| (span.end.0 / MS, *doing)),
    ))
}

#[test]
fn nothing_is_known_before_the_read_or_after_the_end() {
    let goroutines = after(&[
        on_thread(10, goroutine::SYSCALL, 1, 101),
        record(12, goroutine::RUNNABLE),
        record(40, goroutine::RUNNABLE),
        record(300, goroutine::NETWORK),
        record(900, goroutine::ENDED),
    ]);
    let expected = [
        (10, Unknown),
        (12, Syscall(Some(Tid(101)))),
        (300, Runnable),
        (900, Network),
        (1000, Unknown),
    ];
    assert_eq!(story(&goroutines), Some(expected.into()));
}

#[test]
fn a_thread_that_another_saw_first_is_named_once_it_has_looked_itself() {
    let goroutines = after(&[
        on_thread(10, goroutine::RUNNING, 2, 0),
        on_thread(14, goroutine::RUNNING, 2, 102),
        on_thread(500, goroutine::RUNNING, 3, 0),
    ]);
    let expected = [
        (10, Unknown),
        (500, Running(Some(Tid(102)))),
        (1000, Running(None)),
    ];
    assert_eq!(story(&goroutines), Some(expected.into()));
}

#[test]
fn the_end_of_an_earlier_sleep_is_not_taken_for_this_ones() {
    let sleep = |at_ms, until_ms: u64| GoroutineRecord {
        until: until_ms * MS,
        ..record(at_ms, goroutine::SLEEP)
    };
    let until = Time(2000 * MS);
    let expected = [(11, Unknown), (1000, Sleep { until })];
    assert_eq!(
        story(&after(&[sleep(10, 5), sleep(11, 2000)])),
        Some(expected.into())
    );
}

#[test]
fn a_reader_that_is_not_the_handler_has_no_history() {
    let reader = [
        record(10, goroutine::NETWORK),
        record(1500, goroutine::NOT_THE_HANDLER),
    ];
    assert_eq!(story(&after(&reader)), None);
}

#[test]
fn a_full_table_refuses_changes_until_its_probe_is_forgotten() {
    let mut goroutines = Goroutines::default();
    let flip = |index: usize| record(10, goroutine::RUNNING + index as u32 % 2);
    let taken = (0..=MAX_CHANGES).take_while(|index| goroutines.push(&flip(*index)));
    assert_eq!(taken.count(), MAX_CHANGES);
    goroutines.forget_before(Time(11 * MS));
    assert_eq!(story(&goroutines), None);
    assert!(goroutines.push(&flip(0)));
}
