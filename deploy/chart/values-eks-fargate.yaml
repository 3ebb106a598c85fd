# EKS with the server and the controllers on Fargate, where the kubelet has port 10250 of each pod.
# Fargate has no EBS volumes: keep etcd's pods out of the Fargate profile, or use an external etcd.
server:
  port: 10251
topologySpread: false
storage:
  className: gp2
