"""Tampers with the responses about a log that ends with a stamp and its revocation."""

import base64

from support.proxy import rewrite_result

RECORD_SIZE = 96


def omit_last_event(logs):
    return logs[:-1]


def forge_last_event(logs):
    """Change the skill hash of the revocation."""
    topics = logs[-1]["topics"]
    return [*logs[:-1], {**logs[-1], "topics": [topics[0], "0x" + "11" * 32, *topics[2:]]}]


def swap_last_events(logs):
    """Swap the last stamp and its revocation, sequence numbers included."""
    *rest, stamp, revocation = logs
    return [
        *rest,
        {
            **stamp,
            "topics": revocation["topics"],
            "data": stamp["data"][:66] + revocation["data"][66:],
        },
        {
            **revocation,
            "topics": stamp["topics"],
            "data": revocation["data"][:66] + stamp["data"][66:],
        },
    ]


def rewrite_feed_records(change):
    """Return a hook that applies `change` to the list of records in a feed page."""

    def rewrite_page(page):
        data = base64.b64decode(page["records"])
        records = [
            data[offset : offset + RECORD_SIZE] for offset in range(0, len(data), RECORD_SIZE)
        ]
        return {**page, "records": base64.b64encode(b"".join(change(records))).decode()}

    return rewrite_result(rewrite_page)


def freeze_latest_block(rpc, block):
    def is_latest(request):
        return request.params[:1] == ["latest"]

    rpc.add_rule(is_latest, lambda request: request.forward([hex(block), False]))
