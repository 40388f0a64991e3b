"""The fault suite: three workers, a flaky model, and every kind of fault in a seeded order."""

import argparse
import os
import random
import shutil
import signal
import sys
import time

from benchmarks import audit, order, rig, together

SESSION_SECONDS = 6
TOKENS_PER_SECOND = 240_000
BURST_SECONDS = 5
FAULTS = ("kill", "term", "pause", "join", "broker", "broker kill", "redis", "provider")
ZEROS = ("lost", "invalid", "gave up", "validated and undone", "not undone", "ended twice")
ZEROS += ("unexcused", "tokens over budget", "bad exits")
ZEROS += ("out of order", "wrong effects", "unreviewed", "over a tenant's cap")


def keep_logs(parts: rig.Rig, name: str) -> None:
    logs = rig.ROOT / ".services" / name
    shutil.copytree(parts.folder, logs, dirs_exist_ok=True)
    print(f"  the workers' logs are in {logs}")


def run(seed: int, documents: int, slow_seconds: float, broken: str) -> dict[str, int]:
    chance, name = random.Random(seed), f"chaos-{seed}"
    losses: list[audit.Loss] = []
    timeline: list[str] = []
    stopped: list[rig.Worker] = []
    with rig.Rig() as parts:
        # A run that stalls has no audit, and its logs are all there is to go by.
        parts.push(lambda error, *_: keep_logs(parts, name) if error else None)
        parts.start_redis()
        flaws = ["--wrong", 0.2, "--faults", 0.005, "--slow", 0.002, "--slow-seconds", slow_seconds]
        parts.start_model("--bill", "--seed", seed, "--seconds", 0.25, *flaws)
        rig.publish(f"{name}-flow.input", order.documents(documents // 5))
        plain = documents * 9 // 10
        ordered = range(plain, (plain + documents) // 2)
        rig.publish(f"{name}.input", order.documents(plain, documents // 5))
        features = together.settings(parts.folder, is_capped=True)
        together.publish(name, ordered, range(ordered.stop, documents), parts.folder)
        started = time.time()

        def start() -> rig.Worker:
            return parts.worker(
                name,
                app="benchmarks.faulty:together",
                broken=broken,
                drain_seconds=slow_seconds + 15,
                model_timeout_seconds=slow_seconds + 5,
                redis_url=parts.redis_url,
                tokens_per_minute=rate * 60,
                burst_seconds=BURST_SECONDS,
                session_timeout_seconds=SESSION_SECONDS,
                max_in_flight=150,
                log_level="WARNING",
                partitions=6,
                **features,
            )

        def stop(worker: rig.Worker) -> None:
            worker.process.terminate()
            stopped.append(worker)

        # The budget sets the pace, so a smaller run too lasts through its faults.
        rate = TOKENS_PER_SECOND * documents // 20_000
        workers = [start() for _ in range(3)]
        faults = ["kill"] if broken else chance.sample(FAULTS, len(FAULTS))
        in_time = 0
        for fault in faults:
            for worker in workers:
                worker.ready()
            time.sleep(chance.uniform(1.5, 3.5))
            in_time += sum(worker.metric("redraft_consumer_lag") for worker in workers) > 0
            victim = workers[index := chance.randrange(len(workers))]
            now = time.time()
            timeline.append(f"{now:.1f} {fault} {victim.key}")
            match fault:
                case "kill":
                    victim.process.kill()
                    losses.append(audit.Loss("kill", victim.key, now, now + 1))
                    workers[index] = start()
                case "term":
                    stop(victim)
                    workers[index] = start()
                case "pause":
                    victim.process.send_signal(signal.SIGSTOP)
                    time.sleep(SESSION_SECONDS + 3)
                    victim.process.send_signal(signal.SIGCONT)
                    # A request that was half sent when it froze arrives now.
                    losses.append(audit.Loss("pause", victim.key, now, time.time() + 1))
                case "join":
                    workers.append(start().ready())
                    stop(workers.pop(index))
                case "broker" | "broker kill":
                    together.review(name, parts.folder)
                    now = time.time()
                    rig.kafka("kill" if "kill" in fault else "stop")
                    rig.kafka("restart")
                    losses.append(audit.Loss("broker", "", now, time.time() + 1))
                case "redis":
                    parts.stop_redis()
                    time.sleep(2)
                    parts.start_redis()
                case "provider":
                    parts.ask_model(f"down?seconds=3&status={chance.choice([401, 429, 503])}")
        # A deploy lifts the tenant's cap, and the last reviews are made.
        lifted_at, features = time.time(), together.settings(parts.folder, is_capped=False)
        for index, worker in enumerate(list(workers)):
            workers[index] = start().ready()
            stop(worker)
        agents = [name, *(f"{name}-{each}" for each in ("flow", "ordered", "reviewed"))]
        more = f"{name}-versions", f"{name}-reviewed.parked"
        for is_last in (False, True):
            rig.until(lambda: all(rig.is_drained(*agents, more=more) for _ in range(2)), 600)
            if not is_last:
                together.review(name, parts.folder)
        for worker in workers:
            stop(worker)
        bad_exits = sum(worker.process.wait(slow_seconds + 30) != 0 for worker in stopped)
        bill = parts.ask_model("bill")
        found = audit.audit(name, documents, bill, losses, parts.folder, ordered)
        found |= together.audit(name, parts.folder, bill, lifted_at)
        if any(found.get(key) for key in ZEROS):
            keep_logs(parts, name)
    over = audit.over_the_line(bill, started, rate, rate * BURST_SECONDS)
    if found["lost"] or found["unexcused"] or found["ended twice"]:
        print("  faults:", *timeline, sep="\n    ")
    return found | {
        "tokens over budget": max(int(over), 0),
        "bad exits": bad_exits,
        "faults under load": in_time,
        "seconds": int(time.time() - started),
    }


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=10)
    parser.add_argument("--first-seed", type=int, default=1)
    parser.add_argument("--documents", type=int, default=20_000)
    parser.add_argument("--slow-seconds", type=float, default=55, help="of one call in 500")
    parser.add_argument("--broken", choices=("commits", "receipts"), default="")
    options = parser.parse_args()
    failed = 0
    # Kafka's own default. A killed broker may drop every worker before it takes connections, and
    # with no delay the first to come back would be given the others' partitions.
    os.environ["KAFKA_REBALANCE_DELAY_MS"] = "3000"
    with rig.own_kafka():
        for seed in range(options.first_seed, options.first_seed + options.seeds):
            found = run(seed, options.documents, options.slow_seconds, options.broken)
            failed += (is_bad := any(found[key] for key in ZEROS))
            figures = ", ".join(f"{key} {value:,}" for key, value in found.items())
            print(f"seed {seed}: {'FAILED' if is_bad else 'ok'}: {figures}", flush=True)
    return 1 if failed else 0


if __name__ == "__main__":
    sys.exit(main())
