{{- if .Values.createNamespace }}
# It lacks the chart's labels, so that deleting by them keeps the volumes.
apiVersion: v1
kind: Namespace
metadata:
  name: {{ quote .Release.Namespace }}
  labels:
    pod-security.kubernetes.io/enforce: {{ ternary "privileged" "restricted" .Values.server.hostNetwork }}
  annotations:
    helm.sh/resource-policy: keep
{{- end }}
