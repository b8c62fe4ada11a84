//! One piece of a report's advice, and the scenario that follows it. Pure.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use throttletrace_tests::report::{Advice, Report};

use crate::scenario::{Front, Liveness, Neighbour, Probe, Scenario, Sidecar};

#[derive(Clone, Debug, Deserialize, PartialEq, Serialize)]
#[serde(rename_all = "snake_case")]
pub enum Change {
    /// With no container, it is the pod's own.
    Limit {
        container: Option<String>,
        millicores: u64,
    },
    Request(u64),
    Timeout(u64),
    /// The seconds that a start may take.
    Startup(u64),
    /// From `runtime` or `parallelism`.
    Settings(BTreeMap<String, String>),
    /// In the place of an exec.
    TcpProbe,
    /// A `fix` that cannot be applied.
    Other(String),
}

impl Change {
    pub fn first(report: &Report) -> Option<Self> {
        report.advice.first().map(Self::new)
    }

    pub fn new(advice: &Advice) -> Self {
        match (advice.fix.as_str(), advice.millicores, advice.seconds) {
            ("cpu_limit", Some(millicores), _) => Self::Limit {
                container: advice.container.clone(),
                millicores,
            },
            ("cpu_request", Some(millicores), _) => Self::Request(millicores),
            ("timeout", _, Some(seconds)) => Self::Timeout(seconds),
            ("startup_probe", _, Some(seconds)) => Self::Startup(seconds),
            ("runtime" | "parallelism", ..) => Self::Settings(advice.env.clone()),
            ("probe_design", ..) if advice.text.contains("by a tcpSocket probe") => Self::TcpProbe,
            (fix, ..) => Self::Other(fix.into()),
        }
    }

    /// The settings that are known to end the scenario's failures, if there are any.
    pub fn cure(scenario: &Scenario) -> Option<Self> {
        let settings = scenario.cure.iter();
        let settings = settings.map(|&(name, value)| (name.into(), value.into()));
        (!scenario.cure.is_empty()).then(|| Self::Settings(settings.collect()))
    }

    /// That many millicores for whatever holds the scenario's probes up.
    pub fn of_cpu(scenario: &Scenario, millicores: u64) -> Self {
        let container = match scenario.other_container() {
            _ if scenario.neighbour.is_some() => return Self::Request(millicores),
            _ if scenario.pod_limit_only => None,
            Some((other, _)) if scenario.is_of_the_sidecar() => Some(other.into()),
            _ => Some("app".into()),
        };
        Self::Limit {
            container,
            millicores,
        }
    }

    /// Whether it takes the failures for a lack of quota.
    pub fn blames_the_limit(&self) -> bool {
        match self {
            Self::Limit { .. } | Self::Settings(_) => true,
            Self::Other(fix) => fix == "cpu_limit",
            _ => false,
        }
    }

    /// Whether it is `other`, or more of the same.
    pub fn covers(&self, other: &Self) -> bool {
        match (self, other) {
            (
                Self::Limit {
                    container,
                    millicores,
                },
                Self::Limit {
                    container: same,
                    millicores: less,
                },
            ) => container == same && millicores >= less,
            (Self::Request(more), Self::Request(less))
            | (Self::Timeout(more), Self::Timeout(less))
            | (Self::Startup(more), Self::Startup(less)) => more >= less,
            _ => self == other,
        }
    }

    /// `None` if it changes nothing that the scenario has.
    pub fn apply(&self, mut scenario: Scenario) -> Option<Scenario> {
        match *self {
            Self::Limit {
                ref container,
                millicores,
            } => {
                let own = (!scenario.pod_limit_only).then_some("app");
                if container.as_deref() == own {
                    scenario.millicores = millicores;
                } else if container.as_deref() != Some(scenario.other_container()?.0) {
                    return None;
                } else if let Some(front) = scenario.front {
                    let millicores = Some(millicores);
                    scenario.front = Some(Front {
                        millicores,
                        ..front
                    });
                } else {
                    scenario.sidecar = Some(Sidecar {
                        millicores,
                        ..scenario.sidecar?
                    });
                }
            }
            Self::Request(our_request) => match scenario.neighbour {
                Some(neighbour) => {
                    scenario.neighbour = Some(Neighbour {
                        our_request,
                        ..neighbour
                    })
                }
                None => scenario.request_millicores = Some(our_request),
            },
            Self::Timeout(seconds) => scenario.timeout_s = Some(seconds),
            Self::TcpProbe => scenario.probe = Probe::Tcp,
            Self::Startup(seconds) => {
                scenario.liveness?;
                (scenario.probes, scenario.period_ms) = (seconds.try_into().ok()?, 1000);
                scenario.liveness = Some(Liveness {
                    initial_delay_s: 1,
                    failure_threshold: scenario.probes,
                });
            }
            Self::Settings(ref settings) if !settings.is_empty() => {
                let defaults = scenario.recipe().map_or(&[][..], |recipe| recipe.env);
                let mut env = scenario.env.to_vec();
                for (name, value) in settings {
                    let had = defaults.iter().chain(&env).rfind(|had| had.0 == name);
                    let value = match had.filter(|_| name.ends_with("_OPTIONS")) {
                        Some((_, options)) => format!("{options} {value}"),
                        None => value.clone(),
                    };
                    // A scenario is `Copy`, and a run makes only a few of these.
                    env.push((name.clone().leak(), value.leak()));
                }
                scenario.env = env.leak();
            }
            Self::Settings(_) | Self::Other(_) => return None,
        }
        Some(scenario)
    }
}

impl fmt::Display for Change {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Limit {
                container,
                millicores,
            } => {
                let whose = container.as_deref().unwrap_or("the pod");
                write!(f, "{millicores}m for {whose}")
            }
            Self::Request(millicores) => write!(f, "a request of {millicores}m"),
            Self::Timeout(seconds) => write!(f, "a timeout of {seconds} s"),
            Self::Startup(seconds) => write!(f, "{seconds} s to start"),
            Self::TcpProbe => f.write_str("a TCP probe"),
            Self::Settings(settings) if settings.is_empty() => f.write_str("a setting"),
            Self::Settings(settings) => {
                let pairs = settings
                    .iter()
                    .map(|(name, value)| format!("`{name}={value}`"));
                f.write_str(&Vec::from_iter(pairs).join(" "))
            }
            Self::Other(fix) => write!(f, "`{fix}`"),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::scenario::{Server, Truth};

    const STORY: Scenario = Scenario {
        env: &[("NODE_OPTIONS", "--a"), ("GOMEMLIMIT", "9MiB")],
        ..Scenario::new("story", Server::Node, Truth::Harmless)
    };

    #[test]
    fn options_are_appended_and_other_variables_replaced() {
        let cure = &[("NODE_OPTIONS", "--b"), ("GOMEMLIMIT", "1GiB")];
        let change = Change::cure(&Scenario { cure, ..STORY }).unwrap();
        let env = BTreeMap::from_iter(change.apply(STORY).unwrap().env.iter().copied());
        assert_eq!(
            [env["NODE_OPTIONS"], env["GOMEMLIMIT"]],
            ["--a --b", "1GiB"]
        );
    }

    #[test]
    fn a_limit_goes_only_to_the_container_that_it_names() {
        for (container, applied) in [(Some("app"), Some(300)), (Some("db"), None), (None, None)] {
            let change = Change::Limit {
                container: container.map(Into::into),
                millicores: 300,
            };
            assert_eq!(change.apply(STORY).map(|it| it.millicores), applied);
        }
    }
}
