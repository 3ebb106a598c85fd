# AKS. The control plane reaches pods through Konnectivity, on any port.
server:
  port: 10250
storage:
  className: managed-csi
