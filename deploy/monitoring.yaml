# Rendered from deploy/chart by `cargo xtask chart`. Apply namespace.yaml first.
---
# Source: throttletrace/templates/monitoring.yaml
apiVersion: v1
kind: ConfigMap
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
    grafana_dashboard: "1"
data:
  throttletrace.json: |
    {
      "uid": "throttletrace",
      "title": "throttletrace",
      "schemaVersion": 39,
      "time": {"from": "now-3h", "to": "now"},
      "templating": {"list": [
        {"name": "datasource", "type": "datasource", "query": "prometheus"},
        {"name": "namespace", "type": "query", "datasource": {"type": "prometheus", "uid": "${datasource}"}, "query": "label_values(throttletrace_probes_total, namespace)", "refresh": 2, "multi": true, "includeAll": true, "allValue": ".*", "current": {"text": "All", "value": "$__all"}},
        {"name": "pod", "type": "query", "datasource": {"type": "prometheus", "uid": "${datasource}"}, "query": "label_values(throttletrace_probes_total{namespace=~\"$namespace\"}, pod)", "refresh": 2, "multi": true, "includeAll": true, "allValue": ".*", "current": {"text": "All", "value": "$__all"}}
      ]},
      "panels": [
        {
          "id": 1,
          "type": "state-timeline",
          "title": "Failing replicas",
          "description": "One row for each pod that failed in this range. A staircase means that replicas fail in turn.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 0, "w": 24, "h": 9},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "(sum by (namespace, pod) (increase(throttletrace_probes_total{namespace=~\"$namespace\", pod=~\"$pod\", result=\"failed\"}[$__rate_interval])) > bool 0) and on (namespace, pod) (sum by (namespace, pod) (increase(throttletrace_probes_total{namespace=~\"$namespace\", pod=~\"$pod\", result=\"failed\"}[$__range] @ end())) > 0)", "legendFormat": "{{namespace}}/{{pod}}"}],
          "fieldConfig": {"defaults": {"unit": "none", "color": {"mode": "fixed"}, "mappings": [{"type": "value", "options": {"0": {"text": "passing", "color": "light-blue"}, "1": {"text": "failing", "color": "dark-orange"}}}]}, "overrides": []},
          "options": {"mergeValues": true, "showValue": "auto"}
        },
        {
          "id": 2,
          "type": "timeseries",
          "title": "Failed probes by cause",
          "description": "A suspected cause is not proven.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 9, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "sum by (cause, certainty) (increase(throttletrace_probe_failures_total{namespace=~\"$namespace\", pod=~\"$pod\"}[$__rate_interval])) > 0", "legendFormat": "{{cause}}, {{certainty}}"}],
          "fieldConfig": {"defaults": {"unit": "none", "custom": {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}}, "overrides": []}
        },
        {
          "id": 3,
          "type": "timeseries",
          "title": "Restarts by reason",
          "description": "",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 9, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "sum by (pod, reason) (increase(throttletrace_restarts_total{namespace=~\"$namespace\", pod=~\"$pod\"}[$__rate_interval])) > 0", "legendFormat": "{{pod}}: {{reason}}"}],
          "fieldConfig": {"defaults": {"unit": "none", "custom": {"drawStyle": "bars", "fillOpacity": 80, "stacking": {"mode": "normal"}}}, "overrides": []}
        },
        {
          "id": 4,
          "type": "timeseries",
          "title": "Probe latency, p99",
          "description": "Failed probes are included, which kubelet's own metric leaves out.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 17, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "topk(10, histogram_quantile(0.99, sum by (namespace, pod, le) (rate(throttletrace_probe_duration_seconds_bucket{namespace=~\"$namespace\", pod=~\"$pod\"}[$__rate_interval]))))", "legendFormat": "{{namespace}}/{{pod}}"}],
          "fieldConfig": {"defaults": {"unit": "s"}, "overrides": []}
        },
        {
          "id": 5,
          "type": "timeseries",
          "title": "Share of time stalled",
          "description": "By itself this is no harm.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 17, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "topk(10, sum by (namespace, pod, container) (rate(throttletrace_stalled_seconds_total{namespace=~\"$namespace\", pod=~\"$pod\"}[$__rate_interval])) > 0)", "legendFormat": "{{namespace}}/{{pod}}/{{container}}"}],
          "fieldConfig": {"defaults": {"unit": "percentunit"}, "overrides": []}
        },
        {
          "id": 6,
          "type": "timeseries",
          "title": "Length of stalls, p99",
          "description": "",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 25, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "topk(10, histogram_quantile(0.99, sum by (namespace, pod, le) (rate(throttletrace_stall_duration_seconds_bucket{namespace=~\"$namespace\", pod=~\"$pod\"}[$__rate_interval]))))", "legendFormat": "{{namespace}}/{{pod}}"}],
          "fieldConfig": {"defaults": {"unit": "s"}, "overrides": []}
        },
        {
          "id": 7,
          "type": "timeseries",
          "title": "Records lost",
          "description": "While any are lost, verdicts are only suspected.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 12, "y": 25, "w": 12, "h": 8},
          "interval": "1m",
          "targets": [{"refId": "A", "expr": "sum by (node) (increase(throttletrace_lost_events_total[$__rate_interval]))", "legendFormat": "{{node}}"}],
          "fieldConfig": {"defaults": {"unit": "none"}, "overrides": []}
        }
      ]
    }
---
# Source: throttletrace/templates/monitoring.yaml
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
spec:
  # Each alert is for harm. Throttling that fails no probe raises none.
  groups:
    - name: throttletrace
      rules:
        - alert: ThrottlingRestartsContainer
          expr: |
            sum by (namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="measured"}[10m])) > 0
            or
            sum by (namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="suspected"}[10m])) > 0
            and
            sum by (namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) > 0
          labels: { severity: critical }
          annotations:
            summary: A probe killed {{ $labels.namespace }}/{{ $labels.pod }}, whose probes CPU throttling is failing.
            description: Run `kubectl throttletrace incidents {{ $labels.namespace }}/{{ $labels.pod }}`.
        - alert: ThrottlingMayRestartContainer
          expr: |
            sum by (namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="suspected"}[10m])) > 0
            unless
            sum by (namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) > 0
          labels: { severity: warning }
          annotations:
            summary: A probe killed {{ $labels.namespace }}/{{ $labels.pod }}, and CPU throttling is suspected, as when it slows a start.
            description: Run `kubectl throttletrace incidents {{ $labels.namespace }}/{{ $labels.pod }}`.
        - alert: ThrottlingFailsProbes
          expr: |
            sum by (namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) >= 3
          labels: { severity: warning }
          annotations:
            summary: CPU throttling is failing the probes of {{ $labels.namespace }}/{{ $labels.pod }}.
            description: Run `kubectl throttletrace {{ $labels.namespace }}/{{ $labels.pod }}` for what to change.
        - alert: ThrottlingMayFailProbes
          expr: |
            sum by (namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="suspected"}[10m])) >= 3
          labels: { severity: warning }
          annotations:
            summary: Probes of {{ $labels.namespace }}/{{ $labels.pod }} are failing, and CPU throttling is suspected.
            description: Run `kubectl throttletrace {{ $labels.namespace }}/{{ $labels.pod }}` for a way to settle it.
        - alert: ThrottletraceLosesEvents
          expr: increase(throttletrace_lost_events_total[10m]) > 0
          for: 30m
          labels: { severity: info }
          annotations:
            summary: The recorder on {{ $labels.node }} cannot keep up, so some verdicts are only suspected.
            description: Raise its CPU request, and give it no CPU limit.
        - alert: ThrottletraceCannotSave
          expr: increase(throttletrace_save_errors_total[30m]) > 0
          labels: { severity: warning }
          annotations:
            summary: The recorder on {{ $labels.node }} could not save an incident.
            description: Its log says why. Check the node's disk, and maxSize.
---
# Source: throttletrace/templates/monitoring.yaml
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  name: throttletrace-recorder
  namespace: throttletrace
  labels:
    app.kubernetes.io/name: throttletrace
    app.kubernetes.io/component: recorder
    app.kubernetes.io/instance: "throttletrace"
spec:
  # This makes job="throttletrace", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      app.kubernetes.io/name: throttletrace
      app.kubernetes.io/component: recorder
      app.kubernetes.io/instance: "throttletrace"
  endpoints:
    - port: metrics
      interval: 30s
      # Otherwise namespace, pod and container would be the recorder's own.
      honorLabels: true
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
