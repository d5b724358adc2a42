"""`rlref report DIR`: tables and figures from all the runs below a folder."""

import argparse
from pathlib import Path

from rlref.errors import RlrefError
from rlref.files import write_atomically


def main(argv: list[str]) -> int:
    arguments = _parser().parse_args(argv)
    folder = arguments.folder.expanduser()
    write_report(folder, (arguments.out or folder / "report").expanduser(), arguments.threshold)
    return 0


def write_report(folder: Path, out: Path, threshold_arguments: list[str]) -> None:
    # Imported here so that --help does not wait for scipy and matplotlib.
    from rlref.report import discovery, figures, formats, grouping, thresholds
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
    pictures = figures.write_figures(results, out)
    print(f"Wrote {', '.join(tables)} and {len(pictures) // 2} figures (PNG and PDF) to {out}")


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
    return parser
