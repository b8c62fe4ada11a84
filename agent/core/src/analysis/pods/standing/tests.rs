use super::*;
use crate::{
    analysis::pods::follow::PodAnalysis,
    event::{Ending, Event, Limit, LimitChange, Probe},
    testing::{APP, POD, Story, late, probe_spec, split, wall, with_probes, with_spec},
    units::MS,
};

const LIVENESS: &[ProbeRole] = &[ProbeRole::Liveness];

/// That many seconds go by, in which it uses that many millicores.
fn later(mut story: Story, seconds: u64, millicores: u64) -> Story {
    story.counters.usage_ns.get_or_insert(0);
    for event in &mut story.events {
        if let Event::Tick(tick) = event {
            (tick.counters.iter_mut()).for_each(|it| it.usage_ns = it.usage_ns.or(Some(0)));
        }
    }
    for _ in 0..seconds / 10 {
        story = story.tick();
        story.now = story.now.plus(10 * SECOND);
        story.counters.usage_ns = story.counters.usage_ns.map(|ns| ns + millicores * 10 * MS);
    }
    story.tick()
}

fn follow(story: &Story) -> Standings {
    let (mut pod, mut standings) = (PodAnalysis::default(), Standings::default());
    for mut event in story.events.iter().cloned() {
        match &mut event {
            Event::Tick(tick) => standings.advance(tick),
            Event::Cgroup(cgroup) => cgroup.started = Some(Time(0)),
            _ => {}
        }
        let mut findings = Findings::new();
        pod.push(event, &mut findings);
        standings.add(POD, &findings);
    }
    standings
}

fn seen(story: &Story) -> Seen {
    follow(story).view().containers.remove(0)
}

fn standing(story: &Story) -> (Standing, Option<Gap>) {
    (seen(story).standing, seen(story).gap)
}

fn calm() -> Story {
    later(with_spec(LIVENESS), 70, 20).passing("/healthz", 2)
}

#[test]
fn harmless_needs_all_of_it_to_have_been_seen() {
    assert_eq!(standing(&calm()), (Standing::Harmless, None));
    let lost = |story: Story| {
        let (at, wall) = (story.now, wall(story.now));
        story.then(Event::Tick(Tick {
            at,
            wall,
            lost: 1,
            ..Tick::default()
        }))
    };
    let unfinished = Probe {
        ending: Ending::Open,
        end_ns: 5 * MS,
        reply_ns: None,
        ..late(split(0, 0, 5, 0))
    };
    let mut unhurried = later(Story::pod(), 70, 20).passing("/healthz", 1500);
    (unhurried.events).retain(|it| !matches!(it, Event::Window(_)));
    let mut readiness = probe_spec(ProbeRole::Readiness);
    readiness.path = Some("/ready".into());
    let two_probes = with_probes(vec![probe_spec(ProbeRole::Liveness), readiness]);
    for (story, gap) in [
        (
            with_spec(LIVENESS).passing("/healthz", 2),
            Gap::RecorderIsNew,
        ),
        (lost(calm()), Gap::RecordsLost),
        (unhurried, Gap::ResultNotKnown),
        (later(with_spec(&[]), 70, 99), Gap::HasNoProbes),
        (later(with_spec(LIVENESS), 70, 20), Gap::ProbeNotSeen),
        (later(Story::pod(), 70, 20), Gap::ProbeNotSeen),
        (later(calm(), 340, 20), Gap::ProbeNotSeen),
        (
            later(two_probes, 70, 20).passing("/healthz", 2),
            Gap::ProbeNotSeen,
        ),
        (
            later(Story::pod(), 70, 20).probe(unfinished),
            Gap::ResultNotKnown,
        ),
    ] {
        let found = standing(&story);
        assert!(found == (Standing::Unknown, Some(gap)), "{gap:?} {found:?}");
    }
    let recovered = later(lost(calm()), 340, 20).passing("/healthz", 2);
    assert_eq!(standing(&recovered), (Standing::Harmless, None));
}

#[test]
fn at_risk_is_what_a_report_calls_so() {
    let busy = || later(later(calm(), 60, 95), 120, 10);
    for story in [busy(), calm().passing("/healthz", 700)] {
        let (seen, report) = (seen(&story), story.report());
        let risk = Container::all(&report)[0].risk().unwrap();
        let advised = seen.figures.advised.map(|it| it.millicores);
        assert_eq!(seen.standing, Standing::AtRisk);
        assert_eq!(advised, risk.is_of_the_limit.then(|| with_room(100)));
    }
    assert_eq!(seen(&busy()).figures.used_millicores, Some(95));
}

#[test]
fn a_hurt_container_has_the_reports_limit_until_it_is_raised() {
    let hurt = || calm().timeout("/healthz", 1200, 130, 0);
    let report = hurt().report();
    let advised = |story: &Story| {
        let mut standings = follow(story);
        standings.advise(&report);
        let seen = standings.view().containers.remove(0);
        assert_eq!(seen.standing, Standing::Hurt);
        seen.figures.advised.map(|it| it.millicores)
    };
    let limit = report.advice.iter().find(|it| it.fix == Fix::CpuLimit);
    assert_eq!(advised(&hurt()), Some(limit.unwrap().millicores.unwrap()));
    let raise = LimitChange {
        at: hurt().now,
        cgroup: APP,
        limit: Some(Limit {
            quota_us: 100_000,
            period_us: 100_000,
            burst_us: 0,
        }),
    };
    assert_eq!(advised(&hurt().then(Event::Limit(raise))), None);
}

#[test]
fn a_pod_that_has_gone_stays_for_five_minutes_if_it_was_hurt() {
    let left = |story: Story, seconds: u64| {
        let mut standings = follow(&story);
        standings.depart(POD);
        let at = story.now.plus(seconds * SECOND);
        standings.advance(&Tick {
            at,
            ..Tick::default()
        });
        standings.view().containers.len()
    };
    let hurt = || calm().timeout("/healthz", 1200, 130, 0);
    assert_eq!(
        [left(calm(), 40), left(hurt(), 290), left(hurt(), 340)],
        [0, 1, 0]
    );
}

#[test]
fn a_port_that_is_not_open_yet_is_no_harm() {
    let refused = Probe {
        ending: Ending::Refused,
        end_ns: MS,
        ..late(split(0, 0, 0, 0))
    };
    let starting = || later(with_spec(&[ProbeRole::Readiness]), 70, 20).probe(refused.clone());
    assert_eq!(
        standing(&starting()),
        (Standing::Unknown, Some(Gap::Starting))
    );
    let up = || starting().passing("/healthz", 2);
    assert_eq!(standing(&up()), (Standing::Harmless, None));
    assert_eq!(standing(&up().probe(refused.clone())).0, Standing::Hurt);
}
