# No image is published: build the Dockerfile and push it to a registry of yours.
image:
  repository: redraft
  # Empty means the chart's appVersion.
  tag: ""
imagePullSecrets: []

# The app in the image, as module[:attribute] or file.py[:attribute].
app: redraft_examples.trips
# Or the text of a Python file that defines `app`, which then wins: --set-file appSource=my_app.py
appSource: ""

# Settings that are not secret, such as REDRAFT_BROKER and REDRAFT_MODEL.
env: {}
# A Secret of yours whose keys become variables: OPENAI_API_KEY, REDRAFT_REDIS_URL and so on.
envSecret: redraft
# A Secret of yours whose keys become files in /etc/redraft/secrets, such as Kafka's certificates.
filesSecret: ""

replicas: 2
# How long calls in flight may take to finish on a stop. The pod's grace period follows from it.
# It outlasts the model's time-out of 60 s, and grows with env.REDRAFT_MODEL_TIMEOUT_SECONDS.
drainSeconds: 70
# A worker is one event loop, so it uses about one core at most. The limit leaves room for two
# processes that read scans. A worker that reads no files needs 1Gi at most.
resources:
  requests: {cpu: 250m, memory: 256Mi}
  limits: {memory: 2Gi}
# For a cloud identity, such as IRSA or Workload Identity. The account is yours to create.
serviceAccountName: ""
podLabels: {}
podAnnotations: {}
nodeSelector: {}
tolerations: []

# The reviewers' screen. It needs a login in envSecret, such as REDRAFT_REVIEW_USERS.
review:
  enabled: false

# One PostgreSQL pod for the archive, with no replica and no backup. It needs POSTGRES_PASSWORD, of
# letters and digits, in envSecret. To name a database of your own, put REDRAFT_ARCHIVE there instead.
archive:
  enabled: false
  image: postgres:17
  storage: 20Gi

# These two need the Prometheus operator. `labels` are those that your Prometheus selects by.
serviceMonitor:
  enabled: false
  labels: {}
prometheusRule:
  enabled: false
  labels: {}
  # The shortest retention of the input, retry and backoff topics.
  retentionHours: 168

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Scales from `replicas` up, on the lag that more workers can mend. Needs KEDA and serviceMonitor.
keda:
  enabled: false
  prometheusUrl: ""
  # Workers beyond the number of partitions get nothing to do.
  maxReplicas: 12
  lagPerWorker: 1000
