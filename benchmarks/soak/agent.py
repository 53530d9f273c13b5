"""A long-lived verifier, which refreshes its own mirror and prints every answer."""

import json
import sys
import time
from pathlib import Path
from random import Random

from skillauditor import SkillAuditorError, Verifier
from skillauditor.sources import mirror


def main(skills_file: str, seed: str, seconds: str, options_json: str) -> None:
    """Verify skills for `seconds`. The options are the fields of `clients.AgentOptions`."""
    options = json.loads(options_json)
    # Unlike a short `max_age`, this does not make an old mirror's approvals stale.
    vars(mirror)["FRESH_SECONDS"] = options["fresh_seconds"]
    verifier, random = Verifier(max_age=options["max_age"]), Random(seed)
    context = {"maxDelay": options["max_delay"], "usesPointQueries": bool(options["rpc_urls"])}
    deadline = time.monotonic() + float(seconds)
    print(flush=True)  # ends any line that a kill cut short
    while time.monotonic() < deadline:
        skills = Path(skills_file).read_text().split("\n")[:-1]
        for skill in (*skills[-8:], *random.choices(skills, k=2)):
            try:
                start_time = time.time()
                result = verifier.verify_hash(skill).as_json() | context | {"time": start_time}
            except SkillAuditorError as error:
                result = {"error": str(error)}
            print(json.dumps(result), flush=True)
        time.sleep(0.25)


if __name__ == "__main__":
    main(*sys.argv[1:])
