# memtrace on this host, with Grafana at http://127.0.0.1:3000. Everything listens on loopback.
name: memtrace

services:
  memtrace:
    build:
      context: ../..
      dockerfile: deploy/docker/Dockerfile
    privileged: true
    pid: host
    cgroup: host
    network_mode: host
    restart: unless-stopped
    volumes:
      - memtrace:/var/lib/memtrace

  prometheus:
    image: prom/prometheus:v3.5.0
    command:
      - --config.file=/etc/prometheus/prometheus.yml
      - --storage.tsdb.path=/prometheus
      - --web.listen-address=127.0.0.1:9090
    network_mode: host
    volumes:
      - ../prometheus:/etc/prometheus:ro
      - prometheus:/prometheus

  pyroscope:
    image: grafana/pyroscope:1.14.0
    ports:
      - 127.0.0.1:4040:4040

  alloy:
    image: grafana/alloy:v1.10.0
    command: [run, --storage.path=/var/lib/alloy/data, /etc/alloy/config.alloy]
    network_mode: host
    volumes:
      - ./config.alloy:/etc/alloy/config.alloy:ro

  grafana:
    image: grafana/grafana:11.6.0
    environment:
      GF_SERVER_HTTP_ADDR: 127.0.0.1
    network_mode: host
    volumes:
      - ../grafana/provisioning:/etc/grafana/provisioning:ro
      - ../grafana/dashboards:/usr/share/memtrace/grafana:ro
      - grafana:/var/lib/grafana

volumes:
  grafana:
  memtrace:
  prometheus:
