{{- define "throttletrace.name" -}}
{{ .Release.Name | trunc 54 | trimSuffix "-" }}-recorder
{{- end }}

{{/* The plugin finds the pods by the first two. */}}
{{- define "throttletrace.labels" -}}
app.kubernetes.io/name: throttletrace
app.kubernetes.io/component: recorder
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "throttletrace.metadata" -}}
name: {{ include "throttletrace.name" . }}
namespace: {{ .Release.Namespace }}
labels:
  {{- include "throttletrace.labels" . | nindent 2 }}
{{- end }}
