//! What is noted of one container's start as it goes on. `start` judges it.

use crate::{
    event::Spending,
    spans::SpanSet,
    thresholds::NOTABLE_PERCENT,
    units::{SECOND, Time},
};

/// A throttled container's threads are sampled this often.
pub const SAMPLE_NS: u64 = SECOND;
/// Work that was last seen longer ago than this has stopped, or is no longer throttled.
pub const LATELY_NS: u64 = 3 * SAMPLE_NS;

/// How far a start had got.
#[derive(Clone, Copy, Default)]
pub struct Progress {
    pub at: Time,
    /// Its container's in all, without that of exec probes.
    pub cpu_ns: Option<u64>,
    pub stalled_ns: u64,
    pub samples: Samples,
}

/// What the samples of its threads add up to.
#[derive(Clone, Copy, Default)]
pub struct Samples {
    /// Throttled while its main thread worked, and while that or the threads which it may wait for did.
    pub surely_held_ns: u64,
    pub held_ns: u64,
    /// Throttled, whatever it did.
    pub stalled_ns: u64,
    /// Other work had the CPU, and the start had no use for it.
    pub idle_ns: u64,
    pub last_at_work: Option<Time>,
}

#[derive(Default)]
pub struct StartLog {
    pub samples: Samples,
    last_sample: Time,
    /// At each of the unit's `ports`.
    pub openings: Vec<Progress>,
    pub at_first_pass: Option<Progress>,
    /// The last probe that failed before that, with its port if it was refused.
    pub last_failure: Option<(Time, Option<u16>)>,
    /// How many failed because it was not up, and when they came to kubelet's usual threshold.
    pub failures: u32,
    pub usual_kill: Option<Time>,
}

impl StartLog {
    pub fn add(&mut self, sample: &Spending, stalled: &SpanSet) {
        let last = std::mem::replace(&mut self.last_sample, sample.at);
        let Some(lead) = sample.lead else { return };
        let from = match sample.at.since(last) {
            ..LATELY_NS => last,
            _ => sample.at.minus(SAMPLE_NS),
        };
        let (span, samples) = (from.to(sample.at), &mut self.samples);
        let (stalled_ns, notable_ns) = (
            stalled.overlap_ns(span),
            NOTABLE_PERCENT.of(sample.usage_ns),
        );
        samples.stalled_ns += stalled_ns;
        if lead.process_ns > notable_ns {
            samples.held_ns += stalled_ns;
            samples.surely_held_ns += stalled_ns * u64::from(lead.thread_ns > notable_ns);
            samples.last_at_work = Some(sample.at);
        } else {
            samples.idle_ns += span.len_ns();
        }
    }
}
