# Replicas on one PostgreSQL. Replace the image with your own, and first make the secret:
#   kubectl create secret generic demur --from-literal=DEMUR_DATABASE_URL=postgresql://... \
#     --from-literal=DEMUR_API_KEY=... --from-literal=DEMUR_SCORE_KEY=...
apiVersion: apps/v1
kind: Deployment
metadata:
  name: demur
spec:
  selector:
    matchLabels: { app: demur }
  template:
    metadata:
      labels: { app: demur }
    spec:
      terminationGracePeriodSeconds: 60
      containers:
        - name: demur
          image: demur:0.3.0
          ports:
            - { name: http, containerPort: 8000 }
          env:
            - { name: NUMBA_CACHE_DIR, value: /tmp/numba }
            # Required here: without it, each replica would keep a SQLite store of its own.
            - name: DEMUR_DATABASE_URL
              valueFrom: { secretKeyRef: { name: demur, key: DEMUR_DATABASE_URL } }
          envFrom:
            - secretRef: { name: demur }
          startupProbe:
            httpGet: { path: /health/ready, port: http }
            periodSeconds: 3
            failureThreshold: 60
          readinessProbe:
            httpGet: { path: /health/ready, port: http }
            timeoutSeconds: 3
          livenessProbe:
            httpGet: { path: /health/live, port: http }
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop: # until the Service has stopped sending requests here
              exec: { command: [sleep, "5"] }
          resources:
            requests: { cpu: "1", memory: 1536Mi }
            limits: { cpu: "2", memory: 4Gi }
          securityContext:
            runAsNonRoot: true
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: { drop: [ALL] }
          volumeMounts:
            - { name: scratch, mountPath: /tmp }
      volumes:
        - { name: scratch, emptyDir: {} }
---
apiVersion: v1
kind: Service
metadata:
  name: demur
spec:
  selector: { app: demur }
  ports:
    - { name: http, port: 8000, targetPort: http }
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: demur
spec:
  scaleTargetRef: { apiVersion: apps/v1, kind: Deployment, name: demur }
  minReplicas: 2
  maxReplicas: 10
  metrics:
    - type: Resource
      resource: { name: cpu, target: { type: Utilization, averageUtilization: 60 } }
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: demur
spec:
  maxUnavailable: 1
  selector:
    matchLabels: { app: demur }
