//! What the script draws, as JSON. `assets/types.d.ts` describes it.
//!
//! Times are whole microseconds since the start of tracing. Long series hold differences, which
//! are shorter to write.

use std::collections::BTreeMap;

use anyhow::Result;
use serde_json::{Value, json};

use crate::{
    escape::printable,
    event::Segment,
    render::view::{
        claim::Claim, endings, failures::explanation, section::Section, verdict::timed,
    },
    report::{Container, Doubt, Lane, ProbeReport, Report, Timeline, Track},
    units::{Span, Time},
};

fn us(ns: u64) -> u64 {
    ns / 1000
}

struct Encoder<'a> {
    report: &'a Report,
    timeline: &'a Timeline,
}

/// Safe inside a `<script>`: with no `<`, nothing in it can end the element or open a comment.
pub fn json(report: &Report, timeline: &Timeline, sections: &[Section<'_>]) -> Result<String> {
    let encoder = Encoder { report, timeline };
    let containers = sections.iter().map(|it| encoder.container(&it.container));
    let mut data = json!({
        "start": printable(&report.start),
        "length": encoder.at(timeline.traced.1),
        "fullFrom": timeline.full_from.map(|time| encoder.at(time)),
        "lossy": encoder.union(timeline.lossy.clone()),
    });
    data["containers"] = containers.collect();
    Ok(serde_json::to_string(&data)?.replace('<', r"\u003c"))
}

impl Encoder<'_> {
    fn at(&self, time: Time) -> u64 {
        us(time.since(self.timeline.traced.0))
    }

    /// Each start and end in turn, as its distance from the one before.
    fn union(&self, mut spans: Vec<Span>) -> Vec<u64> {
        spans.sort_by_key(|span| span.start);
        spans.dedup_by(|next, kept| {
            let touches = next.start <= kept.end;
            if touches {
                kept.end = kept.end.max(next.end);
            }
            touches
        });
        let edges = spans.iter().flat_map(|span| [span.start, span.end]);
        differences(edges.map(|time| self.at(time)))
    }

    fn container(&self, group: &Container<'_>) -> Value {
        let tracks = (group.instances.iter()).filter_map(|it| self.timeline.tracks.get(&it.id));
        let mut lanes: BTreeMap<Lane, Vec<Span>> = BTreeMap::new();
        for (lane, spans) in tracks.clone().flat_map(|track| &track.windows) {
            lanes.entry(*lane).or_default().extend(spans);
        }
        let stalled = self.union(lanes.values().flatten().copied().collect());
        let lanes = lanes.into_iter().map(|(lane, spans)| {
            json!({ "cpu": lane.cpu, "estimated": lane.unplaced, "edges": self.union(spans) })
        });
        let restarts = (group.restarts.iter())
            .map(|it| json!({ "at": self.at(it.at), "reason": endings::reason(it).short() }));
        let worst = self.report.paths.worst(group.probes.iter().copied());
        let is_worst = |probe: &&ProbeReport| worst.is_some_and(|(it, _)| std::ptr::eq(it, *probe));
        let mut container = json!({
            "label": printable(&group.latest.label()),
            "worst": group.probes.iter().position(is_worst),
            "stalled": stalled,
        });
        // `json!` would copy these.
        container["lanes"] = lanes.collect();
        container["instances"] = tracks.map(|track| self.instance(track)).collect();
        container["restarts"] = restarts.collect();
        container["probes"] = group.probes.iter().map(|probe| self.probe(probe)).collect();
        container
    }

    fn instance(&self, track: &Track) -> Value {
        let first_ns = track.usage.first().map_or(0, |(_, ns)| *ns);
        let used = track
            .usage
            .iter()
            .map(|(_, ns)| us(ns.saturating_sub(first_ns)));
        let limits = track.limits.iter().map(|(from, limit)| {
            json!({ "from": self.at(*from), "millicores": limit.map(|limit| limit.millicores()) })
        });
        json!({
            "from": self.at(track.life.0),
            "to": self.at(track.life.1),
            "readAt": differences(track.usage.iter().map(|(at, _)| self.at(*at))),
            "used": differences(used),
            "limits": limits.collect::<Value>(),
        })
    }

    fn probe(&self, probe: &ProbeReport) -> Value {
        let path = self.report.paths.of(probe);
        let time = timed(probe);
        let untimed_ns = path.map_or(probe.time.total_ns.saturating_sub(time.total_ns()), |it| {
            it.timer_start_ns
        });
        let segments = path.iter().flat_map(|path| &path.segments);
        let cause = probe.outcome.is_failure().then(|| Claim::cause(probe));
        json!({
            "at": self.at(probe.at),
            "start": probe.start,
            "title": printable(&probe.title()),
            "outcome": probe.outcome,
            "failed": probe.outcome.is_failure(),
            "nearMiss": probe.near_miss,
            "status": probe.status,
            "streak": probe.streak(),
            "duration": us(probe.duration_ns),
            "deadline": probe.deadline_ns.map(us),
            "deadlineAssumed": probe.doubts.contains(&Doubt::AssumedDeadline),
            "timerStart": us(untimed_ns),
            "overlap": us(probe.overlap_ns),
            "total": us(probe.time.total_ns),
            "time": {
                "starting": us(untimed_ns),
                "throttled": us(time.throttled_ns),
                "queued": us(time.queued_ns),
                "running": us(time.running_ns),
                "blocked": us(time.blocked_ns),
                "unknown": us(time.unknown_ns),
            },
            "cause": cause.map(|it| json!({ "text": it.to_string(), "sureness": it.sureness })),
            "explanation": printable(&explanation(probe)),
            "segments": segments.map(segment).collect::<Value>(),
        })
    }
}

fn segment(segment: &Segment) -> Value {
    let mut fields = vec![
        json!(us(segment.at_ns)),
        json!(us(segment.len_ns)),
        json!(segment.state),
        json!(segment.thread),
    ];
    if segment.wait.is_some() || segment.behind_lock {
        fields.extend([
            json!(segment.wait),
            json!(segment.peer),
            json!(segment.behind_lock),
        ]);
    }
    fields.into()
}

/// A value that falls, as only a damaged capture's can, counts as standing still.
fn differences(values: impl Iterator<Item = u64>) -> Vec<u64> {
    let mut last = 0;
    let rise = |value: u64| {
        let rise = value.saturating_sub(last);
        last += rise;
        rise
    };
    values.map(rise).collect()
}
