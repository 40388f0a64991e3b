{{- if (.Values.archive).enabled }}
apiVersion: v1
kind: Service
metadata:
  name: {{ include "redraft.archiveName" . }}
  labels: {{- include "redraft.archiveLabels" . | nindent 4 }}
spec:
  selector: {{- include "redraft.archiveLabels" . | nindent 4 }}
  ports:
    - {name: postgres, port: 5432, targetPort: postgres}
{{- end }}
