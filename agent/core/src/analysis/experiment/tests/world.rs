//! A container with one queue, in ticks of 100 ms.

use crate::{
    analysis::{Analysis, experiment::Next},
    event::*,
    report::Experiment,
    testing::{APP, START, Story, late, parts, split},
    units::{MS, SECOND, Time},
};

pub const OLD: u64 = 100;
const TICK_MS: u64 = 100;

#[derive(Clone, Copy, Debug)]
pub enum Load {
    None,
    /// Work of so many millicores comes, however much is waiting.
    AtRate(u64),
    /// Clients that wait their turn keep this much work in the queue.
    InTurn {
        ahead_ms: u64,
    },
}

/// When the load and the wait are there.
#[derive(Clone, Copy, Debug)]
pub enum Shape {
    Steady,
    Periodic {
        on_s: u64,
        off_s: u64,
    },
    /// In half of all slots of 4 s.
    Bursts {
        seed: u64,
    },
    Ends {
        until_s: u64,
    },
}

impl Shape {
    fn is_on(self, ms: u64) -> bool {
        let mix = |bits: u64| (bits ^ bits >> 31).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        match self {
            Self::Steady => true,
            Self::Periodic { on_s, off_s } => ms / 1000 % (on_s + off_s) < on_s,
            Self::Bursts { seed } => mix(mix(mix(seed + 1) ^ (ms / 4000))) >> 63 == 0,
            Self::Ends { until_s } => ms / 1000 < until_s,
        }
    }
}

#[derive(Clone, Copy, Debug)]
pub struct World {
    pub handler_ms: u64,
    /// Every so many probes, the handler needs this much instead.
    pub odd_one: Option<(u64, u64)>,
    pub wait_ms: u64,
    pub load: Load,
    pub shape: Shape,
    pub period_ms: u64,
    pub up_to: u64,
}

impl Default for World {
    fn default() -> Self {
        Self {
            handler_ms: 2,
            odd_one: None,
            wait_ms: 0,
            load: Load::None,
            shape: Shape::Steady,
            period_ms: 3100,
            up_to: 2000,
        }
    }
}

/// Amounts of work are microseconds of CPU.
#[derive(Default)]
struct Server {
    now_ms: u64,
    come_us: u64,
    done_us: u64,
    /// When each probe came, the work that is done when it is, its own part of that, and its wait.
    probes: Vec<[u64; 4]>,
}

impl Server {
    /// Returns the probes that were answered, and for how long it was stalled.
    fn tick(&mut self, world: &World, millicores: u64) -> (Vec<Probe>, u64) {
        let is_on = world.shape.is_on(self.now_ms);
        let top_up = |server: &mut Self| match world.load {
            Load::InTurn { ahead_ms } if is_on => {
                server.come_us = server.come_us.max(server.done_us + 1000 * ahead_ms);
            }
            _ => {}
        };
        top_up(self);
        if let (Load::AtRate(millicores), true) = (world.load, is_on) {
            self.come_us += millicores * TICK_MS;
        }
        if self.now_ms % world.period_ms == TICK_MS {
            let odd = (world.odd_one).filter(|it| self.now_ms / world.period_ms % it.0 == it.0 - 5);
            let own_ms = odd.map_or(world.handler_ms, |it| it.1);
            self.come_us += 1000 * own_ms;
            let wait_ms = world.wait_ms * u64::from(is_on);
            self.probes
                .push([self.now_ms, self.come_us, own_ms, wait_ms]);
        }
        let (quota_us, before_us) = (millicores.min(1000) * TICK_MS, self.done_us);
        self.done_us = self.come_us.min(before_us + quota_us);
        let (now_ms, done_us) = (self.now_ms, self.done_us);
        let answered = self.probes.extract_if(.., |it| it[1] <= done_us);
        let probes = answered.map(|[came_ms, at_us, own_ms, wait_ms]| {
            let took_ms = (now_ms + (at_us - before_us) / 1000 - came_ms).max(own_ms);
            let stalled_ms = (took_ms - own_ms) * (1000 - millicores.min(1000)) / 1000;
            let (own, ahead) = (
                split(stalled_ms, 0, own_ms, wait_ms),
                split(0, 0, took_ms - own_ms - stalled_ms, 0),
            );
            let mut probe = Probe {
                start: START.plus(came_ms * MS),
                ..late(own.plus(ahead))
            };
            probe.critical_path.parts = [parts(Work::Own, own), parts(Work::Ahead, ahead)].concat();
            if took_ms + wait_ms < 1000 {
                (probe.ending, probe.end_ns, probe.status) =
                    (Ending::Answered, (took_ms + wait_ms) * MS, Some(200));
            }
            probe
        });
        let probes = probes.collect();
        self.now_ms += TICK_MS;
        let is_stalled = self.done_us < self.come_us;
        (probes, u64::from(is_stalled) * (TICK_MS - quota_us / 1000))
    }
}

impl World {
    /// The least limit under which no probe fails in three minutes.
    pub fn smallest(&self) -> u64 {
        let passes = |millicores: &u64| {
            let mut server = Server::default();
            let mut probes = (0..1800).flat_map(|_| server.tick(self, *millicores).0);
            probes.all(|probe| probe.ending == Ending::Answered)
        };
        (OLD..).step_by(10).find(passes).unwrap()
    }

    pub fn run(&self) -> Experiment {
        self.run_with(|_, asked| asked)
    }

    /// `meddle` gives the limit that is really set, so many seconds in.
    pub fn run_with(&self, meddle: impl Fn(u64, u64) -> u64) -> Experiment {
        let plan = Plan {
            path: "/2".into(),
            millicores: OLD,
            up_to: self.up_to,
            phase_ns: 10 * SECOND,
            ..Plan::default()
        };
        let mut story = Story::pod();
        story.events.pop();
        story.counters.usage_ns = Some(0);
        story = story
            .tick()
            .then(Event::Experiment(Step::Planned(Box::new(plan))));
        let (mut analysis, mut server) = (Analysis::default(), Server::default());
        let (mut asked, mut set) = (OLD, OLD);
        let why = loop {
            (story.events.drain(..)).for_each(|event| drop(analysis.push(event)));
            let followed = server.probes.first().map(|it| START.plus(it[0] * MS));
            match analysis.steer(followed) {
                Next::Stop(why) => break why,
                Next::Take(step) => {
                    if let Step::Asked { millicores, .. } = step {
                        assert!((OLD..=self.up_to).contains(&millicores), "{millicores}m");
                        asked = millicores;
                    }
                    story = story.then(Event::Experiment(step));
                }
                Next::Wait => {}
            }
            let now = meddle(server.now_ms / 1000, asked);
            if std::mem::replace(&mut set, now) != now {
                let change = limit(story.now, now);
                story = story.then(change);
            }
            let (probes, stalled_ms) = server.tick(self, set);
            story = story.window(APP, 0, TICK_MS - stalled_ms, stalled_ms);
            (story.events).extend(probes.into_iter().map(|it| Event::Probe(Box::new(it))));
            story.counters.usage_ns = Some(server.done_us * 1000);
            story.now = START.plus(server.now_ms * MS);
            story = story.tick();
        };
        let limit = Left::AsItWas;
        analysis.push(Event::Experiment(Step::Stopped { why, limit }));
        analysis.experiment().unwrap()
    }
}

fn limit(at: Time, millicores: u64) -> Event {
    let limit = Some(Limit {
        quota_us: millicores * 100,
        period_us: 100_000,
        burst_us: 0,
    });
    Event::Limit(LimitChange {
        at,
        cgroup: APP,
        limit,
    })
}
