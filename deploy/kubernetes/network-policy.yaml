# Only a cluster's own pods may reach it, and the operator, which calls the scheduler when it scales down.
# Give a client's pod the cluster's label. Change `dask-operator` if the operator is in another namespace.
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskcluster
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: daskcluster}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: daskcluster}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786, protocol: TCP}
        - {port: 8787, protocol: TCP}
---
apiVersion: networking.k8s.io/v1
kind: NetworkPolicy
metadata:
  name: daskcluster-job
spec:
  podSelector:
    matchLabels: {dask.org/cluster-name: daskcluster-job}
  policyTypes: [Ingress]
  ingress:
    - from:
        - podSelector:
            matchLabels: {dask.org/cluster-name: daskcluster-job}
    - from:
        - namespaceSelector:
            matchLabels: {kubernetes.io/metadata.name: dask-operator}
          podSelector:
            matchLabels: {app.kubernetes.io/name: dask-kubernetes-operator}
      ports:
        - {port: 8786, protocol: TCP}
        - {port: 8787, protocol: TCP}
