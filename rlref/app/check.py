"""`rlref check`: everything up to step 1, and no further."""

import os
from contextlib import ExitStack, chdir

from rlref.app.api import settings_for
from rlref.config.request import parse_request
from rlref.errors import RlrefError
from rlref.runs.job import RUNS, Job, planned_folder


def main(words: list[str]) -> int:
    request = parse_request(words, "check")
    if request.multirun or request.show:
        raise RlrefError("rlref check takes the settings of one run, without -m or --cfg.")
    settings, job = settings_for(request), Job()

    from rlref.envs.check import THOROUGH
    from rlref.envs.stalls import reporting_stalls
    from rlref.runs import build
    from rlref.runs.describe import require_fit, summary_lines
    from rlref.runs.findings import findings_for, one_copy_at_a_time
    from rlref.runs.hardware import choose_hardware
    from rlref.runs.spec import specify
    from rlref.runs.wandb_logger import choose_mode

    settings = choose_hardware(settings, 1, settings.compile is True)
    with reporting_stalls():
        findings = findings_for(settings, job, THOROUGH)
    for finding in findings:
        if not finding.fatal:
            print(f"Warning: {finding.message}")
    if errors := [finding.message for finding in findings if finding.fatal]:
        raise RlrefError("\n".join(errors))
    folder, mode = planned_folder(settings), choose_mode(settings.wandb.mode)
    with chdir(os.getcwd()), reporting_stalls(), ExitStack() as cleanup:
        one_copy_at_a_time(settings, job)
        spec = specify(settings, job, folder or RUNS, mode != "disabled", cleanup)
        print("\n".join(summary_lines(spec, folder, mode)))
        require_fit(spec)
        if settings.init_from is not None:
            build.load_initial_weights(spec.policy, settings.init_from, settings.init_partial)
    print("Ready to train" + (", but see the warnings above." if findings else "."))
    return 0
