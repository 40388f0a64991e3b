{{- define "redraft.name" -}}
{{- ternary .Release.Name (printf "%s-redraft" .Release.Name) (contains "redraft" .Release.Name) -}}
{{- end }}

{{- define "redraft.selector" -}}
app.kubernetes.io/name: redraft
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "redraft.labels" -}}
{{ include "redraft.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end }}

{{/* PromQL matchers for this release's series. The operator names the job after the Service. */}}
{{- define "redraft.series" -}}
job="{{ include "redraft.name" . }}", namespace="{{ .Release.Namespace }}"
{{- end }}

{{/* A call that a stop cuts short is paid for twice, so a longer time-out lengthens the drain. */}}
{{- define "redraft.drain" -}}
{{- $timeout := get .Values.env "REDRAFT_MODEL_TIMEOUT_SECONDS" }}
{{- max .Values.drainSeconds (ternary 0 (add (ceil $timeout) 10) (empty $timeout)) }}
{{- end }}

{{/* The entries of `env`, less any that would leak a secret or undo the chart's own. */}}
{{- define "redraft.env" -}}
{{- if (.Values.archive).enabled }}
{{- if hasKey .Values.env "REDRAFT_ARCHIVE" }}
{{- fail "archive.enabled starts a database, and env.REDRAFT_ARCHIVE names another: choose one" }}
{{- end }}
{{ include "redraft.archivePassword" . }}
- name: REDRAFT_ARCHIVE
  value: "postgresql://redraft:$(POSTGRES_PASSWORD)@{{ include "redraft.archiveName" . }}/redraft"
{{- end }}
{{- range $name, $value := .Values.env }}
{{- /* toJson, because Helm would print 1000000 as 1e+06. */}}
{{- $text := ternary $value (toJson $value) (kindIs "string" $value) }}
{{- if or (has (upper $name) (list "OPENAI_API_KEY" "REDRAFT_FAILOVER" "REDRAFT_SASL_PASSWORD" "REDRAFT_SASL_OAUTH_CLIENT_SECRET" "REDRAFT_SCHEMA_REGISTRY_PASSWORD" "REDRAFT_REVIEW_USERS" "REDRAFT_REVIEW_PROXY_SECRET" "OPENAI_CUSTOM_HEADERS" "OTEL_EXPORTER_OTLP_HEADERS")) (regexMatch "://[^/@]*:[^/@]+@|[?&]password=" $text) }}
{{- fail (printf "env.%s holds a secret: put it in the Secret that envSecret names" $name) }}
{{- end }}
{{- if eq (upper $name) "REDRAFT_DRAIN_SECONDS" }}
{{- fail "set drainSeconds instead of env.REDRAFT_DRAIN_SECONDS, so that the grace period follows" }}
{{- end }}
{{- if hasPrefix "REDRAFT_HTTP_" (upper $name) }}
{{- fail (printf "remove env.%s: the probes need the chart's own value" $name) }}
{{- end }}
- name: {{ $name | quote }}
  value: {{ $text | quote }}
{{- end }}
{{- end }}

{{/* Another name, so that the workers' Service and monitor leave the screen alone. */}}
{{- define "redraft.reviewLabels" -}}
app.kubernetes.io/name: redraft-review
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{/* A StatefulSet's name may have 52 characters. */}}
{{- define "redraft.archiveName" -}}
{{ include "redraft.name" . | trunc 44 | trimSuffix "-" }}-archive
{{- end }}

{{- define "redraft.archiveLabels" -}}
app.kubernetes.io/name: redraft-archive
app.kubernetes.io/instance: {{ .Release.Name | quote }}
{{- end }}

{{- define "redraft.archivePassword" -}}
- name: POSTGRES_PASSWORD
  valueFrom:
    secretKeyRef: {name: {{ .Values.envSecret | quote }}, key: POSTGRES_PASSWORD}
{{- end }}
