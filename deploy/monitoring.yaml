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
          "id": 8,
          "type": "table",
          "title": "Workloads that are hurt or at risk",
          "description": "In the last five minutes, by any cause. A pod on a node with no recorder is not counted.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 0, "w": 24, "h": 9},
          "targets": [
            {"refId": "A", "expr": "count by (namespace, exported_namespace, workload, container) (throttletrace_standing{namespace=~\"$namespace\", pod=~\"$pod\", standing=\"hurt\"})", "instant": true, "format": "table"},
            {"refId": "B", "expr": "count by (namespace, exported_namespace, workload, container) (throttletrace_standing{namespace=~\"$namespace\", pod=~\"$pod\", standing=\"at_risk\"})", "instant": true, "format": "table"},
            {"refId": "C", "expr": "min by (namespace, exported_namespace, workload, container) (throttletrace_probe_margin_seconds{namespace=~\"$namespace\", pod=~\"$pod\"}) and on (namespace, exported_namespace, workload, container) throttletrace_standing{namespace=~\"$namespace\", pod=~\"$pod\", standing=~\"hurt|at_risk\"}", "instant": true, "format": "table"},
            {"refId": "D", "expr": "max by (namespace, exported_namespace, workload, container) (throttletrace_cpu_used_cores{namespace=~\"$namespace\", pod=~\"$pod\"} / throttletrace_cpu_limit_cores) and on (namespace, exported_namespace, workload, container) throttletrace_standing{namespace=~\"$namespace\", pod=~\"$pod\", standing=~\"hurt|at_risk\"}", "instant": true, "format": "table"},
            {"refId": "E", "expr": "max by (namespace, exported_namespace, workload, container) (throttletrace_advised_cpu_limit_cores{namespace=~\"$namespace\", pod=~\"$pod\"})", "instant": true, "format": "table"}
          ],
          "transformations": [{"id": "merge", "options": {}}, {"id": "organize", "options": {"excludeByName": {"Time": true}, "renameByName": {"Value #A": "pods hurt", "Value #B": "pods at risk", "Value #C": "margin", "Value #D": "used of limit", "Value #E": "advised limit"}}}],
          "fieldConfig": {"defaults": {"unit": "none"}, "overrides": [{"matcher": {"id": "byName", "options": "margin"}, "properties": [{"id": "unit", "value": "s"}]}, {"matcher": {"id": "byName", "options": "used of limit"}, "properties": [{"id": "unit", "value": "percentunit"}]}, {"matcher": {"id": "byName", "options": "advised limit"}, "properties": [{"id": "unit", "value": "suffix: CPU"}]}]},
          "options": {"sortBy": [{"displayName": "pods hurt", "desc": true}]}
        },
        {
          "id": 1,
          "type": "state-timeline",
          "title": "Failing replicas",
          "description": "One row for each pod that failed in this range. A staircase means that replicas fail in turn.",
          "datasource": {"type": "prometheus", "uid": "${datasource}"},
          "gridPos": {"x": 0, "y": 9, "w": 24, "h": 9},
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
          "gridPos": {"x": 0, "y": 18, "w": 12, "h": 8},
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
          "gridPos": {"x": 12, "y": 18, "w": 12, "h": 8},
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
          "gridPos": {"x": 0, "y": 26, "w": 12, "h": 8},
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
          "gridPos": {"x": 12, "y": 26, "w": 12, "h": 8},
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
          "gridPos": {"x": 0, "y": 34, "w": 12, "h": 8},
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
          "gridPos": {"x": 12, "y": 34, "w": 12, "h": 8},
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
  # Throttling that fails no probe raises nothing above `info`. Where `namespace` is forced to be the
  # recorder's, as on OpenShift, the pod's own is in `exported_namespace`.
  groups:
    - name: throttletrace
      rules:
        - record: workload:throttletrace_standing:count
          expr: |
            count by (namespace, exported_namespace, workload_kind, workload, container, standing) (throttletrace_standing)
        - record: workload:throttletrace_probe_margin_seconds:min
          expr: |
            min by (namespace, exported_namespace, workload_kind, workload, container) (throttletrace_probe_margin_seconds)
        - record: workload:throttletrace_cpu_used_of_limit:max
          expr: |
            max by (namespace, exported_namespace, workload_kind, workload, container) (throttletrace_cpu_used_cores / throttletrace_cpu_limit_cores)
        - record: workload:throttletrace_advised_cpu_limit_cores:max
          expr: |
            max by (namespace, exported_namespace, workload_kind, workload, container) (throttletrace_advised_cpu_limit_cores)
        # One workload for each container, also of a pod that has gone. A pod is its own until its spec is read.
        - record: container:throttletrace_workload_info:last10m
          expr: |
            group by (namespace, exported_namespace, pod, container, workload_kind, workload) (
              topk by (namespace, exported_namespace, pod, container) (1,
                2 * last_over_time(throttletrace_workload_info{workload_kind!="Pod"}[10m])
                or 1 * last_over_time(throttletrace_workload_info[10m])
              )
            )
        - record: workload:throttletrace_probe_failures:increase10m
          expr: |
            sum by (namespace, exported_namespace, workload_kind, workload, container, cause, certainty) (
              increase(throttletrace_probe_failures_total[10m])
              * on (namespace, exported_namespace, pod, container) group_left (workload_kind, workload)
              container:throttletrace_workload_info:last10m
            )
        - record: workload:throttletrace_probe_kills:increase10m
          expr: |
            sum by (namespace, exported_namespace, workload_kind, workload, container, cause, certainty) (
              increase(throttletrace_probe_kills_total[10m])
              * on (namespace, exported_namespace, pod, container) group_left (workload_kind, workload)
              container:throttletrace_workload_info:last10m
            )
        - alert: ThrottlingRestartsContainer
          expr: |
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="measured"}[10m])) > 0
            or
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="suspected"}[10m])) > 0
            and
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) > 0
          labels: { severity: critical }
          annotations:
            summary: A probe killed {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}, whose probes CPU throttling is failing.
            description: Run `kubectl throttletrace incidents {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}`.
        - alert: ThrottlingMayRestartContainer
          expr: |
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_throttling_restarts_total{certainty="suspected"}[10m])) > 0
            unless
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) > 0
          labels: { severity: warning }
          annotations:
            summary: A probe killed {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}, and CPU throttling is suspected, as when it slows a start.
            description: Run `kubectl throttletrace incidents {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}`.
        - alert: ThrottlingFailsProbes
          expr: |
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="measured"}[10m])) >= 3
          labels: { severity: warning }
          annotations:
            summary: CPU throttling is failing the probes of {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}.
            description: Run `kubectl throttletrace {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}` for what to change.
        - alert: ThrottlingMayFailProbes
          expr: |
            sum by (namespace, exported_namespace, pod, container) (increase(throttletrace_probe_failures_total{cause="throttling", certainty="suspected"}[10m])) >= 3
          labels: { severity: warning }
          annotations:
            summary: Probes of {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }} are failing, and CPU throttling is suspected.
            description: Run `kubectl throttletrace {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.pod }}` for a way to settle it.
        - alert: CPULimitPutsWorkloadAtRisk
          expr: |
            workload:throttletrace_advised_cpu_limit_cores:max
            and ignoring (standing) workload:throttletrace_standing:count{standing="at_risk"}
          for: 15m
          labels: { severity: info }
          annotations:
            summary: A little more load may fail the probes of {{ $labels.workload_kind }} {{ or $labels.exported_namespace $labels.namespace }}/{{ $labels.workload }}.
            description: Raise the CPU limit of its container {{ $labels.container }} to about {{ $value }}.
        - alert: ThrottletraceIsDown
          expr: up{job="throttletrace"} == 0
          for: 15m
          labels: { severity: info }
          annotations:
            summary: The recorder on {{ $labels.node }} cannot be scraped, so the pods of that node raise no alert.
            description: See its pod's log, and whether metricsReaders admits your Prometheus.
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
      # OpenShift overrides honorLabels. This puts back all but `namespace`, which it enforces.
      metricRelabelings:
        - { sourceLabels: [exported_pod, exported_container], regex: .+;(.*), targetLabel: container }
        - { sourceLabels: [exported_pod], regex: (.+), targetLabel: pod }
        - { action: labeldrop, regex: exported_(pod|container) }
