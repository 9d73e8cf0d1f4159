# Submits the job in rayjob.yaml's ConfigMap every night, to a long-running Ray cluster.
# KubeRay stores the auth token in a secret named after the cluster, here treeembed.
apiVersion: batch/v1
kind: CronJob
metadata:
  name: treeembed-nightly
spec:
  schedule: "17 2 * * *"
  concurrencyPolicy: Forbid
  jobTemplate:
    spec:
      backoffLimit: 1
      template:
        spec:
          restartPolicy: Never
          containers:
            - name: submit
              image: registry.example.com/treeembed:cpu
              command: [treeembed, submit, /job/nightly.yaml, --address, "http://treeembed-head-svc:8265"]
              env:
                - name: RAY_AUTH_TOKEN
                  valueFrom:
                    secretKeyRef: {name: treeembed, key: auth_token}
              volumeMounts:
                - {name: job, mountPath: /job, readOnly: true}
          volumes:
            - name: job
              configMap: {name: treeembed-job}
