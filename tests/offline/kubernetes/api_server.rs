//! etcd and kube-apiserver, on the loopback of a network namespace of their own. There is no node.

use std::fs;
use std::process::Command;

use anyhow::{Result, ensure};
use serde_json::{Value, json};
use tempfile::TempDir;
use throttletrace_tests::clock::sleep_ms;
use throttletrace_tests::netns::Netns;
use throttletrace_tests::product::{self, Finished, Running};

const ADDRESS: &str = "https://127.0.0.1:6443";
const START_SECONDS: u32 = 300;

/// The server's certificate is its own CA. `user.crt` has no extensions, so it is of version 1.
const KEYS: &str = "set -e
for key in server user; do openssl ecparam -genkey -name prime256v1 -noout -out $key.key; done
openssl req -x509 -key server.key -subj /CN=test -addext subjectAltName=IP:127.0.0.1 -out server.crt
openssl req -new -key user.key -subj /CN=user/O=throttletrace-users |
    openssl x509 -req -CA server.crt -CAkey server.key -out user.crt";

/// A user's token. It has the form of a JWT that expires in 2286, as kubectl's OIDC client wants.
pub const TOKEN: &str = "e30.eyJleHAiOjk5OTk5OTk5OTl9.e30";

const API_SERVER: &str = "exec kube-apiserver --etcd-servers=http://127.0.0.1:2379 \
    --bind-address=127.0.0.1 --advertise-address=192.0.2.1 --endpoint-reconciler-type=none \
    --service-cluster-ip-range=10.96.0.0/24 --tls-cert-file=server.crt --tls-private-key-file=server.key \
    --client-ca-file=server.crt --token-auth-file=tokens --authorization-mode=RBAC \
    --service-account-issuer=https://test.invalid --service-account-key-file=server.crt \
    --service-account-signing-key-file=server.key --disable-admission-plugins=ServiceAccount \
    --feature-gates=MutatingAdmissionPolicy=true --runtime-config=admissionregistration.k8s.io/v1beta1=true \
    --enable-priority-and-fairness=false --watch-cache=false 2>apiserver.log";

pub struct ApiServer {
    /// Dropping them ends them.
    services: Vec<Running>,
    pub netns: Netns,
    pub dir: TempDir,
}

impl ApiServer {
    pub fn start() -> Result<Self> {
        let mut server = Self {
            services: Vec::new(),
            netns: Netns::new()?,
            dir: TempDir::new()?,
        };
        server.sh(KEYS)?.exits(0)?;
        let tokens = format!("admin,admin,1,system:masters\n{TOKEN},user,2,throttletrace-users\n");
        server.write("tokens", &tokens)?;
        server.add_user("admin", json!({ "token": "admin" }))?;
        for service in ["exec etcd --data-dir=etcd 2>etcd.log", API_SERVER] {
            let mut command = server.command(service)?;
            let running = server.netns.enter(|| Running::spawn(&mut command))?;
            server.services.push(running);
        }
        let ready = "kubectl get --raw /readyz && kubectl get namespace default";
        for _ in 0..START_SECONDS / 2 {
            sleep_ms(2000);
            if server.services.iter_mut().any(Running::has_ended) {
                break;
            }
            if server.sh(ready)?.exits(0).is_ok() {
                return Ok(server);
            }
        }
        anyhow::bail!("it did not start:\n{}", server.sh("tail *.log")?.stdout)
    }

    /// Writes the kubeconfig `name`.
    pub fn add_user(&self, name: &str, credentials: Value) -> Result<()> {
        let cluster = json!({ "server": ADDRESS, "certificate-authority": "server.crt" });
        let config = json!({
            "current-context": "it",
            "contexts": [{ "name": "it", "context": { "cluster": "it", "user": "it" } }],
            "clusters": [{ "name": "it", "cluster": cluster }],
            "users": [{ "name": "it", "user": credentials }],
        });
        self.write(name, &config.to_string())
    }

    pub fn write(&self, name: &str, text: &str) -> Result<()> {
        Ok(fs::write(self.dir.path().join(name), text)?)
    }

    fn command(&self, script: &str) -> Result<Command> {
        let mut command = product::piped("/bin/sh");
        command
            .args(["-c", script])
            .current_dir(&self.dir)
            .env_clear();
        command
            .env("PATH", super::path()?)
            .env("HOME", self.dir.path());
        command
            .env("KUBECONFIG", "admin")
            .env("PRODUCT", product::binary()?);
        Ok(command)
    }

    pub fn spawn(&self, script: &str) -> Result<Running> {
        let mut command = self.command(script)?;
        self.netns.enter(|| Running::spawn(&mut command))
    }

    /// Runs a script beside the server, as its administrator.
    pub fn sh(&self, script: &str) -> Result<Finished> {
        self.spawn(script)?.wait()
    }

    pub fn json(&self, script: &str) -> Result<Value> {
        Ok(serde_json::from_str(&self.sh(script)?.exits(0)?.stdout)?)
    }

    pub fn create(&self, objects: &[Value]) -> Result<()> {
        ensure!(!objects.is_empty());
        let list = json!({ "apiVersion": "v1", "kind": "List", "items": objects });
        self.write("new.json", &list.to_string())?;
        self.sh("kubectl create --validate=false -f new.json")?
            .exits(0)
            .map(drop)
    }
}
