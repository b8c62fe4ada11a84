//! An API server on loopback that knows the pod shop/api and runs debug pods.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::thread;

use anyhow::Result;
use serde_json::{Value, json};
use throttletrace_tests::clock::wait_until;

use crate::SAMPLE;

pub type Reply = (u16, Value);

pub fn refusal(code: u16, message: &str) -> Reply {
    (
        code,
        json!({ "kind": "Status", "status": "Failure", "code": code, "message": message }),
    )
}

pub fn debug_pod_in(state: Value) -> Reply {
    (
        200,
        json!({ "status": { "containerStatuses": [{ "state": state }] } }),
    )
}

/// What it answers, and what it was asked.
pub struct Cluster {
    /// Answers for the pod that the sample capture traces too.
    pub subject: Reply,
    pub events: Reply,
    pub creation: Reply,
    pub debug_pod: Reply,
    pub log: String,
    /// The end of the log, which comes only once the pod is deleted.
    pub log_after_deletion: Option<String>,
    /// What the next requests for the log get, the last first, as after a rotation.
    pub earlier_logs: Vec<String>,
    /// This many debug pods are refused for their CPU request.
    pub out_of_cpu: usize,
    /// That of each debug pod.
    pub cpu_requests: Vec<Value>,
    /// What comes before the path of each request.
    pub prefix: &'static str,
    pub may_resize: bool,
    /// A resize to this is refused.
    pub forbidden_limit: &'static str,
    /// What else there is, by the last word of its path.
    pub others: Vec<(&'static str, Reply)>,
    /// The limit of each resize, with the request's query.
    pub resizes: Vec<(Value, String)>,
    /// What a listing of the pods of shop gives, and the query of the last one.
    pub replicas: Vec<Value>,
    pub listed_with: String,
    /// For a debug pod on that node, in the place of `log`.
    pub logs_by_node: Vec<(String, String)>,
    /// The last debug pod, and all of them.
    pub created: Option<Value>,
    pub made: Vec<Value>,
    pub deleted: Vec<String>,
}

impl Default for Cluster {
    fn default() -> Self {
        let container = json!({
            "name": "app",
            "env": [{ "name": "KEY", "value": "hunter2" }],
            "livenessProbe": { "httpGet": { "port": 8080, "path": "/a$$b?key=hunter2" } },
            "readinessProbe": { "exec": { "command": ["check", "--password=hunter2"] } },
        });
        let pod = json!({
            "metadata": { "name": "api", "namespace": "shop", "uid": traced_uid() },
            "spec": { "nodeName": "node1", "containers": [container] },
        });
        Self {
            subject: (200, pod),
            events: (200, json!({ "items": [] })),
            creation: (201, json!({})),
            debug_pod: debug_pod_in(json!({ "running": {} })),
            log: SAMPLE.into(),
            log_after_deletion: None,
            earlier_logs: Vec::new(),
            out_of_cpu: 0,
            cpu_requests: Vec::new(),
            prefix: "",
            may_resize: true,
            forbidden_limit: "",
            others: Vec::new(),
            resizes: Vec::new(),
            replicas: Vec::new(),
            listed_with: String::new(),
            logs_by_node: Vec::new(),
            created: None,
            made: Vec::new(),
            deleted: Vec::new(),
        }
    }
}

pub fn records(capture: &str) -> impl Iterator<Item = Value> {
    capture.lines().flat_map(serde_json::from_str)
}

pub fn traced_uid() -> Value {
    let traced = records(SAMPLE).find(|record| record["selected"] == true);
    traced.unwrap_or_default()["pod_uid"].clone()
}

#[derive(Clone)]
pub struct Server {
    pub address: SocketAddr,
    cluster: Arc<Mutex<Cluster>>,
}

impl Server {
    pub fn start(cluster: Cluster) -> Result<Self> {
        const MAX_REQUESTS: usize = 200;
        let listener = TcpListener::bind("127.0.0.1:0")?;
        let server = Self {
            address: listener.local_addr()?,
            cluster: Arc::new(Mutex::new(cluster)),
        };
        let shared = server.clone();
        thread::spawn(move || {
            for connection in listener.incoming().flatten().take(MAX_REQUESTS) {
                let server = shared.clone();
                thread::spawn(move || server.answer(&connection));
            }
        });
        Ok(server)
    }

