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
  {{- if .Values.events }}
  # Each verdict is a new Event, and none is ever changed.
  - apiGroups: [events.k8s.io]
    resources: [events]
    verbs: [create]
  # These name the Deployment, CronJob or DeploymentConfig of a pod.
  - apiGroups: [apps]
    resources: [replicasets]
    verbs: [get]
  - apiGroups: [batch]
    resources: [jobs]
    verbs: [get]
  - apiGroups: [""]
    resources: [replicationcontrollers]
    verbs: [get]
  {{- end }}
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
