global:
  scrape_interval: 15s
rule_files: [alerts.yml]

scrape_configs:
  # Live counters, from Ray's exporter on each node. The head node writes the service discovery file.
  - job_name: ray
    authorization:
      credentials_file: /etc/prometheus/ray-token
    file_sd_configs:
      - files: [/tmp/ray/prom_metrics_service_discovery.json]

  # End-of-job metrics. For `metrics.file`, use the node exporter's --collector.textfile.directory.
  - job_name: pushgateway
    honor_labels: true
    static_configs:
      - targets: ["localhost:9091"]
