//! One run of tracing: joins the kernel's records and the node's facts into the event stream.

mod cost;
mod edges;
pub mod idle;
mod pace;
mod plan;
mod rounds;
mod tiers;

use std::{
    collections::{BTreeSet, HashSet},
    fs::File,
    io::BufWriter,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result, bail};

use self::{
    idle::Idler,
    pace::{Due, Pace, Reminder},
};
pub use self::{plan::Plan, rounds::Rounds};
use crate::{
    kernel::{self, Hooked, Tracer},
    node::{GoProcess, Node},
};
use throttletrace_core::{
    event::{Counters, Event, FORMAT, Header, Tick},
    record::{
        Record,
        abi::{FollowedRecord, MAX_REQUEST_PORTS},
    },
    reduce::{NodeFacts, Reducer, tape::Tape},
    removed::RemovedCgroups,
    units::{CgroupId, Time},
};

/// Ticks between two sweeps of the kernel's table of what it follows.
const SWEEP_EVERY: u64 = 10;
/// After so many steps have been let go at once, their memory is worth giving back.
const FLOOD_STEPS: usize = 100_000;
/// How long the start waits for Go programs to be read, so that the first probe is followed.
const GO_PATIENCE: Duration = Duration::from_secs(2);
const MAX_STRANGERS: usize = 4096;

pub struct Session {
    tracer: Tracer,
    node: Node,
    reducer: Reducer,
    tape: Option<Tape>,
    ticks: u64,
    start_cpu_ns: u64,
    /// Cgroups that the kernel spoke of and that a scan has been made for.
    strangers: HashSet<CgroupId>,
    removed: RemovedCgroups,
    /// The kernel's answers to the sweep in progress.
    followed: Vec<FollowedRecord>,
    pace: Pace,
    reminder: Reminder,
    /// With `--probe-path`, nothing shows that a connection is a probe until it has been read.
    stays_armed: bool,
    muted: BTreeSet<CgroupId>,
    idler: Option<Idler>,
    /// The time in each tier, up to when that last changed.
    tiers_ns: ([u64; 3], Time),
}

fn wall(at: Time) -> String {
    // Being preempted between two readings would shift the result, so the tightest of three counts.
    let read = || {
        let (before, wall) = (kernel::now(), SystemTime::now());
        (
            kernel::now().since(before),
            wall - Duration::from_nanos(before.since(at)),
        )
    };
    let (_, then) = read().min(read()).min(read());
    humantime::format_rfc3339_micros(then.max(SystemTime::UNIX_EPOCH)).to_string()
}

fn tape() -> Result<Option<Tape>> {
    let path = std::env::var_os("THROTTLETRACE_SAVE_RECORDS");
    let path = path.filter(|_| cfg!(feature = "save-records"));
    let file = path.map(File::create).transpose();
    Ok((file.context("cannot save the records")?).map(|file| Tape::new(BufWriter::new(file))))
}

fn hand_over_go_layouts(node: &mut Node, tracer: &Tracer, patience: Duration) -> Result<()> {
    let mut layouts = node.take_go_layouts(patience).into_iter();
    layouts.try_for_each(|(pid, layout)| tracer.set_go_layout(pid, layout))
}

