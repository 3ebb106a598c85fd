# The server's identity in the host cluster, and the rights that it needs there.
apiVersion: v1
kind: Namespace
metadata:
  name: cluster-api-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-apiserver
  namespace: cluster-api-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cluster-apiserver
rules:
# Who a caller is, and what they may do.
- apiGroups: [authentication.k8s.io]
  resources: [tokenreviews]
  verbs: [create]
- apiGroups: [authorization.k8s.io]
  resources: [subjectaccessreviews]
  verbs: [create]
# The host's CAs. Granting this here, by name, needs no write to kube-system.
- apiGroups: [""]
  resources: [configmaps]
  resourceNames: [extension-apiserver-authentication]
  verbs: [get, list, watch]
# Admission. A policy with a paramKind also needs get and list on that kind.
- apiGroups: [""]
  resources: [namespaces, resourcequotas]
  verbs: [get, list, watch]
- apiGroups: [""]
  resources: [resourcequotas/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [services]
  verbs: [get]
- apiGroups: [admissionregistration.k8s.io]
  resources:
  - mutatingwebhookconfigurations
  - validatingwebhookconfigurations
  - validatingadmissionpolicies
  - validatingadmissionpolicybindings
  - mutatingadmissionpolicies
  verbs: [list, watch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cluster-apiserver
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-apiserver
subjects:
- kind: ServiceAccount
  name: cluster-apiserver
  namespace: cluster-api-system
---
apiVersion: v1
kind: ServiceAccount
metadata:
  name: cluster-controller
  namespace: cluster-api-system
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRole
metadata:
  name: cluster-controller
rules:
- apiGroups: [cluster.k8s.io]
  resources: [clusters, machinedeployments, machinesets, machines, machineclasses, providerdefinitions]
  verbs: [get, list, watch]
- apiGroups: [cluster.k8s.io]
  resources: [clusters, machinedeployments, machinesets, machines, machineclasses,
    clusters/status, machinedeployments/status, machinesets/status, machines/status]
  verbs: [patch]
- apiGroups: [cluster.k8s.io]
  resources: [machinesets, machines]
  verbs: [create, delete]
- apiGroups: [cluster.k8s.io]
  resources: [machinedeployments]
  verbs: [delete]
- apiGroups: [events.k8s.io]
  resources: [events]
  verbs: [create, patch]
- apiGroups: [""]
  resources: [secrets]
  verbs: [get, create, delete]
- apiGroups: [""]
  resources: [nodes]
  verbs: [get, list, watch, patch, delete, create]
- apiGroups: [""]
  resources: [nodes/status]
  verbs: [patch]
- apiGroups: [""]
  resources: [pods]
  verbs: [list, watch, delete]
- apiGroups: [""]
  resources: [pods/eviction]
  verbs: [create]
- apiGroups: [coordination.k8s.io]
  resources: [leases]
  verbs: [get, create, patch]
---
apiVersion: rbac.authorization.k8s.io/v1
kind: ClusterRoleBinding
metadata:
  name: cluster-controller
roleRef:
  apiGroup: rbac.authorization.k8s.io
  kind: ClusterRole
  name: cluster-controller
subjects:
- kind: ServiceAccount
  name: cluster-controller
  namespace: cluster-api-system
