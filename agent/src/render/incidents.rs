//! A list of saved incidents.

use super::words::{STRONG, paint, printable, wrap};
use crate::capture::Saved;

pub fn incidents(incidents: &[Saved]) -> String {
    let entry = |Saved { incident, node, .. }: &Saved| {
        let time = incident.time.get(..19).unwrap_or("?").replace('T', " ");
        let whose = match (&incident.namespace, &incident.pod) {
            (Some(namespace), Some(pod)) => format!("{namespace}/{pod}"),
            _ => incident.cgroup.clone(),
        };
        let place = node
            .as_ref()
            .map_or(String::new(), |node| format!(" on {node}"));
        let title = format!("{time} UTC  {whose}{place}  {}", incident.trigger.phrase());
        let (title, answer) = (
            paint(STRONG, &printable(&title)),
            wrap("  ", &incident.answer),
        );
        format!("{title}\n{answer}  {}\n\n", printable(&incident.file))
    };
    incidents.iter().map(entry).collect()
}
