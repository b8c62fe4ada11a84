//! Decides when to ask the API server about which pod, and asks.

use std::{collections::BTreeMap, time::Duration};

use futures_util::{StreamExt, stream};
use tokio::{
    sync::mpsc::{Receiver, Sender, error::TryRecvError},
    time::{Instant, sleep, timeout_at},
};

use super::{
    api::{Api, Fault},
    witness::Witness,
};
use throttletrace_core::{event::Event, units::CgroupId};

const PODS_AT_ONCE: usize = 4;
/// kubelet posts its events and statuses a little after the fact, so trouble is asked about twice.
const AFTER_TROUBLE: [Duration; 2] = [Duration::from_secs(1), Duration::from_secs(3)];
/// How long a removed pod may still be asked about.
const LINGER: Duration = Duration::from_secs(10);

pub struct Schedule {
    /// With none, a pod is asked about once, and again only after trouble.
    pub period: Option<Duration>,
    /// Spares a server that is in trouble, and its audit log.
    pub after_fault: Duration,
    pub pods_a_round: usize,
    pub between_rounds: Duration,
}

/// Each pod goes by one of its cgroups.
pub enum Order {
    Meet(CgroupId, Box<Witness>),
    Trouble(CgroupId),
    Forget(CgroupId),
}

pub enum News {
    Heard(Vec<Event>),
    RoundOver,
}

struct Case {
    witness: Box<Witness>,
    /// The soonest first.
    due: Vec<Instant>,
    /// A kill cannot wait behind the first reading of every spec.
    is_urgent: bool,
    expires: Option<Instant>,
}

impl Case {
    /// Asks, and settles when to ask again.
    async fn poll(&mut self, api: Result<&Api, &Fault>, schedule: &Schedule) -> Vec<Event> {
        let (events, has_failed) = self.witness.poll(api).await;
        let now = Instant::now();
        self.due.drain(..self.due.len().min(1));
        match has_failed {
            true => (self.due, self.is_urgent) = (vec![now + schedule.after_fault], false),
            false => self.due.extend(schedule.period.map(|period| now + period)),
        }
        events
    }
}

fn file(order: Order, cases: &mut BTreeMap<CgroupId, Case>) {
    let now = Instant::now();
    match order {
        Order::Meet(id, witness) => {
            cases.entry(id).or_insert(Case {
                witness,
                due: vec![now],
                is_urgent: false,
                expires: None,
            });
        }
        Order::Trouble(id) => {
            if let Some(case) = cases.get_mut(&id) {
                let [soon, last] = AFTER_TROUBLE.map(|wait| now + wait);
                let first = case.due.first().map_or(soon, |due| soon.min(*due));
                (case.due, case.is_urgent) = (vec![first, last], true);
            }
        }
        Order::Forget(id) => {
            (cases.entry(id)).and_modify(|case| case.expires = Some(now + LINGER));
        }
    }
}

/// Ends when nobody listens, or with one more round once `orders` is closed.
pub async fn run(
    connect: impl FnOnce() -> Result<Api, Fault>,
    schedule: &Schedule,
    mut orders: Receiver<Order>,
    news: Sender<News>,
) -> Option<()> {
    let mut cases = BTreeMap::new();
    file(orders.recv().await?, &mut cases);
    let api = connect();
    while !news.is_closed() {
        let is_last = loop {
            match orders.try_recv() {
                Ok(order) => file(order, &mut cases),
                Err(error) => break error == TryRecvError::Disconnected,
            }
        };
        let now = Instant::now();
        cases.retain(|_, case| case.expires.is_none_or(|expires| now < expires));
        let is_due = |case: &&mut Case| is_last || case.due.first().is_some_and(|at| *at <= now);
        let mut due = Vec::from_iter(cases.values_mut().filter(is_due));
        due.sort_by_key(|case| (!case.is_urgent, case.due.first().copied()));
        let mut answers = stream::iter(due.into_iter().take(schedule.pods_a_round))
            .map(|case| case.poll(api.as_ref(), schedule))
            .buffer_unordered(PODS_AT_ONCE);
        while let Some(events) = answers.next().await {
            news.send(News::Heard(events)).await.ok()?;
        }
        drop(answers);
        news.send(News::RoundOver).await.ok()?;
        if is_last {
            break;
        }
        sleep(schedule.between_rounds).await;
        let order = match cases.values().filter_map(|case| case.due.first()).min() {
            Some(at) => timeout_at(*at, orders.recv()).await.ok().flatten(),
            None => orders.recv().await,
        };
        order.into_iter().for_each(|order| file(order, &mut cases));
    }
    Some(())
}
