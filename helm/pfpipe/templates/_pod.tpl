{{/* The ConfigMap's data, as JSON, so that every character arrives unchanged. */}}
{{- define "pfpipe.data" -}}
{{- if kindIs "map" .Values.job }}
{{- fail "write the job as text, after `job: |`; Helm would sort a mapping's keys and respell its numbers" }}
{{- end }}
{{- if regexMatch `^\S+\.(ya?ml|sql)$` (.Values.job | default "") }}
{{- fail "`job` takes the job's text, not its path; use --set-file job=PATH" }}
{{- end }}
{{- if and (eq .Values.jobFormat "yaml") (regexMatch `(?im)^CREATE\s+(TEMPORARY\s+)?TABLE\s` (.Values.job | default "")) }}
{{- fail "the job is a SQL script; set `jobFormat: sql`" }}
{{- end }}
{{- merge (dict (include "pfpipe.jobFile" .) (.Values.job | default (.Files.Get "files/example.yaml"))) .Values.files | toJson -}}
{{- end -}}

{{/* A change to the job changes the pod. */}}
{{- define "pfpipe.podAnnotations" -}}
{{- $data := include "pfpipe.data" . }}
{{- with .Values.existingConfigMap.name }}
{{- $data = (lookup "v1" "ConfigMap" $.Release.Namespace .).data | toJson }}
{{- end -}}
checksum/{{ .Chart.Name }}-job: {{ sha256sum $data | quote }}
{{- end -}}

{{- define "pfpipe.volumes" -}}
- name: {{ .Chart.Name }}-job
  configMap:
    name: {{ .Values.existingConfigMap.name | default (include "pfpipe.fullname" .) }}
{{- range $index, $name := .Values.secretFiles }}
- name: {{ $.Chart.Name }}-secret-{{ $index }}
  secret:
    secretName: {{ $name | quote }}
{{- end }}
{{- end -}}

{{/* What every container has. It ends in the list of variables. */}}
{{- define "pfpipe.container" -}}
image: {{ printf "%s:%s" .Values.image.repository (.Values.image.tag | default .Chart.AppVersion) | quote }}
imagePullPolicy: {{ .Values.image.pullPolicy }}
workingDir: /etc/pfpipe
securityContext: {{ toJson .Values.securityContext }}
terminationMessagePolicy: FallbackToLogsOnError
volumeMounts:
  - {name: {{ .Chart.Name }}-job, mountPath: /etc/pfpipe, readOnly: true}
  {{- range $index, $name := .Values.secretFiles }}
  - {name: {{ $.Chart.Name }}-secret-{{ $index }}, mountPath: {{ print "/secrets/" $name | quote }}, readOnly: true}
  {{- end }}
env:
  - {name: PFPIPE_LOG_FORMAT, value: {{ .Values.logFormat }}}
  {{- range $name, $value := .Values.env }}
  - {name: {{ quote $name }}, value: {{ include "pfpipe.literal" $value }}}
  {{- end }}
  {{- range $name, $secret := .Values.secretEnv }}
  - {name: {{ quote $name }}, valueFrom: {secretKeyRef: {{ toJson $secret }}}}
  {{- end }}
{{- end -}}

{{- define "pfpipe.jobArguments" -}}
- {{ include "pfpipe.jobFile" . | quote }}
{{- range $key, $value := .Values.set }}
- {{ include "pfpipe.literal" (printf "--set=%s=%s" $key (include "pfpipe.text" $value)) }}
{{- end }}
{{- end -}}

{{- define "pfpipe.runner" -}}
- name: {{ .Chart.Name }}
  {{- include "pfpipe.container" . | nindent 2 }}
  args:
    - run
    {{- include "pfpipe.jobArguments" . | nindent 4 }}
    - "--set=http.listen={{ .Values.listenAddress }}:{{ int .Values.port }}"
    - --set=shutdown-timeout={{ int .Values.shutdownSeconds }}s
    {{- if has .Values.mode (list "job" "cronjob") }}
    - --bounded
    {{- end }}
    {{- range .Values.args }}
    - {{ include "pfpipe.literal" . }}
    {{- end }}
  ports:
    - {name: pfpipe-metrics, containerPort: {{ int .Values.port }}}
  resources: {{ toJson .Values.resources }}
  livenessProbe:
    httpGet: {path: /healthz, port: {{ int .Values.port }}}
    timeoutSeconds: 5
{{- end -}}

{{/* For a parent chart's initContainers. It has no readiness probe, or an outage of Redis would take the pod out of service. */}}
{{- define "pfpipe.sidecar" -}}
{{ include "pfpipe.runner" . }}
  restartPolicy: Always
{{- end -}}

{{/* A pod's template without its containers. It takes the root and the component. */}}
{{- define "pfpipe.pod" -}}
{{- $component := index . 1 }}
{{- with index . 0 -}}
metadata:
  labels:
    {{- include "pfpipe.labels" . | nindent 4 }}
    app.kubernetes.io/component: {{ $component }}
    {{- with .Values.podLabels }}{{ toYaml . | nindent 4 }}{{ end }}
  annotations:
    {{- include "pfpipe.podAnnotations" . | nindent 4 }}
    {{- with .Values.podAnnotations }}{{ toYaml . | nindent 4 }}{{ end }}
spec:
  automountServiceAccountToken: false
  # A Service named redis would otherwise set REDIS_PORT to a URL.
  enableServiceLinks: false
  terminationGracePeriodSeconds: {{ add .Values.shutdownSeconds 10 }}
  securityContext: {{ toJson .Values.podSecurityContext }}
  {{- range $key, $value := pick .Values "imagePullSecrets" "nodeSelector" "tolerations" "affinity" "topologySpreadConstraints" "priorityClassName" }}
  {{- with $value }}
  {{ $key }}: {{ toJson . }}
  {{- end }}
  {{- end }}
  volumes:
    {{- include "pfpipe.volumes" . | nindent 4 }}
{{- end }}
{{- end -}}
