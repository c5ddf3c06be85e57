apiVersion: v1
kind: ConfigMap
metadata:
  {{- include "recsys.metadata" . | nindent 2 }}
data:
  recsys.toml: {{ .Values.config | quote }}
