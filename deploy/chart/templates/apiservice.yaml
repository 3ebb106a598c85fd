# Helm creates this kind last and deletes it first.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
{{ include "metadata" (list "v1alpha1.cluster.k8s.io" "server") }}
  {{- with .Values.tls.injectCaFrom }}
  annotations:
    cert-manager.io/inject-ca-from: {{ quote . }}
  {{- end }}
spec:
  group: cluster.k8s.io
  version: v1alpha1
  groupPriorityMinimum: 2000
  versionPriority: 10
  service:
    name: {{ quote .Values.apiService.serviceName }}
    namespace: {{ quote .Release.Namespace }}
    port: {{ .Values.apiService.servicePort }}
  {{- with .Values.tls.caBundle }}
  caBundle: {{ b64enc . }}
  {{- end }}
