//! Helpers for unit tests: seeded properties, and stories told as events.

use proptest::test_runner::{Config, RngSeed};

use crate::{
    analysis::Analysis,
    capture::Flaws,
    event::*,
    report::Report,
    units::{CgroupId, Cpu, MS, SECOND, Time},
};

pub fn seeded(cases: u32) -> Config {
    Config {
        cases,
        rng_seed: RngSeed::Fixed(7),
        failure_persistence: None,
        ..Config::default()
    }
}

pub const POD: CgroupId = CgroupId(1);
pub const APP: CgroupId = CgroupId(2);
pub const START: Time = Time(100 * SECOND);

pub fn split(throttled: u64, queued: u64, running: u64, blocked: u64) -> Split {
    let [throttled_ns, queued_ns, running_ns, blocked_ns] =
        [throttled, queued, running, blocked].map(|ms| ms * MS);
    Split {
        throttled_ns,
        queued_ns,
        running_ns,
        blocked_ns,
        unknown_ns: 0,
    }
}

/// All that `work` waits for is outside the pod.
pub fn parts(work: Work, time: Split) -> Vec<Part> {
    let outside = |part: Part| match part.state {
        State::Blocked | State::Queued => Part {
            seen: Seen::Outside,
            ..part
        },
        _ => part,
    };
    time.parts(work).into_iter().map(outside).collect()
}

/// An HTTP probe that was given up after a second, and whose late reply took `time`.
pub fn late(time: Split) -> Probe {
    Probe {
        cgroup: APP,
        address: Some(([10, 0, 0, 7], 8080).into()),
        kind: Some(Kind::Http),
        method: Some("GET".into()),
        path: Some("/healthz".into()),
        connected_ns: Some(0),
        request_ns: Some(0),
        read_ns: Some(0),
        reply_ns: Some(time.total_ns()),
        ending: Ending::GaveUp,
        end_ns: SECOND,
        critical_path: CriticalPath {
            anchor: Anchor::Reply,
            time,
            parts: parts(Work::Own, time),
            ..CriticalPath::default()
        },
        ..Probe::default()
    }
}

/// The same, with all of its path put down to `work`.
pub fn late_in(work: Work, time: Split) -> Probe {
    let mut probe = late(time);
    probe.critical_path.parts = parts(work, time);
    probe
}

/// The pod shop/api with the container app, from the start of tracing on.
pub struct Story {
    pub events: Vec<Event>,
    pub now: Time,
    pub counters: Counters,
}

impl Story {
    pub fn pod() -> Self {
        let header = Header {
            tool: "throttletrace".into(),
            format: FORMAT,
            at: START,
            wall: wall(START),
            ..Header::default()
        };
        let counters = Counters {
            cgroup: APP,
            local_ns: Some(0),
            ..Counters::default()
        };
        let story = Self {
            events: vec![Event::Header(Box::new(header))],
            now: START,
            counters,
        };
        let limit = Some(Limit {
            quota_us: 10_000,
            period_us: 100_000,
            burst_us: 0,
        });
        story
            .cgroup(POD, None, Role::Pod, None)
            .cgroup(APP, Some(POD), Role::Container, Some("app"))
            .then(Event::Limit(LimitChange {
                at: START,
                cgroup: APP,
                limit,
            }))
            .tick()
    }

    pub fn throttled_pod() -> Self {
        Self::pod().throttled(5)
    }

    pub fn then(mut self, event: Event) -> Self {
        self.events.push(event);
        self
    }

    pub fn cgroup(
        self,
        id: CgroupId,
        parent: Option<CgroupId>,
        role: Role,
        container: Option<&str>,
    ) -> Self {
        let names = Names {
            namespace: Some("shop".into()),
            pod: Some("api".into()),
            container: container.map(String::from),
            ..Names::default()
        };
        let unit = parent.filter(|_| role == Role::Plain).unwrap_or(id);
        let cgroup = Cgroup {
            id,
            parent,
            path: format!("/{}", id.0),
            role,
            unit,
            selected: true,
            names,
            ..Cgroup::default()
        };
        self.then(Event::Cgroup(Box::new(cgroup)))
    }

