//! Servers that others wrote: where each comes from, how it starts, and what it is asked.

#[derive(Clone, Copy, Debug, Eq, Hash, PartialEq)]
pub enum Package {
    Caddy,
    Prometheus,
    Express,
    Gunicorn,
    Uvicorn,
    Tomcat,
    Nginx,
    Redis,
}

#[derive(Clone, Copy, Debug)]
pub enum Source {
    Conda(&'static [&'static str]),
    Npm(&'static str),
    /// xtask unpacks it in this entry of the cache.
    Debian(&'static str),
}

/// In `command` and `config`, `${NAME}` stands for a variable of the server's environment.
#[derive(Clone, Copy, Debug)]
pub struct Recipe {
    pub source: Source,
    /// A line for the shell. `PREFIX` is where the package is, and `DIR` is an empty folder.
    pub command: &'static str,
    /// A file of `servers/third-party/`, which is filled in as `${DIR}/config`.
    pub config: Option<&'static str>,
    pub health_path: &'static str,
    /// A path that asks the scenario's other pod.
    pub deep_path: &'static str,
    /// The ordinary route.
    pub work_path: &'static str,
}

const PYTHON: Source = Source::Conda(&[
    "python=3.12",
    "gunicorn=25.3.0",
    "flask=3.1.3",
    "uvicorn=0.54.0",
    "uvloop=0.22.1",
    "httptools=0.9.0",
    "fastapi-core=0.136.3",
]);

impl Package {
    pub fn recipe(self) -> Recipe {
        let recipe = |source, command| Recipe {
            source,
            command,
            config: None,
            health_path: "/healthz",
            deep_path: "/ready",
            work_path: "/work",
        };
        match self {
            Self::Caddy => Recipe {
                config: Some("Caddyfile"),
                work_path: "/orders.json",
                ..recipe(
                    Source::Conda(&["caddy=2.11.2"]),
                    r#""${PREFIX}/bin/caddy" run --adapter caddyfile --config config"#,
                )
            },
            Self::Prometheus => Recipe {
                config: Some("prometheus.yaml"),
                health_path: "/-/healthy",
                deep_path: "/api/v1/query?query=up",
                work_path: "/api/v1/query_range?start=0&end=5000&step=1&query=sum(sin(vector(time())))",
                ..recipe(
                    Source::Conda(&["prometheus=2.34.0"]),
                    r#""${PREFIX}/bin/prometheus" --config.file=config --query.max-concurrency=64 --web.listen-address=:${PORT}"#,
                )
            },
            Self::Express => recipe(
                Source::Npm("express@5.1.0"),
                r#"env NODE_PATH="${PREFIX}/node_modules" "${NODE}" "${SERVERS}/third-party/express-app.js""#,
            ),
            Self::Gunicorn => recipe(
                PYTHON,
                r#""${PREFIX}/bin/python" -m gunicorn --no-control-socket --bind :${PORT} flask_app:app"#,
            ),
            Self::Uvicorn => recipe(
                PYTHON,
                r#""${PREFIX}/bin/python" -m uvicorn --host 0.0.0.0 --port ${PORT} fastapi_app:app"#,
            ),
            Self::Tomcat => Recipe {
                health_path: "/health",
                ..recipe(
                    Source::Debian("scorecard-tomcat10"),
                    r#""${JAVA}" -XX:-UsePerfData -Xmx256m -cp "${CLASSES}:${PREFIX}/usr/share/java/*" TomcatApp"#,
                )
            },
            Self::Nginx => Recipe {
                config: Some("nginx.conf"),
                work_path: "/orders.json",
                ..recipe(
                    Source::Conda(&["nginx=1.31.1"]),
                    r#""${PREFIX}/sbin/nginx" -e stderr -p "${DIR}" -c config"#,
                )
            },
            Self::Redis => recipe(
                Source::Conda(&["redis-server=8.8.0"]),
                r#""${PREFIX}/bin/redis-server" --port ${PORT} --protected-mode no --save ''"#,
            ),
        }
    }
}

/// What Caddy and nginx compress for each ordinary request.
pub fn orders_json() -> String {
    let order = |id: u64| {
        let key = id.wrapping_mul(0x9e37_79b9_7f4a_7c15);
        format!(r#"{{"id":{id},"key":"{key:x}","cents":{}}}"#, key % 100_000)
    };
    format!("[{}]", Vec::from_iter((0..7000).map(order)).join(","))
}
