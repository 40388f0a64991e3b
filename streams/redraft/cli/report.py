"""`redraft eval`'s figures, for a terminal."""

from typing import Any

from redraft.cli.terminal import one_line, say, say_pairs, say_table
from redraft.correction.money import in_words
from redraft.correction.phrases import plural
from redraft.correction.prompt import compact
from redraft.engine.figures import Figures

_SHOWN_EXAMPLES = 5
_SHOWN_IDS = 20
_BAR = 30


def show(report: dict[str, Any]) -> None:
    if "unreviewed" in report:
        _show_differences(report["unreviewed"])
        if not report["documents"]:
            say("\nNo person has decided any of these, so it is not known which record is right.")
            return
        say("\nAgainst what people decided:\n")
    ends = {"correct": "correct", "wrong": "wrong but validated", "gave_up": "given up"}
    ends |= {"reviewed": "sent to a person"} if "reviewed" in report else {}
    say_table(
        ("documents", "count", "share (95% interval)"),
        [
            (words, report[end], _share(report[end], report["documents"], report["intervals"][end]))
            for end, words in ends.items()
        ],
    )
    cost = f"{report['tokens']:,} tokens"
    if report["correct"]:
        cost += f", {report['tokens_per_correct']:,.0f} for each correct record"
    if interval := report["intervals"]["tokens_per_correct"]:
        cost += f" ({interval[0]:,.0f} to {interval[1]:,.0f})"
    if report["dollars"] is not None:
        cost += f"\n{in_words(report['dollars'])}"
        if report["correct"]:
            cost += f", {in_words(report['dollars_per_correct'])} for each correct record"
        cost += f"; {in_words(report['correction_dollars'])} of it went on corrections"
    if "no_call" in report:
        cost += f"\n{report['no_call']:,} of the {report['documents']:,} documents needed no call"
    say(f"\n{cost}\n")
    say_table(
        ("field", "validated", "correct", "accuracy"),
        [
            (
                name,
                f["validated"],
                f["correct"],
                _share(f["correct"], f["validated"], f["interval"]),
            )
            for name, f in report["fields"].items()
        ],
    )
    if report["attempts"]:
        say()
        header = ("attempt", "answers", "correct", "fields mended", "fields broken")
        say_table(header, [list(row.values()) for row in report["attempts"]])
    for example in report["wrong_examples"][:_SHOWN_EXAMPLES]:
        say(f"\nWrong but validated: {one_line(example['id'], 80)}")
        say(f"  expected {one_line(compact(example['expected']), 200)}")
        say(f"  got      {one_line(compact(example['record']), 200)}")
    if names := report["ignored_labels"]:
        say(f"\nLabels that are no field of the record: {one_line(', '.join(names), 200)}")
    if count := report["ambiguous_dates"]:
        say(f"\n{plural(count, 'date label')} can be read two ways, and either passed: use --dates")
    if "curve" in report:
        _show_stream(report)
    if "old" in report:
        _show_comparison(report)
    if "gate" in report:
        say(gate_in_words(report))


def gate_in_words(report: dict[str, Any]) -> str:
    gate = report["gate"]
    margin = f"{100 * gate['margin']:g} in 100"
    if gate["verdict"] == "no worse":
        return (
            f"Passed: with 95% confidence, the new app loses fewer than {margin} correct records."
        )
    if gate["verdict"] == "worse":
        lost = f"{-100 * gate['difference']:.1f} in 100"
        return f"Failed: the new app is worse. It loses {lost} correct records."
    return (
        f"Failed: {plural(report['documents'], 'row')} cannot show that the new app loses fewer "
        f"than {margin} correct records. An equal app needs {gate['rows_needed']:,} rows in all."
    )


