# Version 1 of the format, with every key. Later releases must read it the same way: do not edit it.
version: 1
listen: 127.0.0.1:9000
admin: 9001
admin_hosts: [throttle.internal]
tls:
  cert: cert.pem
  key: key.pem
presets: false

upstreams:
  github:
    listen: unix:github.sock
    limits:
      - 100/s
      - core: 4000/h
    global_limits: [50 concurrent]
    max_wait: 10m
    max_queue: 500
    max_attempts: 3
    headroom: 0.1
    keep_for_high: 0.2
    spread: true
  payments:
    url: https://api.stripe.com
    listen: 127.0.0.1:9002
  llm:
    url: https://llm.example/v1/
    provider: openai
  acme:
    url: https://api.acme.example
    provider:
      scope: "{header.X-Tenant}"
      limits: {exports: 5/m}
      routes:
        - match: POST /exports
          limits: exports
      rules:
        - status: 503
          outcome: throttled

cache:
  dir: etags
  size: 1GiB

redis:
  url: redis://127.0.0.1:6379/2
  cluster: false
  prefix: "team:"
  replicas: 3
  fail_closed: true

bounds:
  retry_body: 8MiB
  max_body: 100MB
  max_buffered: 64MiB
  max_calls: 5000
  max_scopes: 100
  client_timeout: 10s
  drain_timeout: 1m
