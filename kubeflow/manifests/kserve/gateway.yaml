# The gateway as a KServe predictor, instead of serving.yaml. Set the image before applying it.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: pixelrail-gateway
spec:
  predictor:
    enableServiceLinks: false # they would define variables named PIXELRAIL_*
    containers:
      - name: kserve-container
        image: registry.example.com/pixelrail-serving:0.1.0
        args: [serve, /mnt/pixelrail/out, --host, 0.0.0.0, --port, "8080"]
        env:
          - name: PIXELRAIL_TOKEN
            valueFrom:
              secretKeyRef: {name: pixelrail-serving, key: token}
        ports:
          - {containerPort: 8080, protocol: TCP}
        readinessProbe:
          httpGet: {path: /readyz, port: 8080}
        resources:
          requests: {cpu: "2", memory: 4Gi}
          limits: {cpu: "2", memory: 4Gi}
        volumeMounts:
          - {name: pixelrail, mountPath: /mnt/pixelrail/out, subPath: out}
    volumes:
      - name: pixelrail
        persistentVolumeClaim: {claimName: pixelrail}
