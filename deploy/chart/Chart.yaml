apiVersion: v2
name: cluster-apiserver
description: An aggregated API server for cluster.k8s.io/v1alpha1, with its etcd and controllers
version: 0.1.0
appVersion: 0.1.0
kubeVersion: ">=1.29.0-0"
