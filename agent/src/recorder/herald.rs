//! Turns a pod's history into Warnings, on a thread of its own: neither a slow API server nor a
//! slow disk may hold up the other, or tracing.

use std::{
    collections::BTreeSet,
    io,
    sync::{Arc, Mutex, PoisonError},
    thread,
    time::{Duration, SystemTime},
};

use anyhow::{Context, Result};
use tokio::{
    sync::{mpsc, oneshot, watch},
    task::{JoinSet, spawn_blocking},
    time::timeout,
};

use super::{history::Past, saver::LastSaved};
use crate::cluster::{
    api::{Api, Config, Fault},
    warnings,
};
use throttletrace_core::{
    analysis::Analysis,
    capture::Flaws,
    event::{Incident, Trigger},
    render::Warning,
    units::Time,
};

/// Waiting to be judged. It exceeds what a node may post at once.
const MAX_QUEUED: usize = 512;
/// Waiting for the API server.
const MAX_POSTING: usize = 512;
/// For the incident to reach the disk, so that it can be named.
const SAVE_WAIT: Duration = Duration::from_secs(5);
const LAST_WAIT: Duration = Duration::from_secs(3);

pub struct Trouble {
    /// Whose it is, and whether it is a kill.
    pub about: Incident,
    pub uid: String,
    pub past: Past,
    /// Of the incident that it is part of. None in the pause after one.
    pub since: Option<Time>,
    pub saved: watch::Receiver<LastSaved>,
}

pub enum Notice {
    /// With the object that it is on.
    Posted(String),
    /// An Event will never be posted.
    Lost,
    /// What stands in the way, the first time that it does.
    Hindered(String),
}

/// Passes each kind of hindrance on only once.
struct Teller {
    tell: Box<dyn Fn(Notice) + Send + Sync>,
    told: Mutex<BTreeSet<Hindrance>>,
}

#[derive(PartialEq, Eq, PartialOrd, Ord)]
enum Hindrance {
    /// With the status, if it answered.
    Server(Option<u16>),
    TooMany,
    Unreadable,
}

impl Teller {
    fn once(&self, kind: Hindrance, text: String) {
        let mut told = self.told.lock().unwrap_or_else(PoisonError::into_inner);
        if told.insert(kind) {
            (self.tell)(Notice::Hindered(text));
        }
    }

    fn fault(&self, fault: &Fault) {
        let next = match fault.code() {
            Some(401 | 403) => "Give the recorder the role that deploy/recorder.yaml has",
            None | Some(408 | 429 | 500..) => "Each is tried again for 5 minutes",
            Some(_) => "It is not tried again",
        };
        self.once(Hindrance::Server(fault.code()), format!("{fault}. {next}"));
    }

    fn too_many(&self) {
        let why = "this node has had too many lately".into();
        self.once(Hindrance::TooMany, why);
        (self.tell)(Notice::Lost);
    }
}

pub struct Herald {
    troubles: mpsc::Sender<Trouble>,
    teller: Arc<Teller>,
    done: oneshot::Receiver<()>,
}

impl Herald {
    pub fn start(config: Config, tell: impl Fn(Notice) + Send + Sync + 'static) -> Result<Self> {
        let (troubles, queue) = mpsc::channel(MAX_QUEUED);
        let (finished, done) = oneshot::channel();
        let teller = Arc::new(Teller {
            tell: Box::new(tell),
            told: Mutex::default(),
        });
        let runtime = tokio::runtime::Builder::new_current_thread()
            .enable_all()
            .build()?;
        let work = run(config, queue, teller.clone());
        thread::Builder::new()
            .name("herald".into())
            .spawn(move || {
                runtime.block_on(work);
                let _ = finished.send(());
            })
            .context("cannot start a thread to post Events")?;
        Ok(Self {
            troubles,
            teller,
            done,
        })
    }

