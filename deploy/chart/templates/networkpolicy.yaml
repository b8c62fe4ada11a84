{{- with .Values.metricsReaders }}
# kubelet's probes come from the node, and the plugin comes by port-forward, so this stops neither.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "throttletrace.metadata" $ | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "throttletrace.labels" $ | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
    - from:
        {{- toYaml . | nindent 8 }}
      ports:
        - { protocol: TCP, port: {{ $.Values.port }} }
{{- end }}
