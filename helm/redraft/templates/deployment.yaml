apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "redraft.name" . }}
  labels: {{- include "redraft.labels" . | nindent 4 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ .Values.replicas }}
  {{- end }}
  selector:
    matchLabels: {{- include "redraft.selector" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "redraft.labels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        # A changed app restarts the workers.
        checksum/app: {{ sha256sum .Values.appSource | quote }}
        {{- with .Values.podAnnotations }}
        {{- toYaml . | nindent 8 }}
        {{- end }}
    spec:
      # A worker exits within 15 s of the drain's end.
      terminationGracePeriodSeconds: {{ add (include "redraft.drain" .) 20 }}
      {{- include "redraft.pod" . | nindent 6 }}
      topologySpreadConstraints:
        - topologyKey: kubernetes.io/hostname
          maxSkew: 1
          whenUnsatisfiable: ScheduleAnyway
          labelSelector:
            matchLabels: {{- include "redraft.selector" . | nindent 14 }}
      containers:
        - name: worker
          args:
            - worker
            - {{ include "redraft.app" . }}
          env:
            - name: REDRAFT_HTTP_HOST
              value: 0.0.0.0
            - name: REDRAFT_HTTP_PORT
              value: "6066"
            - name: REDRAFT_DRAIN_SECONDS
              value: {{ include "redraft.drain" . | quote }}
            {{- include "redraft.env" . | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 6066}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 2
            timeoutSeconds: 2
            failureThreshold: 90
          # Not /readyz: a restart mends neither a revoked key nor Redis.
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            timeoutSeconds: 5
          {{- include "redraft.container" . | nindent 10 }}
      volumes: {{- include "redraft.volumes" . | nindent 8 }}
