# promtool test rules alerts_test.yml. Each case has one series that fires and one that must not.
rule_files:
  - alerts.yml
evaluation_interval: 1m

tests:
  - name: an hour of growth fires even if its site changes, slow or brief growth does not
    interval: 1m
    input_series:
      - series: memtrace_suspect_growth_bytes_per_second{instance="a",pid="1",comm="api",site="f"}
        values: 16384x30 stale
      - series: memtrace_suspect_growth_bytes_per_second{instance="a",pid="1",comm="api",site="g"}
        values: _x30 16384x60
      - series: memtrace_suspect_growth_bytes_per_second{instance="a",pid="2",comm="slow",site="f"}
        values: 1024x90
      - series: memtrace_suspect_growth_bytes_per_second{instance="a",pid="3",comm="warm",site="f"}
        values: 999999x40 stale
    alert_rule_test:
      - alertname: MemtraceSustainedLeak
        eval_time: 55m
      - alertname: MemtraceSustainedLeak
        eval_time: 65m
        exp_alerts:
          - exp_labels: {severity: warning, instance: a, pid: "1", comm: api}
            exp_annotations:
              summary: api (1) grows by 56.25MiB an hour
              description: The growing stack is at http://a/

  - name: a cgroup that stays near its limit fires, a spike does not
    interval: 1m
    input_series:
      - series: memtrace_cgroup_memory_used_bytes{cgroup="/full"}
        values: 95x10
      - series: memtrace_cgroup_memory_limit_bytes{cgroup="/full"}
        values: 100x10
      - series: memtrace_cgroup_memory_used_bytes{cgroup="/spike"}
        values: 50x7 99x2
      - series: memtrace_cgroup_memory_limit_bytes{cgroup="/spike"}
        values: 100x10
    alert_rule_test:
      - alertname: MemtraceCgroupNearLimit
        eval_time: 10m
        exp_alerts:
          - exp_labels: {severity: warning, cgroup: /full}
            exp_annotations:
              summary: /full uses 95% of its memory limit

  - name: a nearly full GPU fires, a busy one does not
    interval: 1m
    input_series:
      - series: memtrace_gpu_device_used_bytes{gpu="GPU-a"}
        values: 98x15
      - series: memtrace_gpu_device_total_bytes{gpu="GPU-a"}
        values: 100x15
      - series: memtrace_gpu_device_used_bytes{gpu="GPU-b"}
        values: 90x15
      - series: memtrace_gpu_device_total_bytes{gpu="GPU-b"}
        values: 100x15
    alert_rule_test:
      - alertname: MemtraceGpuNearlyFull
        eval_time: 15m
        exp_alerts:
          - exp_labels: {severity: warning, gpu: GPU-a}
            exp_annotations:
              summary: GPU-a is 98% full

  - name: an OOM kill fires at once and ends by itself
    interval: 1m
    input_series:
      - series: memtrace_oom_kill_timestamp_seconds{instance="a",pid="7",comm="job"}
        values: _x5 290x30
    alert_rule_test:
      - alertname: MemtraceOomKill
        eval_time: 6m
        exp_alerts:
          - exp_labels: {severity: critical, instance: a, pid: "7", comm: job}
            exp_annotations:
              summary: job (7) was killed for want of memory
              description: Its last profile is in /var/lib/memtrace/oom on a
      - alertname: MemtraceOomKill
        eval_time: 25m

  - name: steady losses fire, one burst does not
    interval: 1m
    input_series:
      - series: memtrace_lost_total{reason="steady"}
        values: 0+5x20
      - series: memtrace_lost_total{reason="once"}
        values: 0 1000x19
    alert_rule_test:
      - alertname: MemtraceDataLost
        eval_time: 20m
        exp_alerts:
          - exp_labels: {severity: info, reason: steady}
            exp_annotations:
              summary: "memtrace keeps losing data: steady"

  - name: a failed write fires, an old one does not
    interval: 1m
    input_series:
      - series: memtrace_state_write_failures_total{instance="full"}
        values: 0x3 1x2
      - series: memtrace_state_write_failures_total{instance="mended"}
        values: 9x5
    alert_rule_test:
      - alertname: MemtraceHistoryLost
        eval_time: 5m
        exp_alerts:
          - exp_labels: {severity: warning, instance: full}
            exp_annotations:
              summary: memtrace cannot write its state folder, so history and OOM profiles are lost
