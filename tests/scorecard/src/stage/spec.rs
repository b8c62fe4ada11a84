//! The manifest of a scenario's pod, for `--pod-spec`.

use anyhow::Result;
use serde_json::{Value, json};

use super::{APP_PORT, Stage};
use crate::scenario::Probe;
use crate::variables::fill;

impl Stage<'_> {
    pub(super) fn manifest(&self) -> Result<Value> {
        let (scenario, pod) = (self.scenario, &self.pods.pod.spec);
        let mut probe = match scenario.probe {
            Probe::Command(words) => {
                let env = self.app_site()?.env;
                let command = Vec::from_iter(words.iter().map(|word| fill(word, &env)));
                json!({"exec": {"command": command}})
            }
            Probe::Tcp => json!({"tcpSocket": {"port": APP_PORT}}),
            Probe::Grpc => json!({"grpc": {"port": APP_PORT}}),
            _ => json!({"httpGet": {"port": APP_PORT, "path": scenario.probe_path()}}),
        };
        probe["timeoutSeconds"] = json!(scenario.timeout_s.unwrap_or(1));
        probe["periodSeconds"] = json!(scenario.period_ms.div_ceil(1000));
        // Only a liveness probe kills, and the stage kills only where it has one.
        let role = scenario.liveness.map_or("readinessProbe", |liveness| {
            probe["initialDelaySeconds"] = json!(liveness.initial_delay_s);
            probe["failureThreshold"] = json!(liveness.failure_threshold);
            "livenessProbe"
        });
        let container = |name, millicores: Option<u64>| {
            let limits = millicores.map_or(json!({}), |it| json!({"cpu": format!("{it}m")}));
            json!({"name": name, "resources": {"limits": limits}})
        };
        let mut containers = vec![container("app", Some(scenario.millicores))];
        let env = (scenario.env.iter()).map(|(name, value)| json!({"name": name, "value": value}));
        containers[0]["env"] = env.collect();
        if let Some((name, millicores)) = scenario.other_container() {
            containers.insert(0, container(name, millicores));
        }
        containers[0][role] = probe;
        Ok(json!({
            "apiVersion": "v1",
            "kind": "Pod",
            "metadata": {"namespace": pod.namespace, "name": pod.name},
            "spec": {"containers": containers},
        }))
    }
}