def _show_differences(found: dict[str, Any]) -> None:
    ends = {
        "same": "the same record",
        "added_to": "only new values",
        "changed": "other values",
        "now_given_up": "given up, and had a record",
        "now_passed": "a record, and had none",
        "still_given_up": "given up, as before",
        "cut_short": "stopped at a step that it never ran",
    }
    rows = [(words, found[end]) for end, words in ends.items() if found[end] or end == "same"]
    say_table(("unreviewed documents would get", "count"), rows)
    if fields := found["fields"]:
        say()
        kinds = ("changed", "added", "emptied")
        rows_of = [(one_line(k, 60), *(v[kind] for kind in kinds)) for k, v in fields.items()]
        say_table(("field", *kinds), rows_of)
        say()
    for name, each in list(fields.items())[:_SHOWN_IDS]:
        example = each["examples"][0]
        was, now = (one_line(compact(example[key]), 60) for key in ("published", "new"))
        say(f"{one_line(name, 60)} of {one_line(example['id'], 60)}: {was} would be {now}")
    for example in found["given_up_examples"]:
        say(f"{one_line(example['id'], 60)} would be given up: {example['reason']}")


def _show_stream(report: dict[str, Any]) -> None:
    say("\nIf the surest records went out unreviewed:\n")
    worst = max((point["error"] for point in report["curve"]), default=0) or 1
    say_table(
        ("automatic", "confidence from", "wrong (95% interval)", ""),
        [
            (
                f"{point['automatic']:.0%}",
                f"{point['threshold']:.4f}",
                _percent(point["error"], point["interval"], digits=1),
                "█" * round(_BAR * point["error"] / worst),
            )
            for point in report["curve"]
        ],
    )
    share = report["automatic"] / report["documents"]
    say(
        f"\n{share:.0%} went out unreviewed, and {report['automatic_in_last_quarter']:.0%} of the "
        f"last quarter. {report['wrong']:,} of those {report['automatic']:,} were wrong."
    )
    if report["threshold"] is not None:
        said = f"a confidence of {report['threshold']:g} or more"
        say(f"At the end, the reviews prove at most {report['max_error']:.1%} wrong at {said}.")
    elif report["max_error"]:
        # As docs/internals/proofs.md derives it.
        least = round(9 / report["max_error"])
        say(
            f"No threshold is proved at the end. That takes about {least:,} sure and right records."
        )
    if report["withdrawals"]:
        say(f"The audit withdrew the threshold {plural(report['withdrawals'], 'time')}.")
    if any(each["allowance"] or each["tenant"] is not None for each in report["bounds"]):
        _show_bounds(report["bounds"])


def _show_bounds(bounds: list[dict[str, Any]]) -> None:
    for each in (Figures(**fields) for fields in bounds):
        say()
        say_pairs([(each.whose, ""), *each.in_words()])


def _show_comparison(report: dict[str, Any]) -> None:
    say()
    rows = [("correct", "correct"), ("wrong but validated", "wrong"), ("given up", "gave_up")]
    table = [
        (words, report["old"][key], report[key]) for words, key in (*rows, ("tokens", "tokens"))
    ]
    if None not in (dollars := (report["old"]["dollars"], report["dollars"])):
        table.append(("cost", in_words(dollars[0]), in_words(dollars[1])))
    say_table(("", "old", "new"), table)
    for key in ("mended", "broke"):
        ids = [one_line(id, 60) for id in report[key][:_SHOWN_IDS]]
        more = ", ..." * (len(report[key]) > _SHOWN_IDS)
        say(f"\n{key.capitalize()} {len(report[key]):,}{': ' * bool(ids)}{', '.join(ids)}{more}")
    side = "better" if len(report["mended"]) > len(report["broke"]) else "worse"
    verdict = f"The new app is {side}" if report["is_significant"] else "This may be chance"
    say(f"\n{verdict} (p = {report['p_value']:.2g}, by McNemar's exact test).")


def _share(count: int, total: int, interval: tuple[float, float]) -> str:
    return _percent(count / total, interval) if total else "-"


def _percent(share: float, interval: tuple[float, float], digits: int = 0) -> str:
    return f"{share:.{digits}%} ({interval[0]:.{digits}%} to {interval[1]:.{digits}%})"
