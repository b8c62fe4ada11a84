//! Says when the next round is due, and when the ring buffer or a late probe cannot wait for it.

use std::{io, os::fd::OwnedFd, time::Duration};

use rustix::time::{
    Itimerspec, TimerfdClockId, TimerfdFlags, TimerfdTimerFlags, timerfd_create, timerfd_settime,
};
use tokio::io::{Interest, unix::AsyncFd};

use throttletrace_core::units::Time;

#[derive(Clone, Copy, PartialEq)]
pub enum Due {
    Round,
    Alarm,
    Reminder,
}

pub struct Pace {
    /// tokio's own timer would wake the process twice for each round.
    timer: AsyncFd<OwnedFd>,
    alarm: AsyncFd<OwnedFd>,
    reminder: AsyncFd<OwnedFd>,
}

fn new_timer() -> io::Result<OwnedFd> {
    let flags = TimerfdFlags::CLOEXEC | TimerfdFlags::NONBLOCK;
    Ok(timerfd_create(TimerfdClockId::Monotonic, flags)?)
}

/// Reading winds a timer up again. It fails only if there was nothing to read.
async fn rings(timer: &AsyncFd<OwnedFd>) -> io::Result<()> {
    timer.readable().await?.clear_ready();
    let _ = rustix::io::read(timer, &mut [0; 8]);
    Ok(())
}

/// A timer that rings once, to look at the probes in flight.
pub struct Reminder {
    timer: OwnedFd,
    at: Time,
}

impl Reminder {
    pub fn new() -> io::Result<Self> {
        Ok(Self {
            timer: new_timer()?,
            at: Time(0),
        })
    }

    /// Rings at `at`, unless it is set to ring sooner.
    pub fn ring_by(&mut self, at: Time, now: Time) -> io::Result<()> {
        if self.at <= now || at < self.at {
            self.at = at;
            let once = Itimerspec {
                it_interval: Default::default(),
                it_value: Duration::from_nanos(at.0)
                    .try_into()
                    .map_err(io::Error::other)?,
            };
            timerfd_settime(&self.timer, TimerfdTimerFlags::ABSTIME, &once)?;
        }
        Ok(())
    }
}

#[allow(unsafe_code, reason = "tokio cannot tell that the descriptor is owned")]
fn watch(descriptor: OwnedFd) -> io::Result<AsyncFd<OwnedFd>> {
    // SAFETY: an `OwnedFd` stays open and the same for as long as the `AsyncFd` holds it.
    Ok(unsafe { AsyncFd::register_with_interest(descriptor, Interest::READABLE) }?)
}

impl Pace {
    /// `alarm` becomes readable when the kernel wants the ring buffer read.
    pub fn new(gap: Duration, alarm: OwnedFd, reminder: &Reminder) -> io::Result<Self> {
        let timer = new_timer()?;
        let gap = gap.try_into().map_err(io::Error::other)?;
        let every = Itimerspec {
            it_interval: gap,
            it_value: gap,
        };
        timerfd_settime(&timer, TimerfdTimerFlags::empty(), &every)?;
        Ok(Self {
            timer: watch(timer)?,
            alarm: watch(alarm)?,
            reminder: watch(reminder.timer.try_clone()?)?,
        })
    }

    /// Rounds that were missed count as one. Dropping this early loses nothing.
    pub async fn next(&self) -> io::Result<Due> {
        tokio::select! {
            biased;
            rung = rings(&self.timer) => rung.map(|()| Due::Round),
            due = self.between_rounds() => due,
        }
    }

    pub async fn between_rounds(&self) -> io::Result<Due> {
        tokio::select! {
            ready = self.alarm.readable() => ready.map(|mut ready| ready.clear_ready()).map(|()| Due::Alarm),
            rung = rings(&self.reminder) => rung.map(|()| Due::Reminder),
        }
    }
}
