# EKS with an overlay CNI, in which the control plane cannot reach pods. Of the nodes' ports, the
# kubelet has 10250 and the metrics add-on may have 10251.
server:
  hostNetwork: true
  port: 4443
storage:
  className: gp2
