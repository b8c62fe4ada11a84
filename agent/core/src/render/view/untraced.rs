//! The pods of a workload that a report knows nothing of.

use crate::{
    event::{Untraced, WhyUntraced},
    render::words::{count, some_of},
};

/// For the answer, which must not read as that of the whole workload. It starts with a space.
pub fn in_the_answer(all: &[Untraced]) -> String {
    match all
        .iter()
        .fold(0, |sum: u64, it| sum.saturating_add(it.count))
    {
        _ if all.is_empty() => String::new(),
        0 => " Part of the workload may have gone unseen.".into(),
        1 => " 1 other pod was not traced.".into(),
        pods => format!(" {pods} other pods were not traced."),
    }
}

pub fn note(untraced: &Untraced) -> String {
    let Untraced { pods, .. } = untraced;
    let which = match untraced.count == pods.len() as u64 {
        true => some_of(pods.iter().cloned()),
        false => count(untraced.count, "pod"),
    };
    let node = untraced.node.as_deref().unwrap_or_default();
    match untraced.why {
        WhyUntraced::NodeFailed if pods.is_empty() => {
            format!("Tracing broke off on node {node}, so its pods were seen for only part of the time.")
        }
        WhyUntraced::NodeFailed => {
            format!("Tracing failed on node {node}, so nothing is known of {which}.")
        }
        WhyUntraced::PastTheCap => format!(
            "The pods are on more nodes than --max-nodes, so those of the worst pods were taken. That leaves out {which}."
        ),
        WhyUntraced::NotFound => format!(
            "Their nodes were traced, but not {which}. A pod that comes later is followed only if its workload was there at the start."
        ),
        WhyUntraced::NotListed => {
            "The API server stopped listing the pods, so a new one on another node would have been missed.".into()
        }
    }
}
