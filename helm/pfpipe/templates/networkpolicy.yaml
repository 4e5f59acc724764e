{{- if .Values.networkPolicy.enabled }}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  {{- include "pfpipe.metadata" . | nindent 2 }}
spec:
  podSelector:
    matchLabels:
      {{- include "pfpipe.selector" . | nindent 6 }}
  policyTypes: [Ingress{{ if .Values.networkPolicy.egress }}, Egress{{ end }}]
  ingress:
    - from: {{ .Values.networkPolicy.from | default (list (dict "podSelector" dict)) | toJson }}
      ports: [{port: {{ int .Values.port }}}, {port: {{ int .Values.serve.port }}}]
  {{- with .Values.networkPolicy.egress }}
  egress:
    - ports: [{port: 53, protocol: UDP}, {port: 53, protocol: TCP}]
    {{- toYaml . | nindent 4 }}
  {{- end }}
{{- end }}
