# Routes the group to the Service cluster-apiserver. Set caBundle, and apply this last: while an
# APIService is unavailable, no namespace in the cluster finishes deleting.
apiVersion: apiregistration.k8s.io/v1
kind: APIService
metadata:
  name: v1alpha1.cluster.k8s.io
spec:
  group: cluster.k8s.io
  version: v1alpha1
  groupPriorityMinimum: 2000
  versionPriority: 10
  service:
    name: cluster-apiserver
    namespace: cluster-api-system
    port: 443
  # The CA of the serving certificate: PEM, in base64.
  caBundle: ""
