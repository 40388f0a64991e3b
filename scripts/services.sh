#!/usr/bin/env bash
# The real services that the whole test suite needs, all on loopback.
#   scripts/services.sh install     the programs (Debian, as root; and conda-forge)
#   scripts/services.sh start       Apache Kafka and PostgreSQL
#   eval "$(scripts/services.sh env)"     then `make test` uses them
#   scripts/services.sh stop
# Tests start their own Redis, Prometheus, registry, S3 server, nginx, Chromium, LibreOffice and Kubernetes API server.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
services=$(dirname "$here")/.services
kafka_port=${KAFKA_PORT:-19092}
postgres_port=${POSTGRES_PORT:-15432}
# PostgreSQL will not run as root, and its own user may not be able to enter the checkout.
postgres_dir=${TMPDIR:-/tmp}/redraft-postgres-$postgres_port

postgres() {
  local bin
  bin=$(find /usr/lib/postgresql -name pg_ctl -printf '%h\n' | sort -V | tail -1)
  if [ "$(id -u)" = 0 ]; then (cd / && runuser -u postgres -- "$bin/$1" "${@:2}"); else "$bin/$1" "${@:2}"; fi
}

install() {
  local wanted=(bubblewrap chromium curl nginx-light openssl postgresql procps prometheus redis-server)
  wanted+=(fonts-dejavu-core libreoffice-calc-nogui libreoffice-writer-nogui)
  command -v mvn >/dev/null || wanted+=(maven default-jre-headless)
  if [ "$(dpkg-query -W -f '${db:Status-Abbrev}\n' "${wanted[@]}" 2>/dev/null | grep -c '^ii')" != "${#wanted[@]}" ]; then
    apt-get update -qq
    DEBIAN_FRONTEND=noninteractive apt-get install -qq -y --no-install-recommends "${wanted[@]}" >/dev/null
  fi
  if ! [ -x "$services/tools/bin/weed" ]; then
    micromamba create -q -y -p "$services/tools" -c conda-forge \
      docker-compose etcd kubernetes-helm kubernetes-server seaweedfs
  fi
  if ! [ "$services/tools/bin/test-registry" -nt "$here/registry/main.go" ]; then
    local go=go
    command -v go >/dev/null || { micromamba create -q -y -p "$services/go" -c conda-forge go-nocgo; go=$services/go/bin/go; }
    "$go" build -C "$here/registry" -o "$services/tools/bin/test-registry"
  fi
  if ! [ -x "$services/python/bin/python" ]; then
    micromamba create -q -y -p "$services/python" -c conda-forge python=3.13
  fi
}

stop() {
  "$here/kafka.sh" stop
  if [ -d "$postgres_dir" ]; then postgres pg_ctl -D "$postgres_dir" -m immediate stop >/dev/null 2>&1 || true; fi
  rm -rf "$postgres_dir"
}

start() {
  stop
  postgres initdb -D "$postgres_dir" -U postgres -A trust -E UTF8 --no-sync >/dev/null
  postgres pg_ctl -D "$postgres_dir" -l "$postgres_dir/log" -w start \
    -o "-p $postgres_port -c listen_addresses=127.0.0.1 -k $postgres_dir -c fsync=off" >/dev/null
  "$here/kafka.sh" start
}

case ${1:-} in
  install | start | stop) "$1" ;;
  env)
    echo "export TEST_KAFKA_BROKER=127.0.0.1:$kafka_port"
    echo "export TEST_KAFKA_SECURE_BROKER=127.0.0.1:$((kafka_port + 1))"
    printf 'export TEST_KAFKA_CA=%q\n' "$services/kafka-$kafka_port/ca.pem"
    echo "export TEST_POSTGRES_URL=postgresql://postgres@127.0.0.1:$postgres_port/postgres"
    printf 'export PATH="$PATH":%q\n' "$services/tools/bin"
    ;;
  *) sed -n '2,7s/^# //p' "$0" >&2; exit 2 ;;
esac