    /// Never waits.
    pub fn submit(&self, trouble: Trouble) {
        if self.troubles.try_send(trouble).is_err() {
            self.withhold();
        }
    }

    /// Counts one that the node has no room for.
    pub fn withhold(&self) {
        self.teller.too_many();
    }

    /// Gives what is under way a moment to be posted.
    pub async fn finish(self) {
        drop(self.troubles);
        let _ = timeout(LAST_WAIT, self.done).await;
    }
}

async fn run(config: Config, mut queue: mpsc::Receiver<Trouble>, teller: Arc<Teller>) {
    let api = Api::new(config);
    let mut posting = JoinSet::new();
    while let Some(trouble) = queue.recv().await {
        while posting.try_join_next().is_some() {}
        match &api {
            Err(fault) => {
                teller.once(Hindrance::Server(None), fault.to_string());
                (teller.tell)(Notice::Lost);
            }
            Ok(_) if posting.len() >= MAX_POSTING => teller.too_many(),
            Ok(api) => match judge(trouble).await {
                Ok((verdict, trouble)) => {
                    posting.spawn(post(api.clone(), verdict, trouble, teller.clone()));
                }
                Err(error) => {
                    let why = format!("the pod's history cannot be read: {error}");
                    teller.once(Hindrance::Unreadable, why);
                    (teller.tell)(Notice::Lost);
                }
            },
        }
    }
    while posting.join_next().await.is_some() {}
}

/// The history is let go here, as the API server may take minutes.
async fn judge(mut trouble: Trouble) -> io::Result<(Warning, Trouble)> {
    let work = move || {
        let mut analysis = Analysis::default();
        std::mem::take(&mut trouble.past).replay(&trouble.about, |event| {
            analysis.push(event);
            Ok(())
        })?;
        Ok((Warning::of(&analysis.finish(&Flaws::default())), trouble))
    };
    spawn_blocking(work).await?
}

async fn post(api: Api, verdict: Warning, mut trouble: Trouble, teller: Arc<Teller>) {
    let time = SystemTime::now();
    let note = verdict.note(&whereabouts(trouble.since, &mut trouble.saved).await);
    let warning = warnings::Warning {
        namespace: trouble.about.namespace.unwrap_or_default(),
        pod: trouble.about.pod.unwrap_or_default(),
        uid: trouble.uid,
        time,
        reason: verdict.reason,
        action: match trouble.about.trigger {
            Trigger::Restart => "ExplainKill",
            _ => "ExplainFailures",
        },
        note,
        instance: rustix::system::uname().nodename().to_string_lossy().into(),
    };
    let tell = |on: Option<String>| (teller.tell)(on.map_or(Notice::Lost, Notice::Posted));
    warning.post(&api, |fault| teller.fault(fault), tell).await;
}

/// It names only a file that has been written.
async fn whereabouts(since: Option<Time>, saved: &mut watch::Receiver<LastSaved>) -> String {
    if since.is_some() {
        let is_saved = |last: &LastSaved| last.as_ref().map(|(at, _)| *at) >= since;
        let _ = timeout(SAVE_WAIT, saved.wait_for(is_saved)).await;
    }
    match (since, &*saved.borrow()) {
        (Some(since), Some((at, name))) if since == *at => format!("Incident: {name}"),
        (None, Some((_, name))) => format!("This repeat is not saved. Last incident: {name}"),
        _ => "No incident has been saved; the recorder's log says why.".into(),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn only_a_file_that_was_written_is_named() {
        let first = Some((Time(1), "first.jsonl".to_owned()));
        for (since, last, ending) in [
            (Some(Time(1)), first.clone(), "Incident: first.jsonl"),
            (None, first.clone(), "not saved. Last incident: first.jsonl"),
            (Some(Time(2)), first, "log says why."),
            (None, None, "log says why."),
        ] {
            let mut saved = watch::channel(last).1;
            let said = whereabouts(since, &mut saved).await;
            assert!(said.ends_with(ending), "{said}");
        }
    }
}
