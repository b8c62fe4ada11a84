{{- if or .Values.openShift (.Capabilities.APIVersions.Has "security.openshift.io/v1/SecurityContextConstraints") }}
# What the recorder and the plugin's debug pods ask for, and no more.
apiVersion: security.openshift.io/v1
kind: SecurityContextConstraints
metadata:
  name: {{ include "throttletrace.name" . }}
  labels:
    {{- include "throttletrace.labels" . | nindent 4 }}
allowHostPID: true
allowHostDirVolumePlugin: true
allowHostIPC: false
allowHostNetwork: false
allowHostPorts: false
allowPrivilegedContainer: {{ .Values.privileged }}
allowPrivilegeEscalation: {{ .Values.privileged }}
allowedCapabilities: [BPF, PERFMON, SYS_PTRACE, DAC_READ_SEARCH, NET_ADMIN]
readOnlyRootFilesystem: true
runAsUser: { type: RunAsAny }
seLinuxContext: { type: RunAsAny }
fsGroup: { type: RunAsAny }
supplementalGroups: { type: RunAsAny }
seccompProfiles: ["*"]
volumes: [emptyDir, hostPath, projected]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: Role
metadata:
  name: {{ include "throttletrace.name" . }}-scc
  namespace: {{ .Release.Namespace }}
rules:
  - apiGroups: [security.openshift.io]
    resources: [securitycontextconstraints]
    resourceNames: [{{ include "throttletrace.name" . }}]
    verbs: [use]
---
# Debug pods run under the namespace's other service accounts.
apiVersion: rbac.authorization.k8s.io/v1
kind: RoleBinding
metadata:
  name: {{ include "throttletrace.name" . }}-scc
  namespace: {{ .Release.Namespace }}
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: Role
  name: {{ include "throttletrace.name" . }}-scc
subjects:
  - apiGroup: rbac.authorization.k8s.io
    kind: Group
    name: system:serviceaccounts:{{ .Release.Namespace }}
{{- end }}
