apiVersion: v1
kind: ServiceAccount
metadata:
  {{- include "throttletrace.metadata" . | nindent 2 }}
{{- if .Values.askApiServer }}
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: {{ include "throttletrace.name" . }}
rules:
  - apiGroups: [""]
    resources: [pods]
    verbs: [get]
  - apiGroups: [""]
    resources: [events]
    verbs: [list]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: {{ include "throttletrace.name" . }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: {{ include "throttletrace.name" . }}
subjects:
  - kind: ServiceAccount
    name: {{ include "throttletrace.name" . }}
    namespace: {{ .Release.Namespace }}
{{- end }}
