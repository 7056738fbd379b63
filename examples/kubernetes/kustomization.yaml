# Copy this, and put in your own image and store. docs/kubernetes.md is the guide.
apiVersion: kustomize.config.k8s.io/v1beta1
kind: Kustomization

resources: [../../deploy]

images:
  - {name: tiltyard, newName: registry.example.com/tiltyard, newTag: 0.1.0}

configMapGenerator:
  - name: tiltyard-site
    namespace: tiltyard
    behavior: merge
    literals:
      - TILTYARD_PREDICTOR_IMAGE=registry.example.com/tiltyard:0.1.0
      - TILTYARD_S3_ENDPOINT=https://s3.us-east-1.amazonaws.com
      - AWS_REGION=us-east-1
      - TILTYARD_MODEL_BUCKET=example-tiltyard-models
      - TILTYARD_REWARD_BUCKET=example-tiltyard-rewards
