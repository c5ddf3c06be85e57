{{- define "recsys.name" -}}
{{- ternary .Release.Name (printf "%s-recsys" .Release.Name) (contains "recsys" .Release.Name) | trunc 63 | trimSuffix "-" -}}
{{- end }}

{{- define "recsys.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "recsys.metadata" -}}
name: {{ include "recsys.name" . }}
labels:
  {{- include "recsys.selector" . | nindent 2 }}
  app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
  app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}
