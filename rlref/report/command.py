"""`rlref report DIR`: tables and figures from all the runs below a folder."""

import argparse
from pathlib import Path

from rlref.errors import RlrefError
from rlref.files import write_atomically


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    folder = arguments.folder.expanduser()
    out = (arguments.out or folder / "report").expanduser()
    write_report(folder, out, arguments.threshold, with_figures=not arguments.no_figures)
    return 0


def write_report(
    folder: Path, out: Path, threshold_arguments: list[str], with_figures: bool = True
) -> None:
    # Imported here so that --help does not wait for scipy and matplotlib.
    from rlref.report import discovery, formats, grouping, thresholds
    from rlref.report.results import analyse

    given = thresholds.parse_thresholds(threshold_arguments)
    runs, unreadable = discovery.load_runs(folder)
    tasks = grouping.group_runs(runs)
    thresholds.check_threshold_names(given, tasks)
    results = [analyse(task, thresholds.choose_threshold(task, given)) for task in tasks]
    print(formats.as_text(results, unreadable), flush=True)

    try:
        out.mkdir(parents=True, exist_ok=True)
    except OSError as error:
        raise RlrefError(
            f"Cannot make the folder {out}: {error.strerror}. Choose another with --out."
        ) from None
    tables = {
        "table.md": formats.as_markdown(results, unreadable),
        "table.tex": formats.as_latex(results, unreadable),
        "table.csv": formats.scores_as_csv(results, unreadable),
        "comparisons.csv": formats.comparisons_as_csv(results),
    }
    for name, text in tables.items():
        write_atomically(out / name, text)
    written = ", ".join(tables)
    if with_figures:
        from rlref.report.figures import write_figures

        written += f" and {len(write_figures(results, out)) // 2} figures (PNG and PDF)"
    print(f"Wrote {written} to {out}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="rlref report",
        description="Compare the runs below a folder over their seeds, in tables and figures.",
    )
    parser.add_argument("folder", metavar="DIR", type=Path, help="a folder of runs, at any depth")
    parser.add_argument("--out", metavar="DIR", type=Path, help="where to write (DIR/report)")
    parser.add_argument(
        "--threshold",
        metavar="[ENV=]SCORE",
        action="append",
        default=[],
        help="the score to count steps and minutes to; repeat it for several envs (default: the "
        "runs' stop_at_return, else Gymnasium's reward_threshold, else 90%% of the progress made)",
    )
    parser.add_argument("--no-figures", action="store_true", help="only the tables, which is quick")
    return parser
