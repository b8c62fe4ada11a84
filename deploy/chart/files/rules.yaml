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