    pub fn tick(self) -> Self {
        let tick = Tick {
            at: self.now,
            wall: wall(self.now),
            counters: vec![self.counters],
            ..Tick::default()
        };
        self.then(Event::Tick(tick))
    }

    pub fn window(self, cgroup: CgroupId, cpu: u32, start_ms: u64, len_ms: u64) -> Self {
        let start = self.now.plus(start_ms * MS);
        self.then(Event::Window(Window {
            cgroup,
            cpu: Cpu(cpu),
            start,
            len_ns: len_ms * MS,
            ..Window::default()
        }))
    }

    /// Periods of 100 ms, with both CPUs throttled for the last 90.
    pub fn throttled(mut self, periods: u64) -> Self {
        for _ in 0..periods {
            self = self.window(APP, 0, 10, 90).window(APP, 1, 10, 90);
            self.now = self.now.plus(100 * MS);
            self.counters.periods += 1;
            self.counters.throttled_periods += 1;
            self.counters.throttled_ns += 180 * MS;
            self.counters.local_ns = Some(self.counters.throttled_ns);
            self = self.tick();
        }
        self
    }

    /// A probe that starts now, with the container throttled for as long as it lasts.
    pub fn probe(self, probe: Probe) -> Self {
        let (start, periods) = (
            self.now,
            probe.critical_path.time.total_ns().div_ceil(100 * MS),
        );
        self.throttled(periods)
            .then(Event::Probe(Box::new(Probe { start, ..probe })))
    }

    pub fn timeout(self, path: &str, throttled: u64, running: u64, blocked: u64) -> Self {
        self.probe(Probe {
            path: Some(path.into()),
            ..late(split(throttled, 0, running, blocked))
        })
    }

    pub fn passing(self, path: &str, ms: u64) -> Self {
        let answered = Probe {
            ending: Ending::Answered,
            end_ns: ms * MS,
            status: Some(200),
            ..late(split(0, 0, ms, 0))
        };
        self.probe(Probe {
            path: Some(path.into()),
            ..answered
        })
    }

    pub fn finish(mut self) -> Vec<Event> {
        self.now = self.now.plus(100 * MS);
        let at = self.now;
        self.tick().then(Event::End { at, cost: None }).events
    }

    pub fn report(self) -> Report {
        let mut analysis = Analysis::default();
        self.finish()
            .into_iter()
            .for_each(|event| drop(analysis.push(event)));
        analysis.finish(&Flaws::default())
    }
}

pub fn wall(at: Time) -> String {
    let since_epoch = std::time::Duration::from_nanos(1_800_000_000 * SECOND + at.0);
    humantime::format_rfc3339_micros(std::time::UNIX_EPOCH + since_epoch).to_string()
}

pub fn probe_spec(role: ProbeRole) -> ProbeSpec {
    ProbeSpec {
        role,
        kind: Kind::Http,
        port: Some(8080),
        path: Some("/healthz".into()),
        digest: None,
        timeout_s: 1,
        period_s: 10,
        initial_delay_s: 0,
        failure_threshold: 3,
        success_threshold: 1,
    }
}

pub fn with_spec(roles: &[ProbeRole]) -> Story {
    with_probes(roles.iter().copied().map(probe_spec).collect())
}

pub fn with_probes(probes: Vec<ProbeSpec>) -> Story {
    Story::pod().then(Event::Spec(Box::new(Spec {
        containers: vec![ContainerSpec {
            name: "app".into(),
            cpu_request_millicores: Some(50),
            cpu_limit_millicores: Some(100),
            probes,
            ..ContainerSpec::default()
        }],
        name: Some("api".into()),
        ..Spec::default()
    })))
}
