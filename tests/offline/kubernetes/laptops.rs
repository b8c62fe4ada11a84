//! The plugin connects wherever kubectl does, and leaves no kubectl behind.

use std::fs;
use std::io::{self, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::unix::fs::PermissionsExt;
use std::process::Command;
use std::thread;

use anyhow::{Context, Result, ensure};
use rustix::process::{Pid, kill_process_group};
use serde_json::{Value, json};
use throttletrace_tests::clock::wait_until;
use throttletrace_tests::ensure_eq;
use throttletrace_tests::product::{self, Running, Signal};

use super::api_server::{ApiServer, TOKEN};
use crate::plugin::{Laptop, sample_in_two};

/// It resolves nowhere, so only a proxy can reach it.
const FAR: &str = "http://api.cluster.invalid";

fn command(laptop: &Laptop, server: Option<Value>) -> Result<Command> {
    let (dir, file) = (laptop.dir.path(), laptop.dir.path().join("config"));
    if let Some(server) = server {
        let mut config: Value = serde_json::from_slice(&fs::read(&file)?)?;
        config["clusters"][0]["cluster"] = server;
        fs::write(file, config.to_string())?;
    }
    let mut command = product::piped(dir.join("kubectl-throttletrace"));
    command
        .env_clear()
        .current_dir(dir)
        .args(["api", "--capture=saved.jsonl"]);
    command
        .env("PATH", super::path()?)
        .env("KUBECONFIG", "missing:config");
    command.env("HOME", dir).env("TMPDIR", dir);
    Ok(command)
}

/// Joins each client to `server`, whatever name it asks for.
fn socks5(server: SocketAddr) -> Result<SocketAddr> {
    let relay = move |mut client: TcpStream| -> io::Result<u64> {
        let mut skip = |count: usize| {
            let mut bytes = vec![0; count];
            (&client)
                .read_exact(&mut bytes)
                .map(|()| usize::from(bytes[count - 1]))
        };
        skip(2).and_then(&mut skip)?;
        (&client).write_all(&[5, 0])?;
        skip(5).and_then(|name| skip(name + 2))?;
        client.write_all(&[5, 0, 0, 1, 0, 0, 0, 0, 0, 0])?;
        let mut server = TcpStream::connect(server)?;
        let (mut from, mut to) = (client.try_clone()?, server.try_clone()?);
        thread::spawn(move || io::copy(&mut from, &mut to));
        let copied = io::copy(&mut server, &mut client);
        client.shutdown(std::net::Shutdown::Both).and(copied)
    };
    let listener = TcpListener::bind("127.0.0.1:0")?;
    let address = listener.local_addr()?;
    thread::spawn(move || {
        for client in listener.incoming().flatten().take(200) {
            thread::spawn(move || relay(client));
        }
    });
    Ok(address)
}

#[test]
#[ignore = "needs kubectl"]
fn proxies_and_server_paths_are_as_kubectl_takes_them() -> Result<()> {
    for case in ["no scheme", "socks5", "loopback", "path"] {
        let laptop = Laptop::new(|_| {})?;
        let mock = laptop.server.address;
        let (prefix, server, proxy) = match case {
            "no scheme" => (FAR, json!({ "server": FAR }), mock.to_string()),
            "socks5" => {
                let proxy = format!("socks5://{}", socks5(mock)?);
                (
                    "",
                    json!({ "server": FAR, "proxy-url": proxy }),
                    String::new(),
                )
            }
            // As a proxy the mock would get the whole URL, and not know it.
            "loopback" => (
                "",
                json!({ "server": format!("http://{mock}") }),
                format!("http://{mock}"),
            ),
            _ => (
                "/k8s/c-1",
                json!({ "server": format!("http://{mock}/k8s/c-1") }),
                String::new(),
            ),
        };
        laptop.server.cluster().prefix = prefix;
        let mut command = command(&laptop, Some(server))?;
        command.envs([("HTTP_PROXY", &proxy), ("HTTPS_PROXY", &proxy)]);
        let finished = product::run(command.env("NO_PROXY", ".other.invalid,"))?;
        finished.exits(0).context(case)?;
        laptop.saved_a_whole_capture()?;
        laptop.deleted_its_pod()?;
    }
    Ok(())
}

#[test]
#[ignore = "needs kubectl"]
fn a_port_forward_goes_through_kubectl_or_the_proxy_that_it_would_use() -> Result<()> {
    let fleet = crate::fleet::fleet(&[("api-1", "api", "hurt")])?;
    let (near, proxy) = (fleet.address, socks5(fleet.address)?);
    let mut config: Value = serde_json::from_slice(&fs::read(fleet.kubeconfig())?)?;
    for server in [
        json!({ "server": format!("http://{near}/k8s/c-1") }),
        json!({ "server": FAR, "proxy-url": format!("socks5://{proxy}") }),
    ] {
        config["clusters"][0]["cluster"] = server;
        fs::write(fleet.kubeconfig(), config.to_string())?;
        let mut command = fleet.command("top");
        command
            .env("PATH", super::path()?)
            .env("HOME", fleet.dir.path());
        product::run(&mut command)?.exits(0)?.prints(&["1 hurt"])?;
    }
    Ok(())
}

/// Whether a process has the laptop's folder among its arguments, as kubectl and its watchdog do.
fn has_processes(laptop: &Laptop) -> Result<bool> {
    let folder = format!("{}/throttletrace-", laptop.dir.path().display());
    let arguments = |entry: fs::DirEntry| fs::read_to_string(entry.path().join("cmdline")).ok();
    let mut all = fs::read_dir("/proc")?.flatten().filter_map(arguments);
    Ok(all.any(|it| it.contains(&folder)))
}

fn socket_folder(laptop: &Laptop) -> Result<Option<fs::DirEntry>> {
    let mut entries = fs::read_dir(&laptop.dir)?.flatten();
    Ok(entries.find(|it| {
        it.file_name()
            .to_string_lossy()
            .starts_with("throttletrace-")
    }))
}

#[test]
#[ignore = "needs kubectl"]
fn kubectl_lasts_until_the_pod_is_deleted_and_no_longer() -> Result<()> {
    for signal in [Signal::INT, Signal::HUP, Signal::TERM, Signal::KILL] {
        let (most, end) = sample_in_two();
        let laptop = Laptop::new(|it| (it.log, it.log_after_deletion) = (most, Some(end)))?;
        let running = Running::tracing_as_job(&mut command(&laptop, None)?)?;
        let folder = socket_folder(&laptop)?.context("it has no socket")?;
        ensure_eq!(folder.metadata()?.permissions().mode() & 0o777, 0o700);
        ensure!(has_processes(&laptop)?, "it runs no kubectl");
        if signal == Signal::KILL {
            running.signal(signal)?;
        } else {
            let job = Pid::from_raw(running.pid().try_into()?).context("no id")?;
            kill_process_group(job, signal)?;
            let finished = running.wait()?;
            laptop.deleted_its_pod().context(finished.stderr.clone())?;
            // SIGTERM ends kubectl too, and the sample has no numbers to go on from.
            if signal != Signal::TERM {
                finished.exits(0)?;
                laptop.saved_a_whole_capture()?;
            }
        }
        wait_until("kubectl and its socket are gone", || {
            Ok(!has_processes(&laptop)? && socket_folder(&laptop)?.is_none())
        })?;
    }
    Ok(())
}

#[test]
#[ignore = "needs kubectl"]
fn a_server_that_is_down_gets_kubectls_reason() -> Result<()> {
    let laptop = Laptop::new(|_| {})?;
    let closed = socket2::Socket::new(socket2::Domain::IPV4, socket2::Type::STREAM, None)?;
    closed.bind(&SocketAddr::from(([127, 0, 0, 1], 0)).into())?;
    let address = closed.local_addr()?.as_socket().context("no address")?;
    let server = json!({ "server": format!("http://{address}") });
    let finished = product::run(&mut command(&laptop, Some(server))?)?;
    finished
        .exits(1)?
        .says(&["cannot log in", "connection refused"])?;
    ensure_eq!(finished.stderr.lines().count(), 2, "{}", finished.stderr);
    Ok(())
}

const HELPER: &str = r#"echo run >>runs; printf 'Your code: ' >&2
echo '{"apiVersion":"client.authentication.k8s.io/v1","kind":"ExecCredential","status":{"token":"'$0'"}}'"#;

/// An OIDC provider whose one reply serves both for discovery and for a refresh.
fn issuer(server: &ApiServer) -> Result<String> {
    let listener = server
        .netns
        .enter(|| Ok(TcpListener::bind("127.0.0.1:0")?))?;
    let url = format!("http://{}", listener.local_addr()?);
    let body =
        json!({ "token_endpoint": url, "access_token": "unused", "id_token": TOKEN }).to_string();
    let head = "HTTP/1.1 200 OK\r\nConnection: close\r\nContent-Type: application/json";
    let reply = format!("{head}\r\nContent-Length: {}\r\n\r\n{body}", body.len());
    thread::spawn(move || {
        for mut client in listener.incoming().flatten().take(8) {
            let asked = client.read(&mut [0; 4096]);
            let _ = asked.and_then(|_| client.write_all(reply.as_bytes()));
            let _ = io::copy(&mut client, &mut io::sink());
        }
    });
    Ok(url)
}

/// With only the roles of deploy/rbac-view.yaml, `top` gets as far as the node, of which there is none.
pub fn a_viewer_may_ask_and_may_run_nothing(server: &ApiServer) -> Result<()> {
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    let set_up = format!(
        r#"set -e; kubectl create -f {deploy}/rbac-view.yaml
        kubectl run recorder -n throttletrace --image=it --overrides='{{"spec":{{"nodeName":"node1"}}}}' \
            --labels=app.kubernetes.io/name=throttletrace,app.kubernetes.io/component=recorder -- --plugin-port=9791
        kubectl patch pod recorder -n throttletrace --subresource=status -p '{{"status":{{"phase":"Running"}}}}'"#
    );
    server.sh(&set_up)?.exits(0)?;
    let viewer =
        json!({ "token": "admin", "as": "viewer", "as-groups": ["throttletrace-viewers"] });
    server.add_user("viewer", viewer)?;
    let run = |command: &str| {
        server.sh(&format!(
            "KUBECONFIG=viewer PATH=$PATH:$PWD kubectl {command}"
        ))
    };
    (run("throttletrace top -A")?.exits(1)?)
        .prints(&["default/pod/api", "a node did not answer"])?
        .says(&["node node1 did not answer", "not found"])?;
    for right in [
        "create pods",
        "create pods --subresource=exec",
        "get pods --subresource=exec",
        "get secrets",
    ] {
        let said = run(&format!("auth can-i -n throttletrace {right}"))?.stdout;
        ensure_eq!(said, "no\n", "{right}");
    }
    server
        .sh("kubectl delete rolebinding throttletrace-view -n throttletrace")?
        .exits(0)?;
    wait_until("it is refused", || {
        Ok(run("throttletrace top -A")?
            .stderr
            .contains("rbac-view.yaml"))
    })
}

/// With only the roles of deploy/rbac-plugin.yaml, it makes its pod and deletes it.
pub fn each_kind_of_credentials_works(server: &ApiServer) -> Result<()> {
    let deploy = concat!(env!("CARGO_MANIFEST_DIR"), "/../deploy");
    let set_up = format!(
        "kubectl apply -f {deploy}/namespace.yaml -f {deploy}/rbac-plugin.yaml && ln -s $PRODUCT kubectl-throttletrace"
    );
    server.sh(&set_up)?.exits(0)?;
    let spec = json!({ "nodeName": "node1", "containers": [{ "name": "app", "image": "app" }] });
    let metadata = json!({ "name": "api" });
    server.create(&[
        json!({ "apiVersion": "v1", "kind": "Pod", "metadata": metadata, "spec": spec }),
    ])?;
    let helper = json!({
        "apiVersion": "client.authentication.k8s.io/v1",
        "interactiveMode": "Never",
        "command": "sh",
        "args": ["-c", HELPER, TOKEN],
    });
    let oidc =
        json!({ "idp-issuer-url": issuer(server)?, "client-id": "it", "refresh-token": "it" });
    let users = [
        (
            json!({ "auth-provider": { "name": "oidc", "config": oidc } }),
            "Starting pod",
        ),
        (
            json!({ "client-certificate": "user.crt", "client-key": "user.key" }),
            "Starting pod",
        ),
        (json!({ "exec": helper }), "Your code: Starting pod"),
    ];
    for (credentials, said) in users {
        server.add_user("user", credentials)?;
        let mut running =
            server.spawn("KUBECONFIG=user PATH=$PATH:$PWD exec kubectl throttletrace api")?;
        running.wait_for_line(|line| line.starts_with(said))?;
        running
            .signal(Signal::INT)?
            .exits(1)?
            .says(&["before tracing began"])?;
    }
    ensure_eq!(server.sh("cat runs")?.stdout, "run\n", "runs of the helper");
    let pods = server.json("kubectl get pods -n throttletrace -o json")?;
    let pods = pods["items"].as_array().context("no list")?;
    // The node has no kubelet to end them, and yet none stays Terminating.
    ensure!(pods.is_empty(), "{pods:#?}");
    Ok(())
}
