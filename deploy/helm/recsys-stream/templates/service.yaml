apiVersion: v1
kind: Service
metadata:
  {{- include "recsys.metadata" . | nindent 2 }}
spec:
  selector:
    {{- include "recsys.selector" . | nindent 4 }}
  ports:
    - {name: http, port: 8750, targetPort: http}
