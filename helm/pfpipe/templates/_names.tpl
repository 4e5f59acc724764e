{{/* Short enough for a CronJob's name, and for a suffix. */}}
{{- define "pfpipe.fullname" -}}
{{- ternary .Release.Name (printf "%s-%s" .Release.Name .Chart.Name) (contains .Chart.Name .Release.Name) | trunc 50 | trimSuffix "-" -}}
{{- end -}}

{{- define "pfpipe.selector" -}}
app.kubernetes.io/name: {{ .Chart.Name }}
app.kubernetes.io/instance: {{ .Release.Name }}
{{- end -}}

{{- define "pfpipe.labels" -}}
{{ include "pfpipe.selector" . }}
app.kubernetes.io/version: {{ .Chart.AppVersion | quote }}
app.kubernetes.io/managed-by: {{ .Release.Service }}
{{- end -}}

{{- define "pfpipe.metadata" -}}
name: {{ include "pfpipe.fullname" . }}
labels:
  {{- include "pfpipe.labels" . | nindent 2 }}
{{- end -}}

{{/* Helm reads numbers as floats, and would print 2592000 as 2.592e+06. */}}
{{- define "pfpipe.text" -}}
{{- if kindIs "string" . }}{{ . }}{{ else }}{{ toJson . }}{{ end -}}
{{- end -}}

{{/* Kubernetes expands $(VAR), and turns $$ into $, in arguments and variables. */}}
{{- define "pfpipe.literal" -}}
{{- include "pfpipe.text" . | replace "$" "$$" | toJson -}}
{{- end -}}

{{- define "pfpipe.jobFile" -}}
{{- ternary .Values.existingConfigMap.key (print "job." .Values.jobFormat) (not (empty .Values.existingConfigMap.name)) -}}
{{- end -}}

{{- define "pfpipe.series" -}}
namespace="{{ .Release.Namespace }}", job="{{ include "pfpipe.fullname" . }}"
{{- end -}}

{{/* For a parent chart's pod, so that the Service for metrics finds it. */}}
{{- define "pfpipe.podLabels" -}}
{{ .Chart.Name }}/sidecar: {{ include "pfpipe.fullname" . }}
{{- end -}}
