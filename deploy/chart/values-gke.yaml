# GKE, Standard or Autopilot. A private cluster's control plane reaches only the ports 443 and 10250.
server:
  port: 10250
storage:
  className: standard-rwo
