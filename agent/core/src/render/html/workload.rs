//! A workload's section: its fix, a row for each pod, and all its pods on one timeline.

use maud::{Markup, html};

use super::{advice, parts::text};
use crate::{
    escape::printable,
    render::{
        view::{
            View,
            workload::{Replicas, short_name},
        },
        words::{count, duration, time_of_day},
    },
    report::{Container, Reason, Timeline},
    units::{Span, Time},
};

const MAX_LANES: usize = 40;
/// A lane shows how much of each of this many slices was stalled.
const SLICES: u64 = 240;
const MAX_MARKS: usize = 400;

pub fn section(view: &View, workload: &Replicas, timeline: &Timeline, all: &[Container]) -> Markup {
    let traced = timeline.traced.0.to(timeline.traced.1);
    let pods = &workload.facts.pods;
    let lane_of = |pod: &String| {
        let is_its =
            |it: &&Container| workload.facts.has(it) && it.latest.names.pod.as_ref() == Some(pod);
        lane(&Vec::from_iter(all.iter().filter(is_its)), timeline, traced)
    };
    html! {
        section.workload {
            h2 { (text(&workload.label)) }
            @if view.lacks(workload) { p.verdict { (text(&workload.verdict)) } }
            @for pattern in &workload.patterns { p { (text(pattern)) } }
            @for fixes in &workload.fixes { (advice::fixes(fixes)) }
            h3 { "Its pods" }
            (advice::table(&workload.rows))
            table.lanes {
                caption.muted {
                    "From " (text(&view.start)) " for " (duration(traced.len_ns())) ". Grey is when a container was traced, and "
                    "orange how much of the time it was stalled. A dot is a failed probe, and a bar a restart."
                    @if pods.len() > MAX_LANES { " It leaves out " (count((pods.len() - MAX_LANES) as u64, "pod")) "." }
                }
                @for pod in pods.iter().take(MAX_LANES) {
                    tr { th scope="row" { (text(short_name(workload.facts, pod))) } td { (lane_of(pod)) } }
                }
            }
        }
    }
}

/// The share of each slice in which any CPU of any of these containers was throttled.
fn stalled(containers: &[&Container], timeline: &Timeline, traced: Span) -> Vec<f64> {
    let instances = containers.iter().flat_map(|it| &it.instances);
    let tracks = instances.filter_map(|it| timeline.tracks.get(&it.id));
    let mut spans = Vec::from_iter(tracks.flat_map(|it| it.windows.values().flatten().copied()));
    spans.sort_by_key(|it| it.start);
    let slice_ns = traced.len_ns().div_ceil(SLICES).max(1);
    let (mut shares, mut counted_to) = (vec![0.0; SLICES as usize], traced.start);
    for span in spans {
        let (mut from, end) = (span.start.max(counted_to), span.end.min(traced.end));
        while from < end {
            let slice = from.since(traced.start) / slice_ns;
            let to = end.min(traced.start.plus((slice + 1).saturating_mul(slice_ns)));
            if let Some(share) = shares.get_mut(slice as usize) {
                *share += to.since(from) as f64 / slice_ns as f64;
            }
            from = to;
        }
        counted_to = counted_to.max(end);
    }
    shares
}

fn lane(containers: &[&Container], timeline: &Timeline, traced: Span) -> Markup {
    let share = |ns: u64| format!("{:.2}%", ns as f64 * 100.0 / traced.len_ns().max(1) as f64);
    let x = |time: Time| share(time.since(traced.start));
    let percent = |share: f64| format!("{:.2}%", share * 100.0);
    let failures = Vec::from_iter(containers.iter().flat_map(|it| it.failures()));
    let ends = containers.iter().flat_map(|it| &it.restarts);
    let ends = Vec::from_iter(ends.filter(|it| it.reason != Reason::Stopped));
    let summary = format!(
        "{}, {}",
        count(failures.len() as u64, "failed probe"),
        count(ends.len() as u64, "restart")
    );
    let shares = stalled(containers, timeline, traced);
    html! {
        svg role="img" aria-label=(summary) {
            @for instance in containers.iter().flat_map(|it| &it.instances) {
                rect.life x=(x(instance.setup.life.start)) width=(share(instance.setup.life.len_ns())) height="100%" {}
            }
            @for (slice, share) in shares.iter().enumerate().filter(|it| *it.1 > 0.0) {
                rect.stalled x=(percent(slice as f64 / SLICES as f64)) width=(percent(1.0 / SLICES as f64))
                    y=(percent(1.0 - share * 0.6)) height=(percent(share * 0.6)) {}
            }
            @for probe in failures.iter().step_by(failures.len().div_ceil(MAX_MARKS).max(1)) {
                circle cx=(x(probe.at)) cy="20%" r="3.5" {
                    title { (printable(time_of_day(&probe.start))) " " (printable(&probe.title())) }
                }
            }
            @for end in ends.iter().take(MAX_MARKS) {
                rect.end x=(x(end.at)) width="3" height="100%" {
                    title { (printable(time_of_day(&end.time))) " " (end.reason.name()) }
                }
            }
        }
    }
}
