{{- if not (hasPrefix "redis" .Values.store) }}
{{- fail "store must be a Redis URL, which the leader and its standbys share" }}
{{- end }}
{{- if regexMatch "://[^/@]*:[^@]+@|password=" .Values.store }}
{{- fail "put Redis's password in the Secret, under the key store-password" }}
{{- end }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "recsys.metadata" . | nindent 2 }}
spec:
  replicas: {{ .Values.replicas }}
  # Old and new pods may overlap, since only the holder of the lease can write.
  strategy:
    rollingUpdate: {maxSurge: 1, maxUnavailable: 0}
  selector:
    matchLabels:
      {{- include "recsys.selector" . | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "recsys.selector" . | nindent 8 }}
      annotations:
        checksum/config: {{ .Values.config | sha256sum | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      automountServiceAccountToken: false
      # A Service named recsys would otherwise set RECSYS_* variables, which are settings.
      enableServiceLinks: false
      terminationGracePeriodSeconds: 60
      imagePullSecrets: {{ toJson .Values.image.pullSecrets }}
      nodeSelector: {{ toJson .Values.nodeSelector }}
      tolerations: {{ toJson .Values.tolerations }}
      topologySpreadConstraints:
        - maxSkew: 1
          topologyKey: kubernetes.io/hostname
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels:
              {{- include "recsys.selector" . | nindent 14 }}
      securityContext:
        runAsNonRoot: true
        runAsUser: 10001
        runAsGroup: 10001
        fsGroup: 10001
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: recsys-stream
          image: "{{ required "image.repository is required" .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
          imagePullPolicy: {{ .Values.image.pullPolicy }}
          args: [run]
          env:
            - {name: RECSYS_CONFIG, value: /etc/recsys-stream/recsys.toml}
            - {name: RECSYS_SOURCE, value: {{ required "source is required" .Values.source | quote }}}
            - {name: RECSYS_STORE, value: {{ .Values.store | quote }}}
            - {name: RECSYS_PREFIX, value: {{ .Values.prefix | quote }}}
            - {name: RECSYS_HTTP, value: "0.0.0.0:8750"}
            {{- if .Values.secret.name }}
            {{- range .Values.secret.keys }}
            - {name: RECSYS_{{ . | upper | replace "-" "_" }}_FILE, value: /run/secrets/recsys-stream/{{ . }}}
            {{- end }}
            {{- end }}
          ports:
            - {name: http, containerPort: 8750}
          # /healthz answers while the model loads, and through an outage of Kafka or Redis.
          startupProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
            failureThreshold: 60
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
            periodSeconds: 5
          # The Service goes on sending requests for a moment after a pod is told to stop.
          lifecycle:
            preStop:
              exec: {command: [sleep, "10"]}
          resources: {{ toJson .Values.resources }}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: config, mountPath: /etc/recsys-stream, readOnly: true}
            - {name: kernels, mountPath: /var/cache/recsys-stream}
            - {name: tmp, mountPath: /tmp}
            {{- if .Values.secret.name }}
            - {name: secret, mountPath: /run/secrets/recsys-stream, readOnly: true}
            {{- end }}
      volumes:
        - {name: config, configMap: {name: {{ include "recsys.name" . }}}}
        - {name: kernels, emptyDir: {}}
        - {name: tmp, emptyDir: {}}
        {{- if .Values.secret.name }}
        - {name: secret, secret: {secretName: {{ .Values.secret.name | quote }}, defaultMode: 288}}  # 0440
        {{- end }}
