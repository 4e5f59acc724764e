# deployment: an unbounded job. job, cronjob: a bounded one. sidecar: only the ConfigMap, for a parent chart's pod.
mode: deployment

# The job file as text (job: |), which arrives unchanged. Default: files/example.yaml.
job:
# yaml, or sql for a Flink script.
jobFormat: yaml
# In place of `job`: a ConfigMap, and the key of the job file in it.
existingConfigMap:
  name: ""
  key: job.yaml
# Further files beside the job, by name, such as a .proto. They are in the working directory.
files: {}
# Options to override, as with --set: {source.topic: clicks}
set: {}
# Further arguments of `pfpipe run`: [--from, "2026-03-01"]
args: []

image:
  repository: pfpipe
  # Default: the chart's appVersion.
  tag: ""
  pullPolicy: IfNotPresent
imagePullSecrets: []

# Variables for the job's ${VAR}.
env: {}
# The same from Secrets: {REDIS_PASSWORD: {name: redis, key: password}}
secretEnv: {}
# Secrets to mount at /secrets/NAME, for ${file:/secrets/NAME/KEY} and for certificates.
secretFiles: []

replicas: 1
# Of a cronjob.
schedule: "0 * * * *"
# Retries of a job or cronjob. A wrong job file (exit 2) or a bad record (exit 3) is never retried.
backoffLimit: 3
# How long a pod may drain. Its grace period is 10 s longer.
shutdownSeconds: 20
# text or json
logFormat: json
# "[::]" in an IPv6 cluster.
listenAddress: 0.0.0.0
# For /metrics, /healthz and /readyz.
port: 9464

# For a job with state, add its state.max-bytes to the limit.
resources:
  requests: {cpu: 250m, memory: 128Mi}
  limits: {memory: 256Mi}
podSecurityContext:
  fsGroup: 65532
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  readOnlyRootFilesystem: true
  allowPrivilegeEscalation: false
  capabilities: {drop: [ALL]}
  seccompProfile: {type: RuntimeDefault}
podAnnotations: {}
podLabels: {}
nodeSelector: {}
tolerations: []
affinity: {}
topologySpreadConstraints: []
priorityClassName: ""

podDisruptionBudget:
  enabled: false
  maxUnavailable: 1

networkPolicy:
  enabled: false
  # Peers that may reach the pods' ports. Default: the pods of this namespace.
  from: []
  # Rules for Kafka and Redis. DNS is added. With none, egress is open.
  egress: []

serviceMonitor:
  enabled: false
  interval: 30s
  labels: {}

# A PrometheusRule.
alerts:
  enabled: false
  maxLagRecords: 1000000
  labels: {}

# A ConfigMap for Grafana's dashboard sidecar.
dashboard:
  enabled: false
  labels: {grafana_dashboard: "1"}

# Scales a deployment without windows on its lag. Replicas past the number of partitions stand by.
keda:
  enabled: false
  minReplicas: 1
  maxReplicas: 4
  lagPerReplica: 1000000
  # The Prometheus that scrapes the pods.
  prometheusAddress: ""
  # In place of the Prometheus trigger.
  triggers: []

# `pfpipe serve`, in a Deployment of its own.
serve:
  enabled: false
  port: 8080
  tokenSecret:
    name: ""
    key: token
  resources:
    requests: {cpu: 50m, memory: 64Mi}
    limits: {memory: 256Mi}
