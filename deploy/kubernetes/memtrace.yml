# One daemon a node. docs/fleet.md says how to supply the image and the token.
apiVersion: v1
kind: Namespace
metadata:
  name: memtrace
  labels:
    pod-security.kubernetes.io/enforce: privileged
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: memtrace
  namespace: memtrace
data:
  memtrace.toml: |
    [http]
    listen = "0.0.0.0:9847"
    token_file = "/etc/memtrace/token"
---
apiVersion: apps/v1
kind: DaemonSet
metadata:
  name: memtrace
  namespace: memtrace
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: memtrace
  template:
    metadata:
      labels:
        app.kubernetes.io/name: memtrace
    spec:
      hostPID: true
      automountServiceAccountToken: false
      nodeSelector:
        kubernetes.io/arch: amd64
        kubernetes.io/os: linux
      tolerations:
        - operator: Exists
      containers:
        - name: memtrace
          image: memtrace:0.1.0
          args: [daemon]
          securityContext:
            privileged: true
            readOnlyRootFilesystem: true
          ports:
            - name: http
              containerPort: 9847
          startupProbe:
            httpGet: {path: /healthz, port: http}
            failureThreshold: 30
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 30
          # The kernel charges BPF maps to this container too.
          resources:
            requests: {cpu: 20m, memory: 256Mi}
            limits: {memory: 1Gi}
          volumeMounts:
            - {name: config, mountPath: /etc/memtrace, readOnly: true}
            - {name: cgroups, mountPath: /sys/fs/cgroup, readOnly: true}
            - {name: state, mountPath: /var/lib/memtrace}
      volumes:
        - name: config
          projected:
            defaultMode: 256
            sources:
              - configMap: {name: memtrace}
              - secret: {name: memtrace-token}
        - name: cgroups
          hostPath: {path: /sys/fs/cgroup, type: Directory}
        - name: state
          hostPath: {path: /var/lib/memtrace, type: DirectoryOrCreate}
