# Demur beside one model server. It listens on the pod's loopback only, so it needs no key.
# Replace both images with your own.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: demur-store
spec:
  accessModes: [ReadWriteOnce]
  resources:
    requests: { storage: 1Gi }
---
apiVersion: apps/v1
kind: Deployment
metadata:
  name: model-with-demur
spec:
  replicas: 1 # SQLite is for one pod; for more, use PostgreSQL as in scaled.yaml
  strategy: { type: Recreate }
  selector:
    matchLabels: { app: model-with-demur }
  template:
    metadata:
      labels: { app: model-with-demur }
    spec:
      securityContext: { fsGroup: 10001 }
      initContainers:
        - name: demur
          image: demur:0.3.0
          restartPolicy: Always # a sidecar: ready before the model server starts, and stopped after it
          command: [demur, serve, --port, "8700"] # vLLM, OpenVLA and openpi take 8000
          env:
            - { name: NUMBA_CACHE_DIR, value: /tmp/numba }
          # The kubelet cannot reach the pod's loopback, so the probes run inside the container.
          startupProbe:
            exec: &ready
              command: [python, -m, demur.probe, "8700"]
            periodSeconds: 3
            timeoutSeconds: 5
            failureThreshold: 60
          readinessProbe: { exec: *ready, periodSeconds: 10, timeoutSeconds: 5 }
          livenessProbe: { exec: *ready, periodSeconds: 20, timeoutSeconds: 5, failureThreshold: 3 }
          resources:
            requests: { cpu: "1", memory: 512Mi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: store, mountPath: /data }
            - { name: scratch, mountPath: /tmp }
      containers:
        - name: model
          image: your-model-server:latest # calls http://127.0.0.1:8700
      volumes:
        - { name: store, persistentVolumeClaim: { claimName: demur-store } }
        - { name: scratch, emptyDir: {} }
