groups:
  - name: memtrace
    rules:
      # The site is left out, so that a change of the leading suspect does not restart the hour.
      - alert: MemtraceSustainedLeak
        expr: >
          max without (site, evidence) (memtrace_suspect_growth_bytes_per_second{pid!="other"})
          * 3600 > 20 * 1024 * 1024
        for: 1h
        labels:
          severity: warning
        annotations:
          summary: >-
            {{ $labels.comm }} ({{ $labels.pid }}) grows by {{ humanize1024 $value }}B an hour
          description: The growing stack is at http://{{ $labels.instance }}/

      - alert: MemtraceCgroupNearLimit
        expr: memtrace_cgroup_memory_used_bytes / memtrace_cgroup_memory_limit_bytes > 0.9
        for: 5m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.cgroup }} uses {{ humanizePercentage $value }} of its memory limit"

      - alert: MemtraceGpuNearlyFull
        expr: memtrace_gpu_device_used_bytes / memtrace_gpu_device_total_bytes > 0.95
        for: 10m
        labels:
          severity: warning
        annotations:
          summary: "{{ $labels.gpu }} is {{ humanizePercentage $value }} full"

      - alert: MemtraceOomKill
        expr: time() - memtrace_oom_kill_timestamp_seconds < 15 * 60
        labels:
          severity: critical
        annotations:
          summary: "{{ $labels.comm }} ({{ $labels.pid }}) was killed for want of memory"
          description: Its last profile is in /var/lib/memtrace/oom on {{ $labels.instance }}

      - alert: MemtraceDataLost
        expr: increase(memtrace_lost_total[10m]) > 0
        for: 15m
        labels:
          severity: info
        annotations:
          summary: "memtrace keeps losing data: {{ $labels.reason }}"

      - alert: MemtraceHistoryLost
        expr: increase(memtrace_state_write_failures_total[10m]) > 0
        labels:
          severity: warning
        annotations:
          summary: memtrace cannot write its state folder, so history and OOM profiles are lost
