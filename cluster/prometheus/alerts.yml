groups:
  - name: treeembed
    rules:
      - alert: TreeembedJobFailed
        expr: treeembed_exit_status > 1
        labels: {severity: critical}
        annotations:
          summary: "The latest run of {{ $labels.job_name }} failed"

      # Also detects a run that was killed or never started. The 36-hour threshold suits a nightly job.
      - alert: TreeembedStoreStale
        expr: time() - treeembed_last_success_timestamp_seconds > 36 * 3600 or treeembed_stale_sources > 0
        labels: {severity: warning}
        annotations:
          summary: "The store of {{ $labels.job_name }} is out of date"

      - alert: TreeembedManyRejects
        expr: >-
          sum by (job_name) (treeembed_trees{state="rejected"})
          / sum by (job_name) (treeembed_trees{state=~"embedded|reused|rejected"}) > 0.05
        labels: {severity: warning}
        annotations:
          summary: "{{ $labels.job_name }} rejects {{ $value | humanizePercentage }} of its input"
