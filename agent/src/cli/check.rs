//! `throttletrace check`

use anyhow::Result;
use serde::Serialize;

use super::{args::Node, exit::Exit, output};
use crate::{
    kernel::{Hooked, Tracer, preflight},
    node::{self, hierarchy::Hierarchy},
    requirement::UnmetRequirement,
    session::idle,
};
use throttletrace_core::render::wrap;

#[derive(Clone, Copy, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
enum Status {
    Ok,
    /// Tracing works, with less.
    Limited,
    Failed,
    Skipped,
}

#[derive(Serialize)]
struct Check {
    name: String,
    status: Status,
    detail: String,
    remedy: Option<String>,
}

impl Check {
    fn of(name: &str, found: Result<String, UnmetRequirement>) -> Self {
        match found {
            Ok(detail) => Self {
                name: name.into(),
                status: Status::Ok,
                detail,
                remedy: None,
            },
            Err(unmet) => Self {
                name: name.into(),
                status: Status::Failed,
                detail: unmet.problem,
                remedy: Some(unmet.remedy),
            },
        }
    }

    fn of_hook(hooked: &Hooked) -> Self {
        let refused: String = hooked
            .refused
            .iter()
            .map(|(names, why)| format!("; not {names}: {why}"))
            .collect();
        let name = format!("hook: {}", hooked.fact);
        match hooked.using.clone() {
            Ok(Some(using)) => Self::of(&name, Ok(using + &refused)),
            Ok(None) => Self {
                status: Status::Limited,
                ..Self::of(&name, Ok(format!("{}{refused}", hooked.if_missing)))
            },
            Err(unmet) => Self::of(&name, Err(unmet)),
        }
    }

    fn of_rehearsal(tracer: &Tracer) -> Self {
        let (status, detail) = match &tracer.untried {
            None => (
                Status::Ok,
                "the hooks saw a probe of our own over loopback".into(),
            ),
            Some(why) => (
                Status::Limited,
                format!("no probe could be sent over loopback: {why}"),
            ),
        };
        Self {
            status,
            ..Self::of("trial probe", Ok(detail))
        }
    }

    fn of_idling(hierarchy: &Hierarchy, tracer: &mut Tracer) -> Self {
        const NAME: &str = "recorder's idle tier";
        match idle::check(hierarchy, tracer) {
            Ok(how) => Self::of(NAME, Ok(how)),
            Err(why) => Self {
                status: Status::Limited,
                ..Self::of(NAME, Ok(format!("a recorder would rest instead: {why}")))
            },
        }
    }

    fn text(&self) -> String {
        let status = match self.status {
            Status::Ok => "ok",
            Status::Limited => "limited",
            Status::Failed => "FAILED",
            Status::Skipped => "skipped",
        };
        let lead = format!("{status:8} {:25}", self.name);
        let remedy = self
            .remedy
            .as_ref()
            .map(|remedy| wrap(&" ".repeat(lead.len()), remedy));
        wrap(&lead, &self.detail) + &remedy.unwrap_or_default()
    }
}

fn checks(flags: &Node) -> Vec<Check> {
    let host_root = flags.host_root();
    let btf = preflight::read_btf(flags.btf.as_deref()).map(|source| {
        let from = source.file.map(|file| format!(", from {}", file.display()));
        format!(
            "{} KiB of kernel types{}",
            source.bytes.len() / 1024,
            from.unwrap_or_default()
        )
    });
    let hierarchy = Hierarchy::find(&host_root);
    let cgroups = hierarchy.as_ref().map_err(Clone::clone).map(|found| {
        format!(
            "{}, with the cpu controller at {}",
            found.mode.name(),
            found.mount_point().display()
        )
    });
    let mut checks = vec![
        Check::of("privileges", preflight::privileges()),
        Check::of("lockdown", preflight::lockdown(&host_root)),
        Check::of("clock", preflight::clock()),
        Check::of("BTF", btf),
    ];
    let can_load = checks.iter().all(|check| check.status == Status::Ok);
    checks.push(Check::of("cgroup mode", cgroups));
    let names = Check::of("pod names", node::check_names(&host_root));
    checks.push(if names.status == Status::Ok {
        names
    } else {
        Check {
            status: Status::Limited,
            ..names
        }
    });

    let mut choice = flags.choice();
    choice.may_idle = true;
    match can_load.then(|| Tracer::load(&choice, false)) {
        Some(Ok(mut tracer)) => {
            checks.extend(tracer.hooked.iter().map(Check::of_hook));
            checks.extend(
                tracer
                    .unmet()
                    .is_none()
                    .then(|| Check::of_rehearsal(&tracer)),
            );
            checks.extend(hierarchy.map(|it| Check::of_idling(&it, &mut tracer)));
        }
        Some(Err(error)) => {
            let unmet = error.downcast().unwrap_or_else(|other| {
                UnmetRequirement::new(format!("{other:#}"), "`check -v` shows more.")
            });
            checks.push(Check::of("hooks", Err(unmet)));
        }
        None => checks.push(Check {
            status: Status::Skipped,
            ..Check::of("hooks", Ok("mend the above first".into()))
        }),
    }
    checks
}

pub fn run(flags: &Node, json: bool) -> Result<Exit> {
    let checks = checks(flags);
    let ready = checks.iter().all(|check| check.status != Status::Failed);
    let text = if json {
        serde_json::to_string_pretty(&serde_json::json!({ "ready": ready, "checks": checks }))?
            + "\n"
    } else {
        let verdict = if ready {
            "Ready to trace."
        } else {
            "Not ready to trace."
        };
        format!(
            "{}\n{verdict}\n",
            checks.iter().map(Check::text).collect::<String>()
        )
    };
    output::print(std::io::stdout(), &text)?;
    Ok(if ready { Exit::Done } else { Exit::Error })
}
