//! Saves all that a [`Reducer`] is given, so that a test can replay it with no kernel and no root.
//!
//! This is no capture format. It holds the kernel's records as they are, so a change to their
//! layout means saving it again. It also holds the first bytes of requests, so only a build with
//! the feature `save-records` writes one.

use std::{
    cell::RefCell,
    collections::BTreeMap,
    io::{BufRead, Write},
    net::SocketAddr,
};

use anyhow::{Context, Result};
use base64::{Engine, prelude::BASE64_STANDARD};
use serde::{Deserialize, Serialize, de::DeserializeOwned};
use serde_json::Value;

use super::{Destination, NodeFacts, Reducer, Skipped};
use crate::{
    event::{Event, FORMAT, Overflows},
    record::Record,
    units::{CgroupId, Span, Time},
};

/// The node's latest answer to each question.
type Answers = BTreeMap<String, Value>;

/// One line of JSON.
#[derive(Serialize, Deserialize)]
enum Entry {
    /// In Base64.
    Record(String),
    Losses(Time, u64),
    /// Those of single pods, which the next reading of the others completes.
    PodLosses(Vec<(Option<CgroupId>, u64)>),
    Tier(Time, bool),
    Idle(Time, bool),
    CountWindows(Vec<CgroupId>, bool),
    Skips(Time, Skipped),
    /// With the answers that have changed.
    Settle(Option<Time>, Answers),
    /// Those that came from the node, and not from the reducer. Its own follow them.
    Events(Vec<Event>),
}

pub struct Tape {
    out: Box<dyn Write>,
    answers: Answers,
}

impl Tape {
    pub fn new(out: impl Write + 'static) -> Self {
        Self {
            out: Box::new(out),
            answers: Answers::new(),
        }
    }

    /// A tape that cannot be written must not end the trace. Its replay will lack the end record.
    fn write(&mut self, entry: &Entry) {
        let _ = serde_json::to_writer(&mut self.out, entry);
        let _ = writeln!(self.out);
    }

    pub fn record(&mut self, bytes: &[u8]) {
        self.write(&Entry::Record(BASE64_STANDARD.encode(bytes)));
    }

    pub fn skips(&mut self, at: Time, skipped: Skipped) {
        self.write(&Entry::Skips(at, skipped));
    }

    pub fn tier(&mut self, at: Time, is_armed: bool) {
        self.write(&Entry::Tier(at, is_armed));
    }

    pub fn idle(&mut self, at: Time, is_idle: bool) {
        self.write(&Entry::Idle(at, is_idle));
    }

    pub fn count_windows(&mut self, cgroups: &[CgroupId], counts: bool) {
        self.write(&Entry::CountWindows(cgroups.to_vec(), counts));
    }

    pub fn losses(&mut self, at: Time, lost: u64, by_pods: &[(Option<CgroupId>, u64)]) {
        if !by_pods.is_empty() {
            self.write(&Entry::PodLosses(by_pods.to_vec()));
        }
        self.write(&Entry::Losses(at, lost));
    }

    pub fn events(&mut self, events: &[Event]) {
        self.write(&Entry::Events(events.to_vec()));
    }

    /// [`Reducer::settle`], with what the node answered saved.
    pub fn settle(
        &mut self,
        reducer: &mut Reducer,
        node: &mut dyn NodeFacts,
        end: Option<Time>,
    ) -> Vec<Event> {
        let mut changed = Answers::new();
        let events = reducer.settle(&mut Asked::new(Some(node), &mut changed), end);
        changed.retain(|question, new| {
            self.answers.insert(question.clone(), new.clone()).as_ref() != Some(new)
        });
        self.write(&Entry::Settle(end, changed));
        events
    }
}

