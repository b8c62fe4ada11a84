apiVersion: v1
kind: Service
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
spec:
  # Each node's recorder is scraped by itself.
  clusterIP: None
  selector:
    {{- include "throttletrace.labels" . | nindent 4 }}
  ports:
    - { name: metrics, port: {{ .Values.port }}, targetPort: metrics }
