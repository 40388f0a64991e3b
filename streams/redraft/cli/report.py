"""`redraft eval`'s figures, for a terminal."""

from typing import Any

from redraft.cli.tally import plural
from redraft.cli.terminal import one_line, say, say_pairs, say_table
from redraft.correction.money import in_words
from redraft.correction.prompt import compact
from redraft.engine.figures import Figures

_SHOWN_EXAMPLES = 5
_SHOWN_IDS = 20
_BAR = 30


def show(report: dict[str, Any]) -> None:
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
        # As docs/proofs.md derives it.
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
