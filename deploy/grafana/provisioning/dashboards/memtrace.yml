apiVersion: 1
providers:
  - name: memtrace
    folder: memtrace
    type: file
    options:
      path: /usr/share/memtrace/grafana
