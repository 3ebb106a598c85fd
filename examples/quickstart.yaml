# A cluster and a pool of workers on AWS. The server checks and stores them; it creates no machines.
apiVersion: cluster.k8s.io/v1alpha1
kind: Cluster
metadata:
  name: demo
spec:
  clusterNetwork:
    services:
      cidrBlocks: [10.96.0.0/12]
    pods:
      cidrBlocks: [192.168.0.0/16]
    serviceDomain: cluster.local
  providerSpec:
    value:
      apiVersion: awsprovider/v1alpha1
      kind: AWSClusterProviderSpec
      region: eu-west-1
---
apiVersion: cluster.k8s.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
spec:
  replicas: 3
  selector:
    matchLabels:
      pool: workers
  template:
    metadata:
      labels:
        pool: workers
        cluster.k8s.io/cluster-name: demo
    spec:
      versions:
        kubelet: 1.34.3
      providerSpec:
        value:
          apiVersion: awsprovider/v1alpha1
          kind: AWSMachineProviderSpec
          # Misspell this field, and kubectl apply says so.
          instanceType: m5.large
          iamInstanceProfile: workers
