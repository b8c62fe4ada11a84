//! A container that is at risk, in words.

use crate::{analysis::advice::with_room, render::words::duration, report::Risk};

/// Its use and its margin.
pub fn figures(risk: &Risk) -> String {
    let used = risk.used_millicores;
    let of_the_limit = match risk.limit_millicores {
        Some(limit) => format!("it used {used}m of {limit}m"),
        None => format!("it used {used}m with no limit"),
    };
    let Some(took) = risk.slowest_probe_ns.map(duration) else {
        return of_the_limit;
    };
    match risk.timeout_ns.map(duration) {
        Some(timeout) => format!("{of_the_limit}, and its slowest probe took {took} of {timeout}"),
        None => format!(
            "{of_the_limit}, and its slowest probe took {took} of a timeout that is not known"
        ),
    }
}

pub fn next_step(risk: &Risk) -> String {
    match risk.limit_millicores.filter(|_| risk.is_of_the_limit) {
        Some(limit) => format!(
            "A little more load may fail its probes. Raise its CPU limit from {limit}m to about {}m, and trace again.",
            with_room(limit)
        ),
        None => "A little more delay would fail that probe. Give it a cheaper check, or a longer timeout.".into(),
    }
}
