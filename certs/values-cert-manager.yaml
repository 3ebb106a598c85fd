tls:
  secretName: cluster-apiserver-tls
  injectCaFrom: cluster-api-system/cluster-apiserver
storage:
  tlsSecretName: cluster-apiserver-etcd-tls
