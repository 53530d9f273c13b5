"""The Prometheus metrics that `/metrics` exports."""

from prometheus_client import Counter, Gauge, Histogram

_PREFIX = "skillauditor_"

# Read from the database at each scrape, so that every process reports them.
RECORDS = Gauge(_PREFIX + "log_records", "Records proved complete", ["log"])
BLOCK = Gauge(_PREFIX + "log_block", "The block that they were proved at", ["log"])
AGE = Gauge(_PREFIX + "log_age_seconds", "The age of that block", ["log"])

IS_LEADER = Gauge(_PREFIX + "follower_leading", "Whether this process writes the log", ["log"])
UNFETCHED_RECORDS = Gauge(_PREFIX + "follower_unfetched_records", "Records still to fetch", ["log"])
REPLAYS = Counter(_PREFIX + "follower_replays", "Forks and false records undone", ["log"])
FAILURES = Counter(_PREFIX + "follower_failures", "Failed steps", ["log", "kind"])
REPORT_FETCHES = Counter(_PREFIX + "report_fetches", "Attempts to fetch a report", ["outcome"])

REQUEST_DURATION = Histogram(
    _PREFIX + "request_seconds",
    "Response latency",
    ["route", "status"],
    buckets=(0.005, 0.025, 0.1, 0.5, 2.5),
)
