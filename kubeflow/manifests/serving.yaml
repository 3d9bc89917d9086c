# The inference gateway. It polls the output directory, so a push or a rollback needs no rollout.
apiVersion: apps/v1
kind: Deployment
metadata:
  name: pixelrail-serving
spec:
  selector:
    matchLabels:
      app.kubernetes.io/name: pixelrail-serving
  strategy:
    rollingUpdate: {maxUnavailable: 0, maxSurge: 1}
  template:
    metadata:
      labels:
        app.kubernetes.io/name: pixelrail-serving
    spec:
      automountServiceAccountToken: false
      enableServiceLinks: false # they would define variables named PIXELRAIL_*
      terminationGracePeriodSeconds: 60
      securityContext:
        runAsNonRoot: true
        runAsUser: 1000
        runAsGroup: 1000
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: gateway
          image: pixelrail-serving
          args: [serve, /mnt/pixelrail/out, --host, 0.0.0.0, --port, "8000"]
          env:
            - name: PIXELRAIL_TOKEN
              valueFrom:
                secretKeyRef: {name: pixelrail-serving, key: token}
          ports:
            - {name: http, containerPort: 8000}
          startupProbe:
            httpGet: {path: /healthz, port: http}
            periodSeconds: 5
            failureThreshold: 60
          readinessProbe:
            httpGet: {path: /readyz, port: http}
            periodSeconds: 5
            timeoutSeconds: 3
          livenessProbe:
            httpGet: {path: /healthz, port: http}
            timeoutSeconds: 5
            failureThreshold: 6
          lifecycle:
            preStop:
              exec:
                command: [sleep, "5"] # requests arrive until every node has removed the endpoint
          resources:
            requests: {cpu: "2", memory: 4Gi}
            limits: {cpu: "2", memory: 4Gi}
          securityContext:
            allowPrivilegeEscalation: false
            readOnlyRootFilesystem: true
            capabilities: {drop: [ALL]}
          volumeMounts:
            - {name: pixelrail, mountPath: /mnt/pixelrail/out, subPath: out}
            - {name: scratch, mountPath: /tmp}
      volumes:
        - name: pixelrail
          persistentVolumeClaim: {claimName: pixelrail}
        - name: scratch
          emptyDir: {sizeLimit: 1Gi}
---
apiVersion: v1
kind: Service
metadata:
  name: pixelrail-serving
spec:
  selector:
    app.kubernetes.io/name: pixelrail-serving
  ports:
    - {name: http, port: 80, targetPort: http}
---
apiVersion: autoscaling/v2
kind: HorizontalPodAutoscaler
metadata:
  name: pixelrail-serving
spec:
  scaleTargetRef: {apiVersion: apps/v1, kind: Deployment, name: pixelrail-serving}
  minReplicas: 2
  maxReplicas: 10 # docs/clusters.md sizes this for a load
  metrics:
    - type: Resource
      resource:
        name: cpu
        target: {type: Utilization, averageUtilization: 70}
---
apiVersion: policy/v1
kind: PodDisruptionBudget
metadata:
  name: pixelrail-serving
spec:
  maxUnavailable: 1
  unhealthyPodEvictionPolicy: AlwaysAllow # no gateway starts before the first push
  selector:
    matchLabels:
      app.kubernetes.io/name: pixelrail-serving
