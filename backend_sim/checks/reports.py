"""What the checks have found so far, with repeats collapsed."""

from backend_sim.engine.state import Checks, Core


class Problem:
    RACE, UNFLUSHED_STORE, STALE_LINE, SHARED_LINE, DOUBLE_SET, UNPROVED_SET, RUNS_AHEAD = range(7)
    FLAG_LEFT_SET, LEFT_FULL = range(7, 9)


class Report:
    """The words of one report. The other instruction is the earlier of the two."""

    PREVIOUS, PROBLEM, SITE, OTHER_SITE, BLOCK, AGENT, ROLE, OTHER_BLOCK, OTHER_AGENT, OTHER_ROLE = range(10)
    REGION, START, STOP = range(10, 13)
    """The bytes in question, within the region. For a flag, `START` is its id."""
    SIZE = 13


ROOM = 64 * Report.SIZE
"""What to keep free before any step that may report."""


def report(checks: Checks, core: Core, problem: int, site: int, other_site: int) -> int:
    """Start a report, and return it for the caller to fill in; or 0 if it would be a repeat."""
    pool = checks.reports
    words = pool.words
    earlier = checks.last_report[site]
    while earlier != 0:
        if words[earlier + Report.PROBLEM] == problem and words[earlier + Report.OTHER_SITE] == other_site:
            return 0
        earlier = words[earlier + Report.PREVIOUS]
    if pool.lacks(Report.SIZE):
        return 0
    new = pool.take(Report.SIZE)
    words[new + Report.PREVIOUS] = checks.last_report[site]
    words[new + Report.PROBLEM] = problem
    words[new + Report.SITE] = site
    words[new + Report.OTHER_SITE] = other_site
    words[new + Report.BLOCK] = core.block
    words[new + Report.AGENT] = core.agent
    checks.last_report[site] = new
    return new


def report_flag(checks: Checks, core: Core, problem: int, site: int, other_site: int, flag_id: int) -> None:
    new = report(checks, core, problem, site, other_site)
    if new != 0:
        checks.reports.words[new + Report.START] = flag_id
