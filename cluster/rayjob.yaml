# A KubeRay job on an ephemeral cluster. Replace the images, the IAM role and the job. Prerequisite:
#   kubectl create secret generic treeembed-git --from-file=credentials=$HOME/.git-credentials
apiVersion: v1
kind: ServiceAccount
metadata:
  name: treeembed
  annotations:
    # The IAM role with access to the bucket. GKE and AKS use different annotations.
    eks.amazonaws.com/role-arn: arn:aws:iam::111122223333:role/treeembed
---
apiVersion: v1
kind: ConfigMap
metadata:
  name: treeembed-job
data:
  repositories.txt: |
    https://github.com/pallets/flask
    https://github.com/pallets/quart
  nightly.yaml: |
    steps:
      - index:
          inputs: "@repositories.txt"
          out: s3://example-bucket/code.store
      - clones:
          inputs: s3://example-bucket/code.store
          across: true
        save: s3://example-bucket/clones.jsonl
    metrics:
      pushgateway: http://pushgateway.monitoring:9091
---
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: treeembed-nightly
spec:
  entrypoint: treeembed run /job/nightly.yaml --address auto
  # A retry reuses the shards that the previous attempt completed.
  backoffLimit: 2
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token}
    enableInTreeAutoscaling: true
    headGroupSpec:
      serviceType: ClusterIP
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          serviceAccountName: treeembed
          containers:
            - name: ray
              image: registry.example.com/treeembed:cpu
              resources:
                limits: {cpu: "2", memory: 8Gi}
              volumeMounts:
                - {name: job, mountPath: /job, readOnly: true}
          volumes:
            - name: job
              configMap: {name: treeembed-job}
    workerGroupSpecs:
      - groupName: cpu
        replicas: 1
        minReplicas: 1
        maxReplicas: 20
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: treeembed
            containers:
              - name: ray
                image: registry.example.com/treeembed:cpu
                env: &git
                  - {name: GIT_CONFIG_COUNT, value: "1"}
                  - {name: GIT_CONFIG_KEY_0, value: credential.helper}
                  - {name: GIT_CONFIG_VALUE_0, value: store --file=/git/credentials}
                resources:
                  limits: {cpu: "16", memory: 48Gi}
                volumeMounts: &mounts
                  - {name: git, mountPath: /git, readOnly: true}
            volumes: &volumes
              - name: git
                secret: {secretName: treeembed-git}
      - groupName: gpu
        replicas: 0
        minReplicas: 0
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            serviceAccountName: treeembed
            containers:
              - name: ray
                image: registry.example.com/treeembed:gpu
                env: *git
                resources:
                  limits: {cpu: "16", memory: 48Gi, nvidia.com/gpu: "1"}
                volumeMounts: *mounts
            volumes: *volumes
