//! The plugin on a cluster that has nothing of ours yet.

use std::fs;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result, ensure};
use serde_json::json;
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::Signal;
use throttletrace_tests::terminal::Terminal;

use super::api_server::{ApiServer, TOKEN};

const SHIPPED: &str = include_str!("../../../deploy/namespace.yaml");
const PLUGIN: &str = "PATH=$PATH:$PWD/first exec kubectl throttletrace new -n first";

#[test]
fn the_plugin_offers_the_namespace_that_is_shipped() {
    let offered = include_str!("../../../agent/src/cluster/plugin/namespace.yaml");
    assert_eq!(offered, SHIPPED);
}

pub fn the_namespace_is_made_only_with_consent(server: &ApiServer) -> Result<()> {
    let set_up = "set -e; mkdir first; ln -s $PRODUCT first/kubectl-throttletrace
        kubectl create namespace first
        kubectl -n first create rolebinding first --clusterrole=first --user=user
        kubectl create clusterrole first --verb=get,list --resource=pods,events
        kubectl create clusterrole spaces --verb=get --resource=namespaces";
    server.sh(set_up)?.exits(0)?;
    let spec = json!({ "nodeName": "node1", "containers": [{ "name": "app", "image": "app" }] });
    let metadata = json!({ "name": "new", "namespace": "first" });
    server.create(&[
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
    ])?;
    let exists = |name: &str| {
        let found = server.sh(&format!("kubectl get namespace {name}"))?;
        anyhow::Ok(found.status.success())
    };

    server.add_user("tenant", json!({ "token": TOKEN }))?;
    let may_look = "kubectl create clusterrolebinding spaces --clusterrole=spaces --user=user";
    for (grant, said) in [
        ("true", "may not exist yet"),
        (may_look, "you may not make it"),
    ] {
        server.sh(grant)?.exits(0)?;
        let refused = server.sh(&format!("KUBECONFIG=tenant {PLUGIN} --debug-namespace=123"))?;
        let next_steps = [said, "Ask an administrator", "kind: Namespace"];
        refused.exits(1)?.says(&next_steps)?;
    }

    let unasked = server.sh(&format!("{PLUGIN} --debug-namespace=123 --context=it"))?;
    unasked.exits(1)?.says(&["nothing was changed"])?;
    ensure!(!exists("123")?);
    let (_, command) = unasked.stderr.split_once("\n\n").context("no command")?;
    ensure!(
        command.starts_with("kubectl --context it apply"),
        "{command}"
    );
    server.sh(command)?.exits(0)?;
    ensure!(exists("123")?);

    let answer = |keys: &str| {
        let mut terminal = Terminal::open()?;
        let device = fs::read_link(format!("/proc/self/fd/{}", terminal.device.as_raw_fd()))?;
        let device = device.display();
        let running = server.spawn(&format!(
            "THROTTLETRACE_IMAGE=registry.invalid/mine:1 {PLUGIN} <{device} 2>{device}"
        ))?;
        terminal.shows("pod-security.kubernetes.io/enforce: privileged")?;
        terminal.shows("[y/N]")?;
        ensure!(!exists("throttletrace")?);
        terminal.press(keys)?;
        anyhow::Ok((terminal, running))
    };
    let (_terminal, running) = answer("\n")?;
    running.wait()?.exits(1)?;
    let (mut terminal, running) = answer("y\n")?;
    wait_until("it is made", || exists("throttletrace"))?;
    // As the controller manager would.
    (server.sh("kubectl -n throttletrace create serviceaccount default")?).exits(0)?;
    terminal.shows("Starting pod")?;
    let pods = server.json("kubectl get pods -n throttletrace -o json")?;
    let image = &pods["items"][0]["spec"]["containers"][0]["image"];
    ensure_eq!(*image, "registry.invalid/mine:1");
    running.signal(Signal::INT)?.exits(1)?;

    server.write("shipped.yaml", SHIPPED)?;
    let made = server.json("kubectl get namespace throttletrace -o json")?;
    let shipped = server.json("kubectl create --dry-run=client -f shipped.yaml -o json")?;
    let labels = shipped["metadata"]["labels"].as_object();
    for (key, value) in labels.context("no labels")? {
        ensure_eq!(made["metadata"]["labels"][key], *value, "{key}");
    }
    let tidy = "kubectl -n throttletrace delete pods --all --force && \
        kubectl delete clusterrolebinding spaces";
    server.sh(tidy)?.exits(0).map(drop)
}
