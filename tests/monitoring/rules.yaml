# Unit tests of the alert rules, for `promtool test rules`.
rule_files: [../../deploy/chart/files/rules.yaml]
tests:
  - name: throttling alone raises nothing
    interval: 1m
    input_series:
      - { series: 'throttletrace_stalled_seconds_total{namespace="shop",pod="api",container="app"}', values: 0+55x30 }
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="api",container="app",cause="throttling",certainty="measured"}', values: 0x30 }
      - { series: 'throttletrace_restarts_total{namespace="shop",pod="api",container="app",reason="liveness"}', values: 0x30 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: a kill for another cause is not put down to throttling
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="api",container="app",cause="blocked",certainty="measured"}', values: 0+6x30 }
      - { series: 'throttletrace_restarts_total{namespace="shop",pod="api",container="app",reason="liveness"}', values: 0+1x30 }
      # One failure of another pod.
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="db",container="app",cause="throttling",certainty="measured"}', values: 0x15 1x15 }
    promql_expr_test:
      - { expr: ALERTS, eval_time: 20m, exp_samples: [] }

  - name: the first kill that follows throttled probes is critical, and clears
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="api",container="app",cause="throttling",certainty="measured"}', values: 0x15 3x30 }
      - { series: 'throttletrace_throttling_restarts_total{namespace="shop",pod="api",container="app",certainty="suspected"}', values: 0x16 1x29 }
    alert_rule_test:
      - alertname: ThrottlingRestartsContainer
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: critical, namespace: shop, pod: api, container: app }
            exp_annotations:
              summary: A probe killed shop/api, whose probes CPU throttling is failing.
              description: Run `kubectl throttletrace incidents shop/api`.
    promql_expr_test:
      - expr: count by (alertname) (ALERTS)
        eval_time: 16m
        exp_samples: [{ labels: '{alertname="ThrottlingFailsProbes"}', value: 1 }]
      - { expr: ALERTS, eval_time: 40m, exp_samples: [] }

  - name: a suspicion is never critical
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="api",container="app",cause="throttling",certainty="suspected"}', values: 0+6x30 }
      - { series: 'throttletrace_throttling_restarts_total{namespace="shop",pod="api",container="app",certainty="suspected"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname, severity) (ALERTS)
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ThrottlingMayFailProbes",severity="warning"}', value: 1 }
          - { labels: '{alertname="ThrottlingMayRestartContainer",severity="warning"}', value: 1 }

  - name: a startup probe's kill alerts, though its failures do not
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_failures_total{namespace="shop",pod="api",container="app",cause="not_listening",certainty="measured"}', values: 0+6x30 }
      - { series: 'throttletrace_throttling_restarts_total{namespace="shop",pod="api",container="app",certainty="measured"}', values: 0+1x30 }
      - { series: 'throttletrace_throttling_restarts_total{namespace="shop",pod="db",container="app",certainty="suspected"}', values: 0+1x30 }
    promql_expr_test:
      - expr: count by (alertname, pod) (ALERTS)
        eval_time: 20m
        exp_samples:
          - { labels: '{alertname="ThrottlingRestartsContainer",pod="api"}', value: 1 }
          - { labels: '{alertname="ThrottlingMayRestartContainer",pod="db"}', value: 1 }

  - name: the recorder's own troubles
    interval: 1m
    input_series:
      - { series: 'throttletrace_lost_events_total{node="once"}', values: 0x20 900x40 }
      - { series: 'throttletrace_lost_events_total{node="always"}', values: 0+900x60 }
      - { series: 'throttletrace_save_errors_total{node="full"}', values: 0x40 1x20 }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 55m
        exp_samples:
          - { labels: '{alertname="ThrottletraceLosesEvents",node="always"}', value: 1 }
          - { labels: '{alertname="ThrottletraceCannotSave",node="full"}', value: 1 }

  - name: a recorder that is down is named
    interval: 1m
    input_series:
      - { series: 'up{job="throttletrace",node="down"}', values: 0x30 }
      - { series: 'up{job="other",node="up"}', values: 0x30 }
    promql_expr_test:
      - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
        eval_time: 20m
        exp_samples: [{ labels: '{alertname="ThrottletraceIsDown",node="down"}', value: 1 }]

  - name: replicas at risk raise one alert with one limit, unless a limit is not what they lack
    interval: 1m
    input_series:
      - { series: 'throttletrace_standing{namespace="shop",pod="api-1",container="app",workload_kind="Deployment",workload="api",standing="at_risk"}', values: 1x30 }
      - { series: 'throttletrace_standing{namespace="shop",pod="api-2",container="app",workload_kind="Deployment",workload="api",standing="at_risk"}', values: 1x30 }
      - { series: 'throttletrace_advised_cpu_limit_cores{namespace="shop",pod="api-1",container="app",workload_kind="Deployment",workload="api"}', values: 0.32x30 }
      - { series: 'throttletrace_advised_cpu_limit_cores{namespace="shop",pod="api-2",container="app",workload_kind="Deployment",workload="api"}', values: 0.44x30 }
      - { series: 'throttletrace_standing{namespace="shop",pod="db-0",container="app",workload_kind="StatefulSet",workload="db",standing="at_risk"}', values: 1x30 }
    alert_rule_test:
      - { alertname: CPULimitPutsWorkloadAtRisk, eval_time: 10m, exp_alerts: [] }
      - alertname: CPULimitPutsWorkloadAtRisk
        eval_time: 20m
        exp_alerts:
          - exp_labels: { severity: info, namespace: shop, workload_kind: Deployment, workload: api, container: app }
            exp_annotations:
              summary: A little more load may fail the probes of Deployment shop/api.
              description: Raise the CPU limit of its container app to about 0.44.

  - name: a workload's kills are counted once, with those of a pod that has gone and of one whose owner was learnt late
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_kills_total{namespace="shop",pod="api-1",container="app",cause="throttling",certainty="measured"}', values: 0x2 1x2 stale }
      - { series: 'throttletrace_workload_info{namespace="shop",pod="api-1",container="app",workload_kind="Deployment",workload="api"}', values: 1x5 stale }
      - { series: 'throttletrace_probe_kills_total{namespace="shop",pod="api-2",container="app",cause="throttling",certainty="measured"}', values: 0x2 1x6 }
      - { series: 'throttletrace_workload_info{namespace="shop",pod="api-2",container="app",workload_kind="Pod",workload="api-2"}', values: 1 stale }
      - { series: 'throttletrace_workload_info{namespace="shop",pod="api-2",container="app",workload_kind="Deployment",workload="api"}', values: _ 1x8 }
    promql_expr_test:
      - expr: floor(workload:throttletrace_probe_kills:increase10m)
        eval_time: 9m
        exp_samples:
          - { labels: '{namespace="shop",workload_kind="Deployment",workload="api",container="app",cause="throttling",certainty="measured"}', value: 2 }

  - name: where the namespace is forced, namesakes stay apart and the alert names the pod's own
    interval: 1m
    input_series:
      - { series: 'throttletrace_probe_failures_total{namespace="throttletrace",exported_namespace="shop",pod="api",container="app",cause="throttling",certainty="measured"}', values: 0+6x30 }
      - { series: 'throttletrace_probe_failures_total{namespace="throttletrace",exported_namespace="test",pod="api",container="app",cause="throttling",certainty="measured"}', values: 0x30 }
    alert_rule_test:
      - alertname: ThrottlingFailsProbes
        eval_time: 18m
        exp_alerts:
          - exp_labels: { severity: warning, namespace: throttletrace, exported_namespace: shop, pod: api, container: app }
            exp_annotations:
              summary: CPU throttling is failing the probes of shop/api.
              description: Run `kubectl throttletrace shop/api` for what to change.
