"""A pytest plugin for the GPU kit, which reports each test as it ends, in GoogleTest's form.

pytest's own report comes last, so it is lost if the run is cut short.
"""

_reports = []


def _say(text):
    print(text, flush=True)


def pytest_report_teststatus(report):
    """No progress letters."""
    return report.outcome, "", ""


def pytest_runtest_logstart(nodeid):
    _reports.clear()
    _say(f"[ RUN      ] {nodeid}")


def pytest_runtest_logreport(report):
    _reports.append(report)
    if not report.passed:
        _say(f"{report.longreprtext}\n{report.capstdout}{report.capstderr}")


def pytest_runtest_logfinish(nodeid):
    outcomes = {report.outcome for report in _reports}
    verdict = " FAILED " if "failed" in outcomes else " SKIPPED" if "skipped" in outcomes else "OK"
    milliseconds = sum(report.duration for report in _reports) * 1000
    _say(f"[ {verdict:>8} ] {nodeid} ({milliseconds:.0f} ms)")
