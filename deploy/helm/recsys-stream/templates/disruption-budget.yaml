apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  {{- include "recsys.metadata" . | nindent 2 }}
spec:
  maxUnavailable: 1
  selector:
    matchLabels:
      {{- include "recsys.selector" . | nindent 6 }}
