apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization
resources:
  - replicas.yaml
images:
  - name: meshlite
    newName: registry.example.com/meshlite
    newTag: latest
configMapGenerator:
  - name: meshlite
    files: [meshlite.json]