/// The event stream that today's reducer makes of a tape.
pub fn replay(tape: impl BufRead) -> Result<Vec<Event>> {
    let (mut reducer, mut answers) = (Reducer::new(Time(0), Vec::new()), Answers::new());
    let (mut stream, mut reduced, mut by_pods) = (Vec::new(), Vec::new(), Vec::new());
    for line in tape.lines() {
        match serde_json::from_str(&line?)? {
            Entry::Record(text) => reducer.push(
                Record::decode(&BASE64_STANDARD.decode(text)?)
                    .context("the records' layout has changed: save the tape again")?,
            ),
            Entry::Losses(at, lost) => reducer.note_losses(at, lost, &std::mem::take(&mut by_pods)),
            Entry::PodLosses(losses) => by_pods = losses,
            Entry::Skips(at, skipped) => reducer.note_skips(at, skipped),
            Entry::Tier(at, is_armed) => reducer.note_tier(at, is_armed),
            Entry::Idle(at, is_idle) => reducer.note_idle(at, is_idle),
            Entry::CountWindows(cgroups, counts) => reducer.count_windows(&cgroups, counts),
            Entry::Settle(end, changed) => {
                answers.extend(changed);
                reduced = reducer.settle(&mut Asked::new(None, &mut answers), end);
            }
            Entry::Events(mut events) => {
                for event in &mut events {
                    match event {
                        Event::Header(it) => {
                            it.format = FORMAT;
                            reducer = Reducer::new(it.at, it.probe_paths.clone());
                        }
                        Event::Gone { cgroup, .. } => reducer.forget_cgroup(*cgroup),
                        _ => {}
                    }
                }
                stream.extend(events.into_iter().chain(reduced.drain(..)));
            }
        }
    }
    Ok(stream)
}

/// Asks the node and notes its answers or, with no node, answers from the notes.
struct Asked<'a>(RefCell<(Option<&'a mut dyn NodeFacts>, &'a mut Answers)>);

impl<'a> Asked<'a> {
    fn new(node: Option<&'a mut dyn NodeFacts>, answers: &'a mut Answers) -> Self {
        Self(RefCell::new((node, answers)))
    }

    fn ask<T: Serialize + DeserializeOwned + Default>(
        &self,
        question: impl std::fmt::Debug,
        live: impl FnOnce(&mut dyn NodeFacts) -> T,
    ) -> T {
        let ((node, answers), question) = (&mut *self.0.borrow_mut(), format!("{question:?}"));
        let Some(node) = node else {
            let noted = answers.get(&question).map(T::deserialize);
            return noted.and_then(Result::ok).unwrap_or_default();
        };
        let answer = live(*node);
        answers.insert(question, serde_json::json!(answer));
        answer
    }
}

impl NodeFacts for Asked<'_> {
    fn home(&self, cgroup: CgroupId) -> Option<CgroupId> {
        self.ask(("home", cgroup), |it| it.home(cgroup))
    }
    fn path(&mut self, cgroup: CgroupId) -> Option<String> {
        self.ask(("path", cgroup), |it| it.path(cgroup))
    }
    fn is_in_a_pod(&mut self, cgroup: CgroupId) -> bool {
        self.ask(("in a pod", cgroup), |it| it.is_in_a_pod(cgroup))
    }
    fn is_first_process(&mut self, cgroup: CgroupId, at: Time) -> bool {
        self.ask(("first", cgroup, at), |it| it.is_first_process(cgroup, at))
    }
    fn container(&self, cgroup: CgroupId) -> Option<(CgroupId, bool)> {
        self.ask(("container", cgroup), |it| it.container(cgroup))
    }
    fn is_frozen(&self, cgroup: CgroupId) -> bool {
        self.ask(("frozen", cgroup), |it| it.is_frozen(cgroup))
    }
    fn note_listener(&mut self, netns: u32, at: SocketAddr, of: CgroupId) -> Option<Time> {
        self.ask(("started", of), |it| it.note_listener(netns, at, of))
    }
    fn owner(&self, to: &Destination) -> Option<CgroupId> {
        self.ask(("owner", to), |it| it.owner(to))
    }
    fn might_own(&self, to: &Destination) -> bool {
        self.ask(("might own", to), |it| it.might_own(to))
    }
    fn waiting(&self, to: &Destination) -> Option<u32> {
        self.ask(("waiting", to), |it| it.waiting(to))
    }
    fn overflows(&mut self, to: &Destination, span: Span) -> Option<Overflows> {
        self.ask(("overflows", to, span.start), |it| it.overflows(to, span))
    }
}
