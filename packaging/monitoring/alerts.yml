# Prometheus alert rules for slurm-gpu-mem. monitoring.md, in its manual, says how to load them.
groups:
  - name: slurm-gpu-mem-watchdog
    rules:
      # Both times are from the node's own clock, in the same scrape.
      - alert: GpuMemWatchdogSilent
        expr: node_time_seconds - slurm_gpu_mem_watchdog_heartbeat_timestamp_seconds > 15
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The watchdog on {{ $labels.instance }} has had no heartbeat for {{ $value | humanizeDuration }}"
          description: "Nothing ends a job that gets past the guard. See `systemctl status sgpumem-watch` on the node."

      - alert: GpuMemWatchdogBlind
        expr: slurm_gpu_mem_watchdog_healthy == 0
        for: 2m
        labels:
          severity: critical
        annotations:
          summary: "The watchdog on {{ $labels.instance }} cannot see the cards or the jobs"
          description: "`sgpumem check` on the node gives the error."

      - alert: GpuMemMetricsMissing
        expr: >-
          (last_over_time(slurm_gpu_mem_watchdog_healthy[1d]) unless slurm_gpu_mem_watchdog_healthy)
          and node_time_seconds
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "node_exporter on {{ $labels.instance }} no longer has the watchdog's metrics"
          description: "See that the watchdog runs, and that MetricsFile is in the textfile collector's folder."

  - name: slurm-gpu-mem-jobs
    rules:
      - alert: GpuMemSharedCardHasStranger
        expr: >-
          slurm_gpu_mem_card_used_bytes
          - on (instance, uuid) sum by (instance, uuid) (slurm_gpu_mem_job_card_used_bytes)
          > 512 * 1024 ^ 2
          and on (instance, uuid) slurm_gpu_mem_card_allocated_bytes > 0
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "Processes with no share hold {{ $value | humanize1024 }}B of {{ $labels.uuid }} on {{ $labels.instance }}"
          description: "Jobs on the card may not get their shares. `journalctl -u sgpumem-watch` lists the processes."

      - alert: GpuMemJobOverShare
        expr: slurm_gpu_mem_job_card_used_bytes - slurm_gpu_mem_job_card_share_bytes > 0
        for: 10m
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} is {{ $value | humanize1024 }}B over its share"
          description: "It is ended if other jobs on the card need that room."

      - alert: GpuMemJobsEnded
        expr: increase(slurm_gpu_mem_jobs_stopped_total[15m]) + increase(slurm_gpu_mem_processes_ended_total[15m]) > 0
        labels:
          severity: info
        annotations:
          summary: "The watchdog on {{ $labels.instance }} has ended jobs or processes"
          description: "`journalctl -u sgpumem-watch` and each job's AdminComment say why."

      - alert: GpuMemShareMostlyUnused
        expr: >-
          max_over_time(slurm_gpu_mem_job_used_bytes[1d]) / slurm_gpu_mem_job_share_bytes < 0.25
          and slurm_gpu_mem_job_share_bytes >= 4 * 1024 ^ 3
        for: 2h
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} has used at most {{ $value | humanizePercentage }} of its share"
          description: "`sgpumem usage {{ $labels.job_id }}` suggests a smaller one."

      # It needs MeasureWholeGpus=yes.
      - alert: GpuMemWholeGpuMostlyUnused
        expr: max_over_time(slurm_gpu_mem_whole_gpu_used_bytes[1d]) / slurm_gpu_mem_whole_gpu_size_bytes < 0.25
        for: 2h
        labels:
          severity: info
        annotations:
          summary: "Job {{ $labels.job_id }} of {{ $labels.user }} has used at most {{ $value | humanizePercentage }} of a whole GPU"
          description: "`sgpumem usage {{ $labels.job_id }}` suggests a share."
