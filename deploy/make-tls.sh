#!/usr/bin/env bash
# Make a cluster's certificates in FOLDER, with the Dask settings that use them. Whoever holds them can run code
# on the cluster. Give every process DASK_CONFIG=FOLDER.
# SEEN_AT is where the processes will find the folder, if that is elsewhere, as in a container.
set -euo pipefail
folder=${1:?usage: make-tls.sh FOLDER [SEEN_AT]}
umask 077
mkdir "$folder"
cd "$folder"
seen_at=${2:-$PWD}

new_key=(-newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes)
openssl req -x509 "${new_key[@]}" -days 365 -subj /CN=daskcluster-ca -keyout ca.key -out ca.pem
openssl req "${new_key[@]}" -subj /CN=daskcluster -keyout member.key |
    openssl x509 -req -CA ca.pem -CAkey ca.key -set_serial 1 -days 365 -out member.pem
rm ca.key # so that no other certificate can ever be signed

cat >dask.yaml <<YAML
distributed:
  comm:
    require-encryption: true
    default-scheme: tls
    tls:
      ca-file: "$seen_at/ca.pem"
      scheduler: &member
        cert: "$seen_at/member.pem"
        key: "$seen_at/member.key"
      worker: *member
      client: *member
YAML
