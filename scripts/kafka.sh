#!/usr/bin/env bash
# One Apache Kafka node on loopback, from Maven Central. Needs Java 17, Maven and openssl.
#   scripts/kafka.sh start|stop|kill|restart `start` begins with no data; `restart` keeps it
#   scripts/kafka.sh tool CLASS [ARG...]     one of Kafka's own tools
# KAFKA_PORT (19092) is plain text, and the next port is SASL over TLS.
# Its OAUTHBEARER takes unsigned tokens, and ends a connection when its token expires.
set -euo pipefail
here=$(cd "$(dirname "$0")" && pwd)
port=${KAFKA_PORT:-19092}
services=$(dirname "$here")/.services
dir=$services/kafka-$port
mkdir -p "$dir"

if ! [ "$services/classpath" -nt "$here/kafka-pom.xml" ]; then
  mvn -q -B -f "$here/kafka-pom.xml" dependency:build-classpath -Dmdep.outputFile="$services/classpath" >&2
fi
classpath=$(cat "$services/classpath")
jars_present() { tr ':' '\n' <<<"$classpath" | xargs ls >/dev/null 2>&1; }
jars_present || { rm "$services/classpath"; exec "$0" "$@"; }

tool() { java -XX:TieredStopAtLevel=1 -cp "$classpath" "$@"; }
listening() { (exec 3<>"/dev/tcp/127.0.0.1/$port") 2>/dev/null; }

stop() {
  local pid signal=${1:-TERM}
  pid=$(cat "$dir/pid" 2>/dev/null) || return 0
  rm "$dir/pid"
  # After a reboot the number may belong to another process.
  running() { ps -ww -o args= -p "$pid" | grep -F "$dir/server.properties" >/dev/null; }
  running || return 0
  kill "-$signal" "$pid"
  # A killed process loses its name before it frees its port.
  while running || listening; do sleep 0.1; done
}

format() {
  rm -rf "$dir/data"
  openssl req -x509 -newkey rsa:2048 -nodes -days 30 -subj /CN=localhost \
    -addext subjectAltName=DNS:localhost,IP:127.0.0.1 \
    -keyout "$dir/key.pem" -out "$dir/ca.pem" 2>/dev/null
  cat "$dir/key.pem" "$dir/ca.pem" >"$dir/keystore.pem"
  local scram="org.apache.kafka.common.security.scram.ScramLoginModule required;"
  cat >"$dir/server.properties" <<PROPERTIES
process.roles=broker,controller
node.id=1
controller.quorum.voters=1@127.0.0.1:$((port + 2))
controller.listener.names=CONTROLLER
listeners=PLAINTEXT://127.0.0.1:$port,SASL_SSL://127.0.0.1:$((port + 1)),CONTROLLER://127.0.0.1:$((port + 2))
listener.security.protocol.map=PLAINTEXT:PLAINTEXT,SASL_SSL:SASL_SSL,CONTROLLER:PLAINTEXT
log.dirs=$dir/data
auto.create.topics.enable=false
authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
allow.everyone.if.no.acl.found=true
super.users=User:ANONYMOUS
offsets.topic.replication.factor=1
offsets.topic.num.partitions=2
transaction.state.log.replication.factor=1
transaction.state.log.min.isr=1
transaction.state.log.num.partitions=1
group.initial.rebalance.delay.ms=${KAFKA_REBALANCE_DELAY_MS:-0}
group.min.session.timeout.ms=1000
log.index.size.max.bytes=1048576
ssl.keystore.type=PEM
ssl.keystore.location=$dir/keystore.pem
sasl.enabled.mechanisms=PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER
listener.name.sasl_ssl.oauthbearer.sasl.jaas.config=org.apache.kafka.common.security.oauthbearer.OAuthBearerLoginModule required unsecuredLoginStringClaim_sub="broker";
listener.name.sasl_ssl.oauthbearer.connections.max.reauth.ms=3600000
listener.name.sasl_ssl.plain.sasl.jaas.config=org.apache.kafka.common.security.plain.PlainLoginModule required user_tester="test-password";
listener.name.sasl_ssl.scram-sha-256.sasl.jaas.config=$scram
listener.name.sasl_ssl.scram-sha-512.sasl.jaas.config=$scram
PROPERTIES
  tool kafka.tools.StorageTool format -t cmVkcmFmdC10ZXN0LWtmaw -c "$dir/server.properties" \
    --add-scram 'SCRAM-SHA-256=[name=tester,password=test-password]' \
    --add-scram 'SCRAM-SHA-512=[name=tester,password=test-password]' >"$dir/log" 2>&1 ||
    { cat "$dir/log" >&2; exit 1; }
}

launch() {
  if listening; then echo "port $port is taken: set KAFKA_PORT" >&2; exit 1; fi
  nohup java -Xmx1g -XX:+UseSerialGC -XX:TieredStopAtLevel=1 -cp "$classpath" \
    kafka.Kafka "$dir/server.properties" >>"$dir/log" 2>&1 </dev/null &
  echo $! >"$dir/pid"
  for _ in $(seq 600); do
    if listening; then return; fi
    kill -0 $! 2>/dev/null || break
    sleep 0.2
  done
  cat "$dir/log" >&2
  echo "Kafka did not start" >&2
  exit 1
}

case ${1:-} in
  start) stop; format; launch ;;
  restart) stop; launch ;;
  stop) stop ;;
  kill) stop KILL ;;
  tool) shift; tool "$@" ;;
  *) sed -n '2,6s/^# //p' "$0" >&2; exit 2 ;;
esac
