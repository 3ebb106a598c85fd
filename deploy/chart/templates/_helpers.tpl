{{/* A cluster has one APIService for the group, and so one release. Names are therefore fixed. */}}

{{/* Takes the component. */}}
{{- define "labels" -}}
app.kubernetes.io/name: cluster-apiserver
app.kubernetes.io/component: {{ . }}
{{- end }}

{{/* Takes a list: the name, the component, and the namespace if the kind has one. */}}
{{- define "metadata" -}}
metadata:
  name: {{ index . 0 }}
  {{- if eq (len .) 3 }}
  namespace: {{ index . 2 | quote }}
  {{- end }}
  labels:
    {{- include "labels" (index . 1) | nindent 4 }}
{{- end }}

{{- define "image" -}}
{{ .Values.image.repository }}:{{ .Values.image.tag | default .Chart.AppVersion }}
{{- end }}

{{/* What every pod's spec has. Takes a list: the root, the component, and its values. */}}
{{- define "pod" -}}
{{- $root := index . 0 }}
{{- $component := index . 1 -}}
enableServiceLinks: false
securityContext:
  runAsNonRoot: true
  runAsUser: 65532
  runAsGroup: 65532
  fsGroup: 65532
  fsGroupChangePolicy: OnRootMismatch
  seccompProfile: {type: RuntimeDefault}
{{- with $root.Values.priorityClassName }}
priorityClassName: {{ quote . }}
{{- end }}
{{- with $root.Values.image.pullSecrets }}
imagePullSecrets:
{{- range . }}
- name: {{ quote . }}
{{- end }}
{{- end }}
{{- with (index . 2).nodeSelector }}
nodeSelector: {{ toJson . }}
{{- end }}
{{- with (index . 2).tolerations }}
tolerations: {{ toJson . }}
{{- end }}
{{- if $root.Values.topologySpread }}
topologySpreadConstraints:
{{- range list "kubernetes.io/hostname" "topology.kubernetes.io/zone" }}
- topologyKey: {{ . }}
  maxSkew: 1
  whenUnsatisfiable: ScheduleAnyway
  labelSelector:
    matchLabels:
      {{- include "labels" $component | nindent 6 }}
{{- end }}
{{- end }}
{{- end }}

{{/* What every container has. Takes a list: the root, and the component's values. */}}
{{- define "container" -}}
imagePullPolicy: {{ (index . 0).Values.image.pullPolicy }}
resources: {{ toJson (index . 1).resources }}
securityContext:
  allowPrivilegeEscalation: false
  readOnlyRootFilesystem: true
  capabilities: {drop: [ALL]}
env:
- name: POD_NAME
  valueFrom: {fieldRef: {fieldPath: metadata.name}}
- name: POD_IP
  valueFrom: {fieldRef: {fieldPath: status.podIP}}
{{- end }}

{{/* Kubernetes keeps these volumes when their StatefulSet is deleted. */}}
{{- define "claims" -}}
volumeClaimTemplates:
- metadata:
    name: data
  spec:
    accessModes: [ReadWriteOnce]
    {{- with .Values.storage.className }}
    storageClassName: {{ quote . }}
    {{- end }}
    resources: {requests: {storage: {{ quote .Values.storage.size }}}}
{{- end }}

{{/* Takes a list: the name, the component, the namespace. */}}
{{- define "budget" -}}
apiVersion: policy/v1
kind: PodDisruptionBudget
{{ include "metadata" . }}
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow
  selector:
    matchLabels:
      {{- include "labels" (index . 1) | nindent 6 }}
{{- end }}

{{/* Binds a role to a component's account. Takes a dict: root, component, account, kind, name, and for a RoleBinding namespace. */}}
{{- define "binding" -}}
apiVersion: rbac.authorization.k8s.io/v1
kind: {{ if .namespace }}RoleBinding{{ else }}ClusterRoleBinding{{ end }}
{{ include "metadata" (list .name .component .namespace | compact) }}
roleRef: {apiGroup: rbac.authorization.k8s.io, kind: {{ .kind }}, name: {{ .name }}}
subjects:
- {kind: ServiceAccount, name: {{ .account }}, namespace: {{ quote .root.Release.Namespace }}}
{{- end }}

{{- define "etcd.domain" -}}
cluster-apiserver-etcd.{{ .Release.Namespace }}.svc
{{- end }}

{{/* A NetworkPolicy up to its rules. Takes what "budget" does. */}}
{{- define "policy" -}}
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
{{ include "metadata" . }}
spec:
  podSelector:
    matchLabels:
      {{- include "labels" (index . 1) | nindent 6 }}
  policyTypes: [Ingress]
  ingress:
{{- end }}
