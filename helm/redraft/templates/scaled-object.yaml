{{- if .Values.keda.enabled }}
{{- if not .Values.serviceMonitor.enabled }}
{{- fail "keda scales on the workers' metrics: set serviceMonitor.enabled" }}
{{- end }}
{{- if gt (int .Values.replicas) (int .Values.keda.maxReplicas) }}
{{- fail "keda.maxReplicas is below replicas" }}
{{- end }}
{{- if not .Values.replicas }}
{{- fail "keda needs replicas of 1 or more: only a running worker reports lag" }}
{{- end }}
{{- $series := include "redraft.series" . }}
apiVersion: keda.sh/v1alpha1
kind: ScaledObject
metadata:
  # KEDA names its autoscaler keda-hpa-<this>, which must fit in 63 characters.
  name: {{ include "redraft.name" . | trunc 54 | trimSuffix "-" }}
  labels: {{- include "redraft.labels" . | nindent 4 }}
spec:
  scaleTargetRef:
    name: {{ include "redraft.name" . }}
  minReplicaCount: {{ .Values.replicas }}
  maxReplicaCount: {{ .Values.keda.maxReplicas }}
  advanced:
    horizontalPodAutoscalerConfig:
      # Each change of size rebalances the whole group, so change seldom.
      behavior:
        scaleUp:
          stabilizationWindowSeconds: 60
          policies: [{type: Percent, value: 100, periodSeconds: 120}]
        scaleDown:
          stabilizationWindowSeconds: 600
          policies: [{type: Pods, value: 1, periodSeconds: 300}]
  triggers:
    # Not KEDA's Kafka scaler: the committed offset overstates lag, and says nothing of its cause.
    - type: prometheus
      metadata:
        serverAddress: {{ required "keda.prometheusUrl is needed" .Values.keda.prometheusUrl | quote }}
        threshold: {{ int .Values.keda.lagPerWorker | quote }}
        query: |
          sum(max by (topic, partition) (redraft_consumer_lag{ {{- $series }}, topic!~".+[.](backoff|parked)"}))
          unless on () max_over_time(redraft_condition{ {{- $series }}, condition!~"ok|workers|stuck|tenant|expired|handover|stopping"}[2m]) == 1
          or vector(0)
{{- end }}
