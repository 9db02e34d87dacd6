# What the classifier and the sidecar share. Set the image and the brokers here or in an overlay.
apiVersion: kustomize.config.k8s.io/v1alpha1
kind: Component

images:
  - name: ketflow
    newName: ketflow # your registry's name for it
    newTag: 0.1.0

configMapGenerator:
  - name: ketflow
    literals:
      - KETFLOW_BOOTSTRAP_SERVERS=kafka:9092
      - KETFLOW_APPLICATION_ID=ketflow
      - KETFLOW_CLIENT=confluent
      - KETFLOW_PARTITIONS=8 # as many as the most scorers
      - KETFLOW_HTTP_HOST=0.0.0.0 # for the probes and Prometheus

labels:
  - pairs:
      app.kubernetes.io/name: ketflow
    includeSelectors: true

patches:
  - path: pod.yaml
    target:
      kind: Deployment|StatefulSet|Job
