# An autoscaling cluster on AWS: `ray up ray_config.yaml`. See docs/cluster.md.
# Replace the two images (built from cluster/Dockerfile), the region and the instance profile.
cluster_name: treeembed
auth_mode: token
max_workers: 24
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: false
auth:
  ssh_user: ubuntu
docker:
  image: registry.example.com/treeembed:cpu
  container_name: ray

head_node_type: head
available_node_types:
  head:
    # The head node runs only drivers, so it advertises no CPUs.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7a.xlarge
      IamInstanceProfile: &account {Name: treeembed}  # Reads the inputs and writes the store.
      BlockDeviceMappings: &disk
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200, VolumeType: gp3}
  cpu:
    min_workers: 1
    max_workers: 20
    resources: {CPU: 16}
    node_config:
      InstanceType: m7a.4xlarge
      IamInstanceProfile: *account
      BlockDeviceMappings: *disk
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 16, GPU: 1}
    docker:
      worker_image: registry.example.com/treeembed:gpu
    node_config:
      InstanceType: g6.4xlarge
      IamInstanceProfile: *account
      BlockDeviceMappings: *disk

setup_commands: []
head_setup_commands: []
# The dashboard listens on loopback only. `ray dashboard ray_config.yaml` opens an SSH tunnel to it.
head_start_ray_commands:
  - ray stop
  - >-
    ulimit -n 65536; ray start --head --port=6379 --dashboard-host=127.0.0.1
    --metrics-export-port=8080 --disable-usage-stats
    --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ulimit -n 65536; ray start --address=$RAY_HEAD_IP:6379 --metrics-export-port=8080
