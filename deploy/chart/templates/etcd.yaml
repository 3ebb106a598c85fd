{{- if eq .Values.storage.type "etcd" }}
{{- $etcd := .Values.storage.etcd }}
{{- $own := list "cluster-apiserver-etcd" "etcd" .Release.Namespace }}
{{- $domain := include "etcd.domain" . -}}
apiVersion: v1
kind: Service
{{ include "metadata" $own }}
spec:
  clusterIP: None
  # Members must find each other before any is ready.
  publishNotReadyAddresses: true
  selector:
    {{- include "labels" "etcd" | nindent 4 }}
  ports:
  - {name: client, port: 2379}
  - {name: peer, port: 2380}
  - {name: metrics, port: 2381}
{{- if not .Values.storage.tlsSecretName }}
---
# The server fills it, and etcd's pods start once it has.
apiVersion: v1
kind: Secret
{{ include "metadata" $own }}
{{- end }}
---
{{ include "budget" $own }}
---
apiVersion: apps/v1
kind: StatefulSet
{{ include "metadata" $own }}
spec:
  replicas: {{ $etcd.members }}
  serviceName: cluster-apiserver-etcd
  podManagementPolicy: Parallel
  {{- include "claims" . | nindent 2 }}
  selector:
    matchLabels:
      {{- include "labels" "etcd" | nindent 6 }}
  template:
    metadata:
      labels:
        {{- include "labels" "etcd" | nindent 8 }}
    spec:
      automountServiceAccountToken: false
      {{- include "pod" (list . "etcd" $etcd) | nindent 6 }}
      containers:
      - name: etcd
        image: {{ quote $etcd.image }}
        {{- include "container" (list . $etcd) | nindent 8 }}
        command: [etcd]
        args:
        - --name=$(POD_NAME)
        - --data-dir=/var/lib/etcd/data
        - --quota-backend-bytes={{ int64 $etcd.quotaBytes }}
        # etcd keeps every entry since its last snapshot in memory, by default 100,000 of them.
        - --snapshot-count=10000
        - --listen-client-urls=https://0.0.0.0:2379
        - --listen-peer-urls=https://0.0.0.0:2380
        - --listen-metrics-urls=http://0.0.0.0:2381
        - --advertise-client-urls=https://$(POD_NAME).{{ $domain }}:2379
        - --initial-advertise-peer-urls=https://$(POD_NAME).{{ $domain }}:2380
        - --initial-cluster={{ range until (int $etcd.members) }}{{ if . }},{{ end }}cluster-apiserver-etcd-{{ . }}=https://cluster-apiserver-etcd-{{ . }}.{{ $domain }}:2380{{ end }}
        {{- range list "" "peer-" }}
        - --{{ . }}client-cert-auth
        - --{{ . }}trusted-ca-file=/run/etcd/ca.crt
        - --{{ . }}cert-file=/run/etcd/tls.crt
        - --{{ . }}key-file=/run/etcd/tls.key
        {{- end }}
        # That check needs reverse DNS for pods. A peer must still have a certificate from etcd's own CA.
        - --experimental-peer-skip-client-san-verification
        ports:
        - {name: client, containerPort: 2379}
        - {name: peer, containerPort: 2380}
        - {name: metrics, containerPort: 2381}
        # There is no liveness probe: a restart mends no lost quorum, and a member serves nothing until it has one.
        readinessProbe:
          httpGet: {path: "/health?exclude=NOSPACE", port: metrics}
          periodSeconds: 5
          timeoutSeconds: 5
        volumeMounts:
        - {name: data, mountPath: /var/lib/etcd}
        - {name: certificates, mountPath: /run/etcd, readOnly: true}
      volumes:
      - name: certificates
        secret:
          secretName: {{ .Values.storage.tlsSecretName | default "cluster-apiserver-etcd" | quote }}
          items:
          {{- range list "ca.crt" "tls.crt" "tls.key" }}
          - {key: {{ . }}, path: {{ . }}}
          {{- end }}
{{- end }}
