# A standing cluster for the Dask operator, over TLS. See docs/deployment.md.
apiVersion: kubernetes.dask.org/v1
kind: DaskCluster
metadata:
  name: daskcluster
spec:
  scheduler:
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tls, secret: {secretName: daskcluster-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: scheduler
          image: registry.example/daskcluster:0.2.0
          args: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
          env:
            - {name: DASK_CONFIG, value: /tls}
          ports:
            - {name: tcp-comm, containerPort: 8786, protocol: TCP}
            - {name: http-dashboard, containerPort: 8787, protocol: TCP}
          readinessProbe:
            httpGet: {port: http-dashboard, path: /health}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: "1", memory: 2Gi}
            limits: {memory: 2Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
    service:
      type: ClusterIP
      selector:
        dask.org/cluster-name: daskcluster
        dask.org/component: scheduler
      ports:
        - {name: tcp-comm, port: 8786, targetPort: tcp-comm, protocol: TCP}
        - {name: http-dashboard, port: 8787, targetPort: http-dashboard, protocol: TCP}
  worker:
    replicas: 2
    spec:
      automountServiceAccountToken: false
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        fsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      volumes:
        - {name: tls, secret: {secretName: daskcluster-tls, defaultMode: 0440}}
        - {name: tmp, emptyDir: {}}
      containers:
        - name: worker
          image: registry.example/daskcluster:0.2.0
          args: [dask, worker, "tls://daskcluster-scheduler:8786", --nthreads, "2", --memory-limit, 4GiB,
                 --death-timeout, "60", --no-dashboard, --dashboard-address, "127.0.0.1:0", --name, $(DASK_WORKER_NAME)]
          env:
            - {name: DASK_CONFIG, value: /tls}
          envFrom:
            - secretRef: {name: daskcluster-storage}
          volumeMounts:
            - {name: tls, mountPath: /tls, readOnly: true}
            - {name: tmp, mountPath: /tmp}
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
