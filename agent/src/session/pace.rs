//! Says when the next round is due, and when the ring buffer cannot wait for it.

use std::{io, os::fd::OwnedFd, time::Duration};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::{Interest, unix::AsyncFd};

#[derive(PartialEq)]
pub enum Due {
    Round,
    Drain,
}

pub struct Pace {
    /// tokio's own timer would wake the process twice for each round.
    timer: AsyncFd<OwnedFd>,
    alarm: AsyncFd<OwnedFd>,
}

#[allow(unsafe_code, reason = "tokio cannot tell that the descriptor is owned")]
fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

impl Pace {
    /// `alarm` becomes readable when the ring buffer is filling fast.
    pub fn new(gap: Duration, alarm: OwnedFd) -> io::Result<Self> {
        let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
        let timer = timerfd_create(TimerfdClockId::Monotonic, flags)?;
        let gap = gap.try_into().map_err(io::Error::other)?;
        let every = Itimerspec {
            it_interval: gap,
            it_value: gap,
        };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &every)?;
        Ok(Self {
            timer: watch(timer)?,
            alarm: watch(alarm)?,
        })
    }

    /// Rounds that were missed count as one. Dropping this early loses nothing.
    pub async fn next(&self) -> io::Result<Due> {
        tokio::select! {
            biased;
            ready = self.timer.readable() => {
                ready?.clear_ready();
                // Reading winds it up again. It fails only if there was nothing to read.
                let _ = rustix::io::read(&self.timer, &mut [0; 8]);
                Ok(Due::Round)
            }
            alarm = self.alarm() => alarm.map(|()| Due::Drain),
        }
    }

    pub async fn alarm(&self) -> io::Result<()> {
        self.alarm.readable().await?.clear_ready();
        Ok(())
    }
}
