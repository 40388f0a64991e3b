{{- if (.Values.review).enabled }}
apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ include "redraft.name" . | trunc 56 }}-review
  labels: {{- include "redraft.reviewLabels" . | nindent 4 }}
spec:
  replicas: 1
  selector:
    matchLabels: {{- include "redraft.reviewLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- merge (include "redraft.reviewLabels" . | fromYaml) (.Values.podLabels | default dict) | toYaml | nindent 8 }}
      annotations:
        checksum/app: {{ sha256sum .Values.appSource | quote }}
    spec:
      {{- include "redraft.pod" . | nindent 6 }}
      containers:
        - name: review
          args: [review, serve, {{ include "redraft.app" . }}]
          env:
            - name: REDRAFT_HTTP_HOST
              value: 0.0.0.0
            - name: REDRAFT_HTTP_PORT
              value: "6067"
            {{- include "redraft.env" . | trim | nindent 12 }}
          ports:
            - {name: http, containerPort: 6067}
          # It listens once it has read the whole queue.
          readinessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
          {{- include "redraft.container" . | nindent 10 }}
      volumes: {{- include "redraft.volumes" . | nindent 8 }}
{{- end }}
