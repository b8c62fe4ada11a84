use super::{pod::millicores, *};
use throttletrace_core::event::{Kind, ProbeRole, command_digest};

const WORKLOAD: &str = "\
kind: Service
spec: { ports: [{ port: 80 }] }
---
---
kind: Deployment
metadata: { name: api, namespace: shop }
spec:
  template:
    spec:
      initContainers:
        - name: migrate
        - name: proxy
          restartPolicy: Always
          startupProbe: { exec: { command: [/bin/sleep, 1] } }
      containers:
        - name: app
          env: [{ name: KEY, value: hunter2 }]
          ports: [{ name: web, containerPort: 8080 }]
          resources: { limits: { cpu: 0.5 } }
          livenessProbe:
            httpGet:
              port: web
              path: healthz?key=hunter2
              httpHeaders: [{ name: Authorization, value: hunter2 }]
            periodSeconds: 5
          readinessProbe: { exec: { command: [check, $(KEY)] } }
";

fn specs(input: impl AsRef<[u8]>) -> Result<Vec<Spec>> {
    parse(input.as_ref(), SpecSource::File)
}

#[test]
fn a_workload_gives_its_probes_with_defaults_and_no_secret() {
    let found = specs(WORKLOAD).unwrap();
    let [app, proxy] = &found[0].containers[..] else {
        panic!("{found:?}");
    };
    assert_eq!(found[0].name.as_deref(), Some("api"));
    assert_eq!(app.cpu_limit_millicores, Some(500));
    assert_eq!(app.cpu_request_millicores, Some(500));
    let live = &app.probes[0];
    assert_eq!((live.role, live.kind), (ProbeRole::Liveness, Kind::Http));
    assert_eq!(live.port, Some(8080));
    assert_eq!(live.path.as_deref(), Some("/healthz"));
    assert_eq!(
        (live.timeout_s, live.period_s, live.failure_threshold),
        (1, 5, 3)
    );
    assert_eq!(app.probes[1].digest, None);
    assert_eq!(
        proxy.probes[0].digest,
        Some(command_digest(b"sleep", [&b"1"[..]]))
    );
    assert!(!format!("{found:?}").contains("hunter2"));
}

#[test]
fn windows_encodings_read_the_same() {
    let marked = format!("\u{feff}{}", WORKLOAD.replace('\n', "\r\n"));
    let little = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_le_bytes));
    let big = Vec::from_iter(marked.encode_utf16().flat_map(u16::to_be_bytes));
    for bytes in [marked.into_bytes(), little, big] {
        assert_eq!(specs(bytes).unwrap(), specs(WORKLOAD).unwrap());
    }
}

#[test]
fn lists_and_cron_jobs_are_opened() {
    let pod = r#"{"spec": {"containers": [{"name": "c"}]}}"#;
    let input = format!(
        r#"{{"kind": "List", "items": [{pod}, {{"spec": {{"jobTemplate": {{"spec": {{"template": {pod}}}}}}}}}]}} {pod}"#
    );
    assert_eq!(specs(input).unwrap().len(), 3);
}

#[test]
fn quantities_round_up_to_millicores() {
    let read = ["500m", ".5", "1.1", "2", "1e-1", "100u", "0"].map(millicores);
    assert_eq!(read, [500, 500, 1100, 2000, 100, 1, 0].map(Some));
    assert_eq!(["0,5", "-1", "NaN", "500M", "m"].map(millicores), [None; 5]);
}

#[test]
fn what_only_looks_like_a_number_is_text() {
    for label in [
        "12e4567",
        ".inf",
        ".nan",
        "0x1ffffffffffffffffff",
        "123456789012345678901234567890123456789012",
    ] {
        let labelled =
            WORKLOAD.replace("shop }", &format!("shop, labels: {{ commit: {label} }} }}"));
        assert_eq!(
            specs(labelled).unwrap(),
            specs(WORKLOAD).unwrap(),
            "{label}"
        );
    }
}

#[test]
fn large_but_ordinary_files_are_read() {
    let nested = (0..MAX_DEPTH).map(|depth| format!("{}properties:\n", " ".repeat(depth)));
    for before in [
        format!("kind: List\nitems:\n{}", "- {a: 1, b: 2}\n".repeat(60_000)),
        "kind: ConfigMap\n---\n".repeat(1100),
        format!(
            "base: &base {{a: 1}}\nall:\n{}",
            "- <<: *base\n".repeat(150)
        ),
        nested.collect(),
    ] {
        let found = specs(format!("{before}---\n{WORKLOAD}"));
        assert_eq!(found.unwrap(), specs(WORKLOAD).unwrap());
    }
}

#[test]
fn what_nests_too_deep_is_refused() {
    let nested = (0..=MAX_DEPTH).map(|depth| format!("{}properties:\n", " ".repeat(depth)));
    let message = specs(String::from_iter(nested)).unwrap_err().to_string();
    assert!(message.contains("deeper than 128 levels"), "{message}");
}

#[test]
fn aliases_that_multiply_are_refused() {
    let mut bomb = format!("a0: &a0 {}\n", "x".repeat(10_000));
    for level in 1..12 {
        let aliases = vec![format!("*a{}", level - 1); 10].join(", ");
        bomb += &format!("a{level}: &a{level} [{aliases}]\n");
    }
    let message = specs(bomb).unwrap_err().to_string();
    assert!(message.contains("aliases written out"), "{message}");
}
