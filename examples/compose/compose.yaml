services:
  app:
    image: python:3.13-slim
    command: [python, /visit.py]
    volumes:
      - ../standalone/visit.py:/visit.py:ro
    # As in a pod, the two share localhost, and nothing else can reach the state API.
    network_mode: service:statecar
    depends_on:
      statecar:
        condition: service_healthy

  statecar:
    build:
      context: ../..
      args:
        EXTRAS: ""
    command: [run, --app-id, visitor, --resources-path, /components]
    environment:
      REDIS_PASSWORD: ${REDIS_PASSWORD:?choose a password for Redis}
    volumes:
      - ./components:/components:ro
    read_only: true
    healthcheck:
      test:
        - CMD
        - python
        - -c
        - import urllib.request as r; r.urlopen('http://127.0.0.1:3500/statecar/v1/statestore/health')
      interval: 2s
      retries: 15
    depends_on:
      - redis

  redis:
    image: redis:7
    command: [redis-server, --appendonly, "yes", --requirepass, "${REDIS_PASSWORD:?choose a password for Redis}"]
    volumes:
      - redis:/data

volumes:
  redis:
