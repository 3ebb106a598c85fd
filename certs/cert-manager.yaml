# Certificates from cert-manager, for the namespace cluster-api-system. Install with values-cert-manager.yaml.
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: cluster-apiserver-root, namespace: cluster-api-system}
spec:
  selfSigned: {}
---
# The CAs last long, so that a renewal below changes neither the caBundle nor what etcd trusts.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: cluster-apiserver-ca, namespace: cluster-api-system}
spec:
  isCA: true
  commonName: cluster-apiserver-ca
  secretName: cluster-apiserver-ca
  duration: 175200h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: cluster-apiserver-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: cluster-apiserver-ca, namespace: cluster-api-system}
spec:
  ca: {secretName: cluster-apiserver-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: cluster-apiserver, namespace: cluster-api-system}
spec:
  secretName: cluster-apiserver-tls
  dnsNames: [cluster-apiserver.cluster-api-system.svc]
  usages: [digital signature, server auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: cluster-apiserver-ca}
---
# A CA of its own, since etcd admits whoever has a certificate from it.
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: cluster-apiserver-etcd-ca, namespace: cluster-api-system}
spec:
  isCA: true
  commonName: cluster-apiserver-etcd-ca
  secretName: cluster-apiserver-etcd-ca
  duration: 175200h
  privateKey: {algorithm: ECDSA, rotationPolicy: Never}
  issuerRef: {name: cluster-apiserver-root}
---
apiVersion: cert-manager.io/v1
kind: Issuer
metadata: {name: cluster-apiserver-etcd-ca, namespace: cluster-api-system}
spec:
  ca: {secretName: cluster-apiserver-etcd-ca}
---
apiVersion: cert-manager.io/v1
kind: Certificate
metadata: {name: cluster-apiserver-etcd, namespace: cluster-api-system}
spec:
  secretName: cluster-apiserver-etcd-tls
  dnsNames: ["*.cluster-apiserver-etcd.cluster-api-system.svc", localhost]
  usages: [digital signature, server auth, client auth]
  privateKey: {algorithm: ECDSA}
  issuerRef: {name: cluster-apiserver-etcd-ca}
