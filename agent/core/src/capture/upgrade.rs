//! Brings a probe of format 1 up to date, once, as it is read.

use serde::Deserialize;

use crate::event::{Anchor, HangUp, Part, Probe, Seen, Segment, Split, State, Wait, Work};

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldProbe {
    route: OldPath,
}

/// The fields that format 2 no longer has.
#[derive(Default, Deserialize)]
#[serde(default)]
struct OldPath {
    parts: Vec<OldPart>,
    /// The shares of the path before the read, and on threads that had other work.
    before_read: Split,
    shared: Split,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct OldPart {
    /// That no throttling in the pod can have brought it about.
    sure: bool,
}

/// `text` is the record from which `probe` was read.
pub fn from_format_1(probe: &mut Probe, text: &str) -> serde_json::Result<()> {
    let old = serde_json::from_str::<OldProbe>(text)?.route;
    let parts = match old.parts.is_empty() {
        true => parts_of_totals(probe, &old),
        false => {
            let parts = probe.critical_path.parts.iter().zip(&old.parts);
            Vec::from_iter(parts.map(|(part, old)| (*part, old.sure)))
        }
    };
    let parts = Part::sum(parts.into_iter().map(|(part, is_sure)| Part {
        seen: match (is_sure, part.work, part.state) {
            (true, _, State::Blocked | State::Queued) => Seen::Outside,
            (false, Work::Ahead, State::Running) => Seen::Pile,
            _ => Seen::Nothing,
        },
        ..part
    }));
    let path = &mut probe.critical_path;
    let was_read_late = path.anchor == Anchor::Reply && probe.read_ns > Some(probe.end_ns);
    path.hang_up = was_read_late.then(|| HangUp {
        watched: false,
        ran_ns: Split::of(&parts, |part| part.work == Work::Own).running_ns,
    });
    path.served_ahead = parts.iter().any(|part| part.seen == Seen::Pile).into();
    path.parts = parts;
    Ok(())
}

/// The first captures have no parts. Each comes with whether it is sure.
fn parts_of_totals(probe: &Probe, old: &OldPath) -> Vec<(Part, bool)> {
    let path = &probe.critical_path;
    // Those captures put lost records down to whatever came next.
    if probe.lossy {
        let unknown = Part::new(Work::Own, State::Unknown, path.time.total_ns());
        return vec![(unknown, false)];
    }
    let early = probe.exec.map_or(Work::Ahead, |_| Work::Start);
    let own = path.time.minus(old.before_read).minus(old.shared);
    let mut parts = Vec::new();
    for (work, time) in [
        (early, old.before_read),
        (Work::Shared, old.shared),
        (Work::Own, own),
    ] {
        let awake = time.parts(work).into_iter();
        parts.extend(awake.filter(|it| it.state != State::Blocked).map(|part| {
            let is_its_own = matches!(work, Work::Own | Work::Start);
            let for_others = part.state != State::Queued || time.queued_ns > time.throttled_ns;
            (part, is_its_own && for_others)
        }));
    }

    let waits = Vec::from_iter((path.segments.iter()).filter(|it| it.state == State::Blocked));
    let is_early = |it: &Segment| it.at_ns < old.before_read.total_ns();
    // Each of these may be one of many that throttling made necessary.
    let may_repeat = |it: &Segment| is_early(it) || it.wait == Some(Wait::Timer);
    let longest = (waits.iter().filter(|it| may_repeat(it))).max_by_key(|it| it.len_ns);
    let ended = matches!(path.anchor, Anchor::Reply | Anchor::Resumed);
    let mut unlisted_ns = path.time.blocked_ns;
    for wait in &waits {
        let work = if is_early(wait) { early } else { Work::Own };
        let part = Part {
            wait: wait.wait,
            peer: wait.peer,
            behind_lock: wait.behind_lock,
            ..Part::new(work, State::Blocked, wait.len_ns)
        };
        let is_known = ended || wait.wait == Some(Wait::Timer) || wait.peer.is_some();
        parts.push((
            part,
            is_known && (!may_repeat(wait) || Some(wait) == longest),
        ));
        unlisted_ns = unlisted_ns.saturating_sub(wait.len_ns);
    }
    let unlisted = Part::new(Work::Own, State::Blocked, unlisted_ns);
    parts.push((unlisted, ended && waits.is_empty()));
    parts
}
