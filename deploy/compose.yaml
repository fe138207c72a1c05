# A scheduler, two workers and a job on one machine, over TLS. See docs/deployment.md.
name: daskcluster

x-member: &member
  image: daskcluster
  pull_policy: never
  # The user who owns ./tls and the data. Results are theirs too.
  user: "${RUN_AS:-1000:1000}"
  init: true
  read_only: true
  cap_drop: [ALL]
  security_opt: ["no-new-privileges:true"]
  environment:
    DASK_CONFIG: /tls
  volumes:
    - ./tls:/tls:ro
    - ${DATA:-./data}:/data
    - {type: tmpfs, target: /tmp}

services:
  scheduler:
    <<: *member
    command: [dask, scheduler, --protocol, tls, --port, "8786", --dashboard-address, ":8787"]
    # The scheduler runs whatever it is sent, so port 8786 stays inside. The dashboard has no login.
    ports: ["127.0.0.1:8787:8787"]

  worker:
    <<: *member
    command: [dask, worker, "tls://scheduler:8786", --nthreads, "2", --memory-limit, 4GiB, --death-timeout, "60",
              --no-dashboard, --dashboard-address, "127.0.0.1:0"]
    depends_on: [scheduler]
    mem_limit: 4g
    deploy:
      replicas: 2

  job:
    <<: *member
    entrypoint: [daskcluster]
    command: [kmeans, /data/points.zarr, -k, "8", --out, /data/result.zarr,
              --scheduler, "tls://scheduler:8786", --wait, "300"]
    depends_on: [worker]
    profiles: [job]
