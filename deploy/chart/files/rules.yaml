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
