{{/* What the pods of the workers and of the review screen share. */}}
{{- define "redraft.pod" -}}
# A Service's name would become REDRAFT_ variables, which may be refused as misspelt.
enableServiceLinks: false
# A cloud identity brings a token of its own.
automountServiceAccountToken: false
{{- with .Values.serviceAccountName }}
serviceAccountName: {{ quote . }}
{{- end }}
securityContext:
  runAsNonRoot: true
  runAsUser: 10001
  runAsGroup: 10001
  seccompProfile: {type: RuntimeDefault}
imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
nodeSelector: {{ toJson .Values.nodeSelector }}
tolerations: {{ toJson .Values.tolerations }}
{{- end }}

{{- define "redraft.app" -}}
{{ ternary .Values.app "/etc/redraft/app/app.py" (empty .Values.appSource) | quote }}
{{- end }}

{{- define "redraft.container" -}}
image: "{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}"
command: [redraft]
envFrom:
  - secretRef:
      name: {{ .Values.envSecret | quote }}
resources: {{- toYaml .Values.resources | nindent 2 }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
volumeMounts:
  - {name: tmp, mountPath: /tmp}
  {{- if .Values.appSource }}
  - {name: app, mountPath: /etc/redraft/app, readOnly: true}
  {{- end }}
  {{- if .Values.filesSecret }}
  - {name: secrets, mountPath: /etc/redraft/secrets, readOnly: true}
  {{- end }}
{{- end }}

{{- define "redraft.volumes" -}}
- name: tmp
  emptyDir: {}
{{- if .Values.appSource }}
- name: app
  configMap:
    name: {{ include "redraft.name" . }}-app
{{- end }}
{{- with .Values.filesSecret }}
- name: secrets
  secret:
    secretName: {{ quote . }}
{{- end }}
{{- end }}
