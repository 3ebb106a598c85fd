# EKS with the VPC CNI. The usual security groups let the control plane reach port 10250.
server:
  port: 10250
storage:
  # EKS has this class but does not make it the default. It needs the EBS CSI driver.
  className: gp2
