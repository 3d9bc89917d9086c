# The dataset and the output directory. Pipeline pods write the volume while gateways read it.
apiVersion: v1
kind: PersistentVolumeClaim
metadata:
  name: pixelrail
spec:
  accessModes: [ReadWriteMany]
  resources:
    requests:
      storage: 100Gi
---
# A new volume is owned by root, and KFP cannot set an fsGroup on its pods.
apiVersion: batch/v1
kind: Job
metadata:
  name: pixelrail-volume
spec:
  template:
    metadata:
      labels:
        sidecar.istio.io/inject: "false"
    spec:
      restartPolicy: OnFailure
      automountServiceAccountToken: false
      securityContext:
        runAsUser: 0
        seccompProfile: {type: RuntimeDefault}
      containers:
        - name: chown
          image: pixelrail-serving
          command: [install, -d, -o, "1000", -g, "1000", /mnt/pixelrail, /mnt/pixelrail/out]
          securityContext:
            allowPrivilegeEscalation: false
            capabilities: {drop: [ALL], add: [CHOWN, DAC_OVERRIDE, FOWNER]}
          resources:
            requests: {cpu: 10m, memory: 32Mi}
            limits: {memory: 32Mi}
          volumeMounts:
            - {name: pixelrail, mountPath: /mnt/pixelrail}
      volumes:
        - name: pixelrail
          persistentVolumeClaim: {claimName: pixelrail}
