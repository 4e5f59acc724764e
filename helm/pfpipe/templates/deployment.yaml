{{- if eq .Values.mode "deployment" }}
apiVersion: apps/v1
kind: Deployment
metadata:
  {{- include "pfpipe.metadata" . | nindent 2 }}
spec:
  {{- if not .Values.keda.enabled }}
  replicas: {{ int .Values.replicas }}
  {{- end }}
  selector:
    matchLabels:
      {{- include "pfpipe.selector" . | nindent 6 }}
      app.kubernetes.io/component: run
  template:
    {{- include "pfpipe.pod" (list . "run") | nindent 4 }}
      containers:
        {{- include "pfpipe.runner" . | nindent 8 }}
          readinessProbe:
            httpGet: {path: /readyz, port: {{ int .Values.port }}}
            timeoutSeconds: 5
{{- end }}
