apiVersion: apps/v1
kind: Deployment
metadata:
  name: {{ .Release.Name }}
spec:
  selector:
    matchLabels: {app: {{ .Release.Name }}}
  template:
    metadata:
      labels:
        app: {{ .Release.Name }}
        {{- include "pfpipe.podLabels" .Subcharts.pfpipe | nindent 8 }}
      annotations:
        {{- include "pfpipe.podAnnotations" .Subcharts.pfpipe | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      terminationGracePeriodSeconds: 60
      initContainers:
        {{- include "pfpipe.sidecar" .Subcharts.pfpipe | nindent 8 }}
      containers:
        - name: shop
          image: {{ .Values.image }}
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL]}
            seccompProfile: {type: RuntimeDefault}
      volumes:
        {{- include "pfpipe.volumes" .Subcharts.pfpipe | nindent 8 }}
