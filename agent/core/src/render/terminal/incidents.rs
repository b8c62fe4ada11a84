//! A saved incident, as one entry of a list.

use super::lines::{STRONG, paint, wrap};
use crate::{
    escape::printable,
    event::{Incident, Trigger},
};

pub fn incident(incident: &Incident, node: Option<&str>) -> String {
    let time = incident.time.get(..19).unwrap_or("?").replace('T', " ");
    let whose = match (&incident.namespace, &incident.pod) {
        (Some(namespace), Some(pod)) => format!("{namespace}/{pod}"),
        _ => incident.cgroup.clone(),
    };
    let place = node.map_or(String::new(), |node| format!(" on {node}"));
    let title = format!("{time} UTC  {whose}{place}  {}", incident.trigger.phrase());
    let title = paint(STRONG, &printable(&title));
    let answer = wrap("  ", &incident.answer);
    format!("{title}\n{answer}  {}\n\n", printable(&incident.file))
}

impl Trigger {
    pub fn phrase(self) -> &'static str {
        match self {
            Self::Signal => "on request",
            Self::ProbeFailures => "failed probes",
            Self::Restart => "restart",
            Self::Other => "other",
        }
    }
}
