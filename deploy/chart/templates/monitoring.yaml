{{- if .Values.monitoring.enabled }}
apiVersion: monitoring.coreos.com/v1
kind: ServiceMonitor
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  # This makes job="throttletrace", whatever the release is called.
  jobLabel: app.kubernetes.io/name
  selector:
    matchLabels:
      {{- include "throttletrace.labels" . | nindent 6 }}
  endpoints:
    - port: metrics
      interval: {{ .Values.monitoring.interval }}
      # Otherwise namespace, pod and container would be the recorder's own.
      honorLabels: true
      relabelings:
        - { sourceLabels: [__meta_kubernetes_pod_node_name], targetLabel: node }
      # OpenShift overrides honorLabels. This puts back all but `namespace`, which it enforces.
      metricRelabelings:
        - { sourceLabels: [exported_pod, exported_container], regex: .+;(.*), targetLabel: container }
        - { sourceLabels: [exported_pod], regex: (.+), targetLabel: pod }
        - { action: labeldrop, regex: exported_(pod|container) }
---
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
    {{- with .Values.monitoring.labels }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  {{- .Files.Get "files/rules.yaml" | trim | nindent 2 }}
---
apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
    grafana_dashboard: "1"
data:
  throttletrace.json: |
    {{- .Files.Get "files/dashboard.json" | trim | nindent 4 }}
{{- end }}
