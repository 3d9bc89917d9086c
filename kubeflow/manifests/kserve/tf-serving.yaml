# The pushed versions on KServe's TF Serving runtime. kustomization.yaml does not include this file.
apiVersion: serving.kserve.io/v1beta1
kind: InferenceService
metadata:
  name: pixelrail
spec:
  predictor:
    model:
      modelFormat: {name: tensorflow}
      runtime: kserve-tensorflow-serving
      runtimeVersion: 2.20.0 # earlier versions, including KServe's default, lack the DecodeWebP op
      storageUri: pvc://pixelrail/out/serving
      resources:
        requests: {cpu: "2", memory: 4Gi}
        limits: {cpu: "2", memory: 4Gi}
