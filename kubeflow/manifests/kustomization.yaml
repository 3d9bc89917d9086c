# Secrets are not included: docs/kubeflow.md shows how to create them with random values.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
namespace: kubeflow # where KFP runs its pods
labels:
  - pairs:
      app.kubernetes.io/part-of: pixelrail
resources:
  - volume.yaml
  - mysql.yaml
  - serving.yaml
images:
  - name: pixelrail-serving
    newName: registry.example.com/pixelrail-serving
    newTag: 0.1.0