impl Session {
    /// Tracing is live when this returns. The events are the first of the stream.
    pub fn start(mut plan: Plan) -> Result<(Self, Vec<Event>)> {
        let (targets, probe_paths) = (plan.labels(), plan.probe_paths);
        plan.request_ports.sort_unstable();
        plan.request_ports.dedup();
        if plan.request_ports.len() > MAX_REQUEST_PORTS {
            bail!(
                "--requests takes at most {MAX_REQUEST_PORTS} ports\nTrace the others in a second run."
            );
        }
        plan.hooks.may_idle = plan.idle_after.is_some();
        let mut tracer =
            Tracer::load_for_requests(&plan.hooks, !probe_paths.is_empty(), &plan.request_ports)?;
        if let Some(unmet) = tracer.unmet() {
            return Err(unmet.into());
        }
        let idle_after_ns = plan.idle_after.map(|it| it.as_nanos() as u64);
        let idler = idle_after_ns
            .map(|ns| Idler::new(ns, !probe_paths.is_empty(), &plan.hierarchy, &mut tracer));
        let resizes_guaranteed = crate::node::kubelet::resizes_guaranteed(&plan.host_root);
        let cgroup_mode = plan.hierarchy.mode.name().into();
        let mut node = Node::new(plan.hierarchy, &plan.host_root, plan.targets, plan.followed);
        if node.is_all_gone() {
            bail!("the target was removed just now\nName it again, by its pod if it restarts.");
        }
        node.find_go_processes();
        hand_over_go_layouts(&mut node, &tracer, GO_PATIENCE)?;
        tracer.trace(&node.scopes())?;

        let at = kernel::now();
        if !plan.request_ports.is_empty() {
            tracer.sample_requests(1)?;
        }
        let hooked = tracer
            .hooked
            .iter()
            .filter_map(|hooked| Some(format!("{}: {}", hooked.fact, hooked.using.clone().ok()??)));
        let header = Header {
            tool: "throttletrace".into(),
            format: FORMAT,
            version: env!("CARGO_PKG_VERSION").into(),
            at,
            wall: wall(at),
            node: crate::node::name::find(),
            kernel: rustix::system::uname().release().to_string_lossy().into(),
            cpus: aya::util::online_cpus().map_or(0, |cpus| cpus.len() as u32),
            cgroup_mode,
            hooks: Hooked::set_of(&tracer.hooked),
            hooked: hooked.collect(),
            targets,
            probe_paths: probe_paths.clone(),
            request_ports: plan.request_ports,
            incident: None,
            reach: plan.reach,
            resizes_guaranteed,
        };
        let mut events = vec![Event::Header(Box::new(header))];
        events.extend(node.take_events());
        let reminder = Reminder::new().context("cannot set a timer")?;
        let pace = (tracer.alarm()).and_then(|alarm| Pace::new(plan.gap, alarm, &reminder));
        let mut session = Self {
            pace: pace.context("cannot set a timer")?,
            tape: tape()?,
            tracer,
            node,
            reducer: Reducer::new(at, probe_paths.clone()),
            ticks: 0,
            start_cpu_ns: cost::cpu_ns(),
            strangers: HashSet::new(),
            removed: RemovedCgroups::default(),
            followed: Vec::new(),
            reminder,
            stays_armed: !probe_paths.is_empty(),
            muted: BTreeSet::new(),
            idler,
            tiers_ns: ([0; 3], at),
        };
        if let Some(ns) = idle_after_ns {
            session.reducer.be_patient(ns);
        }
        session.save(&events);
        session.note_tier(at, false);
        let counters = session.first_counters()?;
        session.name_pods()?;
        session.adjust(false)?;
        events.push(session.tick_event(at, counters));
        Ok((session, events))
    }

    /// Attends to the kernel until a round is due. False if `end` comes first, or the target has
    /// gone. Dropping this early loses nothing.
    pub async fn until_round(&mut self, mut end: impl Future<Output = ()> + Unpin) -> Result<bool> {
        while !self.is_target_gone() {
            tokio::select! {
                biased;
                () = &mut end => break,
                due = self.pace.next() => match due? {
                    Due::Round => return Ok(true),
                    due => self.attend(due)?,
                },
            }
        }
        Ok(false)
    }

    /// Attends to the kernel while `work` is done, and begins no round.
    pub async fn during<T>(&mut self, work: impl Future<Output = T>) -> T {
        let mut work = std::pin::pin!(work);
        loop {
            tokio::select! {
                done = &mut work => return done,
                due = self.pace.between_rounds() => {
                    // An error comes again in the first round.
                    if !due.is_ok_and(|due| self.attend(due).is_ok()) {
                        return work.await;
                    }
                }
            }
        }
    }

    pub fn undecided_since(&self) -> Option<Time> {
        self.reducer.undecided_since()
    }

    /// Follows every late probe in full, however often its verdict repeats.
    pub fn never_sample(&mut self) {
        self.reducer.never_sample();
    }

    pub fn is_target_gone(&self) -> bool {
        self.node.is_all_gone()
    }

    fn drain(&mut self) {
        // The kernel may throttle a removed cgroup's queues once more before it frees them. With
        // their state forgotten, that would report all their past as one window.
        let mut revived = HashSet::new();
        // A cgroup's windows on all its CPUs come together.
        let mut last = (CgroupId(0), false);
        let mut is_removed = |cgroup| {
            if cgroup != last.0 {
                last = (cgroup, self.removed.contains(cgroup));
            }
            last.1
        };
        self.tracer.drain(|record, bytes| match record {
            Record::Window(window) if is_removed(CgroupId(window.cgroup)) => {
                revived.insert(CgroupId(window.cgroup));
            }
            Record::Followed(followed) => self.followed.push(followed),
            Record::GoProcess(process) => self.node.read_go_program(GoProcess {
                pid: process.pid,
                cgroup: CgroupId(process.cgroup),
                is_probed: process.is_probed != 0,
            }),
            record => {
                self.tape.iter_mut().for_each(|tape| tape.record(bytes));
                self.reducer.push(record);
            }
        });
        revived
            .into_iter()
            .for_each(|cgroup| self.tracer.forget_cgroup(cgroup));
    }

    pub fn tick(&mut self) -> Result<Vec<Event>> {
        let (at, counters) = (kernel::now(), self.node.counters());
        let events = self.collect(at, counters, None)?;
        self.sweep()?;
        Ok(events)
    }

