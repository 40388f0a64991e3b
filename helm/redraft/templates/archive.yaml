{{- if (.Values.archive).enabled }}
apiVersion: apps/v1
kind: StatefulSet
metadata:
  name: {{ include "redraft.archiveName" . }}
  labels: {{- include "redraft.archiveLabels" . | nindent 4 }}
spec:
  serviceName: {{ include "redraft.archiveName" . }}
  replicas: 1
  selector:
    matchLabels: {{- include "redraft.archiveLabels" . | nindent 6 }}
  template:
    metadata:
      labels: {{- include "redraft.archiveLabels" . | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        # The image's own user.
        runAsUser: 999
        runAsGroup: 999
        fsGroup: 999
        fsGroupChangePolicy: OnRootMismatch
        seccompProfile: {type: RuntimeDefault}
      imagePullSecrets: {{ toJson .Values.imagePullSecrets }}
      containers:
        - name: postgres
          image: {{ .Values.archive.image | quote }}
          env:
            - {name: POSTGRES_USER, value: redraft}
            - {name: PGDATA, value: /var/lib/postgresql/data/redraft}
            {{- include "redraft.archivePassword" . | nindent 12 }}
          ports:
            - {name: postgres, containerPort: 5432}
          readinessProbe:
            exec: {command: [pg_isready, -h, 127.0.0.1, -U, redraft]}
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: data, mountPath: /var/lib/postgresql/data}
  volumeClaimTemplates:
    - metadata: {name: data}
      spec:
        accessModes: [ReadWriteOnce]
        resources:
          requests: {storage: {{ .Values.archive.storage | quote }}}
{{- end }}