    pub fn cluster(&self) -> MutexGuard<'_, Cluster> {
        self.cluster.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn answer(&self, mut connection: &TcpStream) -> Result<()> {
        let mut input = BufReader::new(connection);
        let lines = input.by_ref().lines().map_while(Result::ok);
        let head = Vec::from_iter(lines.take_while(|line| !line.is_empty()));
        let length = head.iter().find_map(|line| {
            line.to_lowercase()
                .strip_prefix("content-length: ")?
                .parse()
                .ok()
        });
        let mut body = vec![0; length.unwrap_or(0)];
        input.read_exact(&mut body)?;
        let request = head.first().map_or("", String::as_str);
        let root = format!("{}/api/v1/namespaces/", self.cluster().prefix);
        let words = Vec::from_iter(
            request
                .split([' ', '?'])
                .take(2)
                .flat_map(|word| word.trim_start_matches(&root).split('/')),
        );

        let query = request.split(' ').nth(1).and_then(|it| it.split_once('?'));
        let query = query.map_or("", |it| it.1);

        let mut cluster = self.cluster();
        let (code, reply) = match words[..] {
            ["GET", "shop", "pods", _] => cluster.subject.clone(),
            ["GET", "shop", "pods"] => {
                cluster.listed_with = query.into();
                (200, json!({ "items": cluster.replicas }))
            }
            ["GET", "deploy", "pods", _] => refusal(404, "not found"),
            ["GET", "shop", "events"] => cluster.events.clone(),
            ["POST", .., "selfsubjectaccessreviews"] => {
                (201, json!({ "status": { "allowed": cluster.may_resize } }))
            }
            ["PATCH", "shop", "pods", _, "resize"] => {
                let limit = serde_json::from_slice::<Value>(&body)?[2]["value"].clone();
                let is_allowed = limit != cluster.forbidden_limit;
                cluster.resizes.push((limit, query.into()));
                match is_allowed {
                    true => (200, json!({})),
                    false => refusal(403, "minimum cpu usage per Container is 300m"),
                }
            }
            ["POST", "throttletrace", "pods"] if query == "dryRun=All" => cluster.creation.clone(),
            ["POST", "throttletrace", "pods"] => {
                let pod: Value = serde_json::from_slice(&body)?;
                let requests = &pod["spec"]["containers"][0]["resources"]["requests"];
                cluster.cpu_requests.push(requests["cpu"].clone());
                cluster.made.push(pod.clone());
                cluster.created = Some(pod);
                cluster.creation.clone()
            }
            ["GET", "throttletrace", "pods", _] if cluster.deleted.len() < cluster.out_of_cpu => (
                200,
                json!({ "status": { "phase": "Failed", "reason": "OutOfcpu" } }),
            ),
            ["GET", "throttletrace", "pods", _] => cluster.debug_pod.clone(),
            ["DELETE", "throttletrace", "pods", name] => {
                cluster.deleted.push(name.into());
                (200, json!({}))
            }
            ["GET", "throttletrace", "pods", name, "log"] => {
                let pod = cluster
                    .made
                    .iter()
                    .find(|it| it["metadata"]["name"] == name);
                let is_its =
                    |it: &&(String, String)| pod.is_some_and(|pod| pod["spec"]["nodeName"] == it.0);
                let usual = cluster
                    .logs_by_node
                    .iter()
                    .find(is_its)
                    .map_or(&cluster.log, |it| &it.1)
                    .clone();
                let log = cluster.earlier_logs.pop().unwrap_or(usual);
                let rest =
                    (cluster.log_after_deletion.clone()).filter(|_| !log.starts_with("error"));
                drop(cluster);
                write!(
                    connection,
                    "HTTP/1.1 200 OK\r\nConnection: close\r\n\r\n{log}"
                )?;
                if let Some(rest) = rest {
                    wait_until("it is deleted", || {
                        Ok(self.cluster().deleted.iter().any(|it| it == name))
                    })?;
                    connection.write_all(rest.as_bytes())?;
                }
                return Ok(());
            }
            _ => (cluster.others.iter())
                .find(|it| words.last() == Some(&it.0))
                .map_or(refusal(404, "not found"), |it| it.1.clone()),
        };
        let reply = format!("HTTP/1.1 {code} Mock\r\nConnection: close\r\n\r\n{reply}");
        Ok(connection.write_all(reply.as_bytes())?)
    }
}