    /// Ends each round.
    fn sweep(&mut self) -> Result<()> {
        for pod in self.node.adopt_replicas() {
            self.tracer.trace_too(pod)?;
        }
        self.name_pods()?;
        if let Some(idler) = &mut self.idler {
            if self.tracer.compare_clocks()? {
                idler.note_wide_limit(kernel::now());
            }
            let sightings = self.reducer.take_sightings();
            idler.learn(sightings, &mut self.tracer, kernel::now());
        }
        self.adjust(true)?;
        self.ticks += 1;
        if !self.ticks.is_multiple_of(SWEEP_EVERY) {
            return Ok(());
        }
        self.tracer.list_followed()?;
        self.drain();
        for followed in std::mem::take(&mut self.followed) {
            if self.reducer.is_over(followed.id, Time(followed.since)) {
                self.tracer.forget(&followed)?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> Result<Vec<Event>> {
        self.drain();
        self.tracer.recheck()?;
        self.node.refresh(true);
        let (counters, at) = (self.last_counters()?, kernel::now());
        let mut events = self.collect(at, counters, Some(at))?;
        let cost = Some(cost::so_far(self.start_cpu_ns, self.tracer.hook_ns()));
        let end = [Event::End { at, cost }];
        self.save(&end);
        events.extend(end);
        Ok(events)
    }

    /// The counters were read first, so every window that they include is collected here.
    fn collect(
        &mut self,
        at: Time,
        counters: Vec<Counters>,
        end: Option<Time>,
    ) -> Result<Vec<Event>> {
        self.catch_up(|_| false)?;
        let has_strangers = self.meet_strangers();
        if end.is_none() {
            self.node.refresh(has_strangers);
        }
        let mut events = self.settle(end, |_| true);
        events.push(self.tick_event(at, counters));
        Ok(events)
    }

    /// `is_calm` says of a pod that nothing in this round needs its latest windows.
    fn catch_up(&mut self, is_calm: impl Fn(CgroupId) -> bool) -> Result<()> {
        self.drain();
        let can_wait = |cgroup| self.node.home(cgroup).is_some_and(&is_calm);
        self.tracer.sync(self.reducer.open_windows(can_wait))?;
        self.drain();
        let (lost, by_pods, at) = (
            self.tracer.lost()?,
            self.tracer.lost_by_pods()?,
            kernel::now(),
        );
        self.tape
            .iter_mut()
            .for_each(|tape| tape.losses(at, lost, &by_pods));
        self.reducer.note_losses(at, lost, &by_pods);
        // It takes ten files to read, and only a probe that is in flight can suffer from it.
        if self.reducer.undecided_since().is_some() || self.ticks.is_multiple_of(SWEEP_EVERY) {
            let skipped = self.tracer.skips.take();
            self.tape
                .iter_mut()
                .for_each(|tape| tape.skips(at, skipped));
            self.reducer.note_skips(at, skipped);
        }
        if let Some(one_in) = self.reducer.new_request_odds(at) {
            self.tracer.sample_requests(one_in)?;
        }
        hand_over_go_layouts(&mut self.node, &self.tracer, Duration::ZERO)
    }

    /// Whether the kernel has spoken of a cgroup that no scan has been made for.
    fn meet_strangers(&mut self) -> bool {
        if self.strangers.len() >= MAX_STRANGERS {
            self.strangers.clear();
        }
        let known = self.strangers.len();
        self.strangers.extend(
            self.reducer
                .cgroups()
                .filter(|cgroup| !self.node.knows(*cgroup)),
        );
        self.strangers.len() > known
    }

    /// `is_sampled` says of a pod whether to find out who spends its quota.
    fn settle(&mut self, end: Option<Time>, is_sampled: impl Fn(CgroupId) -> bool) -> Vec<Event> {
        let steps = self.reducer.steps_held();
        let reduced = match &mut self.tape {
            Some(tape) => tape.settle(&mut self.reducer, &mut self.node, end),
            None => self.reducer.settle(&mut self.node, end),
        };
        if steps > self.reducer.steps_held() + FLOOD_STEPS {
            kernel::memory::release_heap();
        }
        let mut events = self.node.take_events();
        for event in &events {
            if let Event::Gone { cgroup, .. } = event {
                self.reducer.forget_cgroup(*cgroup);
                self.tracer.forget_cgroup(*cgroup);
                self.removed.add(*cgroup);
            }
        }
        events.extend(self.node.spending(&reduced, is_sampled));
        self.save(&events);
        events.extend(reduced);
        events
    }

    fn tick_event(&mut self, at: Time, counters: Vec<Counters>) -> Event {
        let tick = Event::Tick(Tick {
            at,
            wall: wall(at),
            lost: self.reducer.lost(),
            lost_steps: self.reducer.lost_steps(),
            skipped: self.reducer.skipped(),
            ignored: self.reducer.ignored(),
            counters,
        });
        self.save(std::slice::from_ref(&tick));
        tick
    }

    fn save(&mut self, events: &[Event]) {
        self.tape.iter_mut().for_each(|tape| tape.events(events));
    }
}
