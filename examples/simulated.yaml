# Three Machines that become Nodes with no computer behind them. The controller needs --provider=simulated.
apiVersion: cluster.k8s.io/v1alpha1
kind: MachineDeployment
metadata:
  name: workers
spec:
  replicas: 3
  progressDeadlineSeconds: 20
  selector:
    matchLabels:
      pool: workers
  template:
    metadata:
      labels:
        pool: workers
    spec:
      versions:
        kubelet: 1.33.5
      providerSpec:
        value:
          apiVersion: simulated.cluster.k8s.io/v1alpha1
          kind: SimulatedMachine
          bootSeconds: 1
